import numpy as np
import pytest
import pywt
import skimage.restoration
import torch

import multiscale as ms
from multiscale.denoisers import HiddenMarkovTree, LearnedBasis, Threshold, Wiener

CLASSICAL = {
    "wavelet": "wavelet",
    "wiener": Wiener(),
    "bayes": Threshold(),
    "sure": Threshold("soft", "sure", "haar"),
    "garrote": Threshold("garrote", "universal", "db2", undecimated=True),
    "hard": Threshold("hard", 3, undecimated=True),
    "tree": HiddenMarkovTree(),
    "learned": LearnedBasis(),
}
classical = pytest.mark.parametrize("method", CLASSICAL.values(), ids=CLASSICAL)
every = pytest.mark.parametrize("method", [*CLASSICAL.values(), "neural"], ids=[*CLASSICAL, "neural"])
CLEAN = ms.fields.c_alpha(3, 96, 1.5, seed=0).astype(float)
SIGMA = 0.1


def noisy(x, sigma=SIGMA):
    return x + sigma * np.random.default_rng(1).standard_normal(x.shape)


def gain(estimate, clean, sigma=SIGMA):
    """In dB, over the noisy field."""
    return 10 * np.log10(sigma**2 / np.mean((estimate - clean) ** 2))


@every
def test_noise_is_removed_with_or_without_its_level(method):
    told, blind = (gain(ms.denoise(noisy(CLEAN), sigma, method), CLEAN) for sigma in (SIGMA, None))
    assert told > 6
    assert blind > told - 0.5


def test_better_models_denoise_better():
    methods = Threshold(), HiddenMarkovTree(), "wavelet", "neural"
    assert (np.diff([gain(ms.denoise(noisy(CLEAN), SIGMA, method), CLEAN) for method in methods]) > 0.4).all()


@classical
def test_series_and_cubes(method):
    series, cube = ms.fields.piecewise_regular(2, 1001, seed=0), ms.fields.gaussian(1, (21, 26, 24), 7, seed=0)[0]
    assert gain(ms.denoise(noisy(series, 0.4), 0.4, method, ndim=1), series, 0.4) > 3
    assert gain(ms.denoise(noisy(cube, 0.4), 0.4, method, ndim=3), cube, 0.4) > 3
    assert ms.denoise(series[0], 0.4, method).shape == (1001,)


@every
@pytest.mark.parametrize("shape", [(13, 18), (37, 50), (7, 9), (1, 50), (50, 1), (2, 3), (1, 1)])
def test_any_size_keeps_its_shape_and_gets_no_worse(method, shape):
    y = noisy(np.zeros(shape))
    estimate = ms.denoise(y, SIGMA, method)
    assert estimate.shape == shape
    assert np.mean(estimate**2) <= 1.01 * np.mean(y**2)


@every
def test_a_change_of_units_changes_nothing_else(method):
    y = noisy(CLEAN[0, :50, :61])
    for sigma in (SIGMA, None):
        expected = ms.denoise(y, sigma, method)
        for a, b in ((1e-9, 0), (1e6, -3e8), (1e-30, 1e-28)):
            assert np.allclose((ms.denoise(a * y + b, sigma and a * sigma, method) - b) / a, expected, atol=1e-4)


@every
def test_constants_and_noiseless_fields_are_unchanged(method):
    for sigma in (None, 0, 3):
        assert np.allclose(ms.denoise(np.full((20, 24), 7.0), sigma, method), 7, atol=1e-9)
    assert np.array_equal(ms.denoise(CLEAN, 0, method), CLEAN)


@every
def test_a_stack_with_its_own_sigmas_equals_a_loop(method):
    y, sigmas = noisy(CLEAN[:, :40, :45]), [0.05, 0, 0.3]
    loop = [ms.denoise(*pair, method) for pair in zip(y, sigmas, strict=True)]
    assert np.allclose(ms.denoise(y, sigmas, method), loop, atol=1e-5)


