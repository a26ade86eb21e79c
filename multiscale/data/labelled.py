"""xarray's DataArrays: their values on the way in, and their dimensions, coordinates and attributes on the way out."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from multiscale.data.gaps import OF_THE_VALUES, with_default_fill
from multiscale.data.libraries import library
from multiscale.data.stored import Stored

_LIMITS = "valid_range", "valid_min", "valid_max"


def stored_in(array: Any) -> Stored:
    """Its values, with whatever decoding xarray has left undone."""
    attributes = {name: value for name, value in array.attrs.items() if name not in _LIMITS}
    # Arithmetic keeps the attributes, whose limits then no longer hold, and drops the encoding.
    if "source" in array.encoding:
        attributes |= _valid_range(array)
        if "_FillValue" not in array.encoding:
            attributes = with_default_fill(attributes, array.dtype)
    return Stored.of(array.variable if array.chunks is None else array.data, attributes)


def _valid_range(array: Any) -> dict[str, Any]:
    """xarray unpacks values, but leaves their limits in the packed units."""
    limits, encoding = {name: array.attrs[name] for name in _LIMITS if name in array.attrs}, array.encoding
    if not limits or not encoding.keys() & {"scale_factor", "add_offset"}:
        return limits
    least, most = limits.get("valid_range", (limits.get("valid_min", -np.inf), limits.get("valid_max", np.inf)))
    margin = 0.5 * (np.dtype(encoding.get("dtype", array.dtype)).kind != "f")  # Half a step, against rounding.
    ends = np.array([least - margin, most + margin]) * encoding.get("scale_factor", 1) + encoding.get("add_offset", 0)
    return {"valid_range": np.sort(ends).astype(array.dtype)}


def projection_of(array: Any) -> dict[str, str]:
    """The name of its map projection, if xarray has moved that from the attributes to the encoding."""
    return {name: value for name, value in array.encoding.items() if name == "grid_mapping"}


def labelled_like(array: Any, values: NDArray, new_axis: str, in_blocks: bool) -> Any:
    """New values as a DataArray like this one, with NaN where they are masked. They may have an axis more in front.

    An axis of another length loses its coordinates, unless its cells were divided `in_blocks` of equal parts.
    """
    while new_axis in array.dims or new_axis in array.coords:
        new_axis += "_"
    dims = (new_axis,) * (values.ndim - array.ndim) + array.dims
    sides = dict(zip(dims, values.shape, strict=True))
    coordinates = {}
    for name, coordinate in array.coords.items():
        if all(sides[dim] == array.sizes[dim] for dim in coordinate.dims):
            coordinates[name] = coordinate
        elif in_blocks and coordinate.ndim == 1 and coordinate.size > 1 and coordinate.dtype.kind in "fiumM":
            coordinates[name] = coordinate.dims, _finer(coordinate.values, sides[coordinate.dims[0]]), coordinate.attrs
    attributes = {name: value for name, value in array.attrs.items() if name not in OF_THE_VALUES}
    filled = np.ma.filled(values, np.nan)
    labelled = library("xarray").DataArray(filled, coords=coordinates, dims=dims, name=array.name, attrs=attributes)
    labelled.encoding = projection_of(array)
    return labelled


def _finer(centres: NDArray, count: int) -> NDArray:
    """The centres of `count` cells that divide these, by lines between neighbours."""
    centres = centres.astype({"M": "M8[ns]", "m": "m8[ns]"}.get(centres.dtype.kind, "f8"))
    places = (np.arange(count) + 0.5) * len(centres) / count - 0.5
    below = np.clip(np.floor(places), 0, len(centres) - 2).astype(int)
    return centres[below] + np.diff(centres)[below] * (places - below)


def on_grid_of(array: Any, other: Any, name: str) -> Any:
    """Another DataArray, such as a mask, on the axes of this one. One with other dimensions stays as it is."""
    if not other.dims or not set(other.dims) <= set(array.dims):
        return other
    try:
        library("xarray").align(array, other, join="exact", copy=False)
    except ValueError as error:
        raise ValueError(f"{name} is not on the grid of the fields: {error}") from error
    return other.broadcast_like(array).transpose(*array.dims)
