"""What only a probability model can do, against exact Gaussian answers and the true φ⁴ energy."""

import numpy as np
import pytest
import torch
from scipy.linalg import circulant

import multiscale as ms
import samplers

SIZE = 16
SPECTRUM = 9 * ms.fields.power_law((SIZE, SIZE), 2.0)
MEAN = 5.0


def draw(count, seed):
    return MEAN + ms.fields.gaussian(count, SIZE, SPECTRUM, seed=seed)


@pytest.fixture(scope="module")
def model():
    return ms.fit(draw(3000, 0), seed=0)


def exact_posterior(observe, seen, noise=0.0):
    """The mean and deviation of x given observe @ x + noise = seen."""
    shifts = circulant(np.arange(SIZE))
    covariance = np.fft.ifft2(SPECTRUM).real[shifts[:, None, :, None], shifts[None, :, None, :]].reshape(SIZE**2, -1)
    gain = covariance @ observe.T @ np.linalg.inv(observe @ covariance @ observe.T + noise**2 * np.eye(len(observe)))
    variance = np.diag(covariance - gain @ observe @ covariance)
    return MEAN + gain @ (seen - MEAN * observe.sum(1)), np.sqrt(np.abs(variance))


def assert_matches(posterior, mean, deviation):
    free = deviation > 1e-4
    assert np.sqrt(np.mean(((posterior.mean.ravel() - mean)[free] / deviation[free]) ** 2)) < 0.1
    assert np.mean(posterior.std.ravel()[free] / deviation[free]) == pytest.approx(1, abs=0.03)


def test_gaussian_fields_stay_with_local_terms(model):
    assert model.terms == "local"
    assert "local terms" in repr(model)


def test_log_prob_of_gaussian_fields(model):
    x = draw(20, 1)
    exact = (
        -(np.abs(np.fft.fft2(x - MEAN, norm="ortho")) ** 2 / SPECTRUM + np.log(2 * np.pi * SPECTRUM)).sum((1, 2)) / 2
    )
    value, error = model.log_prob(x, seed=0)
    assert value.shape == error.shape == (20,)
    assert np.abs(value - exact).max() / SIZE**2 < 0.01
    assert np.corrcoef(model.energy(x), -exact)[0, 1] > 0.99


def test_inpainting_a_gaussian_field(model):
    x, mask = draw(1, 2)[0], np.zeros((SIZE, SIZE), bool)
    mask[3:9, 5:12] = True
    posterior = model.inpaint(np.where(mask, np.nan, x), mask, 1000, seed=0)
    assert (posterior.draws[:, ~mask] == x[~mask]).all()
    assert_matches(posterior, *exact_posterior(np.eye(SIZE**2)[~mask.ravel()], x[~mask]))


def test_denoising_a_gaussian_field(model):
    noisy = draw(1, 3)[0] + 2 * np.random.default_rng(0).normal(size=(SIZE, SIZE))
    assert_matches(model.denoise(noisy, 2.0, 1000, seed=0), *exact_posterior(np.eye(SIZE**2), noisy.ravel(), 2.0))


def test_superresolving_a_gaussian_field(model):
    coarse = ms.decompose(draw(1, 4)[0], model.wavelet, 2).coarse
    observe = ms.decompose(np.eye(SIZE**2).reshape(-1, SIZE, SIZE), model.wavelet, 2).coarse.reshape(SIZE**2, -1).T
    assert_matches(model.superresolve(coarse, 2, 1000, seed=0), *exact_posterior(observe, coarse.ravel()))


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
    x, mask = torch.from_numpy(ms.fields.phi4(40, 32, seed=8)), torch.zeros(32, 32, dtype=torch.bool)
    mask[10:18, 10:18] = True
    draws = phi4_model.inpaint(x, mask, 39, seed=0).draws[..., mask]
    rank = (draws < x[:, mask]).sum(0)
    assert 0.87 < float(((rank >= 2) & (rank <= 37)).float().mean()) < 0.93
    window = x[:, 9:19, 9:19]

    def energy(hole):
        return phi4_energy(window + torch.nn.functional.pad(hole - window[:, 1:-1, 1:-1], (1, 1, 1, 1)))

    truth = samplers.sample(energy, torch.zeros(40, 8, 8), 99, 200, thin=10, seed=0).draws.mean(1).flatten(1)
    assert ((draws.mean(0) - x[:, mask]) ** 2).mean() < 1.1 * ((truth - x[:, mask]) ** 2).mean()


def test_the_tasks_work_through_a_warp_and_at_edges(lognormal_maps, lognormal_model):
    x = lognormal_maps[0, :48, :40]
    noisy = x + 0.5 * np.random.default_rng(0).normal(size=x.shape).astype(np.float32)
    cleaned = lognormal_model.denoise(noisy, 0.5, 8, seed=0)
    assert np.std(cleaned.mean - x) < 0.4
    assert 0.6 < np.std((cleaned.mean - x) / cleaned.std) < 1.8
    coarse = ms.decompose(x, "sym4", 2).coarse
    sharp = lognormal_model.superresolve(coarse, 2, 4, seed=0).draws
    assert np.allclose(ms.decompose(sharp, "sym4", 2).coarse, coarse, rtol=0.01)
    assert lognormal_model.log_prob(x, seed=0).value > lognormal_model.log_prob(np.abs(noisy), seed=0).value


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, x: m.denoise(x, -1.0), "sigma must be positive"),
        (lambda m, x: m.inpaint(x, np.ones((3, 3), bool)), "the mask must"),
        (lambda m, x: m.inpaint(x), "no pixel is hidden"),
        (lambda m, x: m.energy(x * np.nan), "256 NaN"),
        (lambda m, x: m.superresolve(x, 0), "at least 1"),
    ],
)
def test_bad_questions_are_named(model, call, message):
    with pytest.raises(ValueError, match=message):
        call(model, draw(1, 0)[0])
