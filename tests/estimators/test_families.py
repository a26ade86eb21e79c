import math

import numpy as np
import pytest
import scipy.special
import torch

import estimators
import samplers
from estimators import L1, L2

RANDOM = np.random.default_rng(0)


def powers(x):
    return torch.stack([x**2 / 2, x], 1)


def test_the_die_of_most_entropy():
    fit = estimators.maximum_entropy(lambda x: x[:, None], [4], np.arange(1, 7))
    assert np.allclose(fit.probabilities, [0.10307, 0.12273, 0.14615, 0.17403, 0.20724, 0.24678], atol=1e-5)
    assert fit.entropy == pytest.approx(estimators.entropy(fit.probabilities))
    with pytest.raises(estimators.FitError, match="impossible"):
        estimators.maximum_entropy(lambda x: x[:, None], [7], np.arange(1, 7))


@pytest.mark.parametrize("unit", [1e-4, 1, 1e5])
def test_most_entropy_on_the_line_is_gaussian_or_exponential(unit):
    fit = estimators.maximum_entropy(powers, [6.5 * unit**2, 3 * unit], (-np.inf, np.inf))
    assert np.allclose(fit.theta * [unit**2, unit], [1 / 4, -3 / 4])
    assert fit.entropy == pytest.approx(math.log(2 * math.pi * math.e * 4 * unit**2) / 2)
    assert estimators.maximum_entropy(lambda x: x[:, None], [unit], (0, np.inf)).theta == pytest.approx(1 / unit)


def test_most_entropy_by_chains_agrees_within_its_errors():
    fit = estimators.maximum_entropy(powers, [6.5, 3], chains=RANDOM.standard_normal(2000), seed=0)
    assert (np.abs(fit.theta - [1 / 4, -3 / 4]) < 3.5 * fit.stderr).all()
    assert fit.stderr.max() < 0.02


def test_the_cramer_rao_bound_of_a_gaussian():
    bound = estimators.cramer_rao(powers, 2 * RANDOM.standard_normal(200_000), 100)
    assert np.allclose(100 * bound, np.diag([2 / 16, 1 / 4]), atol=0.005)


@pytest.mark.parametrize("support", [None, (-15, 15)], ids=["score", "likelihood"])
def test_intervals_cover_the_truth(support):
    sets = 2 * np.random.default_rng(1).standard_normal((1000, 400))
    fits = [
        estimators.maximum_likelihood(powers, x, support=support) if support else estimators.score_matching(powers, x)
        for x in sets
    ]
    covered = np.mean([np.abs(fit.theta - [1 / 4, 0]) < 1.96 * fit.stderr for fit in fits], 0)
    assert ((covered >= 0.92) & (covered <= 0.98)).all()


def test_priors_shrink_as_the_formulas_say():
    y = torch.tensor([-3.0, 0.5, 2.0], dtype=torch.float64)
    assert torch.allclose(L2().solve(torch.eye(3).double(), y, 1.5), y / 2.5)
    assert torch.allclose(L1().solve(torch.eye(3).double(), y, 1.5), y - y.clamp(-1.5, 1.5))


def pairs(x):
    first, second = torch.triu_indices(x.shape[1], x.shape[1], 1)
    return torch.cat([x**2 / 2, x[:, first] * x[:, second]], 1)


@pytest.mark.parametrize("prior", [L1(), L2()], ids=repr)
@pytest.mark.parametrize(
    "estimate",
    [estimators.score_matching, lambda *a, **k: estimators.maximum_likelihood(*a, **k, seed=0)],
    ids=["score", "likelihood"],
)
def test_a_chosen_prior_helps_when_samples_are_few(estimate, prior):
    x, truth = np.random.default_rng(2).standard_normal((40, 8)), np.r_[np.ones(8), np.zeros(28)]
    plain, fit = estimators.score_matching(pairs, x), estimate(pairs, x, prior=prior)
    assert fit.strength > 0
    assert np.linalg.norm(fit.theta - truth) < 0.85 * np.linalg.norm(plain.theta - truth)
    assert (fit.theta == 0).any() == isinstance(prior, L1)


def test_a_prior_shares_a_weight_between_duplicated_features():
    fit = estimators.score_matching(
        lambda x: torch.stack([x**2 / 2] * 2, 1), 2 * RANDOM.standard_normal(5000), prior=L2(1)
    )
    assert np.allclose(fit.theta, 1 / 8, rtol=0.06)


def test_distances_between_tables():
    p, q = [2, 1, 1, 0], [0.25] * 4
    assert estimators.entropy(p) == pytest.approx(1.5 * math.log(2))
    assert estimators.kl_divergence(p, q) == pytest.approx(math.log(2) / 2)
    assert estimators.kl_divergence(q, p) == math.inf
    assert estimators.total_variation(p, q) == 0.25
    assert estimators.mutual_information(np.eye(3)) == pytest.approx(math.log(3))
    assert estimators.mutual_information(np.outer(p, q)) == pytest.approx(0)


def test_distances_between_gaussians_from_samples():
    p, q = (samplers.GaussianMixture([1], [mean]) for mean in (0, 1))
    x, other = RANDOM.standard_normal((2, 10_000))
    for (value, error), exact in (
        (estimators.kl_divergence(p, q, x), 0.5),
        (estimators.total_variation(p, q, x), 2 * scipy.special.ndtr(0.5) - 1),
        (estimators.fisher_divergence(p, q, x), 1),
        (estimators.entropy_of_samples(np.c_[x, 1e3 * other]), math.log(2e3 * math.pi * math.e)),
        (estimators.mutual_information_of_samples(x, x + other), math.log(2) / 2),
    ):
        assert abs(value - exact) <= 3.5 * error + 1e-9 < 0.05


def test_bounds_meet_for_a_gaussian_and_part_for_two_modes():
    deviations = torch.linspace(0.5, 3, 60, dtype=torch.float64) ** 2
    bounds = estimators.functional_bounds(
        lambda x: (x / deviations).square().sum(1) / 2, RANDOM.standard_normal((8000, 60)) * deviations.numpy(), seed=0
    )
    assert np.allclose([bounds.poincare, bounds.log_sobolev], 81, rtol=0.1)
    modes = samplers.GaussianMixture([0.1, 0.9], [-2, 2])
    bounds = estimators.functional_bounds(modes, modes.sample(5000, 0), seed=0)
    assert bounds.poincare == (pytest.approx(1 + 16 * 0.09, rel=0.1), math.inf)
    assert bounds.log_sobolev[0] > 1.2 * bounds.poincare[0]
