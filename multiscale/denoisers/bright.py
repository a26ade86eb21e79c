"""Stars and hot pixels: compact features that stand so far out that they would upset a denoiser around them."""

from collections.abc import Callable
from functools import reduce
from math import inf
from typing import NamedTuple

import torch
from torch import Tensor

from multiscale.data.edges import corner, mirrored, mirrored_to, rounded_up

_CELL_SIDES = 8, 8, 4  # By dimension.
_WINDOW = 7  # Cells. Anything wider is no compact feature.
_LEAST_MARGIN = 30  # Noise deviations.
_MARGIN = 8  # Times the usual range of a cell nearby.
_CONTRAST_MARGIN, _MOST_CONTRAST_MARGIN = 3, 150  # Times the field's interquartile range; and in noise deviations.
_FARTHEST = 1e5  # Noise deviations beyond the margin. A pixel that lies farther out is left as it is.


class _Features(NamedTuple):
    """Which pixels are `bright`, the fields with those cut down, and the limits that the others keep to."""

    bright: Tensor
    cut_down: Tensor
    low: Tensor
    high: Tensor
    wide: bool  # Whether any bright pixel has only bright neighbours.


def around_bright_features(denoise: Callable[[Tensor], Tensor], fields: Tensor, levels: Tensor) -> Tensor:
    """`denoise` fields (n, channels, *space) with such features cut down, and put those back afterwards.

    The noise has the `levels` (n, channels or 1). What is wider than a few pixels is denoised in a second pass.
    """
    if (found := _features(fields, levels)) is None:
        return denoise(fields)
    own = fields
    if found.wide:
        reach = _FARTHEST * levels.view(*levels.shape, *(1,) * (fields.ndim - 2))
        within_reach = fields.clamp(found.low - reach, found.high + reach)
        own = torch.where(within_reach == fields, denoise(within_reach), fields)
    return torch.where(found.bright, own, denoise(found.cut_down))


def without_bright_features(fields: Tensor, levels: Tensor) -> Tensor:
    """The fields as the first pass sees them."""
    return fields if (found := _features(fields, levels)) is None else found.cut_down


def _features(fields: Tensor, levels: Tensor) -> _Features | None:
    x = fields.detach()
    if not x.numel() or _is_narrow(x, levels):
        return None
    if (limits := _limits(x, levels.view(*levels.shape, *(1,) * (x.ndim - 2)))) is None:
        return None
    low, high = limits
    above, below = x > high, x < low
    # A lone pixel sinks into its neighbours, and leaves no trace at all.
    highest, lowest = _dilated(x.masked_fill(above, -inf), 3), -_dilated(-x.masked_fill(below, inf), 3)
    neighbour, bright = torch.where(above, highest, lowest), above | below
    inner = bright & neighbour.isinf()
    lowered = torch.where(inner, x, neighbour).clamp(low, high)
    return _Features(bright, torch.where(bright, lowered, fields), low, high, bool(inner.any()))


def _is_narrow(x: Tensor, levels: Tensor) -> bool:
    """Whether no two pixels of a field are far enough apart."""
    space = tuple(range(2, x.ndim))
    return bool(torch.le(x.amax(space) - x.amin(space), _LEAST_MARGIN * levels).all())


def _limits(x: Tensor, sigma: Tensor) -> tuple[Tensor, Tensor] | None:
    """The lowest and highest value that each pixel's surroundings make usual, if any pixel lies beyond them."""
    axes, side = range(2, x.ndim), _CELL_SIDES[x.ndim - 3]
    lowest = highest = mirrored_to(x, rounded_up(x.shape[2:], side))
    for axis in axes:
        lowest = lowest.unflatten(axis, (-1, side)).amin(axis + 1)
        highest = highest.unflatten(axis, (-1, side)).amax(axis + 1)
    # Small details of a scene with much contrast are nothing unusual.
    floors = lowest.flatten(2).sort().values
    quarter, across_space = floors.shape[2] // 4, (..., *(None,) * len(axes))
    contrast = (floors[..., -1 - quarter] - floors[..., quarter])[across_space]
    least = (_CONTRAST_MARGIN * contrast).clamp(_LEAST_MARGIN * sigma, _MOST_CONTRAST_MARGIN * sigma)
    margin = torch.where(sigma > 0, torch.maximum(least, _MARGIN * _opened(highest - lowest)), inf)
    low, high = -_opened(-lowest) - margin, _opened(highest) + margin
    if (lowest >= low).all() and (highest <= high).all():
        return None
    for axis in axes:
        low, high = low.repeat_interleave(side, axis), high.repeat_interleave(side, axis)
    return corner(low, x.shape[2:]), corner(high, x.shape[2:])


def _opened(cells: Tensor) -> Tensor:
    """Without the peaks that are narrower than the window. Steps and slopes stay as they are."""
    return _dilated(-_dilated(-cells, _WINDOW), _WINDOW)


def _dilated(x: Tensor, side: int) -> Tensor:
    """The greatest value in a window of this odd side around each pixel."""
    grown = mirrored(x, [(side // 2, side // 2)] * (x.ndim - 2))
    for axis in range(2, x.ndim):
        grown = reduce(torch.maximum, (grown.narrow(axis, shift, x.shape[axis]) for shift in range(side)))
    return grown
