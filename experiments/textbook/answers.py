"""What the textbook scripts share: their options, and a line for each answer beside the exact one."""

import argparse
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

import runs


def start(script: str, description: str | None) -> argparse.Namespace:
    """Read --seed, --out and --quick, and print the question."""
    arguments = runs.parse(runs.options(Path(script).stem, description))
    print(description, end="\n\n")
    return arguments


def show(label: str, value: float, exact: float, stderr: float | None = None) -> None:
    error = "" if stderr is None else f" ± {stderr:.2g}"
    print(f"{label:58} {f'{value:.6g}{error}':26} exact {exact:.6g}")
