"""A local model's answers beyond Gaussian fields: on φ⁴, through a warp, and far from the data."""

import numpy as np
import pytest
import torch
from scipy import ndimage, stats

import multiscale as ms
import samplers
from tests.multiscale.small import fit_with_a_brief_check

HOLE = np.pad(np.ones((6, 6), bool), 13)


def rms(error):
    return np.sqrt(np.mean(error**2))


@pytest.fixture(scope="module")
def model():
    return ms.fit(5 + ms.fields.gaussian(32, 32, seed=0), seed=0)


def test_gaussian_fields_stay_with_local_terms(model):
    assert model.terms == "local"
    assert "local terms" in repr(model)


def phi4_energy(x):
    return (x**4 - x**2 - 0.68 * x * (x.roll(1, 1) + x.roll(1, 2))).sum((1, 2))


def test_the_energy_and_log_prob_of_phi4_follow_the_true_energy(phi4_model):
    x = torch.from_numpy(ms.fields.phi4(100, 32, seed=7))
    value, error = phi4_model.log_prob(x[:30], seed=0)
    assert np.corrcoef(phi4_model.energy(x), phi4_energy(x))[0, 1] > 0.98
    assert np.corrcoef(-value, phi4_energy(x[:30]))[0, 1] > 0.95
    again = phi4_model.log_prob(x[:30], seed=1).value
    assert 0.2 < float(((value - again) / error).std()) < 2


def test_a_hole_in_phi4_is_filled_as_the_true_energy_would(phi4_model):
    x, mask = torch.from_numpy(ms.fields.phi4(40, 16, seed=8)), torch.zeros(16, 16, dtype=torch.bool)
    mask[4:12, 4:12] = True
    draws = phi4_model.inpaint(x, mask, 39, seed=0).draws[..., mask]
    rank = (draws < x[:, mask]).sum(0)
    assert 0.87 < float(((rank >= 2) & (rank <= 37)).float().mean()) < 0.93
    window = x[:, 3:13, 3:13]

    def energy(hole):
        return phi4_energy(window + torch.nn.functional.pad(hole - window[:, 1:-1, 1:-1], (1, 1, 1, 1)))

    truth = samplers.sample(energy, torch.zeros(40, 8, 8), 99, 200, thin=10, seed=0).draws.mean(1).flatten(1)
    assert ((draws.mean(0) - x[:, mask]) ** 2).mean() < 1.1 * ((truth - x[:, mask]) ** 2).mean()


def test_the_tasks_work_through_a_warp_and_at_edges(lognormal_maps, lognormal_model):
    x = lognormal_maps[0, :48, :40]
    noisy = x + 0.5 * np.random.default_rng(0).normal(size=x.shape).astype(np.float32)
    cleaned = lognormal_model.denoise(noisy, 0.5, 8, seed=0)
    assert rms(cleaned.mean - x) < 0.4
    assert 0.6 < rms((cleaned.mean - x) / cleaned.std) < 1.8
    coarse = ms.decompose(x, "sym4", 2).coarse
    sharp = lognormal_model.superresolve(coarse, 2, 4, seed=0).draws
    assert np.allclose(ms.decompose(sharp, "sym4", 2).coarse, coarse, rtol=0.01)
    assert lognormal_model.log_prob(x, seed=0).value > lognormal_model.log_prob(np.abs(noisy), seed=0).value


@pytest.fixture(scope="module")
def survey():
    """One noisy map with a few bright sources, cut from a larger sky."""
    rng = np.random.default_rng(0)
    sky = ndimage.gaussian_filter(np.exp(1.8 * ms.fields.gaussian(1, 256, 2.5, seed=3)[0]), 2)[:96, :96]
    return (sky / sky.std() + 0.2 * rng.normal(size=sky.shape)).astype(np.float32)


@pytest.mark.filterwarnings("ignore::samplers.ConvergenceWarning")
@pytest.mark.parametrize(("periodic", "smooth"), [(None, False), (True, False), (None, True)])
def test_holes_in_a_single_heavy_tailed_map_are_filled_like_their_rims(survey, periodic, smooth):
    x = ndimage.gaussian_filter(survey, 1.2) if smooth else survey
    inside = (np.arange(96) - 6) % 16 < 4
    mask = inside[:, None] & inside
    posterior = fit_with_a_brief_check(x, terms="local", periodic=periodic, seed=0).inpaint(x, mask, 19, seed=0)
    rims = ndimage.uniform_filter(x * ~mask, 7) / ndimage.uniform_filter(1.0 * ~mask, 7)
    assert rms((posterior.mean - x)[mask]) < 1.1 * rms((rims - x)[mask])
    covered = (posterior.draws.min(0) < x) & (x < posterior.draws.max(0))
    assert 0.8 < covered[mask].mean() < 0.98


@pytest.mark.parametrize("offset", [-3, 3])
def test_a_hole_in_a_field_off_the_training_mean_is_filled_near_its_rim(model, offset):
    x = 5 + offset + ms.fields.gaussian(8, 32, seed=1)
    assert abs((model.inpaint(x, HOLE, 4, seed=0).mean - x)[:, HOLE].mean()) < 0.5


