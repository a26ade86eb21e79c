import os
import subprocess
import sys

import pytest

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
expected = job()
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
