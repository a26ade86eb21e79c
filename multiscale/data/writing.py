"""Writing fields to a file, with the header, coordinates and mask of another."""

import errno
import shutil
import warnings
from collections.abc import Iterable
from dataclasses import replace
from importlib.metadata import version
from math import prod
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from multiscale.data.containers import held
from multiscale.data.formats import MODULES, Output, suffix_of
from multiscale.data.frame import Frame
from multiscale.data.gaps import UNWRITTEN, unused_integer
from multiscale.data.libraries import library
from multiscale.data.templates import frame_of, template
from samplers.runtime.arrays import as_array
from samplers.runtime.atomic import replacing, require_writable

_WRITTEN = ".npy", ".fits", ".nc", ".nc4", ".h5", ".hdf5", ".tif", ".tiff"
_PIECE_VALUES = 2**22
_EXACT_IN_A_DOUBLE = 2**53
_PARTS = {"coordinates": "its coordinates: write netCDF", "tags": "its TIFF tags: write TIFF"}


def write_fields(
    path: str | PathLike,
    x: Any,
    like: Any = None,
    *,
    key: str | int | None = None,
    keep_mask: bool = True,
    seed: int | None = None,
    history: str | None = None,
    overwrite: bool = False,
) -> None:
    """Write fields as .npy, FITS, netCDF, HDF5 or TIFF, by the suffix. `read_fields` gives back their values and mask.

    like: whose header, coordinates and unit the file gets: a path, a DataArray, an open variable, a FITS header, or a
        model. Its last axes must be those of `x`. By default it is `x` itself, whose own unit always holds.
    key: which array, if `like` is a file that holds several. Otherwise it names the array that is written.
    keep_mask: whether pixels that `like` masks are masked. If it has other leading axes, those that it always masks.
    seed, history: recorded in the file, beside this library's version. A .npy file holds values alone.
    overwrite: whether a file at `path` is replaced. It stays whole until the new one is.
    """
    require_output(path := Path(path).expanduser(), overwrite)
    values, container = held(x).in_memory()
    values = as_array(values) if isinstance(values, Tensor) else values
    if values.dtype.kind not in "fiub" or values.dtype.itemsize > 8 or not values.ndim or not values.size:
        raise TypeError(f"need an array of real numbers of 64 bits at most, not {values.dtype} of shape {values.shape}")
    frame = frame_of(x if container.labels is not None or like is None else values).in_unit(container.unit)
    if like is not None:
        theirs, hidden = template(like, key, values.shape)
        frame = theirs.labelled_as(frame).in_unit(container.unit)
        if keep_mask and hidden.any():
            values = np.ma.array(values, mask=np.broadcast_to(hidden, values.shape))
    elif key is not None:
        frame = replace(frame, name=str(key))
    module = _format(path, frame)
    dtype, blank = _stored_as(values, module)
    rows = max(1, _PIECE_VALUES // prod(values.shape[1:]))
    pieces = (values[row : row + rows] for row in range(0, len(values), rows))
    write_pieces(path, pieces, Output(frame, dtype, blank, record_of(seed, history)), overwrite)


def require_output(path: Path, overwrite: bool) -> None:
    """Refuse a path that could not be written, before any work is done for it."""
    if suffix_of(path) not in _WRITTEN or path.suffix.lower() == ".fz":
        raise ValueError(f"cannot write {path}: the formats are {', '.join(_WRITTEN)} and .fits.gz")
    _format(path, Frame(()))
    require_writable(path, overwrite)


def record_of(seed: int | None, history: str | None) -> dict[str, str]:
    """What made a file. A seed is text, since it may be longer than any format's integers."""
    record = {"version": version("multiscale-gibbs"), "seed": seed, "history": history}
    return {f"multiscale_{name}": str(value) for name, value in record.items() if value is not None}


def write_pieces(path: Path, pieces: Iterable[NDArray], output: Output, overwrite: bool) -> None:
    """Write an array whose pieces along the first axis are made one at a time. Masked values become gaps."""
    module, frame = _format(path, output.frame), output.frame
    needed, free = prod(frame.shape) * output.dtype.itemsize, shutil.disk_usage(path.resolve().parent).free
    if needed > free:
        raise OSError(errno.ENOSPC, f"it needs {needed:,} bytes, and its disk has {free:,} free", str(path))
    for part, remedy in _PARTS.items():
        if getattr(frame, part) and module.KEEPS and part not in module.KEEPS:
            warnings.warn(f"the format of {path.name} cannot hold {remedy} to keep them", stacklevel=3)
    gap = np.nan if output.dtype.kind == "f" else output.blank or 0
    filled = (np.ascontiguousarray(np.ma.filled(piece.astype(output.dtype, copy=False), gap)) for piece in pieces)
    with replacing(path, overwrite) as temporary:
        try:
            module.write(temporary, filled, output)
        except (RuntimeError, AttributeError) as error:
            if "NetCDF" not in str(error):  # That library has no errors of its own.
                raise
            raise OSError(f"cannot write {path}: the disk is full, or a name is not allowed ({error})") from error


def _format(path: Path, frame: Frame) -> Any:
    name = MODULES[suffix_of(path)]
    return library(f"multiscale.data.formats.{'netcdf' if name == 'hdf5' and frame.coordinates else name}")


def _stored_as(values: NDArray, module: Any) -> tuple[np.dtype, Any]:
    """The narrowest type that holds the values and their gaps, and the integer that marks those."""
    dtype = np.dtype(module.WIDENS.get(values.dtype.str[1:], values.dtype.str[1:]))
    values_alone = not module.KEEPS
    unwritten = UNWRITTEN.get(dtype.str[1:])  # It would be read as a gap, unless another value is named for that.
    if dtype.kind == "f" or not (np.ma.is_masked(values) or (not values_alone and np.any(values == unwritten))):
        return dtype, None
    if values_alone:
        seen = np.ma.compressed(values)
        if seen.size and max(int(seen.max()), -int(seen.min())) > _EXACT_IN_A_DOUBLE:
            raise ValueError("a .npy file marks gaps by NaN, and floats cannot hold these integers: write netCDF")
        return np.dtype("f8"), None
    dtype = np.dtype("u1") if dtype.kind == "b" else dtype
    while (blank := unused_integer(np.ma.compressed(values).astype(dtype))) is None:
        dtype = np.dtype(f"{dtype.kind}{2 * dtype.itemsize}")
    return dtype, blank
