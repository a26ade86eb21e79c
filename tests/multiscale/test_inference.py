"""Posteriors by diffusion, beyond the contract: every kind of value, awkward observations, and the check."""

import numpy as np
import pytest
import torch
from scipy import ndimage

import multiscale as ms
import samplers
from tests.multiscale.small import fit_with_a_brief_check

pytestmark = [
    pytest.mark.usefixtures("small_networks"),
    pytest.mark.filterwarnings("error::samplers.ConvergenceWarning"),
]

FIELD = ms.fields.gaussian(40, 32, 2.5, seed=0)
TRAINING, HELD_OUT = FIELD[:32], FIELD[32:]
HOLE = np.pad(np.ones((6, 6), bool), 13)
MODELS = {}


def fitted(name, x, terms="neural", **options):
    if name not in MODELS:
        MODELS[name] = fit_with_a_brief_check(x, terms=terms, seed=0, **options)
    return MODELS[name]


@pytest.fixture
def model():
    return fitted("gaussian", TRAINING)


def blur(x):
    return sum(x.roll(shift, axis) for shift in (-1, 0, 1) for axis in (-1, -2)) / 6


def covered(posterior, truth):
    low, high = posterior.quantile([0.05, 0.95])
    return (low < truth) & (truth < high)


def block_means(x, *factors):
    return x.reshape(*x.shape[:-2], -1, factors[0], x.shape[-1] // factors[1], factors[1]).mean((-3, -1))


@pytest.mark.parametrize("unit", [1, 1e-22])
def test_lognormal_maps_through_a_beam_have_calibrated_intervals(unit):
    x = (unit * np.exp(FIELD)).astype("f4")
    observed = blur(torch.tensor(x[32:])).numpy() + unit * np.random.default_rng(0).normal(0, 0.5, HELD_OUT.shape)
    posterior = fitted(unit, x[:32]).posterior(observed, 0.5 * unit, blur, 19, seed=0)
    assert covered(posterior, x[32:]).mean() == pytest.approx(0.9, abs=0.025)
    assert posterior.draws.min() > 0


def test_scattered_points_are_kept_and_calibrate_the_rest(model):
    mask = np.random.default_rng(0).random(HELD_OUT.shape) < 0.9
    posterior = model.inpaint(HELD_OUT, mask, 19, seed=0)
    assert (posterior.draws[:, ~mask] == HELD_OUT[~mask]).all()
    assert covered(posterior, HELD_OUT)[mask].mean() == pytest.approx(0.9, abs=0.025)


def test_a_noise_map_may_be_zero_masked_or_infinite(model):
    sigma = np.where(HOLE, np.inf, 0.3 * (np.arange(32) > 8))
    masked = np.ma.masked_invalid(sigma)
    first, second = (model.posterior(HELD_OUT[0], each, count=8, seed=0) for each in (sigma, masked))
    assert np.array_equal(first.draws, second.draws)
    assert (first.draws[..., :9] == HELD_OUT[0, :, :9]).all()
    assert first.std[HOLE].mean() > 1.5 * first.std[:, 24:].mean() > 0


@pytest.mark.parametrize("terms", ["learned", "neural"])
def test_rain_keeps_its_block_means_its_dry_blocks_and_its_whole_numbers(terms):
    rain = (8 * np.expm1(FIELD)).clip(0).round()
    model, means = fitted(f"rain {terms}", rain[:32], terms), block_means(rain[32:], 4, 8)
    draws = model.downscale(means, (4, 8), 4, seed=0).draws
    assert (block_means(draws, 4, 8) == means).all()
    assert draws.min() == 0
    assert np.array_equal(draws, draws.round())
    assert (draws > 0).mean() == pytest.approx((rain[32:] > 0).mean(), abs=0.04)
    with pytest.raises(ValueError, match="1 block means lie below 0"):
        model.downscale(np.where(means == means.max(), -0.01, means), (4, 8))
    off_the_grid = np.ma.array(1.01 * means[0], mask=np.eye(8, 4))
    assert np.ma.allclose(block_means(model.downscale(off_the_grid, (4, 8), 1, seed=0).draws[0], 4, 8), off_the_grid)


def test_a_hole_in_labels_continues_its_rim():
    smooth = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(3, *FIELD.shape)), (0, 0, 3, 3), mode="wrap")
    labels = np.array([0, 7, 255])[smooth.argmax(0)]
    model = fitted("labels", labels[:32], "learned")
    draws = model.inpaint(labels[32:], HOLE, 4, seed=0).draws
    assert set(np.unique(draws)) == {0, 7, 255}
    assert (draws == labels[32:])[..., HOLE].mean() > 0.65
    with pytest.raises(ValueError, match="not among the model's labels"):
        model.inpaint(labels[0] + 1, HOLE)
    with pytest.raises(ValueError, match="of labels can inpaint, but has no denoise"):
        model.denoise(labels[0], 1.0)


