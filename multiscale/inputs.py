"""The caller's fields: checked once, then read a few at a time without ever being copied whole."""

from collections.abc import Iterator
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
_MOST_CHANNELS = 4


class Moments(NamedTuple):
    """Over all pixels of all fields."""

    mean: float
    deviation: float
    least: float
    most: float


class Fields:
    """`count` fields of one `shape`, from an array or tensor whose last `ndim` axes are space."""

    def __init__(self, values: Any, ndim: int, name: str = "fields") -> None:
        if isinstance(values, list | tuple):
            if len(shapes := {np.shape(field) for field in values}) > 1:
                raise ValueError(f"the {name} have different shapes, {sorted(shapes)[:3]}: crop them to one")
            values = torch.stack(list(values)) if values and isinstance(values[0], Tensor) else np.ma.asarray(values)
        self.is_tensor, self.name = isinstance(values, Tensor), name
        if not self.is_tensor:
            values = as_floats(values) if np.ma.is_masked(values) else np.asarray(values)
            as_floats(values.flat[:0])
        check_ndim(values.shape, ndim)
        self.device = values.device if self.is_tensor else torch.device("cpu")
        self.shape, self._leading = tuple(values.shape[-ndim:]), tuple(values.shape[:-ndim])
        self.count = prod(self._leading)
        if not self.count:
            raise ValueError(f"the {name} have shape {tuple(values.shape)}, which holds no field")
        if values.ndim > 2 and ndim > 1 and self.shape[-1] <= _MOST_CHANNELS < self.shape[-2] / 2:
            raise ValueError(
                f"shape {tuple(values.shape)} is ambiguous: its last axis looks like channels, but the last "
                f"{ndim} axes are read as space. Pick one channel, or move that axis to the front"
            )
        self._values = values.reshape(self.count, *self.shape)
        self.double = self.read(slice(0)).dtype == np.float64

    def read(self, rows: slice) -> NDArray:
        """Some fields as native floats. The array may be the caller's own: do not write to it."""
        values = as_floats(self._values[rows])
        if isinstance(values, Tensor):
            return (values if values.dtype == torch.float64 else values.float()).numpy(force=True)
        return values

    def chunks(self) -> list[slice]:
        """Slices that cover the fields in pieces of a convenient size."""
        size = max(1, _CHUNK_VALUES // prod(self.shape))
        return [slice(row, row + size) for row in range(0, self.count, size)]

    def spread(self, values: int) -> Iterator[NDArray]:
        """Fields from all through the data, about `values` pixels in all."""
        wanted = min(self.count, max(1, values // prod(self.shape)))
        return (self.read(slice(row, row + 1))[0] for row in np.arange(wanted) * self.count // wanted)

    @cached_property
    def moments(self) -> Moments:
        """The mean, deviation and range, once every value is known to be finite."""

        def summarise(rows: slice) -> tuple:
            values = self.read(rows)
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
            bad = ~np.isfinite(self.read(rows))
            count += int(bad.sum())
            if first is None and count:
                first = np.unravel_index(rows.start * prod(self.shape) + bad.argmax(), self._leading + self.shape)
        raise ValueError(
            f"the {self.name} hold {count} NaN or infinite values, the first at {tuple(map(int, first or ()))}: "
            "crop them out, or drop those fields"
        )

    def wraps_around(self) -> bool:
        """Whether, along every axis, the jump across the edge is like the jumps between other lines."""
        sample = np.stack(list(self.spread(2**20))) / np.float64(self.moments.deviation)
        for axis in range(1, sample.ndim):
            others = tuple(other for other in range(sample.ndim) if other != axis)
            jumps = np.abs(sample - np.roll(sample, 1, axis)).mean(others)
            inside, distant = jumps[1:], np.abs(sample - np.roll(sample, len(jumps) // 2, axis)).mean()
            if len(inside) < 2:
                continue
            usual = inside.mean()
            # In between, the edge decides by whether it is nearer to a neighbour or to a distant line.
            allowed = np.clip((distant - usual) / 2, 2.5 * inside.std(), 5 * inside.std())
            if jumps[0] > usual + max(allowed, 0.02 * usual):
                return False
        return True
