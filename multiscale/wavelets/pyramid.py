"""The multilevel transform that users call."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from multiscale.data.containers import bare
from multiscale.data.layout import check_ndim
from multiscale.wavelets.filters import transform_filters
from multiscale.wavelets.step import merge, split
from samplers.runtime.arrays import as_floats


@dataclass
class Pyramid:
    """Wavelet coefficients of fields (..., *space), as arrays or tensors like the fields.

    `coarse` has shape (..., *space / 2^levels). `details[j]`, finest first, has shape
    (..., 2^ndim − 1, *space / 2^(j+1)); its bands follow the sorted keys of `pywt.dwtn`, which in
    two dimensions are "ad", "da" and "dd".
    """

    coarse: Any
    details: list[Any]
    wavelet: str
    ndim: int


def decompose(x: Any, wavelet: str = "sym4", levels: int | None = None, ndim: int = 2) -> Pyramid:
    """Orthonormal periodic wavelet transform over the last `ndim` axes of `x`.

    The values are those of PyWavelets' `periodization` mode. Each side must be a multiple of
    2^levels; by default, levels are added until a side is odd. Tensors stay on their device, and
    can be differentiated to any order. With `wavelet="lazy"` the coarse field is every 2^levels-th pixel.
    """
    filters, coarse = transform_filters(wavelet), as_floats(bare(x))
    check_ndim(coarse.shape, ndim)
    space = tuple(coarse.shape[-ndim:])
    most = min((side & -side).bit_length() - 1 for side in space)
    if levels is None:
        levels = max(most, 1)
    if not 0 <= levels <= most:
        raise ValueError(
            f"fields of shape {space} allow 0 to {most} levels, not {levels}: "
            "each side must be a multiple of 2**levels, so crop them or ask for fewer levels"
        )
    details = []
    for _ in range(levels):
        coarse, bands = split(coarse, filters, ndim)
        details.append(bands)
    return Pyramid(coarse, details, wavelet, ndim)


def reconstruct(pyramid: Pyramid) -> Any:
    """The inverse of `decompose`, which is also its adjoint."""
    filters, ndim, field = transform_filters(pyramid.wavelet), pyramid.ndim, as_floats(pyramid.coarse)
    check_ndim(field.shape, ndim)
    for level in reversed(range(len(pyramid.details))):
        details = as_floats(pyramid.details[level])
        expected = (*field.shape[:-ndim], 2**ndim - 1, *field.shape[-ndim:])
        if tuple(details.shape) != expected:
            raise ValueError(f"details[{level}] has shape {tuple(details.shape)}, but needs {expected}")
        if isinstance(details, Tensor) != isinstance(field, Tensor):
            raise TypeError(f"details[{level}] and the coarse field must both be arrays or both be tensors")
        if details.dtype != field.dtype:
            field, details = (_widened(part) for part in (field, details))
        field = merge(field, details, filters, ndim)
    return field


def _widened(values: Any) -> Any:
    return values.double() if isinstance(values, Tensor) else values.astype(np.float64)
