import warnings
from functools import cache

import numpy as np
import pytest
import torch
from scipy.ndimage import convolve, gaussian_filter
from skimage.data import camera

import multiscale as ms
from multiscale.denoisers import NoiseWarning, Threshold, Wiener

pytestmark = pytest.mark.filterwarnings("error::multiscale.denoisers.NoiseWarning")
both = pytest.mark.parametrize("method", ["wavelet", "neural"])
PHOTO = camera()[60:316, 130:386].astype(float)
ROWS, COLUMNS = np.indices(PHOTO.shape)
KERNEL = gaussian_filter(np.pad([[1.0]], 4), 0.7)


def normal(shape=PHOTO.shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def decibels(estimate, clean=PHOTO):
    return -10 * np.log10(np.mean((estimate - clean) ** 2))


@cache
def kinds():
    random = np.random.default_rng(0)
    return {
        "counts": (random.poisson(PHOTO / 20) * 20.0, ms.NoiseModel(gain=20)),
        "camera": (random.poisson(PHOTO / 3) * 3 + 8 * normal(), ms.NoiseModel(8, 3)),
        "speckle": (PHOTO * random.gamma(10, 0.1, PHOTO.shape), ms.NoiseModel(relative=0.1**0.5)),
        "clipped": ((PHOTO + 40 * normal()).clip(0, 255), ms.NoiseModel(40, bounds=(0, 255))),
        "blurred": (PHOTO + gaussian_filter(25 * normal(), 0.7), ms.NoiseModel(10.3, kernel=KERNEL)),
        "scanned": (PHOTO + gaussian_filter(20 * normal(), (0, 0.7)), ms.NoiseModel(12.8, kernel=KERNEL.sum(0))),
    }


every_kind = pytest.mark.parametrize("kind", ["counts", "camera", "speckle", "clipped", "blurred", "scanned"])


@every_kind
def test_the_noise_is_found(kind):
    noisy, true = kinds()[kind]
    found = ms.fit_noise(noisy)
    assert (found.white, found.bounds) == (true.white, true.bounds)
    assert np.allclose(found.variance([30, 120, 200]), true.variance([30, 120, 200]), rtol=0.2)
    assert np.allclose(found.spectrum((4, 4)), true.spectrum((4, 4)), rtol=0.3)
    assert ("white" in repr(found)) == true.white
    assert len(found.plot().axes) == 2


@both
@every_kind
def test_fitting_the_noise_is_nearly_as_good_as_knowing_it_and_beats_taking_it_for_white(kind, method):
    noisy, true = kinds()[kind]
    fitted, told, white = (decibels(ms.denoise(noisy, s, method)) for s in (None, true, ms.estimate_noise(noisy)))
    assert fitted > told - 0.3
    assert fitted > white + 0.4


@pytest.mark.parametrize(
    "clean",
    [
        PHOTO,
        0 * PHOTO,
        PHOTO + 30 * np.sin(2.5 * ROWS + 0.8 * COLUMNS),
        50 * ms.fields.gaussian(1, 256, 3, seed=1)[0],
        30 * np.exp(ms.fields.gaussian(1, 256, 3, seed=1)[0]),
        300 * gaussian_filter(normal(seed=1), 2),
    ],
    ids=["photo", "blank", "stripes", "gaussian", "lognormal", "smooth"],
)
def test_white_noise_stays_white_whatever_the_texture(clean):
    found = ms.fit_noise(clean + 15 * normal())
    assert found.white
    assert found.constant
    assert found.sigma == pytest.approx(15, rel=0.05)


@pytest.mark.parametrize(
    ("noisy", "doubt"),
    [
        (ms.fields.gaussian(1, 256, 2, seed=0)[0], "no floor"),
        (gaussian_filter(normal(), 1.2), "no floor"),
        (gaussian_filter(normal(), 0.7), "nothing but"),
        (PHOTO + normal() * np.where(ROWS % 64 < 32, 5, 25), "some places"),
        (PHOTO + normal((2, 256, 256)) * [[[5]], [[25]]], "do not all"),
        (normal((40, 40)), "too small"),
    ],
    ids=["rough", "smooth", "bare", "uneven", "unlike", "small"],
)
def test_where_it_cannot_tell_it_warns(noisy, doubt):
    with pytest.warns(NoiseWarning, match=doubt) as caught:
        assert doubt in repr(ms.fit_noise(noisy))
    assert caught[0].filename == __file__


def test_frames_of_one_scene_show_noise_that_one_frame_hides():
    scene, rough = 40 * normal((128, 128), seed=1), 90 * ms.fields.gaussian(1, 128, 2, seed=1)
    found = ms.fit_noise(rough + gaussian_filter(25 * normal((4, 128, 128)), (0, 0.7, 0.7)))
    assert found.sigma == pytest.approx(10.3, rel=0.06)
    assert np.allclose(found.spectrum((4, 4)), ms.NoiseModel(kernel=KERNEL).spectrum((4, 4)), rtol=0.3)
    with pytest.warns(NoiseWarning, match="share a white pattern"):
        assert ms.fit_noise(scene + 5 * normal((2, 128, 128))).sigma == pytest.approx(5, rel=0.04)


def test_copies_and_blank_frames_are_no_repeats():
    noisy = PHOTO + 15 * normal()
    for other in noisy + 10.1, 1.05 * noisy, 0 * noisy:
        assert decibels(ms.denoise(np.stack([noisy, other]))[0]) > decibels(ms.denoise(noisy)) - 0.05


@pytest.mark.parametrize("side", [64, 128, 256])
@pytest.mark.parametrize("width", [1, 2, 4])
def test_a_smooth_field_under_little_noise_is_not_taken_for_correlated_noise(width, side):
    for seed in range(1, 5):
        smooth = gaussian_filter(normal((side, side), seed), width)
        for clean in smooth / smooth.std(), np.exp(smooth / smooth.std()):
            for sigma in 0, 0.03, 0.1:
                with warnings.catch_warnings(action="ignore", category=NoiseWarning):
                    assert ms.fit_noise(clean + sigma * normal(clean.shape)).white


def test_each_field_of_a_stack_keeps_its_own_noise_and_small_ones_pool_theirs():
    stack = np.stack([kinds()["counts"][0], kinds()["blurred"][0], PHOTO + 9 * normal()])
    assert np.allclose(ms.denoise(stack), [ms.denoise(field) for field in stack])
    noisy, true = kinds()["counts"]
    tiles, clean = (x.reshape(8, 32, 8, 32).swapaxes(1, 2) for x in (noisy, PHOTO))
    assert decibels(ms.denoise(tiles), clean) > decibels(ms.denoise(tiles, true), clean) - 0.2


def test_each_channel_has_its_own_model():
    noisy = np.stack([kinds()["counts"][0], PHOTO + 9 * normal()], -1)
    counts, white = models = ms.fit_noise(noisy, channel_axis=-1)
    assert (counts.constant, white.constant) == (False, True)
    assert np.array_equal(ms.denoise(noisy, models, channel_axis=-1), ms.denoise(noisy, channel_axis=-1))


@pytest.mark.parametrize("shape", [(40_000,), (40, 40, 40)])
def test_counts_in_series_and_cubes(shape):
    rates = 10 * np.exp(1.2 * np.sin(sum(np.indices(shape)) * 8 / shape[0]) ** 3)
    counts = np.random.default_rng(0).poisson(rates)
    assert ms.fit_noise(counts, ndim=len(shape)).variance([4, 30]) == pytest.approx([4, 30], rel=0.15)
    assert decibels(ms.denoise(counts, ndim=len(shape)), rates) > decibels(counts, rates) + 10


@both
@pytest.mark.parametrize("sigma", [None, ms.NoiseModel(gain=1)], ids=["fitted", "told"])
def test_rates_from_a_tenth_to_a_hundred_are_unbiased_and_never_negative(method, sigma):
    rates = np.geomspace(0.1, 100, 256) * np.ones((256, 1))
    counts = np.random.default_rng(0).poisson(rates)
    estimate = ms.denoise(counts, sigma, method)
    assert estimate.min() >= 0
    for part in np.split(np.arange(256), 8):
        assert estimate[:, part].mean() == pytest.approx(counts[:, part].mean(), rel=0.04)
        assert np.mean((estimate - rates)[:, part] ** 2) < 0.1 * rates[:, part].mean()


@pytest.mark.parametrize("kernel", [[[1, 0.3]], np.outer([1, 0.3], [1, 0.3]), np.outer([1, 0.12], [1, 0.12])])
def test_counts_that_leak_into_their_neighbours(kernel):
    kernel = kernel / np.sum(kernel)
    noisy, clean = convolve(kinds()["counts"][0], kernel), convolve(PHOTO, kernel)
    told = ms.denoise(noisy, ms.NoiseModel(gain=20 * np.sum(kernel**2), kernel=kernel))
    assert decibels(ms.denoise(noisy), clean) > decibels(told, clean) - 0.3


def test_strong_multiplicative_noise_of_either_law_is_removed_better_than_as_white():
    for factors in 1 + 0.5 * normal(), np.random.default_rng(0).gamma(1, 1, PHOTO.shape):
        noisy = PHOTO * factors
        assert decibels(ms.denoise(noisy)) > decibels(ms.denoise(noisy, np.std(noisy - PHOTO)))


def test_a_stray_value_past_a_fitted_bound_is_no_error():
    noisy, true = kinds()["clipped"]
    stray = noisy.copy()
    stray[0, 1] = 260
    assert decibels(ms.denoise(stray, ms.fit_noise(noisy))) > decibels(ms.denoise(noisy, true)) - 0.3


def test_the_inverse_undoes_the_bias_of_speckle_and_of_clipping():
    def average(field, _):
        return np.full_like(field, field.mean())

    speckle, clipped = 7 * np.random.default_rng(0).gamma(4, 0.25, (300, 300)), (3 + 10 * normal()).clip(0)
    assert ms.denoise(speckle, ms.NoiseModel(relative=0.5), average)[0, 0] == pytest.approx(7, rel=0.01)
    assert ms.denoise(clipped, ms.NoiseModel(10, bounds=(0, np.inf)), average)[0, 0] == pytest.approx(3, abs=0.25)
    assert clipped.mean() > 5


@every_kind
def test_a_change_of_units_or_of_sign_changes_nothing_else(kind):
    noisy = kinds()[kind][0]
    expected = ms.denoise(noisy)
    for a, b, tolerance in (1e-9, 0, 0.1), (1e6, -3e8, 0.1), (-1, 300, 0.5):  # Rounding breaks ties between blocks.
        assert np.std((ms.denoise(a * noisy + b) - b) / a - expected) < tolerance


@both
@pytest.mark.parametrize(
    "deviations",
    [5 + COLUMNS / 8, np.where(COLUMNS < 128, 5, 30), np.where(normal(seed=1) > 2, 1e4, 15)],
    ids=["smooth", "step", "dead pixels"],
)
def test_a_map_of_the_noise_beats_any_one_level(deviations, method):
    noisy = PHOTO + deviations * normal()
    best = max(decibels(ms.denoise(noisy, sigma, method)) for sigma in (15, 22, 30))
    assert decibels(ms.denoise(noisy, deviations, method)) > best + 0.7


def test_a_map_that_follows_the_signal_keeps_a_star_and_a_huge_one_stays_in_range():
    star = 100 + 1e6 * np.exp(-((ROWS - 99) ** 2 + (COLUMNS - 99) ** 2) / 3.25)
    assert np.abs((ms.denoise(star + star**0.5 * normal(), star**0.5) - star) / star**0.5).max() < 5
    noisy = PHOTO + 15 * normal()
    assert np.abs(ms.denoise(noisy, np.pad(np.full((20, 20), 1e10), 118, constant_values=15))).max() <= noisy.max()


def test_levels_along_the_channel_axis_are_for_channels_however_many_fields_there_are():
    noisy, levels = normal((3, 20, 20, 3)), np.array([0.1, 1, 3]).reshape(1, 1, 1, 3)
    assert np.allclose(
        ms.denoise(noisy, levels, channel_axis=-1)[:2], ms.denoise(noisy[:2], levels, channel_axis=-1), atol=1e-4
    )
    for sigma in ms.NoiseModel(gain=1, kernel=KERNEL), np.ones((20, 20)):
        assert ms.denoise(noisy[:0, ..., 0], sigma).shape == (0, 20, 20)


def test_a_map_may_be_constant_zero_in_places_or_masked():
    noisy = PHOTO + 15 * normal()
    assert np.array_equal(ms.denoise(noisy, np.full(PHOTO.shape, 15)), ms.denoise(noisy, 15))
    assert np.allclose(ms.denoise(noisy, 15.0 * (ROWS > 99))[:100], noisy[:100])
    assert np.array_equal(ms.denoise(noisy, np.ma.array(5 + COLUMNS, mask=ROWS < 9)).mask, ROWS < 9)
    with pytest.raises(ValueError, match="infinite"):
        ms.denoise(torch.tensor(noisy), np.where(ROWS < 9, np.inf, 15))


@pytest.mark.parametrize("hidden", [ROWS % 2 == 0, normal(seed=1) > -1.28], ids=["alternate rows", "90%"])
def test_the_level_is_found_between_masked_pixels(hidden):
    assert ms.fit_noise(np.ma.array(PHOTO + 20 * normal(), mask=hidden)).sigma == pytest.approx(20, rel=0.1)


@pytest.mark.parametrize("ramp", [2.1 * COLUMNS + 0.3 * ROWS, np.round(2.1 * COLUMNS + 0.3 * ROWS), np.sin(ROWS / 20)])
def test_a_part_without_noise_does_not_count(ramp):
    noisy = np.where(COLUMNS < 85, ramp, PHOTO + 20 * normal())
    assert ms.fit_noise(noisy).constant
    assert (ms.fit_noise(noisy).sigma, ms.estimate_noise(noisy)) == pytest.approx((20, 20), rel=0.04)


@pytest.mark.parametrize("method", ["wavelet", "neural", Threshold(), Wiener()])
@pytest.mark.parametrize("value", [1e9, 9.97e36, -1e9])
def test_a_hot_pixel_is_kept_and_has_no_effect_far_away(method, value):
    noisy = (PHOTO + 20 * normal()).astype(np.float32)
    hot, far = noisy.copy(), np.hypot(ROWS - 100, COLUMNS - 100) > 35
    hot[100, 100] = value
    for sigma, tolerance in (20, 0.01), (None, 0.06):  # The fit loses a block.
        estimate = ms.denoise(hot, sigma, method)
        assert estimate[100, 100] == hot[100, 100]
        assert np.abs(estimate - ms.denoise(noisy, sigma, method))[far].max() < tolerance * 20


@both
@pytest.mark.parametrize(("peak", "width"), [(1e4, 3.25), (1e6, 30)])
def test_a_star_keeps_its_flux_and_leaves_its_surroundings_quiet(method, peak, width):
    squares = (ROWS - 121.3) ** 2 + (COLUMNS - 126) ** 2
    star = peak * np.exp(-squares / width)
    errors = ms.denoise(star + normal(), method=method) - star
    assert abs(errors[star > 0.1].sum()) < 1e-3 * star.sum()
    assert np.abs(errors).max() < 5
    assert np.sqrt(np.mean(errors[(star < 0.01) & (squares < 40**2)] ** 2)) < 0.17


@both
def test_a_small_bright_plateau_is_denoised_too(method):
    disc = np.hypot(ROWS - 128, COLUMNS - 128)
    errors = ms.denoise(45 * (disc < 22) + normal(), 1, method) - 45
    assert np.sqrt(np.mean(errors[disc < 14] ** 2)) < 0.3


def test_a_network_can_be_differentiated_through_a_noise_model():
    model, clean = ms.NoiseModel(1, 2, kernel=KERNEL), 20 + PHOTO[:32, :32]
    y, step = torch.tensor(clean + 10 * normal(clean.shape)), torch.tensor(gaussian_filter(normal(clean.shape, 1), 2))
    (gradient,) = torch.autograd.grad(ms.denoise(y.requires_grad_(), model, "neural").square().sum(), y)
    ahead, behind = (ms.denoise(y.detach() + sign * step, model, "neural").square().sum() for sign in (1, -1))
    assert float((gradient * step).sum()) == pytest.approx(float(ahead - behind) / 2, rel=0.02)


def test_a_network_learns_from_noisy_fields_alone():
    clean = np.sin(2.2 * COLUMNS + 0.9 * ROWS + 6 * np.sin(ROWS / 20)) * 0.7
    noisy = clean + normal()
    network = ms.train_denoiser(noisy, 1, noisy=True, steps=40, batch=2, augment=False, seed=0)
    assert decibels(ms.denoise(noisy, 1, network), clean) > decibels(ms.denoise(noisy, 1, "neural"), clean) + 0.5
    with pytest.raises(ValueError, match="no noise"):
        ms.train_denoiser(np.ones((64, 64)), noisy=True)


def test_learning_from_few_counts_does_no_harm():
    rates = 0.3 + PHOTO / 60
    counts = np.random.default_rng(0).poisson(rates)
    network = ms.train_denoiser(counts, noisy=True, steps=40, batch=2, seed=0)
    assert (network.training.validation < 0.05).all()  # It is near its teacher, not at its own squared error.
    assert (
        decibels(ms.denoise(counts, method=network), rates)
        > decibels(ms.denoise(counts, method="neural"), rates) - 0.05
    )


def test_the_comparison_takes_real_pairs():
    noisy = kinds()["counts"][0]
    result = ms.compare_denoisers(["wavelet"], [PHOTO], noisy=[noisy], peak=1)
    assert result.input_psnr == pytest.approx([decibels(noisy)])
    assert result.psnr.item() == pytest.approx(decibels(ms.denoise(noisy)))
    with pytest.raises(ValueError, match="do not pair"):
        ms.compare_denoisers(["wavelet"], PHOTO, noisy=noisy[1:])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ms.denoise(normal((2000, 3))), "ambiguous"),
        (lambda: ms.denoise(normal((2000, 3)), 1, ndim=1), "ambiguous"),
        (lambda: ms.denoise(PHOTO, np.ones((9, 9))), "or a map"),
        (lambda: ms.denoise(PHOTO, [ms.NoiseModel(1)] * 2), "each of 1 channel"),
        (lambda: ms.denoise(PHOTO[0], ms.NoiseModel(1, kernel=KERNEL)), "2 axes"),
        (lambda: ms.NoiseModel(-1), "sigma ≥ 0"),
        (lambda: ms.NoiseModel(1, bounds=(1, 0)), "low, high"),
        (lambda: ms.denoise(PHOTO, ms.NoiseModel(1, bounds=(0, 1))), "past the bounds"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_texture_that_grows_with_the_signal_is_doubted():
    field = np.exp(ms.fields.gaussian(1, 256, 2.0, seed=1)[0].astype(float))
    with pytest.warns(NoiseWarning, match="may be texture"):
        ms.fit_noise(field + 0.1 * field.std() * normal())


@pytest.mark.parametrize("unit", [1e-170, 1e160])
def test_units_whose_squares_are_out_of_range_are_refused(unit):
    with pytest.raises(ValueError, match="rescale"):
        ms.fit_noise(unit * (PHOTO + 20 * normal()))
