"""The neural engine beyond the contract: its bases, what it learns, and every shape of data."""

import numpy as np
import pytest
import scipy.fft
import torch
from scipy import stats

import multiscale as ms
from multiscale.gaussian.estimation import mode_spectrum
from multiscale.gaussian.modes import Modes
from multiscale.models.neural.examples import _random_part
from tests.multiscale.small import BARELY_TRAINED_NETWORK, fit_with_a_brief_check, resize, resized

pytestmark = pytest.mark.usefixtures("small_networks")

CPU = torch.device("cpu")
FIELD = ms.fields.gaussian(24, 32, 2.5, seed=0)


def neural(x, steps=3, **options):
    return fit_with_a_brief_check(x, terms="neural", steps=steps, seed=0, **options)


@pytest.mark.parametrize("periodic", [True, False])
@pytest.mark.parametrize("shape", [(9,), (1, 6), (5, 8), (3, 4, 5)])
def test_modes_are_orthonormal_and_whiten_channels(shape, periodic):
    a, b = np.random.default_rng(0).normal(size=(2, 3000, *shape))
    x = np.stack([a, a + 2 * b], 1).astype("f4")
    modes = Modes(mode_spectrum(x, periodic), shape, periodic, CPU)
    coefficients = modes.analyse(torch.from_numpy(x))
    assert np.allclose(modes.synthesise(coefficients), x, atol=1e-4)
    assert float(coefficients.square().sum()) == pytest.approx((x**2).sum(), rel=1e-4)
    assert np.allclose(coefficients.square().mean(0), modes.variances, rtol=0.2)


def test_the_modes_of_a_field_with_edges_are_its_cosines():
    x = FIELD[:2, None, :7, :10].astype("f4")
    coefficients = Modes(np.ones((4, 4, 1, 1)), (7, 10), False, CPU).analyse(torch.from_numpy(x))
    assert np.allclose(coefficients, scipy.fft.dctn(x, axes=(2, 3), norm="ortho"), atol=1e-5)


def test_a_spectral_line_is_not_smoothed_away():
    phases = np.random.default_rng(0).random((24, 1, 1))
    x = np.sin(2 * np.pi * (np.arange(32) / 4 + phases)) + np.random.default_rng(1).normal(size=FIELD.shape)
    assert mode_spectrum(x[:, None], True)[0, 8, 0, 0] == pytest.approx(32**2 / 4, rel=0.05)


def test_crops_weigh_every_pixel_alike():
    x, total, random = torch.stack([torch.arange(30.0), torch.ones(30)])[None], np.zeros(30), np.random.default_rng(0)
    for _ in range(3000):
        places, weights = _random_part(x, (12,), False, random)[0].numpy()
        total[places.astype(int)] += weights
    assert total == pytest.approx(total.mean(), rel=0.1)


def test_it_learns_what_is_not_gaussian():
    x = np.tanh(3 * ms.fields.gaussian(400, (256,), 2.0, seed=0))
    model, untrained = (neural(x, steps, ndim=1, warp=False) for steps in (250, 1))
    assert stats.kurtosis(model.sample(200, seed=0).ravel()) == pytest.approx(stats.kurtosis(x.ravel()), abs=0.3)
    assert abs(stats.kurtosis(untrained.sample(200, seed=0).ravel())) < 0.3
    (value, error), (gaussian, _) = (each.log_prob(x[:4], seed=0) for each in (model, untrained))
    assert (value > gaussian + 0.2 * 256).all()
    assert 0.3 < np.std((model.log_prob(x[:4], seed=1).value - value) / error) / 2**0.5 < 2.5


def test_its_density_sums_to_one_where_it_is_not_gaussian():
    x = np.tanh(3 * ms.fields.gaussian(400, (64,), 2.0, seed=0))
    x += 0.2 * np.random.default_rng(0).normal(size=x.shape)
    grid = np.linspace(-4, 4, 200)
    density = np.exp(neural(x, 100, ndim=1, warp=False).log_prob(grid[:, None], seed=0).value)
    assert np.trapezoid(density, grid) == pytest.approx(1, abs=0.01)


def test_training_stops_at_once_on_gaussian_fields():
    assert ms.fit(FIELD, terms="neural", seed=0).engine.fitted.steps < 50


def test_fields_of_different_amplitudes_give_samples_of_that_spread():
    x = ms.fields.gaussian(60, 32, 1.0, seed=0) * np.random.default_rng(0).lognormal(0, 0.15, (60, 1, 1))
    made, real = (np.log(fields.std((1, 2))).std() for fields in (neural(x).sample(200, seed=0), x))
    assert made == pytest.approx(real, rel=0.2)


