"""Separated modes, kinks, constant columns and repeated rows: each is right, or refused by name."""

import numpy as np
import pandas
import pytest
import torch

import estimators
import samplers
from estimators import FitError, maximum_likelihood, score_matching
from estimators.repeats import copies

pytestmark = pytest.mark.filterwarnings("error::samplers.ConvergenceWarning")


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def powers(x):
    return torch.cat([x, x**2, x**3, x**4], 1)


def share_below_zero(theta):
    grid = torch.linspace(-7, 7, 4000, dtype=torch.float64)[:, None]
    return float((-powers(grid) @ torch.from_numpy(theta)).softmax(0)[:2000].sum())


TWO_MODES = np.repeat([-3.0, 3.0], [2400, 600])[:, None] + 0.4 * normal(3000, 1)


def test_likelihood_finds_the_weights_of_separated_modes():
    fit, exact = (maximum_likelihood(powers, TWO_MODES, support=support, seed=0) for support in (None, (-7, 7)))
    assert fit.converged
    assert share_below_zero(fit.theta) == pytest.approx(0.8, abs=0.015)
    assert np.allclose(fit.stderr, exact.stderr, rtol=0.2)


def test_modes_are_weighted_in_many_dimensions_too():
    def features(x):
        along = x.sum(1, keepdim=True) / 4
        return torch.cat([powers(along), x.square().sum(1, keepdim=True) - along**2], 1)

    fit = maximum_likelihood(features, TWO_MODES / 4 + 0.3 * normal(3000, 16, seed=1), seed=0)
    assert share_below_zero(fit.theta[:4]) == pytest.approx(0.8, abs=0.02)


def test_chains_that_cannot_cross_are_noticed():
    with pytest.warns(samplers.ConvergenceWarning, match="not mixed"):
        assert not maximum_likelihood(powers, TWO_MODES, kernel=samplers.HMC(), seed=0).converged


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    "rough", [torch.abs, lambda x: (x - 2.8).relu(), lambda x: x**4 + x.abs(), lambda x: x + x.sign()]
)
def test_score_matching_refuses_kinks_and_steps(rough, dtype):
    with pytest.raises(FitError, match=r"\[1\] have a kink"):
        score_matching(lambda x: torch.cat([x**2, rough(x)], 1), normal(2000, 1).astype(dtype))


@pytest.mark.parametrize(
    "smooth", [lambda x: x.relu() ** 2, lambda x: (x**2 + 0.01).sqrt(), lambda x: (20 * x).cos(), lambda x: x + 1e4]
)
def test_score_matching_takes_what_is_only_sharply_curved(smooth):
    fit = score_matching(lambda x: torch.cat([x**2, smooth(x)], 1), normal(2000, 1).astype("f4"))
    assert (np.abs(fit.theta - [0.5, 0]) < 4 * fit.stderr).all()


def test_an_energy_with_relu_is_refused_by_sliced_score_matching():
    network = torch.nn.Sequential(torch.nn.Linear(2, 16), torch.nn.ReLU(), torch.nn.Linear(16, 1), torch.nn.Flatten(0))
    with pytest.raises(ValueError, match="kinks"):
        estimators.sliced_score_matching(network, normal(200, 2), "energy", steps=1)


def test_a_kink_voids_the_upper_bound_from_curvature():
    samples = normal(500, 1) + np.sign(normal(500, 1, seed=1))
    lower, upper = estimators.functional_bounds(lambda x: (x**2 / 2 - x.abs()).sum(1), samples, seed=0).poincare
    assert 1.5 < lower < upper


SPIKED = normal(500, 20) + 0.7 * normal(500, 1, seed=1)


@pytest.mark.parametrize("untidy", [np.c_[SPIKED, np.full((500, 10), 0.1)], np.tile(SPIKED, (3, 1))])
def test_pca_is_unmoved_by_constant_columns_and_repeated_rows(untidy):
    found, tidy = estimators.pca(untidy), estimators.pca(SPIKED)
    assert found.rank == 1
    assert np.allclose([found.variances, found.stderr], [tidy.variances, tidy.stderr])
    assert np.allclose(found.vectors @ found.vectors.T, np.eye(untidy.shape[1]))


def test_pca_warns_of_unequal_noise():
    with pytest.warns(samplers.ConvergenceWarning, match="same in all directions"):
        assert not estimators.pca(SPIKED * np.geomspace(1, 10, 20)).converged


