import numpy as np
import pytest
import scipy.stats
import torch

import samplers
from samplers import GaussianMixture

START = np.random.default_rng(0).standard_normal(10_000)
SOLVERS = {
    "flow": lambda score: samplers.probability_flow(score, START),
    "sde": lambda score: samplers.reverse_sde(score, START, seed=0),
    "langevin": lambda score: samplers.annealed_langevin(score, START, 200, 10, seed=0),
}


@pytest.mark.parametrize("solver", SOLVERS.values(), ids=SOLVERS)
def test_exact_scores_give_exact_laws(solver):
    assert scipy.stats.kstest(solver(GaussianMixture([1], [5], 3).score), "norm", (5, 3)).pvalue > 0.01
    assert (solver(GaussianMixture([0.2, 0.8], [-4, 4], 0.5).score) < 0).mean() == pytest.approx(0.2, abs=3 * 0.004)


def test_langevin_from_one_mode_misses_the_other():
    target, kernel = GaussianMixture([0.2, 0.8], [-4, 4], 0.5), samplers.Langevin(step_size=0.05)
    assert (samplers.sample(target, np.full(100, -4.0), 500, 0, kernel=kernel, seed=0).draws < 0).mean() > 0.99


def test_the_flow_is_second_order():
    target = GaussianMixture([0.3, 0.7], [-1, 2], [0.5, 1])
    levels = np.linspace(0.05, 0.95, 9)
    start = scipy.stats.norm.ppf(levels)
    errors = []
    for steps in (100, 200, 400):
        x = samplers.probability_flow(target.score, start, samplers.diffusion_times(steps, 1e6, 1e-3))
        errors.append(
            np.abs(scipy.stats.norm.cdf(x[:, None], target.means, target.deviations) @ target.weights - levels).max()
        )
    assert np.allclose(np.log2(errors[:-1]) - np.log2(errors[1:]), 2, atol=0.2)


def test_tweedie_turns_the_posterior_mean_into_the_score():
    score, x = samplers.tweedie(lambda y, sigma: 5 + 9 / (9 + sigma**2) * (y - 5)), torch.linspace(-3, 3, 7).double()
    assert torch.allclose(score(x, 0.7), GaussianMixture([1], [5], 3).score(x, 0.7))


def test_the_forward_process_has_the_law_that_the_score_describes():
    target = GaussianMixture([0.5, 0.5], [[-3, 1], [2, 0]], [0.3, 1])
    x = torch.from_numpy(samplers.diffuse(target.sample(100_000, 0), 0.4, seed=1))
    assert torch.allclose(x.T @ target.score(x, 0.4) / len(x), -torch.eye(2).double(), atol=0.05)


def test_hidden_coordinates_are_drawn_given_the_others():
    target = GaussianMixture([0.5, 0.5], [[-2, -2], [2, 2]], 0.5)
    draws = samplers.conditional_sde(target.score, np.tile([2.0, 0], (2000, 1)), [False, True], 100, seed=0)
    assert np.allclose(draws[:, 0], 2)
    assert scipy.stats.kstest(draws[:, 1], "norm", (2, 0.5)).statistic < 0.04


def test_bad_scores_and_times_are_named():
    with pytest.raises(ValueError, match="score must return"):
        samplers.probability_flow(lambda x, t: x.sum(), START)
    with pytest.raises(ValueError, match="times must"):
        samplers.probability_flow(lambda x, t: -x, START, [0, 1])
    with pytest.raises(samplers.DivergenceError):
        samplers.probability_flow(lambda x, t: x.log(), START)
