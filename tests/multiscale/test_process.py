import os
import subprocess
import sys

import numpy as np
import pytest
import torch

import multiscale as ms
from samplers.runtime import memory
from samplers.runtime.atomic import write_atomically
from samplers.runtime.noise import Noise

PREAMBLE = """
import numpy as np, torch, multiscale as ms
x = ms.fields.gaussian(40, 64, seed=0)
def job(_=None):
    exact = ms.fit(x, method="score", seed=0).sample(70, seed=0), ms.denoise(x[:8].reshape(128, 256))
    return np.concatenate(exact, None), ms.denoise(x[:8].reshape(128, 256), method="neural")
"""


def run(program, **environment):
    subprocess.run([sys.executable, "-c", program], check=True, timeout=200, env=os.environ | environment)


def test_importing_neither_plots_nor_compiles():
    run("""
import sys, multiscale, estimators, samplers
from multiscale import *
assert not {"matplotlib", "sklearn", "skimage"} & sys.modules.keys()
assert not multiscale.wavelets.tiles.step_tiles.signatures
""")


def test_thread_counts_are_left_alone_and_do_not_change_the_result():
    run(
        PREAMBLE
        + """
results = []
for threads in (1, 3):
    torch.set_num_threads(threads)
    results.append(np.concatenate(job(), None))
    assert torch.get_num_threads() == threads
assert np.allclose(*results, atol=1e-3)
"""
    )


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_calls_work_in_forked_workers_and_in_two_threads():
    run(
        PREAMBLE
        + """
import multiprocessing
from concurrent.futures import ThreadPoolExecutor
torch.set_num_threads(2)  # Which also fixes MKL's count.
expected = job()
torch.ones(512, 512) @ torch.ones(512, 512)
torch.ones(2**20).sin().sum()
with multiprocessing.get_context("fork").Pool(2) as processes, ThreadPoolExecutor(2) as threads:
    for result in [*processes.map(job, range(2)), *threads.map(job, range(2))]:
        assert np.array_equal(result[0], expected[0])
        assert np.allclose(result[1], expected[1], atol=1e-5)  # A convolution rounds by its number of threads.
"""
    )


def test_kernels_run_where_no_cache_can_be_written():
    run("""
import numba.core.caching
def refuse(self):
    raise PermissionError
numba.core.caching._CacheLocator.ensure_cache_path = refuse
import multiscale as ms
assert ms.decompose([[1.0, 1.0], [1.0, 1.0]], "haar").coarse.round(6) == 2
""")


def test_kernels_run_when_the_disk_under_their_cache_is_full(tmp_path):
    program = """
import errno, numba.core.caching
def refuse(*_):
    raise OSError(errno.ENOSPC, "No space left on device")
numba.core.caching.IndexDataCacheFile.save = refuse
import torch
from samplers.runtime.noise import Noise
assert 0.9 < Noise(0).normal(torch.empty(2000)).std() < 1.1
"""
    run(program, NUMBA_CACHE_DIR=str(tmp_path))


def test_kernels_run_as_plain_python_and_a_bar_explains_compiling(tmp_path):
    call = "import multiscale as ms\nassert ms.decompose([[1.0, 1.0], [1.0, 1.0]], 'haar').coarse.round(6) == 2"
    run(call, NUMBA_DISABLE_JIT="1")
    program = """
import io, sys, torch
from samplers.runtime.noise import Noise
from samplers.runtime.progress import progress_bar
sys.stderr = shown = io.StringIO()
with progress_bar(None, "working", True) as bar:
    Noise(0).normal(torch.empty(2000))
    assert "compiling" in shown.getvalue() and not bar.postfix
"""
    run(program, NUMBA_CACHE_DIR=str(tmp_path))


@pytest.mark.skipif(not hasattr(os, "O_TMPFILE"), reason="needs Linux")
@pytest.mark.parametrize("moment", ["fsync", "replace"])
def test_a_kill_during_a_save_leaves_the_old_file_and_no_lasting_litter(moment, tmp_path):
    write_atomically(path := tmp_path / "file", b"old")
    if not (child := os.fork()):
        setattr(os, moment, lambda *_: os._exit(0))
        write_atomically(path, b"new")
        os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert path.read_bytes() == b"old"
    write_atomically(path, b"newer")
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("membership", "folder", "files"),
    [
        ("0::/job/step", "job", ("memory.max", "memory.current", "inactive_file")),
        ("4:memory:/job/step", "memory/job", ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file")),
    ],
)
def test_the_memory_limit_of_a_cgroup_is_counted(membership, folder, files, tmp_path, monkeypatch):
    (group := tmp_path / folder).mkdir(parents=True)
    (tmp_path / "cgroup").write_text(f"1:cpu:/\n{membership}\n")
    (group / files[0]).write_text(str(2**30))
    (group / files[1]).write_text(str(2**30))
    (group / "memory.stat").write_text(f"{files[2]} {2**29}\n")
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    memory.require_memory(2**28, "this")
    with pytest.raises(MemoryError, match=r"0\.5 GiB are free"):
        memory.require_memory(2**30, "this")


@pytest.mark.parametrize("call", [lambda: ms.fit(np.eye(16), device="mps"), lambda: ms.load("model", device="mps")])
def test_a_device_with_no_double_precision_is_refused_by_name(call):
    with pytest.raises(ValueError, match="MPS"):
        call()


def test_a_stream_from_a_device_that_is_absent_goes_on_here():
    state = Noise(0).state() | {"generators": {"cuda:0": "00" * 16}}
    assert torch.equal(Noise().restore(state).uniform(torch.empty(3)), Noise(0).uniform(torch.empty(3)))
