"""The pieces of noisy fields that their noise is measured on."""

from functools import cache
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from samplers.runtime.compiling import compiled
from samplers.runtime.subsets import evenly

_SILENT, _FAINT = 1 / 30, 1 / 6  # Of the usual roughness. Patches that hold noise seldom lie between.
_ROUNDING = 1e-10
_SQUARES = 1e-140, 1e140  # The fit squares variances.


class Patches(NamedTuple):
    """Patches (count, pixels) less their `means`, and for each its variance and the row of its field.

    Those that are `seen` have no hidden pixel, and the `noisy` ones among them hold noise.
    """

    values: NDArray
    means: NDArray
    variances: NDArray
    rows: NDArray
    seen: NDArray
    noisy: NDArray


def cut(fields: NDArray, sides: tuple[int, ...], most: int) -> Patches:
    """At `most` this many disjoint patches, from all over fields (n, *space) in which NaN is hidden."""
    grid = len(fields), *(length // side for length, side in zip(fields.shape[1:], sides, strict=True))
    places = np.unravel_index(evenly(prod(grid), most), grid)
    shape, corners = fields.shape, (places[0], *(place * side for place, side in zip(places[1:], sides, strict=True)))
    firsts, within = np.ravel_multi_index(corners, shape), np.ravel_multi_index(_pixels(sides), shape[1:])
    step = prod(sides[int(np.argmax(sides)) + 1 :])
    patches, means, variances, roughness = _gathered(fields.reshape(-1), firsts, within, step, _inner_pixels(sides))
    seen = ~np.isnan(means)
    if seen.any() and not _SQUARES[0] < middle(variances[seen]) < _SQUARES[1]:
        _refuse_extreme_units(patches[seen])
    kept = _holds_noise(variances, roughness) if max(sides) > 2 else variances > 0
    return Patches(patches, means, variances, places[0], seen, kept)


def _refuse_extreme_units(patches: NDArray) -> None:
    if (size := middle(np.abs(patches).max(1))) and not _SQUARES[0] ** 0.5 < size < _SQUARES[1] ** 0.5:
        raise ValueError(
            f"the fields vary by about {size:.0e}, whose powers float64 cannot hold: rescale them, or pass sigma"
        )


def side_for(shape: tuple[int, ...], by_dimension: tuple[int, ...]) -> int:
    """The side of a patch in fields of this shape, in which an axis of one pixel does not count."""
    return by_dimension[max(sum(side > 1 for side in shape), 1) - 1]


@cache
def _pixels(sides: tuple[int, ...]) -> tuple[NDArray, ...]:
    return tuple(np.indices(sides).reshape(len(sides), -1))


@cache
def _inner_pixels(sides: tuple[int, ...]) -> NDArray:
    """Those of a patch that have two neighbours along its longest axis."""
    along = _pixels(sides)[int(np.argmax(sides))]
    return np.flatnonzero((along > 0) & (along < max(sides) - 1))


@compiled
def _gathered(
    values: NDArray, firsts: NDArray, within: NDArray, step: int, inner: NDArray
) -> tuple[NDArray, NDArray, NDArray, NDArray]:
    """The patches less their means, those means, their variances, and the same from their second differences."""
    count, size = len(firsts), len(within)
    patches, means, variances, roughness = np.empty((count, size)), np.empty(count), np.empty(count), np.empty(count)
    for row in range(count):
        first, total, squares, bends = np.float64(values[firsts[row]]), 0.0, 0.0, 0.0
        for pixel in range(size):
            patches[row, pixel] = values[firsts[row] + within[pixel]] - first
            total += patches[row, pixel]
        for pixel in range(size):
            patches[row, pixel] -= total / size
            squares += patches[row, pixel] ** 2
        for pixel in inner:
            bends += (patches[row, pixel - step] - 2 * patches[row, pixel] + patches[row, pixel + step]) ** 2
        means[row], variances[row], roughness[row] = first + total / size, squares / size, bends / (6 * len(inner))
    return patches, means, variances, roughness


def _holds_noise(variances: NDArray, roughness: NDArray) -> NDArray:
    """Which patches do. Saturated parts, padding and drawn shapes hold none.

    They are far smoother than the rest, with next to no patch in between, and unlike the dark parts of a photon count
    they are not white.
    """
    rough = roughness > _ROUNDING * variances
    if not rough.any():
        return rough
    usual = middle(roughness[rough])
    silent = rough & (roughness < _SILENT * usual)
    faint = rough & ~silent & (roughness < _FAINT * usual)
    if np.count_nonzero(faint) < np.count_nonzero(silent) / 4 and variances[silent].sum() > 3 * roughness[silent].sum():
        return rough & ~silent
    return rough


def middle(values: NDArray) -> float:
    """The upper median, at a fraction of `numpy.median`'s cost."""
    return float(np.partition(values, len(values) // 2)[len(values) // 2])


def along_a_curve(fields: NDArray) -> NDArray:
    """The values that are not NaN as one series (1, count), in the Z order, which keeps near pixels near."""
    row, *places = np.nonzero(~np.isnan(fields))
    bits, keys = max(fields.shape[1:]).bit_length(), np.zeros_like(row)
    for bit in range(bits):
        for axis, place in enumerate(places):
            keys |= (place >> bit & 1) << (bit * len(places) + axis)
    return fields[row, *places][None, np.lexsort((keys, row))]