def test_a_sine_of_random_phase_keeps_its_amplitude_in_every_sample():
    random = np.random.default_rng(0)
    x = np.sin(2 * np.pi * (np.arange(32) / 8 + random.random((24, 1, 1)))) + 0.2 * random.normal(size=FIELD.shape)
    model = ms.fit(x, terms="neural", steps=3, seed=0)
    assert np.abs(np.fft.rfft(model.sample(50, seed=0).mean(1))[:, 4]) / 16 == pytest.approx(1, abs=0.1)
    assert model.verdict.startswith("the samples match")


def test_fields_with_edges_vary_no_more_there_than_inside():
    x = ms.fields.gaussian(200, 96, 3.0, seed=0)[:, :24, :24]
    y = neural(x).sample(1500, seed=0)
    assert y[:, ::23, ::23].var() == pytest.approx(y[:, 8:16, 8:16].var(), rel=0.1)
    assert y.var() == pytest.approx(x.var(), rel=0.12)
    assert y.mean((1, 2)).std() == pytest.approx(x.mean((1, 2)).std(), rel=0.12)


def test_labels_meet_with_no_third_between_them():
    x = ms.fields.gaussian(600, (128,), 3.0, seed=0).reshape(3, 200, 128).argmax(0)
    y = neural(x, 200, ndim=1).sample(400, seed=0)
    assert np.bincount(y.astype(int).ravel()) / y.size == pytest.approx(np.bincount(x.ravel()) / x.size, abs=0.04)
    assert (np.abs(np.diff(y)) == 2).sum() / (np.diff(y) != 0).sum() == pytest.approx(1 / 3, abs=0.06)


def test_positive_maps_with_edges_and_holes(lognormal_maps):
    mask = np.zeros(lognormal_maps.shape, bool)
    mask[:, 20:30, 40:55] = True
    model, other = (neural(np.ma.array(np.where(mask, junk, lognormal_maps), mask=mask)) for junk in (1e9, np.nan))
    assert not model.periodic
    for shape in ((1, 1), (11, 14), (3, 130)):
        assert model.sample(2, shape=shape, seed=0).min() > 0
    assert np.array_equal(model.sample(seed=0), other.sample(seed=0))
    coarse = ms.decompose(lognormal_maps[0, :16, :16], model.wavelet, 1).coarse
    draws = model.superresolve(coarse, 1, 1, seed=0).draws
    assert np.allclose(ms.decompose(draws, model.wavelet, 1).coarse, coarse, atol=0.05)


def test_channels_of_an_oblong_cube_keep_their_dependence():
    a, b = ms.fields.gaussian(16, (10, 9, 6), 2.0, seed=0).reshape(2, 8, 10, 9, 6)
    x = np.stack([100 * a, a + b], -1)
    y = neural(x, ndim=3, channel_axis=-1).sample(60, seed=0)
    assert np.corrcoef(y.reshape(-1, 2).T)[0, 1] == pytest.approx(np.corrcoef(x.reshape(-1, 2).T)[0, 1], abs=0.04)


@pytest.mark.parametrize("periodic", [True, False])
def test_a_large_field_is_the_same_in_tiles(periodic):
    model = neural(np.tanh(3 * ms.fields.gaussian(8, (512,), seed=0)), 60, ndim=1, periodic=periodic, warp=False)
    assert model.engine.fitted.gain > 0
    x = model.sample(1, shape=(2048,), seed=0)
    whole = model.energy(x)
    resize(model, tile_values=500)
    assert model.energy(x) == pytest.approx(whole, abs=0.01)


def test_a_fit_resumes_from_its_checkpoint_to_the_same_model(tmp_path):
    first, second = (neural(np.tanh(3 * FIELD[:4]), 20, checkpoint=tmp_path / "fit") for _ in range(2))
    assert np.array_equal(first.sample(2, seed=0), second.sample(2, seed=0))


def test_a_mask_across_the_middle_leaves_pixels_to_hold_out():
    x = np.ma.array(ms.fields.gaussian(1, 64, seed=0)[0], mask=False)
    x[26:38] = np.ma.masked
    assert np.diff(neural(x).sample(8, seed=0)).std() == pytest.approx(np.diff(x).std(), rel=0.05)


def test_fields_larger_than_a_region_keep_their_roughness():
    with resized("neural", **BARELY_TRAINED_NETWORK, region_values=400):
        model = neural(FIELD)
    assert np.diff(model.sample(30, seed=0)).std() == pytest.approx(np.diff(FIELD).std(), rel=0.05)


def test_the_density_is_the_same_in_inference_mode():
    model, x = neural(FIELD[:4]), FIELD[:2, :8, :8]
    with torch.inference_mode():
        energy = model.energy(x)
    assert np.array_equal(energy, model.energy(x))
