from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch

import multiscale as ms
import samplers
from multiscale.denoisers import Architecture, NeuralDenoiser, adaptive_basis, sample_posterior
from multiscale.denoisers.residual import ResidualDenoiser
from tests.multiscale.small import resize

CLEAN = ms.fields.c_alpha(1, 160, 1.5, seed=0)[0].astype(float)
NOISE = np.random.default_rng(0).standard_normal(CLEAN.shape)
SMALL = Architecture((16, 16))


def test_the_shipped_weights_are_under_four_megabytes():
    assert (Path(ms.denoisers.__file__).parent / "photographs.safetensors").stat().st_size < 4e6


def test_tiles_leave_no_seams():
    y, network = np.tile(CLEAN + 0.1 * NOISE, (4, 1))[:601, :131], NeuralDenoiser.shipped()
    whole, network.tile_pixels = network(y, 0.1), 2**12
    assert 0 < np.abs(network(y, 0.1) - whole).max() < 0.02 * 0.1


@pytest.mark.parametrize("sigma", [1e-7, 1e-3, 10, 1e4])
def test_noise_far_outside_the_trained_range_is_not_ignored(sigma):
    error = np.mean((ms.denoise(CLEAN + sigma * NOISE, sigma, "neural") - CLEAN) ** 2)
    assert error < sigma**2 * (1.001 if sigma < 1 else 0.02)


@pytest.mark.parametrize("blind", [True, False])
@pytest.mark.parametrize(
    "architecture", [SMALL, Architecture((8,), 2, folded=False, plain=True)], ids=["unet", "plain"]
)
def test_a_bias_free_network_is_its_jacobian_applied_to_its_input(architecture, blind):
    module, generator = ResidualDenoiser(architecture, 2, 1, blind).double(), torch.Generator().manual_seed(0)
    for weight in module.parameters():
        weight.data.normal_(0, 0.1, generator=generator)
    inputs = torch.tensor(NOISE[None, None, :32, :32]), torch.tensor([0.5], dtype=torch.float64)
    # A network that is told σ has it as one more input.
    output, product = torch.func.jvp(module, inputs, (inputs[0], inputs[1] * (not blind)))
    assert torch.allclose(output, product)
    assert not torch.allclose(output, inputs[0], atol=0.01)


def test_the_adaptive_basis_is_that_of_the_dense_jacobian():
    y = torch.tensor((CLEAN + 0.1 * NOISE)[72:88, 72:88])
    jacobian = torch.autograd.functional.jacobian(lambda y: ms.denoise(y, 0.1, "neural"), y).view(256, 256)
    basis, symmetric = adaptive_basis("neural", y.numpy(), 0.1, 5, seed=0), (jacobian + jacobian.T).numpy() / 2
    assert np.allclose(basis.eigenvalues, np.linalg.eigvalsh(symmetric)[:-6:-1], atol=0.01)
    vectors = basis.vectors.reshape(5, -1)
    assert np.allclose(vectors @ symmetric, basis.eigenvalues[:, None] * vectors, atol=0.01)
    with pytest.raises(ValueError, match="not differentiable"):
        adaptive_basis("wavelet", torch.stack([y, y.T]), 0.1, channel_axis=0)


@pytest.mark.parametrize("ndim", [1, 2, 3])
def test_a_network_learns_from_the_callers_fields_and_survives_a_file(ndim, tmp_path):
    shape, axis = ((600,), (40, 37), (16, 16, 12))[ndim - 1], 1 if ndim == 2 else None
    x = 1e3 + 50 * ms.fields.gaussian(12, shape, ndim + 2, seed=0)
    x = np.stack([x, -x], 1) if axis else x
    network = ms.train_denoiser(x[1:], 20, architecture=SMALL, steps=80, batch=4, ndim=ndim, channel_axis=axis, seed=0)
    assert network.training.validation[-1] < network.training.validation[0] - 0.5
    y = x[:1] + 20 * np.random.default_rng(0).standard_normal(x[:1].shape)
    estimate = ms.denoise(y, 20, network, ndim=ndim, channel_axis=axis)
    assert np.mean((estimate - x[0]) ** 2) < 0.35 * 20**2
    network.save(tmp_path / "network")
    assert np.array_equal(NeuralDenoiser.load(tmp_path / "network")(y, 20, ndim=ndim, channel_axis=axis), estimate)
    with pytest.raises(ms.ModelFileError, match="holds a denoiser"):
        ms.load(tmp_path / "network")


@pytest.mark.parametrize("sigma", [0, 0.3])
def test_posterior_draws_have_the_gaussian_answer(sigma):
    index = np.arange(12)
    covariance = 0.8 ** np.abs(index[:, None] - index)
    y, hidden = np.random.default_rng(0).multivariate_normal(0 * index, covariance), (index > 3) & (index < 7)

    @cache
    def wiener(level):
        return torch.tensor(covariance @ np.linalg.inv(covariance + level**2 * np.eye(12)))

    def exact(noisy, level):
        return wiener(level) @ noisy

    gain = covariance[:, ~hidden] @ np.linalg.inv(covariance[~hidden][:, ~hidden] + sigma**2 * np.eye(9))
    posterior = sample_posterior(y, sigma, hidden, 400, denoiser=exact, ndim=1, seed=0)
    deviations = np.abs(np.diag(covariance - gain @ covariance[~hidden])) ** 0.5
    assert np.allclose(posterior.mean, gain @ y[~hidden], atol=0.2)
    assert np.allclose(posterior.std, deviations, rtol=0.15, atol=1e-6)


def test_the_shipped_network_continues_an_image_into_a_hole():
    x, hole = CLEAN[56:104, 56:104], np.zeros((48, 48), bool)
    hole[20:28, 20:28] = True
    posterior = sample_posterior(np.ma.array(x, mask=hole), count=2, seed=0)
    assert np.array_equal(posterior.draws[0, ~hole], x[~hole])
    assert np.sqrt(np.mean((posterior.mean - x)[hole] ** 2)) < 0.5 * x.std()


def test_the_exact_score_of_a_gaussian_field_gives_its_spectrum():
    spectrum = ms.fields.power_law((8, 12), 2)
    start = np.random.default_rng(0).standard_normal((3, 8, 12))
    fields = samplers.probability_flow(ms.fields.gaussian_score(spectrum), start)
    assert np.allclose(np.abs(np.fft.fft2(fields) / np.fft.fft2(start)) ** 2, spectrum, rtol=0.01)


def test_a_stored_cascade_refines_a_coarse_field_and_refuses_a_density():
    model = ms.load(Path(__file__).parents[1] / "released/neural.safetensors")
    coarse = ms.decompose(x := model.sample(seed=0)[0], model.wavelet, 1).coarse
    draws = model.superresolve(coarse, 1, 2, seed=0).draws
    assert np.allclose(ms.decompose(draws, model.wavelet, 1).coarse, coarse, atol=1e-3)
    with pytest.raises(ValueError, match="only a score"):
        model.log_prob(x)


def test_a_stored_cascade_draws_a_large_field_the_same_in_tiles():
    model = ms.load(Path(__file__).parents[1] / "released/neural.safetensors")
    whole = model.sample(1, shape=(96, 80), seed=0)
    resize(model, tile_positions=500)
    assert np.allclose(model.sample(1, shape=(96, 80), seed=0), whole, atol=1e-3)
