"""Parameters, side fields and profiles: both network engines against exact Gaussian answers, and what is refused."""

import pickle
from functools import cache

import numpy as np
import pytest
import torch

import multiscale as ms
import samplers
from multiscale.models import engine as able
from multiscale.models.engines import ENGINES
from multiscale.models.profile import find_profile
from tests.multiscale.exact import DRAWS, MEAN, PERIODIC, SIZE, as_matrix, assert_posterior
from tests.multiscale.small import SMALL_NETWORK, fit_with_a_brief_check, resized

CONDITIONAL = [kind for kind, engine in ENGINES.items() if issubclass(engine, able.Conditional)]
FIELD = ms.fields.gaussian(32, 32, 2.0, seed=0)
ACROSS = np.sin(np.pi * (np.arange(32) + 0.5) / 32)[:, None]

pytestmark = pytest.mark.filterwarnings("error::samplers.ConvergenceWarning")


def fit(x, kind, steps=200, **options):
    with resized("neural", **SMALL_NETWORK):
        return fit_with_a_brief_check(x, terms=kind, steps=steps, seed=0, **options)


def blurred(x):
    return 0.5 * x + 0.3 * np.roll(x, 1, -1) + 0.2 * np.roll(x, 1, -2)


def observe(x, random):
    return blurred(x) + random.normal(size=x.shape)


@cache
def given_an_observation(kind):
    return fit(PERIODIC.draw(1000, 0), kind, 50, given=observe)


@cache
def of_an_amplitude(kind):
    """x = 2θ + θ · a Gaussian series."""
    theta = np.random.default_rng(0).uniform(1, 2, (2000, 1))
    return fit(theta * (2 + series(2000, 0)), kind, 400, parameters=theta[:, 0], ndim=1, warp=False)


def series(count, seed):
    return ms.fields.gaussian(count, (64,), 1.0, seed=seed)


@pytest.mark.parametrize("kind", CONDITIONAL)
def test_samples_given_a_simulated_observation_are_its_exact_posterior(kind):
    observed = observe(PERIODIC.draw(1, 1)[0], np.random.default_rng(1))
    draws = given_an_observation(kind).sample(2 * DRAWS, given=observed, seed=0)
    exact = PERIODIC.posterior(as_matrix(blurred), observed.ravel(), 1.0)
    assert_posterior(ms.Posterior(draws), *exact)
    with pytest.raises(AssertionError):
        assert_posterior(ms.Posterior(np.roll(draws, 1, -1)), *exact)


@pytest.mark.parametrize("kind", CONDITIONAL)
def test_a_stack_of_side_fields_gives_samples_of_each_and_ranks_its_own_fields_first(kind):
    model, x = given_an_observation(kind), PERIODIC.draw(3, 2)
    observed = observe(x, np.random.default_rng(2))
    draws = model.sample(8, given=observed, seed=0)
    assert draws.shape == (8, 3, SIZE, SIZE)
    assert (draws.mean(0) - x).std() < 0.5 * x.std()
    assert (model.energy(x, given=observed) < model.energy(x, given=observed[[1, 2, 0]]) - SIZE**2).all()
    assert model.sample(2, given=np.tile(observed[0], (1, 2))[:13], seed=0).shape == (2, 13, 2 * SIZE)


def test_a_posterior_takes_the_side_fields_into_account():
    x, mask = PERIODIC.draw(1, 3)[0], np.indices((SIZE, SIZE))[0] > 4
    observed = observe(x, np.random.default_rng(3))
    posterior = given_an_observation("neural").inpaint(x, mask, 2 * DRAWS, given=observed, seed=0)
    operator = np.r_[as_matrix(blurred), np.eye(SIZE**2)[~mask.ravel()]]
    sigma = np.r_[np.ones(SIZE**2), np.zeros((~mask).sum())]
    assert_posterior(posterior, *PERIODIC.posterior(operator, np.r_[observed.ravel(), x[~mask]], sigma))


@pytest.mark.parametrize("kind", CONDITIONAL)
def test_samples_follow_their_parameters(kind):
    theta = np.repeat([1.1, 1.5, 1.9], 400)
    y = of_an_amplitude(kind).sample(1200, parameters=theta, seed=0) / theta[:, None]
    assert y.reshape(3, -1).mean(1) == pytest.approx(2, abs=0.06)
    assert np.diff(y).reshape(3, -1).std(1) == pytest.approx(np.diff(series(2000, 1)).std(), rel=0.06)


@pytest.mark.parametrize("kind", CONDITIONAL)
def test_the_likelihood_peaks_at_the_truth_and_has_a_gradient(kind):
    model, x = of_an_amplitude(kind), 1.5 * (2 + series(20, 2))

    def log_likelihood(theta):
        return model.log_prob(x, parameters=theta, seed=0).value.sum()

    grid = np.linspace(1.2, 1.8, 7)
    assert grid[np.argmax([log_likelihood(theta) for theta in grid])] == pytest.approx(1.5)
    theta = torch.tensor(1.33, dtype=torch.float64, requires_grad=True)
    log_likelihood(theta).backward()
    assert float(theta.grad) == pytest.approx((log_likelihood(1.335) - log_likelihood(1.325)) / 0.01, rel=0.03)


