from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import stats

import multiscale as ms
from estimators import FitError
from multiscale.gaussian.spectra import regridded, resampled
from multiscale.models.local import fitting as local_fitting
from multiscale.models.scattering import fitting
from multiscale.models.scattering.chains import ResolutionChains
from multiscale.models.scattering.measuring import WeightedFields, measured_terms
from multiscale.models.scattering.resolution import ResolutionEnergy
from multiscale.models.scattering.settings import ScatteringSettings
from samplers import Energy
from samplers.energy import as_energy
from samplers.normaliser import log_normaliser
from samplers.runtime.noise import Noise


@pytest.fixture(scope="module")
def flows():
    return ms.fields.turbulence(12, 48, seed=0)


@pytest.fixture(scope="module")
def flow_model(flows):
    return ms.fit(flows, terms="scattering", seed=0)


def test_scattering_terms_beat_the_gaussian_field_on_turbulence(flows, flow_model):
    assert flow_model.terms == "scattering"
    assert "scattering terms" in repr(flow_model)
    assert flow_model.converged
    made, plain = (
        ms.compare(y, flows) for y in (flow_model.sample(24, seed=0), ms.fields.gaussian_like(flows, 24, seed=0))
    )
    for name, share in (("sparsity", 0.3), ("alignment", 0.8)):
        ours, gaussian = (abs(r.synthetic[name].value[1] - r.real[name].value[1]) for r in (made, plain))
        assert ours < share * gaussian
    assert made.synthetic["power"].value[1:4] == pytest.approx(made.real["power"].value[1:4], rel=0.2)
    assert made.copy < 0.3


def test_a_scattering_model_is_stored_whole_and_takes_other_shapes(flow_model, tmp_path):
    flow_model.save(tmp_path / "flow")
    loaded = ms.load(tmp_path / "flow")
    assert loaded.sample(1, shape=(20, 37), seed=0).shape == (1, 20, 37)
    assert repr(loaded) == repr(flow_model)
    assert np.array_equal(loaded.sample(seed=0), flow_model.sample(seed=0))


def test_the_score_prefers_real_fields_to_scrambled_ones(flows, flow_model):
    x = flows[0]
    scrambled = np.fft.irfft2(np.abs(np.fft.rfft2(x)) * np.exp(1j * np.angle(np.fft.rfft2(flows[5] ** 2)))).astype("f4")
    assert flow_model.energy(x) < flow_model.energy(scrambled)


def test_a_scattering_model_keeps_local_conditionals_to_read_but_not_to_answer_with(flows, flow_model):
    assert "kept for reading" in repr(flow_model)
    assert len(flow_model.plot().axes) == 2 * len(flow_model.scales) > 0
    with pytest.raises(ValueError, match=r"not a density: fit with terms='local'"):
        flow_model.bounds()


def test_the_gradient_that_the_chains_use_is_that_of_the_energy(flows, flow_model):
    energy = ResolutionEnergy(flow_model.engine.resolutions[0], (48, 48))
    y = 1.5 * torch.from_numpy(flow_model.warp(flows[:2]))[:, None]
    expected = Energy.value_and_gradient(energy, y)[1]
    assert (energy.gradient(y) - expected).norm() < 1e-3 * expected.norm()


@pytest.mark.parametrize("shape", [(64,), (20, 27), (8, 10, 12)])
def test_weighted_and_plain_means_of_the_terms_agree(shape):
    x = torch.from_numpy(ms.fields.gaussian(6, shape, seed=0)).float().unflatten(0, (3, 2))
    ones = torch.ones_like(x[:, :1])
    terms = measured_terms(WeightedFields(x, ones), True, (), ScatteringSettings())
    assert torch.allclose(terms.means(x), terms.weighted_moments(x, ones)[:, 0], atol=2e-3)
    names = [name for name, _ in terms.densities(x)]
    assert len(set(names)) == len(names)


def test_channels_keep_their_dependence_and_a_users_term_is_matched(tmp_path):
    def lean(x):
        return (x[:, 0] - x[:, 0].roll(1, -1)).tanh() * x[:, 1].tanh()

    a, b = ms.fields.gaussian(16, (20, 20), 1.5, seed=0).reshape(2, 8, 20, 20)
    x = np.stack([a, 100 * (0.6 * a + 0.6 * np.roll(a, 1, -1) + 0.5 * b)], -1)
    model = ms.fit(x, channel_axis=-1, terms=["local", lean], seed=0)
    assert model.terms == "scattering"
    with pytest.raises(ValueError, match=r"learned.*neural., and no terms of your own"):
        model.denoise(x, 1.0)
    y = model.sample(40, seed=0)
    assert y.shape == (40, 20, 20, 2)
    assert np.corrcoef(y.reshape(-1, 2).T) == pytest.approx(np.corrcoef(x.reshape(-1, 2).T), abs=0.05)
    made, seen = (float(lean(torch.from_numpy(model.warp(v)).movedim(-1, 1)).mean()) for v in (y, x))
    assert made == pytest.approx(seen, abs=0.03)
    model.save(tmp_path / "model")
    with pytest.raises(ms.ModelFileError, match="terms="):
        ms.load(tmp_path / "model")
    assert np.array_equal(ms.load(tmp_path / "model", terms=[lean]).sample(seed=1), model.sample(seed=1))


