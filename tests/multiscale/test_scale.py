"""More data than memory, more workers than one, and work that is cut short."""

import multiprocessing
import os
import signal
import subprocess
import sys
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import dask.array
import distributed
import h5py
import numpy as np
import pytest
import torch

import multiscale as ms
import samplers
from multiscale.data.stack import by_channel
from multiscale.models.local import fitting as local
from multiscale.models.scattering import fitting as scattering
from tests.multiscale.small import fit_with_a_brief_check

pytestmark = pytest.mark.usefixtures("two_threads")

FIELDS = ms.fields.gaussian(300, 32, seed=0).astype(np.float32)


def same(first, second):
    return np.array_equal(first.sample(2, seed=0), second.sample(2, seed=0))


class Watched:
    """A stored stack that notes its largest read."""

    def __init__(self, values):
        self.values, self.shape, self.dtype, self.largest = values, values.shape, values.dtype, 0

    def __getitem__(self, key):
        self.largest = max(self.largest, (part := self.values[key]).size)
        return part


def test_stored_stacks_are_streamed_and_give_the_same_model(tmp_path):
    expected, watched = ms.fit(FIELDS, method="score", seed=0), Watched(FIELDS.reshape(20, 15, 32, 32))
    np.save(tmp_path / "x.npy", FIELDS)
    with h5py.File(tmp_path / "x.h5", "w") as file:
        stored = file.create_dataset("x", data=FIELDS.astype(">f4"), compression="gzip", chunks=(4, 32, 32))
        for x in (ms.read_fields(tmp_path / "x.npy"), stored, dask.array.from_array(FIELDS, (50, 32, 32)), watched):
            assert same(ms.fit(x, method="score", seed=0), expected)
    assert watched.largest == 32 * 32


def test_stored_channels_are_read_like_those_in_memory():
    x = np.moveaxis(FIELDS.reshape(100, 3, 32, 32), 1, -1)
    for stored, held in zip(*(by_channel(values, 2, -1) for values in (Watched(x), x)), strict=True):
        assert np.array_equal(stored.read(slice(5, 9), slice(3)), held.read(slice(5, 9), slice(3)))


def test_a_process_pool_gives_the_same_model_and_samples():
    x = FIELDS[:10].reshape(40, 256)
    expected = ms.fit(x, ndim=1, terms="local", seed=0)
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        assert same(ms.fit(x, ndim=1, terms="local", seed=0, executor=pool), expected)
        assert np.array_equal(expected.sample(1200, seed=0, executor=pool), expected.sample(1200, seed=0))


@pytest.mark.parametrize("name", ["scattering", "neural", "format2/learned", "format2/diffusion"])
def test_every_kind_of_model_travels_to_workers(name):
    model = ms.load(Path(__file__).parents[1] / f"released/{name}.safetensors")
    expected = model.sample(1, seed=0)
    with ThreadPoolExecutor(1) as pool:
        assert np.array_equal(model.sample(1, seed=0, executor=pool), expected)


@pytest.mark.parametrize("terms", ["learned", "neural"])
def test_two_threads_give_the_model_and_samples_of_one(terms, small_networks):
    x, found = FIELDS[:3].reshape(24, 128), []
    for threads in (1, 2):
        torch.set_num_threads(threads)
        found.append(fit_with_a_brief_check(x, ndim=1, terms=terms, steps=3, seed=0).sample(300, seed=0))
    assert np.std(found[0] - found[1]) < 0.02  # A convolution rounds by its number of threads.


class Saboteur(Executor):
    """Kills a worker of the cluster, as soon as that worker holds one of the jobs."""

    def __init__(self, client):
        self.client, self.executor, self.killed = client, client.get_executor(), None
        self.processes = client.run(os.getpid)

    def submit(self, *job):
        future = self.executor.submit(*job)
        while not self.killed:
            if busy := [worker for worker, tasks in self.client.processing().items() if tasks]:
                self.killed = busy[0]
                os.kill(self.processes[self.killed], signal.SIGKILL)
            elif future.done():
                break
        return future


def test_a_dask_cluster_that_loses_a_worker_gives_the_same_model_and_samples():
    expected = ms.fit(FIELDS, method="score", seed=0)
    settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**settings, silence_logs=50) as cluster, distributed.Client(cluster) as client:
        model = ms.fit(FIELDS, method="score", seed=0, executor=(saboteur := Saboteur(client)))
        assert saboteur.killed
        assert np.array_equal(model.sample(300, seed=0, executor=saboteur), expected.sample(300, seed=0))


@pytest.mark.filterwarnings("ignore::samplers.ConvergenceWarning")
@pytest.mark.parametrize(
    ("module", "stage", "terms"), [(local, "_fit_scale", "local"), (scattering, "_calibrated", "scattering")]
)
def test_an_interrupted_fit_resumes_to_the_same_model(module, stage, terms, tmp_path, monkeypatch, rough_scattering):
    x, original, calls = FIELDS[:3].reshape(12, 256), getattr(module, stage), []
    options = {"ndim": 1, "terms": terms, "seed": 0, "checkpoint": tmp_path / "fit"}

    def interrupted(*arguments):
        calls.append(arguments)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return original(*arguments)

    expected = ms.fit(x, **options | {"checkpoint": None})
    monkeypatch.setattr(module, stage, interrupted)
    with pytest.raises(KeyboardInterrupt):
        ms.fit(x, **options)
    assert same(ms.fit(x, **options | {"seed": None}), expected)
    assert len(calls) == 1 + len(expected.scales if terms == "local" else expected.engine.resolutions)
    for changed, cause in (((2 * x, {}), "data"), ((x, {"seed": 1}), "seed"), ((x, {"wavelet": "db2"}), "options")):
        with pytest.raises(ms.ModelFileError, match=f"other {cause}"):
            ms.fit(changed[0], **options | changed[1])


def test_a_kill_during_save_leaves_the_old_file_whole(tmp_path):
    ms.fit(FIELDS[:20], method="score", seed=0).save(path := tmp_path / "model")
    program = "import os, multiscale as ms; os.fsync = lambda _: os._exit(9); ms.load('model').save('model')"
    before = path.read_bytes(), path.stat().st_ino
    assert subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=False).returncode == 9
    assert (path.read_bytes(), path.stat().st_ino) == before


def test_what_cannot_fit_in_memory_is_refused_with_its_size():
    model = ms.fit(FIELDS[:20], method="score", seed=0)
    for request in (
        lambda: model.sample(10**10),
        lambda: model.sample(1, shape=(10**6, 10**6)),
        lambda: model.superresolve(FIELDS[0], 1, 10**10),
        lambda: ms.fields.phi4(10**8, 512),
        lambda: ms.fields.gaussian(1, 10**6),
        lambda: ms.denoise(np.broadcast_to(1.0, (10**6, 10**6)), 1),
        lambda: samplers.sample(lambda x: (x**2).sum(1), torch.ones(4, 9), 10**12, 10),
    ):
        with pytest.raises(MemoryError, match=r"needs about [\d,.]+ GiB"):
            request()
