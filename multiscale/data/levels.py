"""The caller's `sigma`: one number, one for each field, or a map."""

from math import inf
from typing import Any

import numpy as np
from torch import Tensor

from multiscale.data.containers import Container
from multiscale.data.given import Given, broadcasts
from samplers.runtime.arrays import as_floating


def deviations_of(noisy: Given, sigma: Any) -> Tensor:
    """With the axes of `noisy.fields`, against which it broadcasts. A map of space alone serves every channel."""
    layout, levels = noisy.layout, read_levels(sigma, noisy.layout.container).to(noisy.fields)
    is_a_map = levels.shape == layout.shape and len(layout.shape) > 1  # Of series, as many levels are one for each.
    shape, place = layout.callers_shape, layout.channel_place
    by_channel = place is not None and levels.ndim == len(shape) and levels.shape[place] > 1
    if levels.numel() == 1 or (levels.numel() == layout.count and not (is_a_map or by_channel)):
        return levels.reshape(-1, 1, *(1,) * len(layout.shape))
    if levels.shape == layout.shape:
        return levels[None, None]
    return layout.arrange(broadcast_levels(levels, shape, layout.count))


def one_for_each(noisy: Given, sigma: float | Tensor) -> Tensor:
    """A finite level for each field, (n,), from one number or one a field, in the units of `noisy.fields`."""
    count = len(noisy.fields)
    levels = [sigma] if isinstance(sigma, int | float) else sigma.flatten().tolist()
    if len(levels) not in (1, count) or not all(0 <= level < inf for level in levels):
        raise ValueError(f"sigma must be positive or zero, and finite: one number, or one for each of {count} fields")
    return noisy.fields.new_tensor(levels if len(levels) == count else levels * count)


def read_levels(sigma: Any, fields: Container) -> Tensor:
    """In the unit that these fields are worked on in. Masked levels are infinite: nothing is seen there."""
    sigma, own = fields.alongside(sigma, "sigma")
    levels = as_floating(np.ma.filled(sigma.astype(float), np.inf) if np.ma.isMaskedArray(sigma) else sigma).detach()
    if not (levels >= 0).all():
        raise ValueError("sigma must be positive, or infinite where nothing is seen; it has a negative value or NaN")
    return levels * fields.scale_of(own.unit, "sigma")


def broadcast_levels(levels: Tensor, shape: tuple[int, ...], count: int) -> Tensor:
    """To the shape of an observation of `count` fields."""
    if not broadcasts(levels.shape, shape):
        raise ValueError(
            f"sigma must be one number, one for each of {count} field(s), or a map like the observation, "
            f"which has shape {shape}; not shape {tuple(levels.shape)}"
        )
    return levels.expand(shape)
