import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import multiscale as ms
from multiscale.data.edges import mirrored
from multiscale.denoisers import Threshold, Wiener
from multiscale.wavelets import merge, orthonormal_filters, split, step
from multiscale.wavelets.symmetric import merge_mirrored, split_mirrored
from tests.multiscale.small import resized

quick = settings(max_examples=40, deadline=None, derandomize=True, database=None)
wavelets = st.sampled_from(["haar", "db2", "db5", "db8", "sym4", "sym7", "coif2"])
dtypes = st.sampled_from([np.float32, np.float64])
spaces = st.lists(st.integers(1, 9), min_size=1, max_size=3)
stacks = st.lists(st.integers(1, 3), max_size=2)


def normal(shape, dtype=np.float64, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def flat(pyramid):
    return np.concatenate([part.ravel() for part in (pyramid.coarse, *pyramid.details)]).astype(float)


@quick
@given(stacks, spaces, st.integers(1, 2), wavelets, dtypes)
def test_the_transform_is_inverted_by_its_adjoint_and_keeps_energy(stack, space, levels, wavelet, dtype):
    x, y = (normal((*stack, *(side << levels for side in space)), dtype, seed) for seed in (0, 1))
    first, second = (ms.decompose(field, wavelet, levels, len(space)) for field in (x, y))
    slack = 1e-5 if dtype == np.float32 else 1e-9
    assert ms.reconstruct(first).dtype == dtype
    assert np.allclose(ms.reconstruct(first), x, atol=slack)
    assert np.isclose(flat(first) @ flat(first), np.sum(x.astype(float) ** 2), rtol=slack)
    assert np.isclose(flat(first) @ flat(second), np.sum(x.astype(float) * ms.reconstruct(second)), atol=slack * x.size)


@quick
@given(stacks, spaces, wavelets, dtypes)
def test_the_compiled_step_equals_its_definition(stack, space, wavelet, dtype):
    x = torch.from_numpy(normal((*stack, *(2 * side for side in space)), dtype))
    rest = (orthonormal_filters(wavelet), len(space))
    parts = split(x, *rest)
    assert all(torch.allclose(a, b, atol=1e-5) for a, b in zip(parts, step.split_by_definition(x, *rest), strict=True))
    assert torch.allclose(merge(*parts, *rest), step.merge_by_definition(*parts, *rest), atol=1e-5)


@quick
@given(spaces, wavelets, st.integers(0, 25), st.integers(0, 25))
def test_mirrored_edges_are_numpys_and_lose_nothing(space, wavelet, before, after):
    x, filters, margins = normal(space), orthonormal_filters(wavelet), [(before, after)] * len(space)
    assert np.array_equal(mirrored(torch.from_numpy(x), margins), np.pad(x, margins, "symmetric"))
    assert np.allclose(merge_mirrored(*split_mirrored(x, filters, x.ndim), filters, x.shape), x)


@quick
@given(
    st.lists(st.integers(1, 30), min_size=1, max_size=3).filter(lambda space: len(space) < 3 or space[2] > 4),
    st.sampled_from(["wavelet", Wiener(), Threshold(), Threshold("garrote", 2, "haar", undecimated=True)]),
    st.integers(-12, 12),
    st.floats(-1e3, 1e3),
)
def test_denoising_commutes_with_a_change_of_units(space, method, exponent, offset):
    y, unit = normal(space).cumsum(-1), 10.0**exponent
    changed = ms.denoise(unit * (y + offset), unit, method, ndim=y.ndim)
    assert np.allclose(changed / unit - offset, ms.denoise(y, 1, method, ndim=y.ndim), atol=1e-3)


@settings(quick, max_examples=8)
@given(st.sampled_from([(70,), (16, 21), (8, 8, 8)]), wavelets, dtypes, st.integers(-20, 20), st.booleans())
def test_a_model_in_any_units_is_the_same_after_save_and_load(
    tmp_path_factory, shape, wavelet, dtype, exponent, tensors
):
    x = (10.0**exponent * ms.fields.gaussian(40, tuple(2 * (n // 2) for n in shape), 1, seed=0)).astype(dtype)
    options = {"wavelet": wavelet, "method": "score", "ndim": len(shape), "periodic": True, "seed": 0}
    with resized("local", pilot_values=2**12):
        model = ms.fit(torch.from_numpy(x) if tensors else x, **options)
    model.save(path := tmp_path_factory.mktemp("models") / "model")
    expected, loaded = (copy.sample(8, shape=shape, seed=0) for copy in (model, ms.load(path)))
    assert (type(loaded), loaded.dtype) == (type(expected), expected.dtype)
    assert np.array_equal(loaded, expected)
    assert 0.7 < np.std(np.asarray(loaded, float)) / 10.0**exponent < 1.4
