"""netCDF, through netCDF4, whose every call needs the lock."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import netCDF4
import numpy as np
from numpy.typing import NDArray

from multiscale.data.formats import Entry, Output
from multiscale.data.formats.attributes import attributes_for, described, storable
from multiscale.data.frame import Attributes, Coordinate, Frame, companions
from multiscale.data.gaps import NETCDF_LOCK
from multiscale.data.labelled import projection_of
from multiscale.data.stored import Stored, as_stored

WIDENS = {"b1": "u1", "f2": "f4"}
KEEPS = {"coordinates", "cards"}

_ILLEGAL = re.compile(r"^(CLASS|NAME|)$|^\W|[/\x00-\x1f]| $")


@contextmanager
def contents(path: Path) -> Iterator[dict[str, Entry]]:
    """The variables of all groups, by their paths."""
    with NETCDF_LOCK, netCDF4.Dataset(path) as file:
        entries = {}
        for group in _groups_in(file):
            auxiliary = {name for each in (group, *group.variables.values()) for name in companions(each.__dict__)}
            for name, variable in group.variables.items():
                if variable.ndim and name not in variable.dimensions:
                    entries[f"{group.path}/{name}".strip("/")] = Entry(
                        partial(_read, variable), auxiliary=name in auxiliary
                    )
        yield entries


def _read(variable: Any) -> tuple[NDArray, Frame]:
    return Stored.of(variable).whole(), frame_of(variable)


def _groups_in(group: Any) -> list:
    return [group, *(inner for child in group.groups.values() for inner in _groups_in(child))]


def frame_of(variable: Any) -> Frame:
    """Of an open variable."""
    with NETCDF_LOCK:
        file = variable.group()
        visible = dict(file.variables)
        while file.parent is not None:  # A variable sees the coordinates of the groups around it.
            file = file.parent
            visible = file.variables | visible
        names = [*variable.dimensions, *companions(variable.__dict__)]
        groups = {group.path: dict(group.__dict__) for group in _groups_in(file) if group.ncattrs()}
        coordinates = _coordinates(visible, names)
        frame = Frame(variable.shape, variable.name, variable.dimensions, groups=groups, coordinates=coordinates)
        return described(frame, variable.__dict__)


def frame_of_labelled(array: Any) -> Frame:
    """Of a DataArray. xarray encodes its coordinates, which may be dates or text."""
    with NETCDF_LOCK, TemporaryDirectory() as folder:
        array.coords.to_dataset().to_netcdf(path := Path(folder, "coordinates.nc"), engine="netcdf4")
        with netCDF4.Dataset(path) as file:
            coordinates = _coordinates(file.variables, list(file.variables))
    name = "" if array.name is None else str(array.name)
    frame = Frame(array.shape, name, tuple(map(str, array.dims)), coordinates=coordinates)
    return described(frame, projection_of(array) | array.attrs)


def _coordinates(variables: dict[str, Any], names: list[str]) -> dict[str, Coordinate]:
    """Those of the named variables that exist, and the bounds of their cells."""
    found = [name for name in names if name in variables]
    found += [bounds for name in found for bounds in companions(variables[name].__dict__) if bounds in variables]
    return {
        name: Coordinate(variables[name].dimensions, as_stored(variables[name], ...), dict(variables[name].__dict__))
        for name in found
    }


def write(path: Path, pieces: Iterable[NDArray], output: Output) -> None:
    """As netCDF-4, with the array in the root group."""
    with NETCDF_LOCK:
        file = netCDF4.Dataset(path, "w")
    try:
        with NETCDF_LOCK:
            variable = _defined(file, output)
        row = 0
        for piece in pieces:  # The lock is free while they are made.
            with NETCDF_LOCK:
                variable[row : row + len(piece)] = piece
            row += len(piece)
    finally:
        with NETCDF_LOCK:
            file.close()


def _defined(file: Any, output: Output) -> Any:
    """The array's variable, once all else is written."""
    frame = output.frame
    for path, attributes in frame.groups.items():
        (file if path == "/" else file.createGroup(path)).setncatts(_legally_named(storable(attributes)))
    for name, (dims, values, attributes) in frame.coordinates.items():
        dtype, others = str if values.dtype.kind in "OU" else values.dtype.str[1:], storable(attributes)
        coordinate = _new_variable(file, name, dtype, dims, values.shape, others.pop("_FillValue", None))
        if others.get("bounds") not in frame.coordinates:
            others.pop("bounds", None)
        coordinate.setncatts(_legally_named(others))
        coordinate[...] = values
    name = frame.name.rpartition("/")[2] or "fields"
    dims = frame.dims or tuple(f"dim_{axis}" for axis in range(len(frame.shape)))
    while name in (*dims, *file.variables, *file.groups):
        name += "_"
    fill = np.nan if output.dtype.kind == "f" else False if output.blank is None else output.blank
    variable = _new_variable(file, name, output.dtype, dims, frame.shape, fill)
    variable.setncatts(_legally_named(attributes_for(output)))
    return variable


def _legally_named(attributes: Attributes) -> Attributes:
    """HDF5 and xarray allow names that netCDF forbids, or keeps for itself."""
    return {_ILLEGAL.sub(r"\1_", name): value for name, value in attributes.items()}


def _new_variable(file: Any, name: str, dtype: Any, dims: tuple[str, ...], shape: tuple[int, ...], fill: Any) -> Any:
    """One that takes values as they are."""
    for dim, side in zip(dims, shape, strict=True):
        if dim not in file.dimensions:
            file.createDimension(dim, side)
    variable = file.createVariable(name, dtype, dims, fill_value=fill)
    variable.set_auto_maskandscale(False)
    variable.set_auto_chartostring(False)
    return variable
