"""What every experiment shares: its options, and a record of how it was run."""

import argparse
import json
import platform
import sys
import time
import warnings
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

import multiscale as ms
import samplers
from multiscale.data.masks import unmasked
from multiscale.data.stack import by_channel


def options(name: str, description: str | None) -> argparse.ArgumentParser:
    """A parser with --seed, --out and --quick."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("results") / name, help="folder for the results")
    parser.add_argument("--quick", action="store_true", help="small sizes, to check that the script runs")
    return parser


def add_reading_options(parser: argparse.ArgumentParser) -> None:
    """The arguments of `multiscale.read_fields`."""
    parser.add_argument("--key", help="which array, in a file that holds several")
    parser.add_argument("--missing", type=float, help="the value that stands for no data")


def read_each(path: Path, key: str | None = None, missing: float | None = None) -> list:
    """The fields of each file in a folder, which may differ in size, or of one file or pattern, clear of masks."""
    files = sorted(file for file in path.iterdir() if file.name[0] != ".") if path.is_dir() else [path]
    return [_clear(ms.read_fields(file, key, missing)) for file in files if file.suffix not in (".md", ".txt")]


def _clear(maps: np.ndarray) -> np.ndarray:
    box = unmasked(by_channel(maps, 2, None, masks=True)[0])
    if box is None:
        raise ValueError("the mask leaves no box large enough: fill its holes with model.inpaint first")
    return box.read(slice(None)).reshape(*maps.shape[:-2], *box.shape) if np.ma.is_masked(maps) else maps


def parse(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """Read the command line, make the output folder, and record the settings and versions in it."""
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    versions = {name: version(name) for name in ("multiscale-gibbs", "torch", "numpy", "numba")}
    record = {"settings": vars(arguments), "python": platform.python_version(), **versions}
    (arguments.out / "run.json").write_text(json.dumps(record, indent=2, default=str), encoding="utf-8")
    return arguments


def timed_fit(fields: np.ndarray, **settings: Any) -> tuple[ms.Model, float]:
    """A model and the seconds that it took, for scripts that print its verdict in place of the warning."""
    started = time.perf_counter()
    with warnings.catch_warnings(action="ignore", category=samplers.ConvergenceWarning):
        model = ms.fit(fields, **settings)
    return model, time.perf_counter() - started


def run(main: Callable[[], None]) -> None:
    """Run a script that reads the user's files, and report bad input in one line."""
    try:
        main()
    except (OSError, ValueError, TypeError) as error:
        sys.exit(f"error: {error}")
