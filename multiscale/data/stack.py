"""Stacks of fields to learn from: checked once, then read a few at a time without ever being copied whole."""

from functools import cached_property
from math import prod
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from multiscale.data.edges import wraps_around
from multiscale.data.layout import Layout, decoded, inspected, non_finite_error
from multiscale.data.stored import Rows, Stored
from samplers.runtime.arrays import as_array
from samplers.runtime.subsets import evenly
from samplers.runtime.threads import thread_map

_CHUNK_VALUES = 2**18
_EDGE_VALUES = 2**20
_MOST_CHANNELS = 8


class Moments(NamedTuple):
    """Over all pixels of all fields."""

    mean: float
    deviation: float
    least: float
    most: float


def by_channel(
    values: Any, ndim: int, channel_axis: int | None, name: str = "fields", masks: bool = False
) -> list["Fields"]:
    """Each channel's fields, from anything whose last `ndim` axes, apart from the channels', are space."""
    values, layout = inspected(values, ndim, channel_axis, name)
    if not layout.count:
        raise ValueError(f"the {name} have shape {tuple(values.shape)}, which holds no field")
    if not 0 < layout.channels <= _MOST_CHANNELS:
        raise ValueError(
            f"channel_axis={channel_axis} has {layout.channels} channels, and 1 to {_MOST_CHANNELS} are supported"
        )
    channels = [Fields(values, layout, channel, name, masks) for channel in range(layout.channels)]
    if isinstance(values, Stored) and any(fields.has_gaps() for fields in channels):
        values = values.whole()  # Holes are filled in memory.
        return [Fields(values, layout, channel, name, masks) for channel in range(layout.channels)]
    return channels


class Fields:
    """`count` fields of one `shape`: one channel of the caller's values.

    With `masks`, the hidden values of a masked array are read as NaN; without, they are refused.
    """

    def __init__(self, values: Any, layout: Layout, channel: int, name: str, masks: bool) -> None:
        self.layout, self.count, self.shape = layout, layout.count, layout.shape
        self.device = layout.device or torch.device("cpu")
        place = layout.channel_place
        self.name = name if place is None else f"{name} of channel {channel}"
        if isinstance(values, Stored):
            self._values: Any = Rows(values, len(self.shape), None if place is None else (place, channel))
        else:
            own = values if place is None else values[*(slice(None),) * place, channel]
            self._values = own.reshape(self.count, *self.shape)
        self.masked = np.ma.is_masked(self._values)
        if self.masked and not (masks and self._values.count()):
            count = np.ma.count_masked(self._values)
            raise ValueError(f"{count} values of the {self.name} are masked: crop to a region with data")
        self.double = self.read(slice(0)).dtype == np.float64

    @classmethod
    def of(cls, values: Any, ndim: int, name: str = "fields") -> "Fields":
        """Of values with no channels and no mask."""
        return by_channel(values, ndim, None, name)[0]

    def has_gaps(self) -> bool:
        """Whether any value is masked, which a stored stack shows only as it is read."""
        return any(np.ma.is_masked(self._values[rows,]) for rows in self.chunks())

    def _decoded(self, rows: slice, *window: slice) -> tuple[NDArray, NDArray | None]:
        values, hidden = decoded(self._values[rows, *window])
        return as_array(values), hidden

    def read(self, rows: slice, *window: slice) -> NDArray:
        """Some fields, or a window on them, as native floats. The array may be the caller's: do not write to it."""
        values, hidden = self._decoded(rows, *window)
        return values if hidden is None else np.where(hidden, np.nan, values)

    def chunks(self) -> list[slice]:
        """Slices that cover the fields in pieces of a convenient size."""
        size = max(1, _CHUNK_VALUES // prod(self.shape))
        return [slice(row, row + size) for row in range(0, self.count, size)]

    def spread(self, values: int) -> NDArray:
        """Fields from all through the data, about `values` pixels in all."""
        rows = evenly(self.count, values // prod(self.shape))
        return np.concatenate([self.read(slice(row, row + 1)) for row in rows])

    @cached_property
    def moments(self) -> Moments:
        """The mean, deviation and range, once every value is known to be finite."""

        def summarise(rows: slice) -> tuple:
            values, hidden = self._decoded(rows)
            if hidden is not None and not (values := values[~hidden]).size:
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
        count, first = 0, 0
        for rows in self.chunks():
            values, hidden = self._decoded(rows)
            bad = ~np.isfinite(values) if hidden is None else ~(np.isfinite(values) | hidden)
            if not count:
                first = rows.start * prod(self.shape) + int(bad.argmax())
            count += int(bad.sum())
        raise non_finite_error(self.name, count, np.unravel_index(first, self.layout.leading + self.shape))

    def wraps_around(self) -> bool:
        """Whether the fields look periodic along every axis."""
        return wraps_around(self.spread(_EDGE_VALUES) / np.float64(self.moments.deviation))
