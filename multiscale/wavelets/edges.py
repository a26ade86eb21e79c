"""Extending fields past their edges, and the wavelet step for fields that do not wrap around."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from multiscale.wavelets.filters import Filters
from multiscale.wavelets.step import Array, merge, split


def trailing(spans: Iterable[slice]) -> Any:
    """The index that applies these slices to the last axes."""
    return ..., *spans


def _along(axis: int, *span: int | None) -> Any:
    return trailing([slice(*span), *[slice(None)] * (-axis - 1)])


def mirrored(x: Array, margins: Sequence[tuple[int, int]]) -> Array:
    """`x` with (before, after) pixels added to each of its last axes, by reflecting as often as needed."""
    if not any(map(any, margins)):
        return x
    sides: tuple[int, ...] = x.shape[-len(margins) :]
    shape = *x.shape[: -len(margins)], *(side + sum(margin) for side, margin in zip(sides, margins, strict=True))
    grown = x.new_empty(shape) if isinstance(x, Tensor) else np.empty(shape, x.dtype)
    spans: list[slice] = [slice(before, before + side) for side, (before, _) in zip(sides, margins, strict=True)]
    grown[trailing(spans)] = x
    for axis, span in enumerate(spans, -len(spans)):
        first, last = span.start, span.stop
        while first or last < shape[axis]:
            before, after = min(first, sides[axis]), min(shape[axis] - last, sides[axis])
            grown[_along(axis, first - before, first)] = _reversed(grown[_along(axis, first, first + before)], axis)
            grown[_along(axis, last, last + after)] = _reversed(grown[_along(axis, last - after, last)], axis)
            first, last = first - before, last + after
    return grown


def wrapped(x: Tensor, margins: Sequence[tuple[int, int]]) -> Tensor:
    """Like `mirrored`, for periodic fields. A margin is at most the side."""
    for axis, (before, after) in enumerate(margins, -len(margins)):
        x = torch.cat([x.narrow(axis, x.shape[axis] - before, before), x, x.narrow(axis, 0, after)], axis)
    return x


def _reversed(x: Array, axis: int) -> Array:
    return torch.flip(x, [axis]) if isinstance(x, Tensor) else x[_along(axis, None, None, -1)]


def split_mirrored(field: NDArray, filters: Filters, ndim: int) -> tuple[NDArray, NDArray]:
    """`split` for any sides, as in PyWavelets' `symmetric` mode: (side + taps − 1) // 2 coefficients an axis."""
    taps, sides = len(filters.low), field.shape[-ndim:]
    wrapped, counts = taps // 4, [(side + taps - 1) // 2 for side in sides]  # Coefficients at each end to discard.
    before = taps // 2 - 1 + 2 * wrapped
    margins = [(before, 2 * (count + 2 * wrapped) - side - before) for count, side in zip(counts, sides, strict=True)]
    inside = [slice(wrapped, wrapped + count) for count in counts]
    coarse, details = split(mirrored(field, margins), filters, ndim)
    return coarse[trailing(inside)], details[trailing(inside)]


def merge_mirrored(coarse: NDArray, details: NDArray | None, filters: Filters, shape: Sequence[int]) -> NDArray:
    """The inverse of `split_mirrored` for a field of this `shape`. Missing details are zeros."""
    ndim, before = len(shape), len(filters.low) // 2 - 1
    if details is None:
        details = np.zeros((*coarse.shape[:-ndim], 2**ndim - 1, *coarse.shape[-ndim:]), coarse.dtype)
    # Every filter that touches the field is present, and what wraps around lands outside it.
    return merge(coarse, details, filters, ndim)[trailing(slice(before, before + side) for side in shape)]


def default_levels(shape: Sequence[int]) -> int:
    """How many steps leave a coarse field of four to seven pixels on its shortest side; at least one."""
    return max(1, min(shape).bit_length() - 3)
