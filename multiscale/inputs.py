"""The caller's fields: checked once, then read a few at a time without ever being copied whole."""

from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from multiscale.wavelets.pyramid import as_floats, check_ndim
from samplers.cpu import thread_map

_CHUNK_VALUES = 2**18
_MOST_CHANNELS = 4  # In a last axis that is taken for a mistake.
_MOST_CHANNELS_FITTED = 8


class Moments(NamedTuple):
    """Over all pixels of all fields."""

    mean: float
    deviation: float
    least: float
    most: float


def _as_array(values: Any, name: str) -> Any:
    """A tensor, an array, or a masked array that hides something. Nothing large is copied."""
    if isinstance(values, list | tuple):
        if len(shapes := {np.shape(field) for field in values}) > 1:
            raise ValueError(f"the {name} have different shapes, {sorted(shapes)[:3]}: crop them to one")
        values = torch.stack(list(values)) if values and isinstance(values[0], Tensor) else np.ma.asarray(values)
    if isinstance(values, Tensor) or np.ma.is_masked(values):
        return values
    return np.asarray(values)


def _channels_before_space(values: Any, ndim: int, channel_axis: int) -> tuple[Any, int]:
    """The values with their channels just before space, and the channels' axis in fields (n, ...), from the end."""
    if values.ndim <= ndim or not -values.ndim <= channel_axis < values.ndim:
        raise ValueError(
            f"shape {tuple(values.shape)} has no room for channel_axis={channel_axis} beside {ndim} axes of space"
        )
    move = torch.movedim if isinstance(values, Tensor) else np.moveaxis
    return move(values, channel_axis, -ndim - 1), max(channel_axis % values.ndim - values.ndim, -ndim - 1)


def by_channel(
    values: Any, ndim: int, channel_axis: int | None, name: str = "fields", masks: bool = False
) -> tuple[list["Fields"], int | None]:
    """Each channel's fields, and the channels' axis counted from the end."""
    if channel_axis is None:
        return [Fields(values, ndim, name, masks)], None
    values, axis = _channels_before_space(_as_array(values, name), ndim, channel_axis)
    channels = [values[..., c, *(slice(None),) * ndim] for c in range(values.shape[-ndim - 1])]
    if not 0 < len(channels) <= _MOST_CHANNELS_FITTED:
        raise ValueError(
            f"channel_axis={channel_axis} has {len(channels)} channels, and 1 to {_MOST_CHANNELS_FITTED} are supported"
        )
    return [Fields(part, ndim, f"{name} of channel {c}", masks) for c, part in enumerate(channels)], axis


