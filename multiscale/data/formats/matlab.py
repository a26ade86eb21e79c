"""MATLAB's .mat, in which the axes that count fields come last."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import scipy.io
from numpy.typing import NDArray

from multiscale.data.formats import Entry, unframed
from multiscale.data.frame import Frame
from multiscale.data.libraries import library
from multiscale.data.stored import required_whole

_NOT_NUMBERS = "char", "cell", "struct", "sparse"


@contextmanager
def contents(path: Path) -> Iterator[dict[str, Entry]]:
    """Version 7.3 is HDF5, with the axes in reverse."""

    def entry(name: str, load: Callable[[str], NDArray]) -> Entry:
        return Entry(partial(_pages_first, path, name, load))

    if scipy.io.matlab.matfile_version(path)[0] < 2:
        names = [name for name, _, kind in scipy.io.whosmat(path) if kind not in _NOT_NUMBERS]
        yield {name: entry(name, lambda name: scipy.io.loadmat(path, variable_names=[name])[name]) for name in names}
        return
    with library("h5py").File(path, "r") as file:
        found = library("multiscale.data.formats.hdf5").data_sets(file)
        names = [name for name, data in found.items() if data.attrs.get("MATLAB_class") != b"char"]
        yield {name: entry(name, lambda name: required_whole(file[name]).T) for name in names}


def _pages_first(path: Path, name: str, load: Callable[[str], NDArray]) -> tuple[NDArray, Frame]:
    """Python writes these files too, with the count first. Space is the pair of sides that is nearest a square."""
    values = load(name)
    if values.ndim < 3 or not values.size:
        return unframed(values, name)
    elongations = [max(sides) / min(sides) for sides in pairwise(values.shape)]
    in_pages = elongations[0] == min(elongations)
    stack = np.ascontiguousarray(values.transpose(*range(values.ndim - 1, 1, -1), 0, 1)) if in_pages else values
    if elongations.count(1) != 1:
        order = "with its last axis first" if in_pages else "as it is"
        warnings.warn(
            f"{path} has shape {values.shape}, in which either end may count the fields, and is read as {stack.shape}, "
            f"{order}: if that is wrong, move the axes",
            stacklevel=2,
        )
    return unframed(stack, name)