@pytest.mark.parametrize(
    "estimate",
    [
        estimators.sparse_precision,
        estimators.entropy_of_samples,
        estimators.fit_flow,
        lambda x: estimators.fit_hidden_markov([x], 2),
    ],
)
def test_a_constant_is_refused_even_if_its_deviation_rounds_above_zero(estimate):
    x = np.c_[normal(1000, 2), np.full(1000, 0.1)]
    assert x.std(0).all()
    with pytest.raises((ValueError, FitError), match=r"constant|varies|vary"):
        estimate(x)


def test_nearest_neighbours_refuse_repeats_and_discrete_coordinates_and_bear_rounding():
    x, y = normal(2, 4000)
    with pytest.raises(ValueError, match="repeated rows"):
        estimators.mutual_information_of_samples(x.repeat(3), y.repeat(3))
    with pytest.raises(ValueError, match=r"\[0\] are discrete"):
        estimators.entropy_of_samples(np.c_[x.round(), y])
    value, error = estimators.mutual_information_of_samples(x.round(1), y)
    assert abs(value) < 3 * error


@pytest.mark.parametrize(
    "errors",
    [
        lambda x: score_matching(torch.square, x).stderr,
        lambda x: maximum_likelihood(torch.square, x, support=(-9, 9)).stderr,
        lambda x: estimators.kl_divergence(lambda x: x[:, 0] ** 2, lambda x: x[:, 0], x).stderr,
    ],
)
def test_repeated_rows_do_not_shrink_errors(errors):
    x = normal(500, 1)
    assert errors(x.repeat(4, 0)) == pytest.approx(errors(x), rel=0.05)


def test_repeated_rows_make_no_false_bonds():
    x = np.tile(normal(400, 40), (4, 1))
    assert np.count_nonzero(estimators.sparse_precision(x[:, :15]).precision) == 15
    assert not estimators.inverse_ising(np.sign(x), sparse=True).couplings.any()


@pytest.mark.parametrize(
    "x",
    [normal(5000, 1).round(2), np.exp(normal(5000, 1).round(2)), normal(5000, 2).round(1), normal(5000, 12) > 0],
    ids=["rounded", "uneven grid", "pairs", "bits"],
)
def test_rows_that_repeat_by_chance_count_in_full(x):
    assert len(np.unique(x, axis=0)) < 0.8 * len(x)
    assert copies(x) == 1


def test_one_common_row_is_an_atom_and_no_resampling():
    x = np.r_[SPIKED, np.zeros((150, 20))]
    assert copies(x) == 1
    assert copies(np.r_[np.tile(SPIKED, (2, 1)), np.zeros((1000, 20))]) == pytest.approx(1.5)


@pytest.mark.parametrize("seed", range(5))
def test_rounding_is_no_kink(seed):
    x, centres = normal(3000, 1, seed=seed).astype("f4"), torch.linspace(-2, 2, 5)
    assert score_matching(lambda x: torch.cat([x**2, (4 * (x - centres)).sigmoid()], 1), x).converged
    assert score_matching(lambda x: (x - 1e4) ** 2, x + 1e4).theta == pytest.approx(0.5, rel=0.1)


def test_a_kink_far_from_all_data_does_no_harm():
    x = normal(2000, 1) + 8 * np.sign(normal(2000, 1, seed=1))
    assert score_matching(lambda x: torch.cat([x**2 / 2, x.abs()], 1), x).theta == pytest.approx([1, -8], rel=0.1)


def test_a_context_may_set_the_support():
    random = np.random.default_rng(0)
    floors = random.uniform(0, 20, (500, 1))
    x = floors + random.gamma(5, size=(500, 1))
    fit = maximum_likelihood(lambda x, floor: torch.cat([x - floor, (x - floor).log()], 1), x, floors, seed=0)
    assert (np.abs(fit.theta - [1, -4]) < 4 * fit.stderr).all()


def test_maximum_entropy_may_start_far_from_its_moments():
    fit = estimators.maximum_entropy(lambda x: x**2 / 2, [1250], chains=normal(256, 1), start=[1e-3], seed=0)
    assert fit.theta == pytest.approx(1 / 2500, rel=0.05)


def test_a_table_is_data_and_chance_ties_are_borne():
    assert score_matching(torch.square, pandas.DataFrame(normal(500, 1), columns=["a"])).converged
    assert estimators.entropy_of_samples(normal(1000).round(4)).value == pytest.approx(1.42, abs=0.1)
