"""The fields that a call is about, held whole."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import isfinite
from typing import Any

import numpy as np
import torch
from torch import Tensor

from multiscale.data.containers import bare
from multiscale.data.layout import Layout, decoded, inspected, non_finite_error
from samplers.runtime.arrays import as_array

_NOTHING = torch.tensor(False, device="cpu")


@dataclass(frozen=True)
class Given:
    """Fields as a tensor (n, channels, *space), and the `layout` that leads back to the caller's form.

    `fields` may be the caller's own memory, and keeps its place in their autograd graph: do not write to it.
    """

    fields: Tensor
    hidden: Tensor  # Shaped like `fields`, which is 0 there.
    masked: bool  # Whether anything is hidden.
    layout: Layout

    @classmethod
    def read(
        cls,
        values: Any,
        ndim: int,
        channel_axis: int | None,
        mask: Any = None,
        device: torch.device | None = None,
        name: str = "fields",
        unit: str | None = None,
    ) -> "Given":
        """Pixels are hidden where `mask` is true, or by their container. They are converted to any `unit`."""
        values, layout = inspected(values, ndim, channel_axis, name)
        also_hidden = None if mask is None else _as_mask(mask, tuple(values.shape), layout)
        values, hidden, masked = seen_and_hidden(values, also_hidden, device, name)
        if unit is not None:
            layout = replace(layout, container=layout.container.read_in(unit, f"the {name}"))
            values = values if layout.container.factor == 1 else values * layout.container.factor
        return cls(layout.arrange(values), layout.arrange(hidden), masked, layout)

    @property
    def shape(self) -> tuple[int, ...]:
        """Of space."""
        return self.layout.shape


def seen_and_hidden(
    values: Any, mask: Tensor | None, device: torch.device | None, name: str
) -> tuple[Tensor, Tensor, bool]:
    """Finite floats, which are 0 where the `mask` or their own hides them; where that is; and whether any is."""
    values, own_mask = decoded(bare(values))
    if not isinstance(values, Tensor):
        values = torch.from_numpy(np.require(values, requirements=["C", "W", "A"]))
    values = values.to(device)
    hidden = _NOTHING if own_mask is None else torch.from_numpy(own_mask.copy())
    if mask is not None:
        hidden = hidden | mask
    masked = hidden is not _NOTHING and bool(hidden.any())
    hidden = hidden.to(values.device).expand(values.shape)
    if masked:
        values = torch.where(hidden, 0, values)
    # The sum is the quick test; it can also overflow.
    if not isfinite(values.detach().sum()) and len(bad := (~values.isfinite()).nonzero()):
        raise non_finite_error(name, len(bad), bad[0])
    return values, hidden, masked


def broadcasts(own: Sequence[int], shape: Sequence[int]) -> bool:
    """Whether an array of its `own` shape can be expanded to `shape`."""
    sides = zip(reversed(own), reversed(shape), strict=False)
    return len(own) <= len(shape) and all(length in (1, side) for length, side in sides)


def _as_mask(mask: Any, shape: tuple[int, ...], layout: Layout) -> Tensor:
    """A mask that broadcasts against the caller's `shape`. One of space alone serves every channel."""
    mask = layout.container.alongside(mask, "the mask").values
    mask = as_array(np.ma.getdata(mask) if np.ma.isMaskedArray(mask) else mask)
    if layout.channel_axis is not None and mask.ndim == len(layout.shape):
        mask = np.expand_dims(mask, layout.channel_axis)
    if not broadcasts(mask.shape, shape) or not np.isin(mask, (0, 1)).all():
        raise ValueError(f"the mask must be true or false at each pixel of shape {shape}, and has shape {mask.shape}")
    return torch.from_numpy(mask.astype(bool))
