"""What every experiment shares: its options, and a record of how it was run."""

import argparse
import json
import platform
from importlib.metadata import version
from pathlib import Path


def options(name: str, description: str | None) -> argparse.ArgumentParser:
    """A parser with --seed, --out and --quick."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("results") / name, help="folder for the results")
    parser.add_argument("--quick", action="store_true", help="small sizes, to check that the script runs")
    return parser


def parse(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """Read the command line, make the output folder, and record the settings and versions in it."""
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    versions = {name: version(name) for name in ("multiscale-gibbs", "torch", "numpy", "numba")}
    record = {"settings": vars(arguments), "python": platform.python_version(), **versions}
    (arguments.out / "run.json").write_text(json.dumps(record, indent=2, default=str), encoding="utf-8")
    return arguments
