"""What a file is written like: the frame and the mask of a path, an array, a header or a model."""

from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import NDArray

from multiscale.data.containers import bare, held
from multiscale.data.files import read_framed
from multiscale.data.frame import Frame
from multiscale.data.gaps import with_gaps
from multiscale.data.libraries import is_a, library

_NOTHING_HIDDEN = np.array(False)


def template(like: Any, key: str | int | None, shape: tuple[int, ...]) -> tuple[Frame, NDArray]:
    """The frame and the mask that `like` gives to fields of this shape."""
    hidden = _NOTHING_HIDDEN
    if isinstance(like, str | PathLike):
        values, frame = read_framed(like, key)
        return frame.around(shape), mask_for(values, shape)
    if isinstance(like, Frame):
        frame = like
    elif is_a(like, "multiscale.models.model", "Model"):
        frame = like.frame or Frame(shape).in_unit(like.unit)
    elif is_a(like, "astropy.io.fits", "Header"):
        own_shape = tuple(like[f"NAXIS{axis}"] for axis in range(like.get("NAXIS", 0), 0, -1))
        frame = _format("fits").frame_of(like, own_shape or shape[-2:])
    else:
        frame, hidden = frame_of(like), mask_for(with_gaps(np.asanyarray(bare(like))), shape)
    return (frame if key is None else replace(frame, name=str(key))).around(shape), hidden


def frame_of(array: Any) -> Frame:
    """Of any container."""
    values, container = held(array)
    if is_a(array, "xarray", "DataArray"):
        frame = _format("netcdf").frame_of_labelled(array)
    elif is_a(array, "netCDF4", "Variable"):
        frame = _format("netcdf").frame_of(array)
    elif is_a(array, "h5py", "Dataset"):
        frame = _format("hdf5").frame_of(array)
    elif is_a(array, "astropy.nddata", "NDData"):
        ccd = library("astropy.nddata").CCDData(array.data, meta=array.meta, wcs=array.wcs, unit=array.unit or "")
        frame = _format("fits").frame_of(ccd.to_hdu()[0].header, ccd.shape)
    elif values.shape:
        frame = Frame(tuple(values.shape))
    else:
        raise TypeError(f"like= must be a path, an array, a FITS header or a model, not a {type(array).__name__}")
    return frame.in_unit(container.unit)


def _format(name: str) -> Any:
    return library(f"multiscale.data.formats.{name}")


def mask_for(values: NDArray, shape: tuple[int, ...]) -> NDArray:
    """One that broadcasts to this shape. Along any axes that they do not share, it keeps what is always hidden."""
    hidden = np.asarray(np.ma.getmask(values))
    while hidden.shape != shape[len(shape) - hidden.ndim :]:
        hidden = np.asarray(hidden.all(0))
    return hidden
