import subprocess
import sys
import warnings

import numpy as np
import pytest
import scipy.signal
import torch

import samplers

with warnings.catch_warnings(action="ignore"):
    import arviz


def quartic(x):
    return (x**4).sum(1)


def jump(x, generator):
    return x + torch.randn(x.shape, generator=generator)


KERNELS = [None, samplers.NUTS(), samplers.KineticLangevin(), samplers.Tempering(samplers.RandomWalk(), 3, 2)]


@pytest.mark.parametrize("kernel", [*KERNELS, samplers.MetropolisHastings(jump)], ids=lambda k: type(k).__name__)
def test_a_resumed_run_has_the_draws_of_an_unbroken_one(kernel, tmp_path):
    whole, first = (
        samplers.sample(quartic, np.ones((3, 2), "f4"), n, 30, kernel=kernel, thin=2, seed=0) for n in (20, 8)
    )
    first.save(tmp_path / "run")
    for chains in (first, samplers.load(tmp_path / "run", kernel), first):
        assert np.array_equal(
            np.concatenate([chains.draws, samplers.resume(quartic, chains, 12).draws], 1), whole.draws
        )
    with pytest.raises(ValueError, match="not the energy"):
        samplers.resume(lambda x: quartic(x - 1), first)


def test_a_run_resumes_in_a_new_process(tmp_path):
    whole, first = (samplers.sample(quartic, torch.ones(3, 2), draws, 30, seed=0) for draws in (100, 40))
    first.save(tmp_path / "run")
    program = "import samplers as s; s.resume(lambda x: (x**4).sum(1), s.load('run'), 60).save('run')"
    subprocess.run([sys.executable, "-c", program], check=True, cwd=tmp_path)
    assert torch.equal(samplers.load(tmp_path / "run").draws, whole.draws[:, 40:])


def test_running_statistics_equal_those_of_the_draws_in_constant_memory(tmp_path):
    def run(draws, store):
        return samplers.sample(quartic, np.ones((8, 3)), draws, 50, observe=torch.exp, store=store, seed=0)

    stored, running, short = run(400, True), run(400, False), run(40, False)
    assert np.allclose([running.mean, running.std], [stored.draws.mean((0, 1)), stored.draws.std((0, 1))])
    assert np.allclose(running.ess, samplers.effective_sample_size(stored.draws, "mean"), rtol=0.5)
    assert np.allclose(running.r_hat, samplers.r_hat(stored.draws, ranks=False), atol=0.01)
    assert np.array_equal(running.draws, stored.draws[:, -1:])
    assert running.running.means.shape == short.running.means.shape
    running.save(tmp_path / "run")
    assert np.array_equal(samplers.load(tmp_path / "run").mean, running.mean)


@pytest.mark.parametrize("memory", [-0.5, 0.3, 0.98])
def test_diagnostics_equal_arviz(memory):
    random = np.random.default_rng(0)
    draws = scipy.signal.lfilter([1], [1, -memory], random.standard_t(2, (4, 501, 3)), 1)
    draws[0, :, 1] *= 3
    draws[..., 2] = draws[..., 2].round()
    data = arviz.convert_to_dataset(draws)
    assert np.allclose(samplers.r_hat(draws), arviz.rhat(data)["x"], rtol=1e-6)
    for kind in ("bulk", "tail", "mean"):
        assert np.allclose(samplers.effective_sample_size(draws, kind), arviz.ess(data, method=kind)["x"], rtol=0.01)


def test_chains_export_and_plot():
    chains = samplers.sample(quartic, torch.ones(2, 3), 60, 30, seed=0)
    assert np.array_equal(chains.to_arviz().posterior["x"], chains.draws)
    assert len(chains.plot(2).axes) == 4