class Fields:
    """`count` fields of one `shape`, from an array or tensor whose last `ndim` axes are space.

    With `masks`, the hidden values of a masked array are read as NaN; without, they are refused.
    """

    def __init__(self, values: Any, ndim: int, name: str = "fields", masks: bool = False) -> None:
        values, self.name = _as_array(values, name), name
        self.is_tensor, self.masked = isinstance(values, Tensor), isinstance(values, np.ma.MaskedArray)
        if self.masked and not (masks and values.count()):
            raise ValueError(
                f"{np.ma.count_masked(values)} values of the {name} are masked: crop to a region with data"
            )
        check_ndim(values.shape, ndim)
        self.device = values.device if self.is_tensor else torch.device("cpu")
        self.shape, self._leading = tuple(values.shape[-ndim:]), tuple(values.shape[:-ndim])
        self.count = prod(self._leading)
        if not self.count:
            raise ValueError(f"the {name} have shape {tuple(values.shape)}, which holds no field")
        if values.ndim > 2 and ndim > 1 and self.shape[-1] <= _MOST_CHANNELS < self.shape[-2] / 2:
            raise ValueError(
                f"shape {tuple(values.shape)} is ambiguous: its last axis looks like channels, but the last "
                f"{ndim} axes are read as space. Pass channel_axis=-1, or move that axis to the front"
            )
        self._values = values.reshape(self.count, *self.shape)
        self.double = self.read(slice(0)).dtype == np.float64

    def read(self, rows: slice) -> NDArray:
        """Some fields as native floats. The array may be the caller's own: do not write to it."""
        if self.masked:
            return np.where(self._values.mask[rows], np.nan, as_floats(self._values.data[rows]))
        values = as_floats(self._values[rows])
        if isinstance(values, Tensor):
            return (values if values.dtype == torch.float64 else values.float()).numpy(force=True)
        return values

    def chunks(self) -> list[slice]:
        """Slices that cover the fields in pieces of a convenient size."""
        size = max(1, _CHUNK_VALUES // prod(self.shape))
        return [slice(row, row + size) for row in range(0, self.count, size)]

    def spread(self, values: int) -> NDArray:
        """Fields from all through the data, about `values` pixels in all."""
        wanted = min(self.count, max(1, values // prod(self.shape)))
        return np.concatenate([self.read(slice(row, row + 1)) for row in np.arange(wanted) * self.count // wanted])

    @cached_property
    def moments(self) -> Moments:
        """The mean, deviation and range, once every value is known to be finite."""

        def summarise(rows: slice) -> tuple:
            values = self.read(rows)
            if self.masked and not (values := values[~self._values.mask[rows]]).size:
                return 0, 0, 0, np.inf, -np.inf
            least, most = float(values.min()), float(values.max())
            if not np.isfinite([least, most]).all():
                return values.size, np.nan, np.nan, least, most
            # Scaling first keeps the squares of very large or very small units in range.
            size = max(abs(least), abs(most)) or 1.0
            scaled = np.divide(values, size, dtype=np.float64)
            return values.size, scaled.mean() * size, scaled.std() * size, least, most

        sizes, means, deviations, least, most = np.array(list(thread_map(summarise, self.chunks()))).T
        if np.isnan(means).any():
            self._refuse_non_finite()
        if least.min() == most.max():
            raise ValueError(f"the {self.name} are constant, equal to {least[0]:g}: they need to vary")
        mean, span = np.average(means, weights=sizes), most.max() - least.min()
        variance = np.average((np.hypot(deviations, means - mean) / span) ** 2, weights=sizes)
        return Moments(float(mean), float(span * variance**0.5), float(least.min()), float(most.max()))

    def _refuse_non_finite(self) -> None:
        count, first = 0, None
        for rows in self.chunks():
            bad = ~np.isfinite(self.read(rows)) & ~(self._values.mask[rows] if self.masked else np.False_)
            count += int(bad.sum())
            if first is None and count:
                first = np.unravel_index(rows.start * prod(self.shape) + bad.argmax(), self._leading + self.shape)
        raise ValueError(
            f"the {self.name} hold {count} NaN or infinite values, the first at {tuple(map(int, first or ()))}: "
            "hide them with numpy.ma.masked_invalid, or crop them out"
        )

    def wraps_around(self) -> bool:
        """Whether, along every axis, the jump across the edge is like the jumps between other lines."""
        sample = self.spread(2**20) / np.float64(self.moments.deviation)
        sample = np.ma.masked_invalid(sample) if self.masked else sample
        for axis in range(1, sample.ndim):
            others = tuple(other for other in range(sample.ndim) if other != axis)
            jumps = np.abs(sample - np.roll(sample, 1, axis)).mean(others)
            inside, distant = jumps[1:], np.abs(sample - np.roll(sample, len(jumps) // 2, axis)).mean()
            if jumps[0] is np.ma.masked:
                return False
            if len(inside) < 2:
                continue
            usual = inside.mean()
            # In between, the edge decides by whether it is nearer to a neighbour or to a distant line.
            allowed = np.clip((distant - usual) / 2, 2.5 * inside.std(), 5 * inside.std())
            if jumps[0] > usual + max(allowed, 0.02 * usual):
                return False
        return True


@dataclass(frozen=True)
class Given:
    """Fields that a model is asked about, as a tensor (n, channels, *space), and the way back to the caller's form."""

    fields: Tensor
    hidden: Tensor  # Shaped like `fields`, which is 0 there.
    leading: tuple[int, ...]
    channel_axis: int | None
    origin: torch.device | None  # None for an array.

    @classmethod
    def read(
        cls, values: Any, ndim: int, channel_axis: int | None, mask: Any, allow_hidden: bool, device: torch.device
    ) -> "Given":
        """Pixels are hidden where `mask` is true, or by a masked array."""
        values = _as_array(values, "fields")
        origin = values.device if isinstance(values, Tensor) else None
        values = values.numpy(force=True) if isinstance(values, Tensor) else values
        hidden = np.ma.getmaskarray(values)
        if mask is not None:
            mask = np.asarray(mask.cpu() if isinstance(mask, Tensor) else mask)
            if channel_axis is not None and mask.ndim == ndim:
                mask = np.expand_dims(mask, channel_axis)
            if not np.isin(mask, (0, 1)).all() or (
                mask.shape != values.shape[max(values.ndim - mask.ndim, 0) :] and 1 not in mask.shape
            ):
                raise ValueError(
                    f"the mask must be true or false at each pixel of shape {values.shape}, and has shape {mask.shape}"
                )
            hidden = hidden | mask.astype(bool)
        if hidden.any() and not allow_hidden:
            raise ValueError(f"{hidden.sum()} values are masked: draw them with inpaint first")
        values = np.where(hidden, 0, as_floats(np.ma.getdata(values)))
        if not np.isfinite(values).all():
            bad = np.argwhere(~np.isfinite(values))
            raise ValueError(
                f"the fields hold {len(bad)} NaN or infinite values, the first at {tuple(bad[0].tolist())}: mask them"
            )
        check_ndim(values.shape, ndim)
        if channel_axis is None:
            values, hidden = (np.expand_dims(part, -ndim - 1) for part in (values, hidden))
        else:
            values, hidden = (_channels_before_space(part, ndim, channel_axis)[0] for part in (values, hidden))
        fields, unseen = (
            torch.tensor(part.reshape(-1, *part.shape[-ndim - 1 :]), device=device) for part in (values, hidden)
        )
        return cls(fields, unseen, values.shape[: -ndim - 1], channel_axis, origin)

    @property
    def shape(self) -> tuple[int, ...]:
        """Of space."""
        return tuple(self.fields.shape[2:])

    def restore(self, values: Tensor) -> Any:
        """From (..., n, channels, *space) to the caller's axes and type."""
        channels = -len(self.shape) - 1
        values = values.reshape(*values.shape[: channels - 1], *self.leading, *values.shape[channels:])
        return self._as_given(
            values.squeeze(channels) if self.channel_axis is None else values.movedim(channels, self.channel_axis)
        )

    def per_field(self, values: Tensor) -> Any:
        """From (n,) to the caller's leading axes and type."""
        return self._as_given(values.reshape(self.leading))

    def _as_given(self, values: Tensor) -> Any:
        return values.cpu().numpy()[()] if self.origin is None else values.to(self.origin)
