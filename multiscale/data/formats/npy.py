"""NumPy's .npy and .npz. Nothing is unpickled."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from multiscale.data.formats import Entry, Output, unframed
from multiscale.data.frame import Frame

WIDENS: dict[str, str] = {}
KEEPS: set[str] = set()


@contextmanager
def contents(path: Path) -> Iterator[dict[str, Entry]]:
    """A .npy file is a read-only memory map."""
    if path.suffix.lower() == ".npy":
        yield {"": Entry(lambda: unframed(np.lib.format.open_memmap(path, "r")))}
        return
    with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:

        def read(name: str) -> tuple[NDArray, Frame]:
            return unframed(archive[name], name)

        yield {name: Entry(partial(read, name)) for name in archive.files}


def write(path: Path, pieces: Iterable[NDArray], output: Output) -> None:
    """Not through a memory map, which a full disk would answer with a crash."""
    header = {"descr": output.dtype.str, "fortran_order": False, "shape": output.frame.shape}
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        file.writelines(piece.data for piece in pieces)