@every
def test_edges_do_not_wrap_around(method):
    ramp = np.add.outer(np.linspace(0, 2, 64), np.linspace(0, 2, 64))
    error = np.abs(ms.denoise(noisy(ramp), SIGMA, method) - ramp)
    assert (
        max(error[[0, -1]].mean(), error[:, [0, -1]].mean()) < 1.2 * SIGMA
    )  # Wrapping would pull them toward a value 20σ away.


@every
def test_types_are_kept_and_awkward_arrays_are_like_clean_ones(method, tmp_path):
    y = noisy(CLEAN[0, :32, :40]).astype(np.float32)
    expected, before = ms.denoise(y, SIGMA, method), y.copy()
    np.save(tmp_path / "y.npy", y)
    for same in (
        y.astype(">f4"),
        np.asfortranarray(y),
        y[::-1].copy()[::-1],
        np.load(tmp_path / "y.npy", "r"),
        np.ma.array(y),
    ):
        assert np.array_equal(ms.denoise(same, SIGMA, method), expected)
    assert expected.dtype == np.float32
    assert torch.equal(ms.denoise(torch.from_numpy(y), SIGMA, method), torch.from_numpy(expected))
    assert np.array_equal(y, before)
    pixels = (128 + 100 * y).astype(np.uint8)
    assert np.array_equal(ms.denoise(pixels, 10, method), ms.denoise(pixels.astype(float), 10, method))


@pytest.mark.parametrize("method", ["wavelet", "neural"])
def test_a_mask_is_kept_and_what_it_hides_has_no_effect(method):
    y, hole = noisy(CLEAN[0]), np.zeros((96, 96), bool)
    hole[30:50, :40] = True
    first, second = (
        ms.denoise(np.ma.array(np.where(hole, junk, y), mask=hole), method=method) for junk in (np.nan, 1e9)
    )
    assert np.array_equal(first.mask, hole)
    assert np.array_equal(first.compressed(), second.compressed())
    assert gain(first, CLEAN[0]) > 10


@pytest.mark.parametrize("method", ["wavelet", "neural"])
def test_alike_channels_help_each_other(method):
    colour = CLEAN[0][..., None] * [1, 0.8, 1.2]
    together = ms.denoise(noisy(colour), SIGMA, method, channel_axis=-1)
    apart = ms.denoise(np.moveaxis(noisy(colour), -1, 0), SIGMA, method)
    assert gain(together, colour) > gain(np.moveaxis(apart, 0, -1), colour) + 1


def test_each_channel_has_its_own_noise_estimate():
    y = noisy(CLEAN, np.array([0.05, 0.1, 0.4])[:, None, None])
    assert np.allclose(ms.estimate_noise(y, channel_axis=0), [0.05, 0.1, 0.4], rtol=0.06)


def test_the_noise_estimate_ignores_texture_and_blank_regions():
    rows, columns = np.indices((200, 200))
    y = noisy(np.sin(2.5 * rows + 2.8 * columns))
    y[:, :90] = 0
    assert ms.estimate_noise(y) == pytest.approx(SIGMA, rel=0.05)


def test_large_fields_have_no_seams_between_tiles():
    y = noisy(np.zeros((700, 640)))
    assert np.allclose(
        ms.denoise(y, SIGMA)[:200, :200], ms.denoise(y[:512, :512], SIGMA)[:200, :200], atol=0.02 * SIGMA
    )
    roughness = np.abs(np.diff(ms.denoise(y, SIGMA), axis=0)).mean(1)[8:-8]
    assert roughness.max() < 2.5 * np.median(roughness)


@pytest.mark.parametrize("rule", ["hard", "soft", "garrote"])
def test_thresholding_equals_pywavelets(rule):
    y = noisy(CLEAN[0, :45, :62])
    coarse, *levels = pywt.wavedec2(y, "db3", level=2)
    shrunk = [[pywt.threshold(band, 2 * SIGMA, rule) for band in level] for level in levels]
    assert np.allclose(
        ms.denoise(y, SIGMA, Threshold(rule, 2, "db3", 2)), pywt.waverec2([coarse, *shrunk], "db3")[:45, :62]
    )
    assert np.allclose(ms.denoise(y * (y > 0), SIGMA, Threshold(rule, 0, undecimated=True)), y * (y > 0))