@pytest.mark.parametrize("kind", CONDITIONAL)
def test_every_kind_of_context_together_survives_a_file_and_a_pickle(kind, tmp_path):
    random = np.random.default_rng(0)
    theta, sides = random.random((32, 2)), random.normal(size=(32, 32, 32, 2))
    x = np.stack([FIELD + 3 * ACROSS + sides[..., 0], FIELD[::-1] > theta[:, :1, None]], -1)
    masked = np.ma.array(sides, mask=random.random(sides.shape) < 0.1)
    model = fit(x, kind, 3, parameters=theta, given=masked, channel_axis=-1)
    model.save(tmp_path / "model")
    copies = ms.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))
    first, *others = (each.sample(2, parameters=theta[0], given=masked[0], seed=0) for each in (model, *copies))
    assert all(np.array_equal(first, other) for other in others)
    assert repr(copies[0]) == repr(model)
    assert "2 side field(s); and on position" in repr(model)
    assert set(np.unique(first[..., 1])) == {0, 1}


def test_a_channel_flow_keeps_its_profiles_of_mean_and_amplitude(small_networks):
    model = ms.fit(3 * ACROSS + (0.3 + ACROSS) * FIELD, seed=0)
    y = model.sample(60, shape=(32, 96), seed=0)
    assert (model.terms, model.converged, len(model.scales) > 0) == ("learned", True, True)
    assert np.abs(y.mean((0, 2)) - 3 * ACROSS[:, 0]).max() < 0.4
    assert np.diff(y).std((0, 2))[2:-2] == pytest.approx((0.3 + ACROSS[2:-2, 0]) * np.diff(FIELD).std(), rel=0.15)
    with pytest.raises(ValueError, match="profile along axis -2, so that side must be 32"):
        model.sample(shape=(64, 32))


def test_a_profile_is_found_only_where_there_is_one():
    def profile(x):
        return find_profile(x[:, None], np.ones(x.shape, bool))

    assert not any(profile(ms.fields.gaussian(16, 32, 3.0, seed=seed)) is not None for seed in range(40))
    assert profile(ms.fields.gaussian(1, (64, 32, 32), 3.0, seed=0)[0][:32]) is None  # The frames of a film.
    assert profile(FIELD * (0.3 + ACROSS)).shape == (2, 32, 1)
    pattern = np.random.default_rng(0).normal(size=(32, 32))
    assert (profile(FIELD + pattern)[0] - pattern).std() < 0.3


def test_a_model_is_a_proposal_at_any_parameter():
    model = of_an_amplitude("learned")
    proposal = model.as_proposal(parameters=1.5)
    weighted = samplers.importance(lambda x: model.energy(x, parameters=1.52), proposal, 500, seed=0)
    assert 0 < abs(weighted.log_z.value) < 4 * weighted.log_z.stderr


def test_a_stand_in_learns_from_all_through_a_stack_and_is_kept(small_networks, monkeypatch):
    monkeypatch.setattr("multiscale.models.stand_in._VALUES", 2**13)
    model, theta = of_an_amplitude("learned"), np.linspace(1, 2, 400)
    x, hole = theta[:, None] * (2 + series(400, 3)), np.arange(64) >= 20
    mean = model.inpaint(x, hole, 2, parameters=theta, seed=0).mean
    assert abs((mean - x)[300:, hole].mean()) < 0.15
    first = model._stand_in[1]
    model.denoise(x, 1.0, 1, parameters=theta)
    assert model._stand_in[1] is first


def test_a_simulator_takes_masked_fields_and_no_side_fields_give_no_samples():
    model = fit(np.ma.masked_greater(FIELD[:4], 2), "learned", 2, given=observe)
    assert model.sample(2, given=FIELD[:0]).shape == (2, 0, 32, 32)


def test_side_fields_in_other_units_give_a_warning():
    with pytest.warns(samplers.ConvergenceWarning, match="times as large or as rough"):
        given_an_observation("learned").sample(given=MEAN + 30 * FIELD[0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: of_an_amplitude("learned").sample(), "needs parameters="),
        (lambda: of_an_amplitude("learned").sample(parameters=3), "far outside the range 1"),
        (lambda: of_an_amplitude("learned").sample(3, parameters=[1, 2]), "one for each of 3"),
        (lambda: of_an_amplitude("learned").sample(parameters=np.nan), "NaN"),
        (lambda: of_an_amplitude("learned").sample(parameters=1, given=FIELD[0, 0]), "without given="),
        (lambda: given_an_observation("learned").log_prob(FIELD[:3], given=FIELD[:2]), "one for each of the 3"),
        (lambda: given_an_observation("learned").sample(given=FIELD[0], shape=(8, 8)), r"of shape \(8, 8\)"),
        (lambda: given_an_observation("learned").sample(given=np.ma.masked_less(FIELD[0], 0)), "are masked"),
        (lambda: given_an_observation("learned").sample(given=FIELD[0] * np.nan), "side fields hold 1024 NaN"),
        (lambda: of_an_amplitude("learned").energy(FIELD[:3, :4], parameters=np.ones((4, 3))), "each of 3 × 4"),
        (lambda: ms.fit(FIELD, given=np.stack([FIELD, np.where(FIELD > 3, np.nan, FIELD)], 1)), "NaN"),
        (lambda: ms.fit(FIELD, parameters=np.arange(31)), "a row for each field"),
        (lambda: ms.fit(FIELD, parameters=np.ones(32)), "the same for every field"),
        (lambda: ms.fit(FIELD, given=FIELD[:, :16]), "on the grid of each field"),
        (lambda: ms.fit(FIELD, given=lambda x, random: x * np.nan), "NaN"),
        (lambda: ms.fit(FIELD, given=FIELD, terms="local"), "use terms='learned' or terms='neural'"),
    ],
)
def test_bad_context_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
