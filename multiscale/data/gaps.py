"""Values that stand for no data, and the packed values of the Climate and Forecast conventions."""

import threading
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from multiscale.data.libraries import library

NETCDF_LOCK = threading.RLock()  # netCDF-C is not thread-safe, even across files.

_FILLS = "_FillValue", "missing_value"
_PACKING = "scale_factor", "add_offset", "_Unsigned", "valid_range", "valid_min", "valid_max"
# Attributes that describe how values were stored, or what they were, and so do not hold for new ones.
OF_THE_VALUES = *_FILLS, *_PACKING, "actual_range"

# What netCDF leaves where nothing was written, and takes for no data unless a variable names another fill value.
UNWRITTEN = {"f4": 9.969209968386869e36, "f8": 9.969209968386869e36, "i2": 1 - 2**15, "i4": 1 - 2**31, "i8": 2 - 2**63}
UNWRITTEN |= {"u2": 2**16 - 1, "u4": 2**32 - 1, "u8": 2**64 - 2}
ASSUMED_FILL = "the fill value may be a saturated pixel's"  # A key beside the attributes.


def with_gaps(values: NDArray, missing: Any = ()) -> NDArray:
    """A masked array if any value is masked, NaN or among the `missing`, and otherwise a plain one."""
    data, hidden = np.ma.getdata(values), np.ma.getmask(values)
    # The least value is NaN if any is, which finds out without a copy the size of a memory map.
    if data.dtype.kind == "f" and data.size and np.isnan(data.min()):
        hidden = hidden | np.isnan(data)
    for value in _representable(np.ravel(missing).tolist(), data.dtype):
        if (found := data == value).any():
            hidden = hidden | found
    return np.ma.array(data, mask=hidden) if hidden.any() else data


def unpacked(stored: NDArray, attributes: Mapping[str, Any]) -> NDArray:
    """`with_gaps`, of the values that some stored ones stand for."""
    if stored.dtype.kind not in "fiu":
        return stored
    fills = [fill for name in _FILLS for fill in np.ravel(attributes.get(name, ())).tolist()]
    fills = _representable(fills, stored.dtype)
    values = with_gaps(stored, np.array(fills, stored.dtype))
    if stored.size and (packing := {name: attributes[name] for name in _PACKING if name in attributes}):
        scaled = _as_netcdf_reads(np.ma.getdata(stored), packing, fills)
        return with_gaps(np.ma.array(scaled, mask=np.ma.getmask(values)))
    return values


def with_default_fill(attributes: Mapping[str, Any], dtype: np.dtype, native: Any = 0) -> dict[str, Any]:
    """The attributes of an array in a file, with HDF5's `native` fill value or else the one that netCDF would take.

    A native zero is HDF5's default, and marks nothing. Nor, by netCDF's convention, does any default in bytes.
    """
    if "_FillValue" in attributes or dtype.str[1:] not in UNWRITTEN:
        return dict(attributes)
    fill = native or UNWRITTEN[dtype.str[1:]]
    return {"_FillValue": fill, ASSUMED_FILL: dtype.kind == "u" and not native, **attributes}


def unused_integer(values: NDArray) -> np.integer | None:
    """A value of their type that none of the unmasked ones has, if there is one."""
    seen, limits = np.ma.compressed(values), np.iinfo(values.dtype)
    for extreme in (limits.min, limits.max) if limits.min else (limits.max, limits.min):
        if not (seen == extreme).any():
            return values.dtype.type(extreme)
    used = np.unique(seen)
    free = used[:-1][used[:-1] + 1 != used[1:]] + 1
    return free[0] if len(free) else None


def _representable(numbers: Iterable, dtype: np.dtype) -> list:
    """Those that the type can hold. Casting −9999 to a byte would wrap it onto a true value."""
    real = [number for number in numbers if isinstance(number, int | float)]
    if dtype.kind == "f":
        return [dtype.type(number) for number in real if np.isinf(number) or abs(number) <= float(np.finfo(dtype).max)]
    least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return [dtype.type(number) for number in real if least <= number <= most and number == int(number)]


def _as_netcdf_reads(stored: NDArray, packing: dict[str, Any], fills: list) -> NDArray:
    """Passing through a file in memory makes one library's rules hold for every format and container."""
    dtype = np.promote_types(stored.dtype, "f4") if stored.dtype.kind == "f" else stored.dtype.newbyteorder("=")
    with NETCDF_LOCK, library("netCDF4").Dataset("unpacking", "w", diskless=True) as file:
        file.createDimension("values", stored.size)
        variable = file.createVariable("values", dtype, ("values",), fill_value=fills[0] if fills else False)
        variable[:] = stored.ravel()
        variable.setncatts(packing)
        return variable[:].reshape(stored.shape)
