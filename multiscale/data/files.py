"""Reading fields from the files that researchers have."""

import glob
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from multiscale.data.formats import MODULES, Entry, suffix_of
from multiscale.data.frame import Frame
from multiscale.data.gaps import with_gaps
from multiscale.data.libraries import library

Paths = str | PathLike | Sequence[str | PathLike]


def read_fields(path: Paths, key: str | int | None = None, missing: Any = None) -> NDArray:
    """The array in a file, or the stack of those in a folder or matching a pattern, in the natural order of names.

    Reads .npy (as a read-only memory map), .npz, MATLAB, FITS, HDF5, netCDF, TIFF and PNG. `key` names the array
    in a file that holds several; for FITS it is an extension's name or number. Values keep their type and units,
    with any declared scale and offset applied. NaN, declared fill values and the value or values `missing` are
    masked, and only then is the result a masked array. A list of paths is stacked in its own order.
    """
    return read_framed(path, key, missing)[0]


def read_framed(path: Paths, key: str | int | None = None, missing: Any = None) -> tuple[NDArray, Frame]:
    """`read_fields`, and the frame of the array. That of a stack has what all its files share."""
    if isinstance(path, str | PathLike) and (file := Path(path).expanduser()).is_file():
        return _read(file, key, missing)
    files, arrays, frames = files_at(path), [], []
    for file in files:
        array, frame = _read(file, key, missing)
        arrays.append(array.copy())  # A memory map would keep its file open.
        frames.append(frame)
        frames[0].require_same_order(frame, str(file))
        if array.shape != arrays[0].shape:
            raise ValueError(
                f"{file} has shape {array.shape} and {files[0]} has {arrays[0].shape}: read them one by one"
            )
        if suffix_of(file) in (".png", ".tif", ".tiff") and array.dtype != arrays[0].dtype:
            raise ValueError(f"{file} holds {array.dtype} and {files[0]} {arrays[0].dtype}, so their units differ")
    if len(units := {frame.unit: file for frame, file in zip(frames, files, strict=True) if frame.unit}) > 1:
        raise ValueError(
            "the files differ in unit: " + ", ".join(f"{file} has {unit!r}" for unit, file in units.items())
        )
    stack = np.ma.stack(arrays) if any(map(np.ma.is_masked, arrays)) else np.stack(arrays)
    return stack, Frame.of_stack(frames)


def files_at(path: Paths) -> list[Path]:
    """The files that `read_fields` would read."""
    if not isinstance(path, str | PathLike):
        if not path:
            raise ValueError("the list of files is empty")
        return [file for each in path for file in files_at(each)]
    if (path := Path(path).expanduser()).is_file():
        return [path]
    found = path.iterdir() if path.is_dir() else map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
    if files := [file for file in found if file.is_file() and suffix_of(file) in MODULES and file.name[0] != "."]:
        return sorted(files, key=_natural)
    raise FileNotFoundError(f"no file of fields at {path}: the formats are {', '.join(MODULES)}")


def keys_in(path: Path) -> list[str]:
    """The names of the arrays in a file. A single array may have the empty name."""
    with _opened(path) as entries:
        return [name for name, entry in entries.items() if not entry.auxiliary]


def each_in(path: Path) -> Iterator[tuple[str, NDArray, Frame]]:
    """The name, values and frame of each array of real numbers in a file."""
    with _opened(path) as entries:
        for name, entry in entries.items():
            if not entry.auxiliary and (found := entry.read())[0].dtype.kind in "fiub":
                yield name, with_gaps(found[0]), found[1]


def _natural(path: Path) -> list:
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", str(path))]


class ChoiceError(ValueError):
    """The key does not single out an array."""


@contextmanager
def _opened(path: Path) -> Iterator[dict[str, Entry]]:
    if (module := MODULES.get(suffix_of(path))) is None:
        raise ValueError(
            f"cannot read {path}: the formats are {', '.join(MODULES)}. Load a text table yourself, "
            "for example with numpy.loadtxt"
        )
    try:
        with library(f"multiscale.data.formats.{module}").contents(path) as entries:
            yield entries
    except (ChoiceError, ImportError, MemoryError, PermissionError):
        raise
    except Exception as error:  # Each library has its own errors, and few of them name the file.
        raise ValueError(f"cannot read {path} as a {suffix_of(path)} file: {error}") from error


def _read(path: Path, key: str | int | None, missing: Any) -> tuple[NDArray, Frame]:
    with _opened(path) as entries:
        values, frame = _chosen(path, key, entries).read()
    if values.dtype.kind not in "fiub":
        raise TypeError(f"{path} holds values of type {values.dtype}, not real numbers")
    if not isinstance(values, np.memmap):
        values = values.astype(values.dtype.newbyteorder("="), copy=False)
    return with_gaps(values, () if missing is None else missing), frame


def _chosen(path: Path, key: str | int | None, entries: dict[str, Entry]) -> Entry:
    main = [name for name, entry in entries.items() if not entry.auxiliary]
    if key is None and len(main) == 1:
        return entries[main[0]]
    for name, entry in entries.items():
        if key is not None and (str(key).strip("/") == name or str(key).lower() in entry.aliases):
            return entry
    if not (names := ", ".join(map(repr, filter(None, main)))):
        raise ChoiceError(f"{path} holds one unnamed array: pass no key" if main else f"{path} holds no array")
    raise ChoiceError(f"{path} holds {names}: pass one of them as key" + ("" if key is None else f", not {key!r}"))
