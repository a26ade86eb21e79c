"""Writing and reading each format, beside its own library; and the start-up of the command."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import numpy as np
import tifffile
import xarray
from astropy.io import fits
from timing import best_time, duration, table

import multiscale as ms

SHAPES = (100, 130), (60, 700, 900)


def write_hdf5(path: Path, x: np.ndarray) -> None:
    with h5py.File(path, "w") as file:
        file["fields"] = x


def read_hdf5(path: Path) -> np.ndarray:
    with h5py.File(path) as file:
        return file["fields"][...]


PEERS = {
    ".fits": ("astropy", lambda path, x: fits.writeto(path, x, overwrite=True), lambda path: fits.getdata(path) + 0),
    ".nc": ("xarray", lambda path, x: xarray.DataArray(x).to_netcdf(path), xarray.load_dataarray),
    ".h5": ("h5py", write_hdf5, read_hdf5),
    ".tif": ("tifffile", tifffile.imwrite, tifffile.imread),
}


def times(path: Path, x: np.ndarray) -> list[str]:
    """The peer's file is flushed to the disk, as ours is."""
    _, write, read = PEERS[path.suffix]

    def their_writing() -> None:
        write(path, x)
        with path.open("r+b") as file:
            os.fsync(file.fileno())

    writing = best_time(lambda: ms.write_fields(path, x, overwrite=True)), best_time(their_writing)
    reading = best_time(lambda: ms.read_fields(path)), best_time(lambda: read(path))
    return [f"{duration(ours)}, {theirs / ours:.1f}×" for ours, theirs in (writing, reading)]


def run(seed: int) -> str:
    arrays = [np.random.default_rng(seed).random(shape, np.float32) for shape in SHAPES]
    with TemporaryDirectory() as folder:
        rows = [
            [suffix, peer, *(cell for x in arrays for cell in times(Path(folder, f"fields{suffix}"), x))]
            for suffix, (peer, _, _) in PEERS.items()
        ]
    sizes = [" × ".join(map(str, shape)) for shape in SHAPES]
    header = ["format", "peer", *(f"{job} {size}" for size in sizes for job in ("write", "read"))]
    helping = best_time(lambda: subprocess.run([sys.executable, "-m", "multiscale", "--help"], capture_output=True))
    return "\n".join(
        [
            table("Files of float32: time, and speed-up over the format's own library", header, rows),
            f"`multiscale --help` takes {duration(helping)}.\n",
        ]
    )
