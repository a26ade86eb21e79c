"""Memory and start-up time, each measured in a new process."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import duration, table

import multiscale as ms

START = """
import sys, time, torch
started = time.perf_counter()
import multiscale
multiscale.load(sys.argv[1]).sample(1)
print(time.perf_counter() - started)
"""
# The high-water mark of this process alone: `resource` would inherit the parent's.
MEMORY = """
import sys, multiscale
fields = multiscale.load(sys.argv[1]).sample(int(sys.argv[2]))
status = dict(line.split(":") for line in open("/proc/self/status"))
print(int(status["VmHWM"].split()[0]) * 1024 - fields.nbytes)
"""


def measure(program: str, *arguments: object, **environment: str) -> list[float]:
    command = [sys.executable, "-c", program, *map(str, arguments)]
    return [float(word) for word in subprocess.check_output(command, env=os.environ | environment).split()]


def run(seed: int) -> str:
    fields, rows = ms.fields.phi4(400, 128, seed=seed), []
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "model.safetensors")
        ms.fit(fields, seed=seed).save(model)
        for state in ("empty", "filled"):
            (seconds,) = measure(START, model, NUMBA_CACHE_DIR=folder)
            rows.append([f"from importing to the first sample, beyond torch, kernel cache {state}", duration(seconds)])
        for count in (400, 4000):
            (extra,) = measure(MEMORY, model, count)
            rows.append([f"peak memory beyond the fields, sampling {count} of 128²", f"{extra / 2**20:.0f} MiB"])
    return table("A new process", ["job", "cost"], rows)
