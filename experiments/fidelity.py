"""Every engine on your maps: how long it takes, what the check finds, and any scores of your own."""

import runpy
import time
from pathlib import Path

import numpy as np
import runs
from matplotlib.figure import Figure

import multiscale as ms
from multiscale.analysis.check import CLASSIFIER
from multiscale.analysis.plots import show_field

TERMS = "auto", "local", "learned", "neural", "scattering"


def measured(
    real: np.ndarray, terms: str, count: int, scorers: list, seed: int
) -> tuple[dict[str, str], np.ndarray, str]:
    """A row of the table, one sample, and the terms that drew it."""
    model, seconds = runs.timed_fit(real, terms=terms, seed=seed)
    fitted = time.perf_counter()
    samples = model.sample(count, seed=seed + 1)
    drawn = time.perf_counter()
    check = ms.compare(samples, real).check
    accuracies = [f"{finding.synthetic:.0%}" for finding in check.findings if finding.name == CLASSIFIER]
    row = {
        "terms": f"auto: {model.terms}{'' if model.converged else ', warns'}" if terms == "auto" else terms,
        "fit": f"{seconds:.0f} s",
        "a sample": f"{(drawn - fitted) / count:.2g} s",
        "statistics off": str(len(check.failures)),
        "classifier": "".join(accuracies),
    }
    scores = {name: f"{value:.3f}" for score in scorers for name, value in score(samples, real).items()}
    return row | scores, samples[0], model.terms


def main() -> None:
    parser = runs.options("fidelity", __doc__)
    parser.add_argument("files", type=Path, nargs="+", help="each holds maps of one kind")
    parser.add_argument("--terms", nargs="+", choices=TERMS, default=TERMS)
    parser.add_argument("--scores", type=Path, nargs="*", default=[], help="modules with score(samples, real) -> dict")
    runs.add_reading_options(parser)
    arguments = runs.parse(parser)
    scorers = [runpy.run_path(str(path))["score"] for path in arguments.scores]
    names, count = (["local"], 2) if arguments.quick else (arguments.terms, 32)

    figure = Figure(figsize=(3 * (1 + len(names)), 3.2 * len(arguments.files)), layout="constrained")
    heading = ""
    for file, axes in zip(
        arguments.files, figure.subplots(len(arguments.files), 1 + len(names), squeeze=False), strict=True
    ):
        real = ms.read_fields(file, arguments.key, arguments.missing)
        real = real.reshape(-1, *real.shape[-2:])
        limits = np.quantile(np.ma.compressed(real), (0.001, 0.995))
        show_field(axes[0], real[0], file.stem, limits)
        default = None
        for terms, axis in zip(names, axes[1:], strict=True):
            if terms == default:  # Its row is there already.
                axis.remove()
                continue
            row, sample, fitted = measured(real, terms, count, scorers, arguments.seed)
            default = fitted if terms == "auto" else default
            if not heading:
                print(heading := f"| data | {' | '.join(row)} |\n{'| --- ' * (1 + len(row))}|")
            print(f"| {file.stem} | {' | '.join(row.values())} |", flush=True)
            show_field(axis, sample, row["terms"], limits)
            figure.savefig(arguments.out / "fidelity.png")


if __name__ == "__main__":
    runs.run(main)
