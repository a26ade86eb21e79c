"""Arrays that live in a file or on a cluster, such as HDF5 and netCDF variables and Dask arrays."""

import threading
import warnings
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from multiscale.data.gaps import ASSUMED_FILL, NETCDF_LOCK, unpacked, with_default_fill
from multiscale.data.libraries import is_a
from multiscale.data.units import unit_from
from samplers.runtime.memory import require_memory

Key = tuple[int | slice, ...]  # An entry for each axis. Slices have no step.

_KEPT_BYTES = 2**28  # Of the chunks that were computed last.


@dataclass(frozen=True)
class Stored:
    """An array whose parts are read on demand, and come unpacked and masked as its `attributes` say."""

    read: Callable[[Key], NDArray]
    shape: tuple[int, ...]
    attributes: Mapping[str, Any]

    @classmethod
    def of(cls, source: Any, attributes: Mapping[str, Any] | None = None) -> "Stored":
        """Of anything that can be sliced like an array. By default it has its own attributes."""
        with NETCDF_LOCK:
            shape, own = tuple(source.shape), _own_attributes(source) if attributes is None else attributes
        if not all(isinstance(side, int | np.integer) for side in shape):
            raise ValueError(f"the lazy array's shape {shape} is not known: call its compute_chunk_sizes()")
        in_chunks = is_a(source, "dask.array", "Array")
        return cls(_Chunks(source).read if in_chunks else partial(as_stored, source), shape, own)

    @property
    def unit(self) -> str | None:
        """From the attribute `units`."""
        return unit_from(self.attributes.get("units"))

    @cached_property
    def dtype(self) -> np.dtype:
        """Of the unpacked values."""
        return self[tuple(slice(1) for _ in self.shape)].dtype

    def __getitem__(self, key: Key) -> NDArray:
        return unpacked(self.read(key), self.attributes)

    def whole(self) -> NDArray:
        """In memory."""
        values = required_whole(self)
        if self.attributes.get(ASSUMED_FILL) and np.ma.is_masked(values):
            fill = self.attributes["_FillValue"]
            if saturated := np.count_nonzero(values.data == fill):
                warnings.warn(
                    f"{saturated} values are {fill}, and are masked: the file names no fill value, and that is "
                    "netCDF's default. If they are data, numpy.ma.getdata gives them back",
                    stacklevel=2,
                )
        return values


def _own_attributes(source: Any) -> dict[str, Any]:
    """With a `_FillValue` wherever a file marks what was never written."""
    if is_a(source, "netCDF4", "Variable"):
        return with_default_fill(source.__dict__, np.dtype(source.dtype))
    if is_a(source, "h5py", "Dataset"):
        return with_default_fill(source.attrs, source.dtype, source.fillvalue)
    return dict(getattr(source, "attrs", {}))


def required_whole(source: Any) -> NDArray:
    """All of it. A compressed or empty variable can claim far more than its file holds."""
    require_memory(2 * prod(source.shape) * source.dtype.itemsize, f"holding all of an array of shape {source.shape}")
    return source[tuple(slice(None) for _ in source.shape)]


def as_stored(source: Any, key: Any) -> NDArray:
    """Part of a source, which its library has not decoded."""
    with NETCDF_LOCK:
        if not is_a(source, "netCDF4", "Variable"):
            return np.asanyarray(source[key])
        masks, scales, joins = source.mask, source.scale, source.chartostring
        try:
            source.set_auto_maskandscale(False)
            source.set_auto_chartostring(False)
            return np.asanyarray(source[key])
        finally:
            source.set_auto_mask(masks)
            source.set_auto_scale(scales)
            source.set_auto_chartostring(joins)


class _Chunks:
    """Dask computes a whole chunk for any part of it, so the latest chunks are kept."""

    def __init__(self, array: Any) -> None:
        self.array, self.edges = array, [[0, *accumulate(sides)] for sides in array.chunks]
        self.kept: deque[tuple[list[range], NDArray]] = deque()
        self.lock = threading.Lock()

    def read(self, key: Key) -> NDArray:
        spans = [
            range(side)[at] if isinstance(at, slice) else range(at, at + 1)
            for at, side in zip(key, self.array.shape, strict=True)
        ]
        with self.lock:
            box, values = next((entry for entry in self.kept if _holds(entry[0], spans)), None) or self._around(spans)
        within = (
            slice(span.start - outer.start, span.stop - outer.start) if isinstance(at, slice) else at - outer.start
            for at, span, outer in zip(key, spans, box, strict=True)
        )
        return values[tuple(within)]

    def _around(self, spans: list[range]) -> tuple[list[range], NDArray]:
        """Compute the chunks that the spans touch."""
        box = [
            range(edges[bisect_right(edges, span.start) - 1], edges[bisect_left(edges, span.stop)])
            for span, edges in zip(spans, self.edges, strict=True)
        ]
        require_memory(2 * prod(map(len, box)) * self.array.itemsize, "computing the chunks that hold these fields")
        values = np.asanyarray(self.array[tuple(slice(span.start, span.stop) for span in box)].compute())
        while self.kept and values.nbytes + sum(older.nbytes for _, older in self.kept) > _KEPT_BYTES:
            self.kept.pop()
        self.kept.appendleft((box, values))
        return box, values


def _holds(box: list[range], spans: list[range]) -> bool:
    return all(outer.start <= span.start and span.stop <= outer.stop for outer, span in zip(box, spans, strict=True))


@dataclass(frozen=True)
class Rows:
    """Reads a source (..., *space) as if it had shape (count, *space). `channel` is (axis, index) or None."""

    source: Stored
    ndim: int
    channel: tuple[int, int] | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the source, without its axis of channels."""
        return tuple(side for axis, side in enumerate(self.source.shape) if not self.channel or axis != self.channel[0])

    def __getitem__(self, index: tuple[slice, ...]) -> NDArray:
        (rows, *window), leading = index, self.shape[: -self.ndim]
        window += [slice(None)] * (self.ndim - len(window))

        def read(*place: Any) -> NDArray:
            key = [*place, *window]
            if self.channel:
                key.insert(*self.channel)
            return self.source[tuple(key)]

        if not (chosen := range(prod(leading))[rows]):
            return np.empty((0, *self.shape[-self.ndim :]), self.source.dtype)
        if len(leading) == 1:
            return read(slice(chosen.start, chosen.stop))
        return np.ma.stack([read(*map(int, np.unravel_index(row, leading))) for row in chosen])
