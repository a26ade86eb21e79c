"""A fit of spins, phases, rain, a series, channels or a cube, scored by the statistics of its own trade."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import runs
from matplotlib.figure import Figure
from scipy import fft, stats

import multiscale as ms
from multiscale.analysis.plots import show_field

LAGS = 1, 2, 4, 8, 16


def pairs(x: np.ndarray, lag: int, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """The values at both ends of each step of this length."""
    lines = np.moveaxis(x, axis, 0)
    return lines[lag:], lines[:-lag]


def spins(y: np.ndarray, x: np.ndarray) -> str:
    def bond_energy(s: np.ndarray) -> float:
        return -np.mean([s * np.roll(s, 1, axis) for axis in range(1, s.ndim)])

    return f"error of the bond energy {bond_energy(y) / bond_energy(x) - 1:+.1%}"


def phases(y: np.ndarray, x: np.ndarray) -> str:
    def agreement(z: np.ndarray, lag: int) -> float:
        return np.mean([np.equal(*pairs(z, lag, axis)).mean() for axis in range(1, z.ndim)])

    share = max(abs((y == label).mean() - (x == label).mean()) for label in np.unique(x))
    agreeing = max(abs(agreement(y, lag) - agreement(x, lag)) for lag in LAGS)
    return f"largest error of a share {share:.3f}; of the chance that two pixels agree {agreeing:.3f}"


def rain(y: np.ndarray, x: np.ndarray) -> str:
    return f"wet share {(y > 0).mean():.2f} for {(x > 0).mean():.2f}; mean {y.mean():.1f} for {x.mean():.1f}"


def intermittency(y: np.ndarray, x: np.ndarray) -> str:
    def kurtosis(z: np.ndarray, lag: int) -> float:
        return stats.kurtosis(np.subtract(*pairs(z, lag, -1)), None, fisher=False)

    lags = [lag for lag in (1, 16, 256) if lag < x.shape[-1]]
    return "kurtosis of increments, over the real one: " + ", ".join(
        f"{kurtosis(y, lag) / kurtosis(x, lag):.2f} at lag {lag}" for lag in lags
    )


def channels(y: np.ndarray, x: np.ndarray) -> str:
    def correlations(z: np.ndarray) -> np.ndarray:
        return np.corrcoef(z.swapaxes(0, 1).reshape(z.shape[1], -1))

    return f"largest error of a correlation {np.abs(correlations(y) - correlations(x)).max():.3f}"


def octaves(y: np.ndarray, x: np.ndarray) -> str:
    def powers(z: np.ndarray) -> np.ndarray:
        power = (fft.dctn(z, axes=range(1, z.ndim), norm="ortho") ** 2).mean(0)
        frequency = np.linalg.norm(np.meshgrid(*(np.arange(n) / (2 * n) for n in power.shape), indexing="ij"), axis=0)
        return np.array([power[(frequency > low) & (frequency <= 2 * low)].mean() for low in 2.0 ** np.arange(-5, -1)])

    ratios = powers(y) / powers(x)
    skewness = f"skewness {stats.skew(y, None):.2f} for {stats.skew(x, None):.2f}"
    return f"{skewness}; power in four octaves, over the real one: {ratios.min():.2f} to {ratios.max():.2f}"


SCORES: dict[str, Callable[[np.ndarray, np.ndarray], str]] = {
    score.__name__: score for score in (spins, phases, rain, intermittency, channels, octaves)
}


def draw(fields: dict[str, np.ndarray], ndim: int, path: Path) -> None:
    """The first series, map or slice of each set."""
    figure = Figure(figsize=(4 * len(fields), 4.2), layout="constrained")
    firsts = {name: x.reshape(-1, *x.shape[-min(ndim, 2) :])[0] for name, x in fields.items()}
    limits = np.quantile(firsts["real"], (0.001, 0.995))
    for axis, (name, x) in zip(figure.subplots(1, len(fields), sharey=True), firsts.items(), strict=True):
        if ndim == 1:
            axis.plot(x, linewidth=0.3)
            axis.set_title(name)
            axis.locator_params("x", nbins=4)
        else:
            show_field(axis, x, name, limits)
    figure.savefig(path)


def main() -> None:
    parser = runs.options("other_fields", __doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--score", choices=SCORES, default="octaves", help="channels are the axis before space")
    parser.add_argument("--ndim", type=int, default=2)
    parser.add_argument("--count", type=int, default=64, help="of samples")
    parser.add_argument("--terms", nargs="+", default=["auto", "learned"])
    runs.add_reading_options(parser)
    arguments = runs.parse(parser)
    names, count = (["local"], 2) if arguments.quick else (arguments.terms, arguments.count)
    ndim, channel_axis = arguments.ndim, 1 if arguments.score == "channels" else None

    real = ms.read_fields(arguments.file, arguments.key, arguments.missing)
    real = real.reshape(-1, *real.shape[-ndim - (channel_axis is not None) :])
    fields = {"real": real}
    for terms in names:
        if terms in fields:  # The default chose them.
            continue
        model, seconds = runs.timed_fit(real, terms=terms, ndim=ndim, channel_axis=channel_axis, seed=arguments.seed)
        samples = fields[model.terms] = model.sample(count, seed=arguments.seed + 1)
        score = SCORES[arguments.score](samples.astype(float), real.astype(float))
        print(f"{terms}: {model.terms} terms in {seconds:.0f} s. {score}\n{model}", flush=True)
    draw(fields, ndim, arguments.out / "other_fields.png")


if __name__ == "__main__":
    runs.run(main)
