"""What a file says about an array besides its values, in a form that every format can be written from."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from multiscale.data.cards import places_pixels, renumbered
from multiscale.data.units import unit_from

Attributes = dict[str, Any]

_COMPANIONS = "coordinates", "grid_mapping", "bounds"
_ENCODING = "units", "calendar", "scale_factor", "add_offset"


class Coordinate(NamedTuple):
    """A netCDF variable that goes with an array, as it is stored."""

    dims: tuple[str, ...]
    values: NDArray
    attributes: Attributes


@dataclass(frozen=True, eq=False)
class Frame:
    """The header, coordinates and attributes of an array of this `shape`."""

    shape: tuple[int, ...]
    name: str = ""
    dims: tuple[str, ...] = ()  # For all axes or for none.
    attributes: Attributes = field(default_factory=dict)
    groups: dict[str, Attributes] = field(default_factory=dict)  # Of the file, which is "/", and of its groups.
    coordinates: dict[str, Coordinate] = field(default_factory=dict)
    cards: tuple[str, ...] = ()  # Of a FITS header.
    tags: dict[str, Any] = field(default_factory=dict)  # Those of a TIFF file that place its pixels.
    channel_axis: int | None = None  # Counted from the end, if the file has colours.

    @property
    def unit(self) -> str | None:
        """From the attribute `units`."""
        return unit_from(self.attributes.get("units"))

    def in_unit(self, unit: str | None) -> "Frame":
        """For values in this unit, if it is known."""
        return self if unit is None else replace(self, attributes=self.attributes | {"units": unit})

    def without_grid(self, shape: tuple[int, ...]) -> "Frame":
        """For an array whose pixels are not those of this one."""
        cards = tuple(card for card in self.cards if not places_pixels(card))
        return replace(self, shape=shape, dims=(), coordinates={}, cards=cards, tags={})

    def of_axes(self, axes: Sequence[int]) -> "Frame":
        """For an array that has only these axes."""
        if list(axes) == list(range(len(self.shape))):
            return self
        dims = tuple(self.dims[axis] for axis in axes) if self.dims else ()
        dropped = set(self.dims) - set(dims)
        coordinates = {name: each for name, each in self.coordinates.items() if dropped.isdisjoint(each.dims)}
        # FITS numbers the axes from the last.
        cards = renumbered(self.cards, {len(self.shape) - axis: len(axes) - new for new, axis in enumerate(axes)})
        shape = tuple(self.shape[axis] for axis in axes)
        return replace(self, shape=shape, dims=dims, coordinates=coordinates, cards=cards)

    def stacked(self, leading: tuple[int, ...], name: str = "field") -> "Frame":
        """For a stack of such arrays."""
        while any(dim.startswith(name) for dim in (*self.dims, *self.coordinates)):
            name += "_"
        new = tuple(f"{name}{axis or ''}" for axis in range(len(leading)))
        # A header may describe more axes than its array has, and those are not the new ones.
        cards = renumbered(self.cards, {n: n for n in range(1, len(self.shape) + 1)}) if leading else self.cards
        return replace(self, shape=leading + self.shape, dims=self.dims and new + self.dims, cards=cards)

    def around(self, shape: tuple[int, ...]) -> "Frame":
        """For an array whose last axes are these. Any before them that differ lose their coordinates."""
        own, shared = len(self.shape), 0
        while shared < min(own, len(shape)) and shape[-1 - shared] == self.shape[-1 - shared]:
            shared += 1
        if shared < min(own, len(shape), 2 + (self.channel_axis is not None)):
            raise ValueError(f"the fields have shape {shape} and like= has {self.shape}, so its grid is not theirs")
        return self.of_axes(range(own - shared, own)).stacked(shape[: len(shape) - shared])

    def require_same_order(self, other: "Frame", name: str) -> None:
        """Refuse an array that has these dimensions, but not in these places from the end."""
        mine, theirs = self.dims[::-1], other.dims[::-1]
        if any(dim in mine and mine.index(dim) != place for place, dim in enumerate(theirs)):
            raise ValueError(
                f"the dimensions of {name} are {other.dims}, and not in the order {self.dims}: transpose it"
            )

    def require_same_grid(self, other: "Frame", name: str) -> None:
        """Refuse an array whose dimensions are in another order, or whose last two have other coordinates."""
        self.require_same_order(other, name)
        for dim in set(self.dims[-2:]) & self.coordinates.keys() & other.coordinates.keys():
            mine, theirs = self.coordinates[dim], other.coordinates[dim]
            encoded_alike = mine.attributes.get("units") == theirs.attributes.get("units")  # Dates may not be.
            if (encoded_alike or "since" not in str(mine.attributes.get("units"))) and not _close(mine, theirs):
                raise ValueError(f"{name} has other coordinates along {dim!r}: put both on one grid, in one order")

    def labelled_as(self, own: "Frame") -> "Frame":
        """For an array that has a frame of its `own`. Where that names the same axes, its coordinates hold."""
        self.require_same_grid(own, "the array")
        if not own.coordinates or (self.dims and self.dims[-2:] != own.dims[-2:]):
            return self
        kept = {name: each for name, each in self.coordinates.items() if set(each.dims).isdisjoint(self.dims[:-2])}
        return replace(self, dims=own.dims, coordinates=own.coordinates | kept)

    @classmethod
    def of_stack(cls, frames: Sequence["Frame"]) -> "Frame":
        """What holds for all. A coordinate that differs, such as the time, gains the axis of the stack."""
        stack = reduce(cls._shared_with, frames).stacked((len(frames),))
        coordinates = {}
        for name, first in frames[0].coordinates.items():
            each = [frame.coordinates.get(name) for frame in frames]
            alike = [other for other in each if other and _encoding(other) == _encoding(first)]
            if len(alike) < len(frames):
                continue
            if all(np.array_equal(other.values, first.values) for other in alike):
                coordinates[name] = first
            else:
                values = np.stack([other.values for other in alike])
                label = f"{name}_of_each" if name in stack.dims else name
                coordinates[label] = Coordinate((stack.dims[0], *first.dims), values, first.attributes)
        return replace(stack, coordinates=coordinates)

    def _shared_with(self, other: "Frame") -> "Frame":
        theirs = set(other.cards)
        same_sky = set(filter(places_pixels, self.cards)) == set(filter(places_pixels, theirs))
        cards = tuple(card for card in self.cards if card in theirs and (same_sky or not places_pixels(card)))
        groups = {name: _common(own, other.groups.get(name, {})) for name, own in self.groups.items()}
        attributes, tags = _common(self.attributes, other.attributes), self.tags if self.tags == other.tags else {}
        return replace(self, attributes=attributes, groups=groups, cards=cards, tags=tags)

    def packed(self) -> tuple[dict[str, Any], dict[str, NDArray]]:
        """As JSON and arrays of numbers."""
        arrays, coordinates = {}, {}
        for name, (dims, values, attributes) in self.coordinates.items():
            coordinates[name] = {"dims": dims, "attributes": attributes, "type": values.dtype.str}
            if values.dtype.kind in "OU":
                coordinates[name]["values"] = values
            else:
                arrays[name] = values.view(np.uint8) if values.dtype.kind == "S" else values
        return as_json(vars(self) | {"coordinates": coordinates}), arrays

    @classmethod
    def from_packed(cls, entries: Mapping[str, Any], arrays: Mapping[str, NDArray]) -> "Frame":
        """The inverse of `packed`."""
        coordinates = {}
        for name, entry in entries["coordinates"].items():
            values = arrays[name].view(entry["type"]) if name in arrays else np.array(entry["values"], object)
            coordinates[name] = Coordinate(tuple(entry["dims"]), values, entry["attributes"])
        tuples: dict[str, Any] = {name: tuple(entries[name]) for name in ("shape", "dims", "cards")}
        return cls(**{**entries, **tuples, "coordinates": coordinates})


def companions(attributes: Mapping[str, Any]) -> list[str]:
    """The variables that these attributes name as coordinates, as the bounds of cells, or as a map projection."""
    return [word.rstrip(":") for name in _COMPANIONS for word in str(as_json(attributes.get(name, ""))).split()]


def as_json(value: Any) -> Any:
    """With lists for arrays, and text for whatever else JSON lacks."""

    def plain(other: Any) -> Any:
        if isinstance(other, np.ndarray | np.generic):
            return other.tolist()
        return other.decode(errors="backslashreplace") if isinstance(other, bytes) else str(other)

    return json.loads(json.dumps(value, default=plain))


def _encoding(coordinate: Coordinate) -> tuple:
    return coordinate.values.shape, *(as_json(coordinate.attributes.get(name)) for name in _ENCODING)


def _close(first: Coordinate, second: Coordinate) -> bool:
    if first.values.shape != second.values.shape or first.values.dtype.kind not in "fiu":
        return np.array_equal(first.values, second.values)
    return np.allclose(first.values, second.values, rtol=0, atol=1e-6 * np.abs(first.values).max())  # Single precision.


def _common(first: Attributes, second: Attributes) -> Attributes:
    return {name: value for name, value in first.items() if name in second and as_json(value) == as_json(second[name])}
