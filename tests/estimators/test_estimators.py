import numpy as np
import pytest
import torch

import estimators
import samplers
from estimators import FitError, maximum_likelihood, score_matching

BOTH = pytest.mark.parametrize(
    "estimator", [score_matching, lambda *a, **k: maximum_likelihood(*a, **k, seed=0)], ids=["score", "mle"]
)


def gaussian(x):
    return torch.cat([x**2 / 2, x], 1)


def normal(count, deviation=2.0, seed=0):
    return deviation * np.random.default_rng(seed).normal(size=(count, 1))


@BOTH
def test_variance_four_gives_precision_a_quarter_with_the_textbook_error(estimator):
    data = normal(4000)
    fit = estimator(gaussian, data)
    assert fit.converged
    assert isinstance(fit.theta, np.ndarray)
    assert fit.theta[0] == pytest.approx(1 / data.var(), abs=fit.stderr[0])
    assert fit.stderr[0] == pytest.approx(0.25 * (2 / 4000) ** 0.5, rel=0.2)


@BOTH
def test_a_context_gives_a_regression(estimator):
    context = torch.from_numpy(normal(3000, seed=1))
    x = 1.5 * context + torch.from_numpy(normal(3000, 0.5))
    fit = estimator(lambda x, c: torch.cat([x**2 / 2, -x * c], 1), x, context)
    assert fit.converged
    assert ((fit.theta - torch.tensor([4, 6])).abs() < 4 * fit.stderr).all()


def test_likelihood_matches_moments_of_a_wrong_family_where_score_matching_does_not():
    def quartic(x):
        return torch.cat([x**2, x**4], 1)

    def model_moments(theta):
        grid = torch.linspace(-8, 8, 4001, dtype=torch.float64)[:, None]
        return (torch.softmax(-quartic(grid) @ torch.from_numpy(theta), 0) @ quartic(grid)).numpy()

    data = np.sign(normal(5000)) * np.random.default_rng(1).gamma(8, 1 / 8, (5000, 1))
    wanted = quartic(torch.from_numpy(data)).mean(0).numpy()
    assert model_moments(maximum_likelihood(quartic, data, seed=0).theta) == pytest.approx(wanted, rel=0.02)
    assert model_moments(score_matching(quartic, data).theta) != pytest.approx(wanted, rel=0.02)


def test_score_matching_intervals_cover():
    fits = [score_matching(gaussian, normal(500, seed=seed)) for seed in range(300)]
    assert 0.91 < np.mean([abs(fit.theta[0] - 0.25) < 1.96 * fit.stderr[0] for fit in fits]) < 0.99


def test_streamed_batches_give_the_same_answer():
    data = torch.from_numpy(normal(1000))
    whole, streamed = (
        score_matching(gaussian, data),
        score_matching(gaussian, [estimators.Batch(x) for x in data.split(77)]),
    )
    assert torch.allclose(whole.theta, streamed.theta)
    assert torch.allclose(whole.stderr, streamed.stderr)


def test_likelihood_fits_features_with_a_kink_from_a_start():
    data = np.random.default_rng(0).laplace(scale=0.5, size=(3000, 1))
    with pytest.raises(FitError, match="start="):
        maximum_likelihood(torch.abs, data)
    with pytest.warns(samplers.ConvergenceWarning, match="zero Laplacian"):
        assert not score_matching(torch.clone, data).converged
    fit = maximum_likelihood(torch.abs, data, start=[1.0], seed=0)
    assert fit.theta[0] == pytest.approx(1 / np.abs(data).mean(), abs=1.5 * fit.stderr[0])


def test_a_constrained_family_gets_the_best_allowed_answer():
    class Narrow(estimators.Family):
        def features(self, x, context):
            return gaussian(x)

        def violations(self, theta):
            return torch.tensor([[1.0, 0.0, 1.0]], dtype=torch.float64)[: int(theta[0] < 0.999)]

    data = normal(2000) + 3
    assert score_matching(Narrow(), data).theta == pytest.approx([1, -data.mean()])


def test_an_unfinished_fit_says_so():
    with pytest.warns(samplers.ConvergenceWarning, match="not matched"):
        assert not maximum_likelihood(gaussian, normal(500), start=[50.0, 0.0], iterations=2, seed=0).converged


def test_a_start_that_is_no_density_never_passes_as_a_fit():
    with pytest.raises(FitError, match="no density"):
        maximum_likelihood(lambda x: x**4, normal(200), start=[-1.0], seed=0)


@BOTH
@pytest.mark.parametrize(
    ("features", "data", "error", "message"),
    [
        (lambda x: torch.cat([x**2, x, 2 * x**2], 1), normal(100), FitError, r"\[0, 2\] are duplicated"),
        (lambda x: torch.cat([x**2, x * 0], 1), normal(100), FitError, r"\[1\] are constant"),
        (gaussian, normal(2), ValueError, "too few"),
        (gaussian, np.r_[normal(9), [[np.nan]]], ValueError, "sample 9"),
        (lambda x: x[:, 0], normal(9), ValueError, "must map"),
    ],
)
def test_bad_problems_are_named(estimator, features, data, error, message):
    with pytest.raises(error, match=message):
        estimator(features, data)
