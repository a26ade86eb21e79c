"""File formats, each through its own library, and imported only when it is needed.

Each module has `contents(path)`, a context that gives the file's arrays by name. One that can be written also has
`write(path, pieces, output)`, the types that it lacks and `WIDENS`, and the parts of a frame that it `KEEPS`.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from multiscale.data.frame import Frame

MODULES = {
    ".npy": "npy",
    ".npz": "npy",
    ".mat": "matlab",
    ".fits": "fits",
    ".h5": "hdf5",
    ".hdf5": "hdf5",
    ".nc": "netcdf",
    ".nc4": "netcdf",
    ".tif": "tiff",
    ".tiff": "tiff",
    ".png": "png",
}


class Entry(NamedTuple):
    """An array in a file, which is read only if it is chosen. A key may also be one of its `aliases`."""

    read: Callable[[], tuple[NDArray, Frame]]
    aliases: tuple[str, ...] = ()
    auxiliary: bool = False  # Such as the latitude of each pixel. It is read only by its name.


class Output(NamedTuple):
    """An array that is written in pieces along its first axis. Its gaps hold NaN, or else the integer `blank`."""

    frame: Frame
    dtype: np.dtype
    blank: Any
    record: dict[str, str]  # What made it.


def suffix_of(path: Path) -> str:
    """The key of its format in `MODULES`."""
    name = path.name.lower()
    return ".fits" if name.endswith((".fits.gz", ".fits.fz", ".fit", ".fts", ".fz")) else Path(name).suffix


def unframed(values: NDArray, name: str = "") -> tuple[NDArray, Frame]:
    """For a format that holds values alone."""
    return values, Frame(values.shape, name)