def test_a_term_that_sums_over_pixels_is_refused(flows):
    with pytest.raises(ValueError, match="leave out the sum"):
        ms.fit(flows[:2], terms=lambda x: (x**2).sum((1, 2)))


def test_an_intermittent_series_keeps_the_kurtosis_of_its_increments():
    volatility, steps = ms.fields.gaussian(1, (2000,), 1.6, seed=0), np.random.default_rng(0).normal(size=2000)
    x = np.convolve(np.exp(0.5 * volatility[0]) * steps, 0.9 ** np.arange(60))[60:2000]
    y = ms.fit(x, ndim=1, terms="scattering", seed=0).sample(16, seed=0)
    assert stats.kurtosis(np.diff(y), None, False) == pytest.approx(stats.kurtosis(np.diff(x), None, False), rel=0.25)


@pytest.mark.parametrize("scattered", [False, True])
def test_masked_pixels_take_no_part(scattered):
    x, rng = ms.fields.gaussian(10, 64, 2.0, seed=0), np.random.default_rng(0)
    mask = (
        rng.random(x.shape) < 0.05 if scattered else np.broadcast_to(np.hypot(*np.ogrid[-30:34, -30:34]) < 16, x.shape)
    )
    first, second = (ms.fit(np.ma.array(np.where(mask, junk, x), mask=mask), seed=0) for junk in (1e9, np.nan))
    samples = first.sample(40, seed=0)
    assert np.array_equal(samples, second.sample(40, seed=0))
    report = ms.compare(samples, x)
    assert report.synthetic["power"].value[:3] == pytest.approx(report.real["power"].value[:3], rel=0.08)


def test_regridding_keeps_variance_and_resampling_keeps_long_waves():
    spectrum = ms.fields.power_law((12, 9), 2.0)
    assert regridded(spectrum, (7, 20)).mean() == pytest.approx(1)
    x = torch.from_numpy(ms.fields.gaussian(2, (12, 9), seed=0))
    assert torch.allclose(resampled(resampled(x, (24, 17)), (12, 9)), x)


def test_the_normaliser_of_a_quartic_density_is_within_its_error():
    exact = 50 * np.log(2 * 0.9064024770554771)  # ∫ exp(−z⁴) dz = 2 Γ(5/4).
    value, error = log_normaliser(as_energy(lambda z: (z**4).sum(1)), torch.empty(64, 50), 0.1, 200, Noise(0))
    assert abs(value.mean() - exact) < 0.3
    assert ((value - exact).abs() < 2 * error).float().mean() > 0.85


@pytest.mark.parametrize("grid", [(200, 90), (170, 160)])
def test_the_energy_and_gradient_of_a_large_field_are_the_same_in_tiles(grid):
    whole = ms.load(Path(__file__).parents[1] / "released/scattering.safetensors").engine.resolutions[0]
    small_tiles = replace(whole.settings, largest_whole=(0, 0, 0), tile_sides=(0, 144, 0))
    tiled = replace(whole, terms=replace(whole.terms, settings=small_tiles))
    x = ResolutionChains(whole, 1, grid, Noise(0)).fields
    x[..., :80, :] *= 0.5  # Then no tile has the statistics of the whole.
    expected, found = (ResolutionEnergy(resolution, grid) for resolution in (whole, tiled))
    assert len(found.tiles) > 1
    assert float(found(x)) == pytest.approx(float(expected(x)), rel=1e-3)
    assert (found.gradient(x) - expected.gradient(x)).norm() < 0.05 * expected.gradient(x).norm()


@pytest.mark.filterwarnings("ignore::samplers.ConvergenceWarning")
def test_a_coarsest_resolution_whose_chains_diverge_is_left_out(monkeypatch, rough_scattering):
    calibrated = fitting._calibrated

    def fails_on_the_coarser(resolutions, grid, *rest):
        if grid[0] < 256:
            raise FitError("the chains diverge")
        return calibrated(resolutions, grid, *rest)

    monkeypatch.setattr(fitting, "_calibrated", fails_on_the_coarser)
    model = ms.fit(ms.fields.gaussian(12, (256,), seed=0), ndim=1, terms="scattering", periodic=True, seed=0)
    assert [part.coarsest for part in model.engine.resolutions] == [True]


@pytest.mark.filterwarnings("ignore::samplers.ConvergenceWarning")
def test_a_failed_local_fit_does_not_stop_scattering_terms(monkeypatch, rough_scattering):
    def fails(*_):
        raise FitError("features are constant")

    monkeypatch.setattr(local_fitting, "_fit_scale", fails)
    x = ms.fields.gaussian(6, (256,), seed=0)
    model = ms.fit(x, ndim=1, terms="scattering", seed=0)
    assert (model.terms, model.scales) == ("scattering", [])
    with pytest.raises(FitError, match="scale 0 could not be fitted"):
        ms.fit(x, ndim=1, terms="local", seed=0)
