"""What goes wrong is named, and what goes right is left in peace."""

import warnings

import numpy as np
import pytest
import scipy.stats
import torch

import samplers
from samplers import ConvergenceWarning, sample
from samplers.pareto import pareto_k

pytestmark = pytest.mark.filterwarnings("error::samplers.ConvergenceWarning")


def normal(x):
    return (x**2).reshape(len(x), -1).sum(1) / 2


@pytest.mark.parametrize("dimension", [1, 30, 1000])
def test_a_gaussian_gives_no_warning(dimension):
    chains = sample(normal, np.ones((4, dimension), "f4"), seed=0)
    assert np.sqrt(np.mean((chains.mean / chains.stderr) ** 2)) < 2


def test_a_slight_disagreement_in_one_of_many_coordinates_is_found():
    shifts = torch.zeros(4, 60)
    shifts[0, 17] = 0.5
    with pytest.warns(ConvergenceWarning, match="not mixed"):
        assert sample(lambda x: normal(x - shifts), torch.zeros(4, 60), seed=0).r_hat.max() < 1.05


def test_a_funnel_gets_a_careful_step_and_is_right_or_warns():
    def funnel(x):
        return x[:, 0] ** 2 / 4.5 + normal(x[:, 1:]) * (-x[:, 0]).exp() + 4.5 * x[:, 0]

    with warnings.catch_warnings(record=True, action="always") as caught:
        chains = sample(funnel, np.ones((16, 10)), seed=0)
    assert chains.acceptance.mean() > 0.96
    assert caught or (chains.draws[..., 0] < -3).mean() == pytest.approx(0.023, abs=0.012)


def test_trajectories_that_overflow_count_as_divergences():
    with pytest.warns(ConvergenceWarning, match="diverged"):
        chains = sample(
            lambda x: (x**8).sum(1), np.zeros((4, 1), "f4"), 50, 0, kernel=samplers.HMC(step_size=0.6, steps=9), seed=0
        )
    assert (chains.divergences >= chains.invalid).all()
    assert chains.invalid.any()


def test_a_tail_with_no_mean_is_named():
    with pytest.warns(ConvergenceWarning, match="tail is so heavy"):
        sample(normal, np.zeros((16, 1)), observe=lambda x: 1 / x, seed=0)


def test_exhausted_single_precision_is_named():
    with pytest.warns(ConvergenceWarning, match="float32 is exhausted"):
        sample(lambda x: normal((x - 1e6) / 0.01), np.full((4, 2), 1e6, "f4"), 100, 100, seed=0)
    with pytest.warns(ConvergenceWarning, match="float32 is exhausted: it rounds an energy"):
        sample(lambda x: normal(x) + 1e8, np.ones((4, 2), "f4"), 100, 100, seed=0)
    assert np.allclose(sample(lambda x: normal((x - 1e6) / 0.01), np.full((4, 2), 1e6), seed=0).std, 0.01, rtol=0.1)


@pytest.mark.parametrize("kind", ["bulk", "tail", "mean"])
def test_a_constant_chain_adds_no_effective_samples(kind):
    moving = np.random.default_rng(0).standard_normal((3, 2000))
    with_frozen = samplers.effective_sample_size(np.r_[moving, np.zeros((1, 2000))], kind)
    assert with_frozen <= 1.05 * samplers.effective_sample_size(moving, kind)


def test_one_frozen_chain_is_named():
    kernel = samplers.MALA(step_size=torch.tensor([0.5, 0.5, 1e4]))
    with pytest.warns(ConvergenceWarning, match="1 of 3 chains never moved"):
        sample(normal, torch.ones(3, 2), 200, 0, kernel=kernel, seed=0)


@pytest.mark.parametrize("k", [-0.3, 0.2, 0.9])
def test_the_shape_of_a_pareto_tail_is_measured(k):
    assert pareto_k(scipy.stats.genpareto(k).rvs(10**6, random_state=0)) == pytest.approx(k, abs=0.1)


@pytest.mark.parametrize("seed", range(5))
def test_importance_weights_with_no_variance_are_diagnosed(seed):
    with pytest.warns(ConvergenceWarning, match="Pareto k"):
        samplers.importance(lambda x: normal(x / 5), scipy.stats.norm(), 10_000, seed=seed)
    assert samplers.importance(lambda x: normal(x - 0.5), scipy.stats.norm(0, 1.5), 10_000, seed=seed).pareto_k < 0
