"""HDF5, through h5py."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from multiscale.data.formats import Entry, Output
from multiscale.data.formats.attributes import attributes_for, described, own_attributes, storable
from multiscale.data.frame import Attributes, Coordinate, Frame, companions
from multiscale.data.stored import Stored

WIDENS: dict[str, str] = {}
KEEPS = {"cards"}

_NO_VALUES = b"This is a netCDF dimension but not a netCDF variable"


@contextmanager
def contents(path: Path) -> Iterator[dict[str, Entry]]:
    """The data sets by their paths. A second link to one is read only by its name."""
    with h5py.File(path, "r") as file:
        items, groups, entries = _walk(file), cache(partial(_groups_in, file)), {}

        def read(name: str, data: Any) -> tuple[NDArray, Frame]:
            return Stored.of(data).whole(), _frame(data, name, groups())

        passed = {item.parent.get(name) for item in items.values() for name in companions(_attributes(item))}
        for name, data in data_sets(file).items():
            entries[name] = Entry(partial(read, name, data), auxiliary=data in passed)
            passed.add(data)
        yield entries


def data_sets(file: Any) -> dict[str, Any]:
    """The arrays of numbers, apart from the scales of dimensions."""
    found = {name.strip("/"): item for name, item in _walk(file).items() if isinstance(item, h5py.Dataset)}
    return {
        name: data for name, data in found.items() if data.shape and data.dtype.kind in "fiub" and not data.is_scale
    }


def _walk(group: Any, path: str = "", around: tuple = ()) -> dict[str, Any]:
    """All that links of any kind lead to, without going round in circles."""
    found, around = {path or "/": group}, (*around, group)
    for name in group:
        item = group.get(name)  # None for a link that leads nowhere.
        if isinstance(item, h5py.Group) and item not in around:
            found |= _walk(item, f"{path}/{name}", around)
        elif isinstance(item, h5py.Dataset):
            found[f"{path}/{name}"] = item
    return found


def _attributes(item: Any) -> Attributes:
    return {name: "" if isinstance(value, h5py.Empty) else value for name, value in own_attributes(item.attrs).items()}


def _groups_in(file: Any) -> dict[str, Attributes]:
    groups = {path: _attributes(item) for path, item in _walk(file).items() if isinstance(item, h5py.Group)}
    return {path: attributes for path, attributes in groups.items() if attributes}


def frame_of(data: Any) -> Frame:
    """Of an open data set. Its dimension scales, and the data sets that it names, are its coordinates."""
    return _frame(data, data.name.strip("/"), _groups_in(data.file))


def _frame(data: Any, name: str, groups: dict[str, Attributes]) -> Frame:
    found = {_last_name(axis[0]): axis[0] for axis in data.dims if len(axis)}
    for _ in range(2):  # Coordinates in turn name the bounds of their cells.
        names = [name for each in (data, *found.values()) for name in companions(_attributes(each))]
        found |= {name: data.parent[name] for name in names if name in data.parent}
    coordinates = {name: _coordinate(each) for name, each in found.items() if _has_values(each)}
    dims = _dims(data) if found or any(axis.label for axis in data.dims) else ()
    return described(Frame(data.shape, name, dims, groups=groups, coordinates=coordinates), _attributes(data))


def _last_name(item: Any) -> str:
    return item.name.rpartition("/")[2]


def _has_values(item: Any) -> bool:
    return isinstance(item, h5py.Dataset) and not np.bytes_(item.attrs.get("NAME", b"")).startswith(_NO_VALUES)


def _dims(data: Any) -> tuple[str, ...]:
    """An axis that has no name is named by its place from the end, and its length."""
    if data.is_scale and data.ndim == 1:
        return (_last_name(data),)
    return tuple(
        _last_name(axis[0]) if len(axis) else axis.label or f"dim_{data.ndim - place}_{side}"
        for place, (axis, side) in enumerate(zip(data.dims, data.shape, strict=True))
    )


def _coordinate(data: Any) -> Coordinate:
    values = data.asstr()[...] if data.dtype.kind == "O" else data[...]
    attributes = {name: value for name, value in _attributes(data).items() if name not in ("CLASS", "NAME")}
    return Coordinate(_dims(data), np.asarray(values, values.dtype.newbyteorder("=")), attributes)


def write(path: Path, pieces: Iterable[NDArray], output: Output) -> None:
    """An array with no coordinates. One that has them is written as netCDF-4, which is HDF5 too."""
    frame = output.frame
    with path.open("w+b") as raw, h5py.File(raw, "w") as file:  # HDF5's own driver can crash after a failed write.
        for name, attributes in frame.groups.items():
            file.require_group(name).attrs.update(storable(attributes))
        data = file.create_dataset(frame.name or "fields", frame.shape, output.dtype)
        data.attrs.update(attributes_for(output))
        if output.dtype.kind == "f" or output.blank is not None:
            data.attrs["_FillValue"] = output.dtype.type(np.nan if output.blank is None else output.blank)
        for axis, dim in zip(data.dims, frame.dims, strict=False):
            axis.label = dim
        row = 0
        for piece in pieces:
            data[row : row + len(piece)] = piece
            row += len(piece)
