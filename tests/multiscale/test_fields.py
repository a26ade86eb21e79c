import numpy as np
import pytest
import scipy.special

import multiscale as ms


def assert_mean(values, exact):
    assert abs(values.mean() - exact) < 4 * values.std() / len(values) ** 0.5


@pytest.mark.parametrize("size", [2, 7, 16])
def test_phi4_satisfies_the_virial_identity(size):
    x = ms.fields.phi4(3000, size, beta=0.6, coupling=1.5, seed=0).astype(float)
    neighbours = sum(np.roll(x, shift, axis) for shift in (1, -1) for axis in (1, 2))
    assert_mean((x * (2 * x + 6 * x * (x**2 - 1) - 0.6 * neighbours)).mean((1, 2)), 1)


def test_phi4_without_its_quartic_term_is_the_free_field():
    x = ms.fields.phi4(4000, 6, beta=0.4, coupling=0, seed=0)
    assert_mean(x.sum((1, 2)) ** 2 / 36, 1 / (2 - 4 * 0.4))


def test_critical_phi4_has_the_universal_binder_cumulant_and_independent_draws(phi4_fields):
    m = np.abs(phi4_fields.mean((1, 2)))
    assert 1 - (m**4).mean() / 3 / (m**2).mean() ** 2 == pytest.approx(0.6107, abs=0.015)
    assert abs(np.corrcoef(m[1:], m[:-1])[0, 1]) < 0.15


@pytest.mark.parametrize("shape", [(33,), (8, 13), (4, 6, 5)])
def test_gaussian_fields_have_the_given_spectrum(shape):
    spectrum = ms.fields.power_law(shape, 2.5)
    x = ms.fields.gaussian(4000, shape, spectrum, seed=0)
    assert np.allclose(ms.fields.fit_spectrum(x, len(shape), periodic=True), spectrum, rtol=0.1)


def test_gaussian_like_follows_cropped_anisotropic_fields():
    k, q = np.meshgrid(*[np.fft.fftfreq(256) * 2 * np.pi] * 2, indexing="ij")
    x = (
        5
        + ms.fields.gaussian(60, 256, (0.05 + 4 * np.sin((k + q) / 2) ** 2 + np.hypot(k, q) ** 2) ** -2, seed=0)[
            :, :60, :50
        ]
    )
    y = ms.fields.gaussian_like(x, 200, seed=1)
    assert y.shape == (200, 60, 50)
    assert y.mean() == pytest.approx(x.mean(), abs=0.1)
    for turn in (1, -1):
        made, seen = (np.var(v[:, 1:, ::turn][..., 1:] - v[:, :-1, ::turn][..., :-1]) for v in (y, x))
        assert made == pytest.approx(seen, rel=0.1)


def test_bad_settings_are_named():
    with pytest.raises(ValueError, match="no ferromagnetic density"):
        ms.fields.phi4(1, 8, beta=0.6, coupling=0)
    with pytest.raises(ValueError, match="at k = 0"):
        ms.fields.gaussian(1, 8, lambda k: k**-2)


@pytest.mark.parametrize("update", ["cluster", "checkerboard"])
@pytest.mark.parametrize("temperature", [2.0, 3.0])
def test_ising_has_onsagers_energy_and_magnetisation(temperature, update):
    x, k = ms.fields.ising(200, 49 if update == "cluster" else 48, temperature, update, seed=0), 2 / temperature
    elliptic = scipy.special.ellipk((2 * np.sinh(k) / np.cosh(k) ** 2) ** 2)
    exact = -(1 + 2 / np.pi * (2 * np.tanh(k) ** 2 - 1) * elliptic) / np.tanh(k)
    energy, magnetisation = -(x * np.roll(x, 1, 1) + x * np.roll(x, 1, 2)).mean((1, 2)), np.abs(x.mean((1, 2)))
    assert abs(energy.mean() - exact) < 3.5 * energy.std() / 200**0.5
    if temperature < 2.269:
        assert abs(magnetisation.mean() - (1 - np.sinh(k) ** -4) ** (1 / 8)) < 3.5 * magnetisation.std() / 200**0.5
