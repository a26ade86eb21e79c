import numpy as np
import pytest
import pywt
import torch

import multiscale as ms
from multiscale.wavelets import orthonormal_filters, step

ORTHOGONAL = [name for family in ("haar", "db", "sym", "coif") for name in pywt.wavelist(family)]


def random(*shape):
    return np.random.default_rng(0).normal(size=shape)


@pytest.mark.parametrize("wavelet", ORTHOGONAL)
def test_every_orthogonal_filter_is_exact_down_to_one_pixel(wavelet):
    x = random(16, 16)
    pyramid = ms.decompose(x, wavelet)
    assert pyramid.coarse.shape == (1, 1)
    assert sum((part**2).sum() for part in (pyramid.coarse, *pyramid.details)) == pytest.approx((x**2).sum())
    assert np.allclose(ms.reconstruct(pyramid), x, atol=1e-8)


@pytest.mark.parametrize("wavelet", ["haar", "db2", "db8", "coif1"])
@pytest.mark.parametrize(
    ("shape", "ndim"), [((2,), 1), ((100_002,), 1), ((2, 3, 4, 18), 2), ((2, 602, 700), 2), ((70, 66, 38), 3)]
)
def test_kernel_and_definition_match_pywavelets(wavelet, shape, ndim):
    x, filters = random(*shape), orthonormal_filters(wavelet)
    bands = pywt.dwtn(x, wavelet, "periodization", range(-ndim, 0))
    coarse, *details = (bands[key] for key in sorted(bands))
    for found in (step.split(x, filters, ndim), step.split_by_definition(torch.from_numpy(x), filters, ndim)):
        assert np.allclose(found[0], coarse)
        assert np.allclose(found[1], np.stack(details, -ndim - 1))
    assert np.allclose(step.merge(*found, filters, ndim), x)
    assert np.allclose(step.merge_by_definition(*found, filters, ndim), x)


def test_derivatives_in_the_details_alone_hold_to_second_order_and_forward():
    pyramid = ms.decompose(torch.from_numpy(random(4, 8)), "db3", 1)

    def loop(details):
        field = ms.reconstruct(ms.Pyramid(pyramid.coarse, [details], "db3", 2))
        return ms.decompose(field.sin(), "db3", 2).details[0]

    details = pyramid.details[0].requires_grad_()
    assert torch.autograd.gradcheck(loop, details, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(loop, details)
    assert torch.allclose(torch.func.jacfwd(loop)(details), torch.func.jacrev(loop)(details))


def test_a_device_with_no_kernel_is_served():
    assert ms.reconstruct(ms.decompose(torch.empty(3, 8, 8, device="meta"), "db2")).device.type == "meta"


def test_each_precision_is_kept():
    for dtype, tolerance in ((np.float32, 1e-5), (np.float64, 1e-13)):
        x = random(32, 32).astype(dtype)
        back = ms.reconstruct(ms.decompose(x, "db4"))
        assert back.dtype == dtype
        assert np.abs(back - x).max() < tolerance


def test_arrays_as_they_are_saved_give_the_clean_result():
    x = random(16, 16)
    frozen = x.copy()
    frozen.flags.writeable = False
    for variant in (
        x.astype(">f8"),
        np.asfortranarray(x),
        np.repeat(x, 2, 1)[:, ::2],
        frozen,
        np.ma.array(x),
    ):
        assert np.array_equal(ms.decompose(variant).details[0], ms.decompose(x).details[0])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((random(8, 8), "dmey"), "not orthogonal"),
        ((random(8, 8), "bior2.2"), "not orthogonal"),
        ((random(8, 8), "morlet"), "unknown wavelet"),
        ((random(13, 18), "haar"), "multiple of"),
        ((random(8, 8), "haar", 4), "0 to 3 levels"),
        ((random(8), "haar"), "ndim=1"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        ms.decompose(*arguments)
