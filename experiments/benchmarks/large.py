"""The time and the memory of very large jobs, each in a new process. It needs Linux."""

import tempfile
from pathlib import Path

import numpy as np
from footprint import measure
from timing import duration, table

import multiscale as ms

# Pages of a mapped file belong to the system's cache, so the process's own memory is watched instead.
WATCHED = """
import sys, threading, time, numpy as np, multiscale as ms
def own():
    return 1024 * int(dict(line.split(":") for line in open("/proc/self/status"))["RssAnon"].split()[0])
def watch():
    global peak
    while True:
        peak = max(peak, own())
        time.sleep(0.01)
peak = 0
threading.Thread(target=watch, daemon=True).start()
{setup}
started = time.perf_counter()
{job}
print(time.perf_counter() - started, peak)
"""
IMAGE = "x = np.random.default_rng(0).standard_normal((8192, 8192))"
JOBS = {
    "fit a memory map of 1,000 × 128²": ("x = ms.read_fields(sys.argv[1])[:1000]", "ms.fit(x, seed=0)"),
    "fit a memory map of 10,000 × 128²": ("x = ms.read_fields(sys.argv[1])", "ms.fit(x, seed=0)"),
    "sample a φ⁴ field of 4096²": ("model = ms.load(sys.argv[2])", "model.sample(1, shape=(4096, 4096))"),
    'denoise 8192² in float64, `"wavelet"`': (IMAGE, "ms.denoise(x)"),
    'denoise 8192² in float64, `"neural"`': (IMAGE, 'ms.denoise(x, method="neural")'),
}


def run(seed: int) -> str:
    fields, rows = ms.fields.phi4(10_000, 128, seed=seed), []
    with tempfile.TemporaryDirectory() as folder:
        data, model = Path(folder, "fields.npy"), Path(folder, "model.safetensors")
        np.save(data, fields)
        ms.fit(fields[:400], seed=seed).save(model)
        for name, (setup, job) in JOBS.items():
            seconds, peak = measure(WATCHED.format(setup=setup, job=job), data, model)
            rows.append([name, duration(seconds), f"{peak / 2**20:,.0f} MiB"])
    return table("Large jobs", ["job", "time", "peak of the process's own memory, input included"], rows)