def test_a_channel_is_drawn_from_another_through_an_operator():
    x = torch.tensor(np.stack([FIELD, 10 * FIELD + FIELD[::-1]], -1))
    model = fitted("channels", x[:32], channel_axis=-1)
    posterior = model.posterior(x[32:34, ..., 0], 0.02, lambda fields: fields[..., 0], 8, seed=0)
    assert posterior.draws.shape == (8, 2, 32, 32, 2)
    assert (posterior.mean - x[32:34])[..., 1].std() < 1.5  # Of 10.
    assert posterior.quantile(0.5).shape == x[32:34].shape
    assert len(posterior.plot().axes) == 8


def test_an_operator_may_be_nonlinear_and_the_field_of_another_shape(model):
    x = HELD_OUT[0, :20, :24]
    observed = np.sinh(x) + np.random.default_rng(0).normal(0, 0.1, x.shape)
    assert (model.posterior(observed, 0.1, torch.sinh, 4, seed=0).mean - x).std() < 0.1


def test_a_part_seen_through_an_operator_is_not_made_to_wrap_around(model):
    parts = HELD_OUT[:, :16, :16]
    noisy = parts + np.random.default_rng(0).normal(0, 0.5, parts.shape)
    draws = model.posterior(noisy, np.full((8, 1, 1), 0.5), torch.clone, 8, seed=0).draws
    assert (draws[..., 0] - draws[..., -1]).std() == pytest.approx((parts[..., 0] - parts[..., -1]).std(), rel=0.15)


@pytest.mark.parametrize("offset", [-3, 3])
def test_a_hole_in_a_field_off_the_training_mean_is_filled_near_its_rim(model, offset):
    with pytest.warns(samplers.ConvergenceWarning, match="unlike anything that the model has seen"):
        posterior = model.inpaint(HELD_OUT + offset, HOLE, 4, seed=0)
    assert abs((posterior.mean - HELD_OUT - offset)[:, HOLE].mean()) < 0.5
    with pytest.raises(ValueError, match="mean is outside the data's range"):
        model.inpaint(HELD_OUT + 10 * np.sign(offset), HOLE)


def test_a_count_beyond_the_training_range_is_believed():
    counts = (17 + 4 * TRAINING).round().clip(1, 34)
    x = counts[0].copy()
    x[5, 5] = 44
    assert (fitted("counts", counts, "learned").denoise(x, 0.01, 4, seed=0).draws == x).all()


def test_draws_that_do_not_explain_the_observation_say_so(model):
    observed = blur(torch.tensor(HELD_OUT[0])).numpy() + np.random.default_rng(0).normal(0, 0.5, (32, 32))
    assert repr(model.posterior(observed, 0.5, blur, 2, seed=0)) == "Posterior of 2 draws of shape (32, 32)"
    with pytest.warns(samplers.ConvergenceWarning, match="do not explain the observation"):
        assert "do not explain" in repr(model.posterior(observed, 0.25, blur, 2, seed=0))


def test_quantiles_of_few_draws_hold_their_share():
    draws, truth = np.split(np.random.default_rng(0).normal(size=(33, 200, 200)), [32])
    assert covered(ms.Posterior(draws), truth).mean() == pytest.approx(0.9, abs=0.012)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, x: m.posterior(x, np.ones(5)), "or a map like the observation"),
        (lambda m, x: m.posterior(x, np.nan), "NaN"),
        (lambda m, x: m.posterior(x, 0, blur), "positive with an operator"),
        (lambda m, x: m.posterior(x * np.nan, 1, blur), "1024 NaN"),
        (lambda m, x: m.posterior(x + 0j, 1, blur), "view_as_real"),
        (lambda m, x: m.posterior(x, 1, lambda x: x[..., 1:]), r"does not give the observed shape \(32, 32\)"),
        (lambda m, x: m.posterior(x, 1, lambda x: x.detach()), "differentiable"),
        (lambda m, x: m.posterior(x, 1, lambda x: x + x.roll(1, 0)), "must keep them apart"),
        (lambda m, x: m.posterior(x, 1, lambda x: x * torch.ones(3, 1, 1)), "the same for each"),
        (lambda m, x: m.posterior(FIELD[:32], np.ones(32), blur), "one for each field or a map"),
        (lambda m, x: m.downscale(x, 1), "2 or more"),
        (lambda m, x: m.downscale(x, 2.5), "whole number"),
        (lambda m, x: m.downscale(x + 100, 2), "means, not sums"),
        (lambda m, x: m.denoise(x, 1, parameters=1), "without parameters="),
    ],
)
def test_bad_questions_are_named(model, call, message):
    with pytest.raises(ValueError, match=message):
        call(model, HELD_OUT[0])