def test_bayes_thresholds_equal_scikit_image():
    y = noisy(CLEAN[0])
    theirs = skimage.restoration.denoise_wavelet(y, SIGMA, "sym4", wavelet_levels=3)
    assert np.allclose(ms.denoise(y, SIGMA, Threshold(levels=3)), theirs, atol=1e-8)


def test_undecimated_thresholding_commutes_with_shifts():
    y, method = noisy(ms.fields.piecewise_regular(1, 400, seed=0)[0]), Threshold("hard", 3, "db2", 3, True)
    assert np.allclose(ms.denoise(y, SIGMA, method)[103:303], ms.denoise(y[3:], SIGMA, method)[100:300])


def test_the_wiener_filter_reaches_the_gaussian_bound():
    spectrum = ms.fields.power_law((128, 128), 2)
    x, bound = ms.fields.gaussian(8, 128, spectrum, seed=0), np.mean(spectrum / (spectrum + 0.25)) * 0.25
    for method in (Wiener(), Wiener(lambda k: spectrum[0, 1] * (2 * np.pi / 128 / k) ** 2)):
        assert np.mean((ms.denoise(noisy(x, 0.5), 0.5, method) - x) ** 2) == pytest.approx(bound, rel=0.04)


def test_any_function_is_a_denoiser():
    seen = []

    def halve(field, sigma):
        seen.append((type(field), field.shape, sigma))
        field /= 2
        return field

    y = np.ones((2, 9, 8, 3))
    assert np.array_equal(ms.denoise(y, [1, 2], halve, channel_axis=-1), y / 2)
    assert seen == [(np.ndarray, (9, 8, 3), 1), (np.ndarray, (9, 8, 3), 2)]


def test_the_comparison_gives_all_the_same_noise_and_finds_the_slope():
    denoisers = {"none": lambda y, _: y, "none | again": lambda y, _: y, "$wavelet": "wavelet"}
    result = ms.compare_denoisers(denoisers, [CLEAN[0], CLEAN[1, :50]], [0.03, 0.1, 0.3], peak=2, seed=0)
    assert np.array_equal(result.psnr[0], result.psnr[1])
    assert np.allclose(result.psnr[0].mean(1), result.input_psnr, atol=0.2)
    assert result.slopes[0] == pytest.approx(1, abs=0.02)
    assert 0.5 < result.slopes[2] < 0.8
    assert (result.ssim[2] > result.ssim[0]).all()
    assert r"none \| again" in str(result)
    assert len(result.plot().axes) == 8


def test_c_alpha_backgrounds_have_their_holder_exponent():
    corners = ms.fields.c_alpha(60, 128, 0.7, seed=0)[:, :12, :12]
    near, far = (np.median(np.abs(corners[..., lag:] - corners[..., :-lag])) for lag in (1, 3))
    assert np.log(far / near) / np.log(3) == pytest.approx(0.7, abs=0.1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.where(np.arange(4096).reshape(64, 64) == 130, np.nan, 0), 1), r"1 NaN.*\(2, 2\)"),
        ((np.zeros((64, 64, 3)), 1), "channel_axis"),
        ((CLEAN, -1), "must be positive"),
        ((CLEAN, [1, 2]), "each of 3"),
        ((CLEAN, 1, "bm3d"), "method must be"),
        ((CLEAN, 1, Threshold), "method must be"),
        ((CLEAN, 1, lambda y, _: y[1:]), "returned shape"),
        ((np.eye(3),), "pass sigma"),
        ((CLEAN[0, 0], 1, "neural"), "trained on 2-D"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        ms.denoise(*arguments)


def test_a_flipped_masked_array_is_like_its_copy():
    flipped = np.ma.masked_greater(noisy(CLEAN[0]), 0.6)[::-1]
    assert flipped.mask.any()
    assert np.array_equal(ms.denoise(flipped, SIGMA).data, ms.denoise(flipped.copy(), SIGMA).data)