def test_a_field_unlike_any_that_the_model_has_seen_is_refused(model, phi4_model):
    x = ms.fields.gaussian(1, 32, seed=1)[0]
    with pytest.raises(ValueError, match="mean is outside the range"):
        model.inpaint(x + 15, HOLE, 2, seed=0)
    with pytest.raises(ValueError, match="less likely than the model's own"):
        model.inpaint(5 + 30 * (x - x.mean()), HOLE, 2, seed=0)
    with pytest.raises(ValueError, match="outside the data's range"):
        model.superresolve(1000 * x + 1e5, 1, 2, seed=0)
    with pytest.raises(ValueError, match="from one of the noisy pixels"):
        model.denoise(5 + x + np.pad([[16.0]], (15, 16)), 0.5, 2, seed=0)
    with pytest.raises(ValueError, match="sigma from the noisy field"):
        phi4_model.denoise(x + 10, 1.0, 2, seed=0)


@pytest.mark.parametrize("sigma", [1e-5, 1e4])
def test_denoising_has_the_right_limits(model, sigma):
    x = 5 + ms.fields.gaussian(1, 32, seed=1)[0]
    noisy = x + sigma * np.random.default_rng(0).normal(size=x.shape)
    draws = model.denoise(noisy, sigma, 16, seed=0).draws
    assert rms(draws - (noisy if sigma < 1 else 5)) == pytest.approx(min(sigma, 1), rel=0.15)


def test_draws_are_not_clipped_to_the_training_range():
    counts = (17 + 4 * ms.fields.gaussian(32, 32, seed=0)).round().clip(1, 34)
    model, x = fit_with_a_brief_check(counts, terms="local", seed=0), counts[0].copy()
    x[5, 5], x[20, 20] = 44, -6
    draws = model.denoise(x, 0.01, 4, seed=0).draws
    assert np.array_equal(draws, np.broadcast_to(x, draws.shape))


def test_draws_keep_to_labels_and_to_a_floor_field_by_field():
    x = ms.fields.gaussian(32, 32, seed=0)
    labels = np.digitize(x, [-0.5, 0.5, 2.9]).astype(float)
    stack = labels[:2].copy()
    stack[1, 0, 0] = 6
    draws = ms.fit(labels, terms="local", method="score", seed=0).denoise(stack, 0.4, 16, seed=0).draws
    assert set(np.unique(draws[:, 0])) <= {0, 1, 2, 3}
    assert draws[:, 1].max() > 3
    cut = np.maximum(x, -0.8)
    draws = ms.fit(cut, terms="local", method="score", seed=0).inpaint(cut[0].astype("f4"), HOLE, 16, seed=0).draws
    assert draws.min() == np.float32(-0.8)


@pytest.mark.parametrize(("side", "kept"), [(32, 16), (17, 17)])
def test_log_prob_of_a_part_of_a_periodic_field_and_of_an_odd_one(side, kept):
    spectrum = ms.fields.power_law((side, side), 3.0)
    x = ms.fields.gaussian(800, side, spectrum, seed=0)
    lags = np.subtract.outer(np.arange(kept), np.arange(kept))
    covariance = np.fft.ifft2(spectrum).real[lags[:, None, :, None], lags[None, :, None, :]].reshape(kept**2, -1)
    parts = x[:6, :kept, :kept]
    value, error = ms.fit(x, terms="local", method="score", seed=0).log_prob(parts, seed=0)
    exact = stats.multivariate_normal(cov=covariance).logpdf(parts.reshape(6, -1))
    assert (np.abs(value - exact) < 0.01 * kept**2 + 2 * error).all()


def test_no_fields_give_no_draws(model):
    assert model.denoise(np.empty((0, 32, 32)), 0.3, 2).draws.shape == (2, 0, 32, 32)


def test_draws_of_spins_are_spins():
    spins = ms.fields.ising(100, 32, 2.5, seed=0)
    draws = ms.fit(spins, terms="local", method="score", seed=0).denoise(spins[0], 1.0, 8, seed=0).draws
    assert set(np.unique(draws)) == {-1, 1}


def test_a_part_cut_from_a_periodic_field_is_not_made_to_wrap_around():
    x = ms.fields.gaussian(20, 64, 3.5, seed=0)
    mask = np.zeros((32, 32), bool)
    mask[0, 8:24] = True
    parts = x[:6, :32, :32]
    posterior = ms.fit(x, terms="local", method="score", seed=0).inpaint(parts, mask, 8, seed=0)
    assert rms((posterior.mean - parts)[:, mask]) < 1.2 * rms((parts[:, 1] - parts[:, 0])[:, 8:24])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, x: m.denoise(x, 1e-9), "precision of the chains"),
        (lambda m, x: m.denoise(x, -1.0), "sigma must be positive"),
        (lambda m, x: m.inpaint(x, np.ones((3, 3), bool)), "the mask must"),
        (lambda m, x: m.inpaint(x), "no pixel is hidden"),
        (lambda m, x: m.energy(x * np.nan), "1024 NaN"),
        (lambda m, x: m.superresolve(x, 0), "at least 1"),
    ],
)
def test_bad_questions_are_named(model, call, message):
    with pytest.raises(ValueError, match=message):
        call(model, model.sample(seed=0)[0])
