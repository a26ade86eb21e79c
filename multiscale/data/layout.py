"""Which axis of the caller's fields is which, and the way back."""

from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from multiscale.data.containers import PLAIN, Container, held
from samplers.runtime.arrays import as_floats

_MOST_TRAILING_CHANNELS = 4  # In a last axis that is taken for a mistake.
_TALL = 16  # Rows for each column, beyond which a narrow map is taken for a table.


def check_ndim(shape: tuple[int, ...], ndim: int) -> None:
    """Refuse an array whose last `ndim` axes cannot be space."""
    if ndim not in (1, 2, 3):
        raise ValueError(f"ndim must be 1, 2 or 3, not {ndim!r}")
    if len(shape) < ndim or 0 in shape[-ndim:]:
        raise ValueError(
            f"shape {tuple(shape)} does not end in {ndim} non-empty axes of space: "
            "set ndim=1 for series, 2 for maps or 3 for cubes"
        )


@dataclass(frozen=True)
class Layout:
    """How the caller holds fields that the library sees as (count, channels, *shape)."""

    leading: tuple[int, ...]  # The axes that count fields.
    channels: int
    shape: tuple[int, ...]
    channel_place: int | None  # Among the caller's axes.
    device: torch.device | None  # None for anything but a tensor.
    container: Container = field(default=PLAIN, compare=False)

    @property
    def count(self) -> int:
        """Of fields."""
        return prod(self.leading)

    @property
    def channel_axis(self) -> int | None:
        """Where results have their channels, counted from the end: in front of space, or within it."""
        if self.channel_place is None:
            return None
        return max(self.channel_place - len(self.leading), 0) - len(self.shape) - 1

    @property
    def callers_shape(self) -> tuple[int, ...]:
        """Of the array that the caller holds."""
        axes, place = self.leading + self.shape, self.channel_place
        return axes if place is None else (*axes[:place], self.channels, *axes[place:])

    def stacked(self, leading: tuple[int, ...], device: torch.device | None) -> "Layout":
        """Of fields like these, which other `leading` axes count."""
        place = None if self.channel_axis is None else len(leading) + len(self.shape) + 1 + self.channel_axis
        return Layout(leading, self.channels, self.shape, place, device)

    def arrange(self, values: Tensor) -> Tensor:
        """From the caller's axes to (count, channels, *shape)."""
        if self.channel_place is not None:
            values = values.movedim(self.channel_place, len(self.leading))
        return values.reshape(self.count, self.channels, *self.shape)

    def restore(self, values: Tensor) -> Any:
        """From (..., count, channels, *space) to the caller's axes, as a tensor or a bare array."""
        channels = -len(self.shape) - 1
        values = values.reshape(*values.shape[: channels - 1], *self.leading, *values.shape[channels:])
        if self.channel_place is None:
            return self._in_callers_type(values.squeeze(channels))
        return self._in_callers_type(values.movedim(channels, self.channel_place - len(self.leading) + channels))

    def per_field(self, values: Tensor) -> Any:
        """From (count, ...) to the caller's leading axes and type."""
        return self._in_callers_type(values.reshape((*self.leading, *values.shape[1:])))

    def _in_callers_type(self, values: Tensor) -> Any:
        return values.numpy(force=True)[()] if self.device is None else values.to(self.device)


def inspected(values: Any, ndim: int, channel_axis: int | None, name: str = "fields") -> tuple[Any, Layout]:
    """The fields as one thing that can be sliced, and their layout. Nothing large is copied or read."""
    values, container = held(values, name)
    axes, place, channels = list(values.shape), None, 1
    if channel_axis is not None:
        if len(axes) <= ndim or not -len(axes) <= channel_axis < len(axes):
            raise ValueError(
                f"shape {tuple(axes)} has no room for channel_axis={channel_axis} beside {ndim} axes of space"
            )
        place = channel_axis % len(axes)
        channels = axes.pop(place)
    check_ndim(tuple(axes), ndim)
    if channel_axis is None and len(axes) > 2 and ndim > 1 and axes[-1] <= _MOST_TRAILING_CHANNELS < axes[-2] / 2:
        raise ValueError(
            f"shape {tuple(axes)} is ambiguous: its last axis looks like channels, but the last "
            f"{ndim} axes are read as space. Pass channel_axis=-1, or move that axis to the front"
        )
    if channel_axis is None and ndim == 2:
        refuse_columns(tuple(axes))
    device = values.device if isinstance(values, Tensor) else None
    return values, Layout(tuple(axes[:-ndim]), channels, tuple(axes[-ndim:]), place, device, container)


def refuse_columns(shape: tuple[int, ...]) -> None:
    """Refuse what is most likely a table with a series in each column."""
    if len(shape) == 2 and 1 < shape[1] <= _MOST_TRAILING_CHANNELS and shape[0] > _TALL * shape[1]:
        raise ValueError(
            f"shape {shape} is ambiguous: it looks like {shape[1]} series as columns, but its last axis is read as "
            "space. Pass ndim=1, with channel_axis=-1 or with the array transposed"
        )


def decoded(part: Any) -> tuple[Any, NDArray | None]:
    """A slice of the caller's fields in single or double precision, and which values it hides, if any."""
    if isinstance(part, Tensor):
        values = as_floats(part)
        return (values if values.dtype == torch.float64 else values.float()), None
    part = np.asanyarray(part)
    return as_floats(np.ma.getdata(part)), (np.ma.getmaskarray(part) if np.ma.is_masked(part) else None)


def non_finite_error(name: str, count: int, first: Any) -> ValueError:
    """The complaint about NaN or infinity, with the index of the `first`."""
    return ValueError(
        f"the {name} hold {count} NaN or infinite values, the first at {tuple(map(int, first))}: "
        "hide them with numpy.ma.masked_invalid, or crop them out"
    )
