"""The learned engine beyond the contract: every kind of value, size and edge, and its use as a proposal."""

from itertools import product

import numpy as np
import pytest
import torch
from scipy import stats

import multiscale as ms
import samplers
from multiscale.models.learned.lattice import Window, colours, lattice_of
from multiscale.models.learned.settings import LearnedSettings
from tests.multiscale.small import SMALL_CONDITIONALS, fit_with_a_brief_check, resized

FIELD = ms.fields.gaussian(24, 32, 2.5, seed=0)


def learned(x, steps=60, **options):
    with resized("learned", **SMALL_CONDITIONALS):
        return fit_with_a_brief_check(x, terms="learned", steps=steps, seed=0, **options)


@pytest.fixture(scope="module")
def spins():
    return ms.fields.ising(3000, 4, 2.5, seed=0)


@pytest.fixture(scope="module")
def spin_model(spins):
    return learned(spins, 200)


@pytest.fixture(scope="module")
def real_model():
    return learned(FIELD[:, :21, :27])


def every_field(values, shape):
    return np.array(list(product(values, repeat=np.prod(shape)))).reshape(-1, *shape)


def ising_energy(x):
    return -(x * (x.roll(1, 1) + x.roll(1, 2))).sum((1, 2)) / 2.5


def test_the_probabilities_of_all_binary_fields_sum_to_one_and_are_those_of_the_samples(spin_model):
    states = every_field((-1, 1), (4, 4))
    value, error = spin_model.log_prob(states)
    assert np.exp(value).sum() == pytest.approx(1, abs=1e-4)
    assert not error.any()
    expected = np.bincount((states > 0).sum((1, 2)), np.exp(value))
    found = np.bincount((spin_model.sample(20_000, seed=0) > 0).sum((1, 2)), minlength=17)
    assert stats.chisquare(found, expected / expected.sum() * found.sum()).pvalue > 1e-3


@pytest.mark.parametrize(("periodic", "shape"), [(True, (3, 3)), (False, (2, 4))])
def test_three_labels_keep_their_names_and_sum_to_one_at_any_shape(periodic, shape):
    names = np.array([0, 128, 255], np.uint8)
    x = names[np.digitize(FIELD, [-0.3, 0.8])]
    model = learned(x, 120, periodic=periodic)
    assert "labels (0, 128, 255)" in repr(model)
    assert np.exp(model.log_prob(every_field(names, shape)).value).sum() == pytest.approx(1, abs=1e-4)
    found, counts = np.unique(model.sample(60, seed=0), return_counts=True)
    assert np.array_equal(found, names)
    assert counts / counts.sum() == pytest.approx([(x == name).mean() for name in names], abs=0.05)
    assert model.log_prob(np.full((4, 4), 7)).value == -np.inf


def test_weights_and_chains_give_the_exact_averages_of_a_known_energy(spin_model):
    states = torch.from_numpy(every_field((-1.0, 1.0), (4, 4)))
    log_z, exact = (
        (-ising_energy(states)).logsumexp(0),
        float((-ising_energy(states)).softmax(0) @ ising_energy(states)),
    )
    weighted = samplers.importance(ising_energy, spin_model, 4000, seed=0)
    assert weighted.ess > 3000
    for (value, error), truth in ((weighted.log_z, float(log_z)), (weighted.mean(ising_energy), exact)):
        assert abs(value - truth) < 4 * error
    start = spin_model.sample(64, seed=0)
    chains = samplers.sample(ising_energy, start, 40, 5, kernel=spin_model.kernel(), observe=ising_energy, seed=0)
    assert chains.acceptance.mean() > 0.8
    assert abs(chains.mean - exact) < 4 * chains.std / chains.ess**0.5


def one_pixel(model, values):
    return np.exp(model.log_prob(np.reshape(values, (-1, 1))).value)


def series(x):
    return x.reshape(-1, 1024)[:8]


@pytest.mark.parametrize("rate", [0.02, 0.5, 20])
def test_counts_are_whole_numbers_with_the_datas_mean(rate):
    x = np.random.default_rng(0).poisson(rate, (32, 1024))
    model = learned(x, 150, ndim=1, values="counts")
    y = model.sample(64, seed=0)
    assert np.array_equal(y, np.abs(y.round()))
    assert y.mean() == pytest.approx(x.mean(), abs=0.03 * rate + 4 * (rate / y.size) ** 0.5)
    assert one_pixel(model, np.arange(400.0)).sum() == pytest.approx(1, abs=1e-3)
    assert not one_pixel(model, [-1, 0.5]).any()


def test_piles_at_both_ends_have_their_shares_and_their_probabilities():
    x = ms.fields.gaussian(8, (1024,), 1.0, seed=0).clip(-0.2, 0.8)
    model = learned(x, ndim=1)
    y = model.sample(64, seed=0)
    assert "a pile at -0.2 and 0.8" in repr(model)
    assert (y.min(), y.max()) == (-0.2, 0.8)
    assert [(y == -0.2).mean(), (y == 0.8).mean()] == pytest.approx([(x == -0.2).mean(), (x == 0.8).mean()], abs=0.05)
    assert one_pixel(model, np.float32([-0.2, 0.8])) == pytest.approx(one_pixel(model, [-0.2, 0.8]))
    between = one_pixel(model, -0.2 + (np.arange(1000) + 0.5) / 1000).mean()
    assert between + one_pixel(model, [-0.2, 0.8]).sum() == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("warp", [True, False])
def test_positive_values_stay_positive_and_have_a_density(warp):
    model = learned(np.exp(2 * series(FIELD)).astype(np.float32), ndim=1, warp=warp)
    assert model.sample(16, seed=0).min() > 0
    grid = np.geomspace(1e-8, 1e7, 20_000)
    assert np.trapezoid(one_pixel(model, grid), grid) == pytest.approx(1, abs=5e-3)


def test_log_prob_is_differentiable_and_energy_is_its_negative(real_model):
    x = torch.from_numpy(FIELD[:2, :9, :6].copy()).requires_grad_()
    value = real_model.log_prob(x).value
    (gradient,), step = torch.autograd.grad(value.sum(), x), 0.01 * torch.from_numpy(FIELD[2:4, :9, :6])
    with torch.no_grad():
        change = real_model.log_prob(x + step).value - real_model.log_prob(x - step).value
        assert torch.allclose(real_model.energy(x), -value)
    assert torch.allclose((gradient * step).sum((1, 2)), change / 2, rtol=0.02, atol=1e-3)


def test_any_shape_is_drawn_and_superresolution_keeps_its_pixels(real_model):
    assert not real_model.periodic
    for shape in ((1, 1), (3, 70), (90, 67)):
        assert real_model.sample(2, shape=shape, seed=0).shape == (2, *shape)
    large = real_model.sample(8, shape=(90, 67), seed=0)
    assert np.diff(large).std() == pytest.approx(np.diff(FIELD).std(), rel=0.05)
    assert np.diff(large[:, ::4, ::4]).std() == pytest.approx(np.diff(FIELD[:, ::4, ::4]).std(), rel=0.15)
    coarse = ms.decompose(FIELD[0], real_model.wavelet, 2).coarse
    assert np.array_equal(coarse, FIELD[0, ::4, ::4])
    assert np.allclose(real_model.superresolve(coarse, 2, 3, seed=0).draws[:, ::4, ::4], coarse, atol=1e-5)


@pytest.mark.parametrize("periodic", [True, False])
@pytest.mark.parametrize("lattice", [(19,), (2, 2), (5, 6), (13, 8), (3, 5, 7)])
def test_each_detail_is_drawn_once_and_knows_only_sites_that_came_before(lattice, periodic):
    window = Window.of(len(lattice), 1, LearnedSettings())
    drawn = np.zeros(lattice, bool)
    drawn[*(slice(0, 2 * side, 2) for side in lattice_of(lattice, 1, periodic))] = True
    for colour in colours(lattice, periodic, window):
        sites = np.array(list(product(*colour.places)))
        known = colour.known[[sum(parts) for parts in product(*colour.patterns)]]
        neighbours = (sites[:, None] + window.offsets)[known]
        assert drawn[*(neighbours % lattice).T].all()
        assert periodic or ((neighbours >= 0) & (neighbours < lattice)).all()
        assert not drawn[*sites.T].any()
        drawn[*sites.T] = True
    assert drawn.all()


def test_an_odd_periodic_field_has_no_seam():
    x = ms.fields.gaussian(200, 13, 2.5, seed=0)
    y = learned(x, 20).sample(400, seed=0)
    steps = [((fields - np.roll(fields, 1, 1)) ** 2).mean((0, 2)) for fields in (y, x)]
    assert steps[0] == pytest.approx(steps[1].mean(), rel=0.15)


def test_channels_of_different_kinds_keep_their_dependence_in_a_cube():
    a, b = ms.fields.gaussian(16, (10, 9, 8), 2.0, seed=0).reshape(2, 8, 10, 9, 8)
    x = np.stack([100 * a, a + b > 0], -1)
    model = learned(x, 250, ndim=3, channel_axis=-1)
    y = model.sample(30, seed=0)
    assert "real, labels (0, 1)" in repr(model)
    assert np.corrcoef(y.reshape(-1, 2).T)[0, 1] == pytest.approx(np.corrcoef(x.reshape(-1, 2).T)[0, 1], abs=0.04)


def test_masked_pixels_take_no_part():
    mask = (np.random.default_rng(0).random(FIELD.shape) < 0.05) | (np.hypot(*np.ogrid[-9:23, -9:23]) < 7)
    first, second = (learned(np.ma.array(np.where(mask, junk, FIELD), mask=mask), 20) for junk in (1e9, np.nan))
    y = first.sample(40, seed=0)
    assert np.array_equal(y, second.sample(40, seed=0))
    assert np.diff(y).std() == pytest.approx(np.diff(FIELD).std(), rel=0.05)


def test_no_symmetry_is_forced_on_the_samples():
    sheared = FIELD + np.roll(FIELD, (1, 1), (1, 2))
    model = learned(sheared, 20)
    assert "4 orientation" in repr(model)
    y = model.sample(40, seed=0)
    for diagonal in ((1, 1), (1, -1)):
        made, real = (np.std(x - np.roll(x, diagonal, (1, 2))) for x in (y, sheared))
        assert made == pytest.approx(real, rel=0.05)


def test_a_fit_resumes_from_its_checkpoint_to_the_same_model(tmp_path):
    first, second = (learned(FIELD[:4], 20, checkpoint=tmp_path / "fit") for _ in range(2))
    assert np.array_equal(first.sample(2, seed=0), second.sample(2, seed=0))


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (FIELD, {"values": "counts"}, "whole numbers"),
        (FIELD, {"values": "labels"}, "up to 16 labels"),
        (FIELD, {"values": "positive"}, "above zero"),
        (FIELD, {"values": "censored"}, "needs a pile"),
        (FIELD, {"values": "complex"}, "values must be one of"),
        (FIELD, {"wavelet": "sym4"}, "do not take wavelet="),
        (FIELD[0, :8, :8], {}, "fewer than 200 pixels"),
    ],
)
def test_bad_input_is_named(x, options, message):
    with pytest.raises(ValueError, match=message):
        learned(x, **options)
