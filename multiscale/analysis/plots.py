"""The figures of a comparison and of a posterior."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from multiscale.analysis.statistics import BY_LEVEL, BY_OCTAVE, QUANTILES, Gauge
from samplers import Estimate

_GAUSSIAN = {"sparsity": np.pi / 2, "tails": 3.0}
_LABELS = {
    "power": "E d²",
    "sparsity": "E d² / (E |d|)²",
    "tails": "E d⁴ / (E d²)²",
    "clustering": "second over first modulus",
    "alignment": "parallel over crossed",
}


def show_field(axis: Axes, field: NDArray, title: str, limits: Any, colours: str = "viridis") -> None:
    """A series as a line, a map as an image, a cube by its middle slice."""
    if field.ndim == 1:
        axis.plot(field, linewidth=0.6)
    else:
        axis.imshow(field[len(field) // 2] if field.ndim == 3 else field, colours, vmin=limits[0], vmax=limits[1])
        axis.set(xticks=[], yticks=[])
    axis.set_title(title)


def plot_posterior(draws: NDArray) -> Figure:
    """Two draws (count, *space), and the mean and deviation of all."""
    figure = Figure(figsize=(14, 3.6), layout="constrained")
    limits, spread = np.quantile(draws[0], (0.001, 0.999)), draws.std(0, ddof=int(len(draws) > 1))
    panels = {"a draw": draws[0], "another": draws[-1], f"mean of {len(draws)}": draws.mean(0), "deviation": spread}
    for axis, (title, field) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        show_field(axis, field, title, *(((0, spread.max()), "magma") if field is spread else (limits,)))
        for image in axis.images:
            figure.colorbar(image, shrink=0.8)
    return figure


def plot_report(
    synthetic: dict[str, Estimate], real: dict[str, Estimate], gauge: Gauge, examples: tuple[NDArray, NDArray]
) -> Figure:
    """Two examples and the histograms, then the statistics by octave and by level."""
    figure = Figure(figsize=(14, 10), layout="constrained")
    first, second, marginal, *others, spare = figure.subplots(3, 4).flat
    spare.remove()
    panels = dict(zip(BY_OCTAVE + BY_LEVEL, others, strict=True))
    limits, edges = np.quantile(examples[1], (0.001, 0.999)), gauge.mean + gauge.deviation * gauge.edges
    sets = (first, "real", real, examples[1]), (second, "synthetic", synthetic, examples[0])
    for axis, label, statistics, example in sets:
        show_field(axis, example, label, limits)
        density, error = (part / np.diff(edges) for part in statistics["histogram"])
        bars = np.minimum(error, 0.9 * density), error  # A bar that reached zero would stretch the logarithmic axis.
        marginal.errorbar((edges[1:] + edges[:-1]) / 2, np.where(density > 0, density, np.nan), bars, label=label)
        for name, panel in panels.items():
            places = 2.0 ** np.arange(1, len(statistics[name].value) + 1) if name in BY_OCTAVE else QUANTILES
            panel.errorbar(places, *statistics[name], marker=".", capsize=2)
    marginal.set(title="marginal", xlabel="value", ylabel="density", yscale="log")
    marginal.legend()
    for name, panel in panels.items():
        panel.set(title=name, xlabel="level (quantile of the real fields)", ylabel=_LABELS.get(name, "a pixel"))
        if name in BY_OCTAVE:
            panel.set_xscale("log", base=2)
            panel.set_xlabel("wavelength (pixels)")
        if name in _GAUSSIAN:
            panel.legend(handles=[panel.axhline(_GAUSSIAN[name], color="0.5", linestyle=":", label="Gaussian")])
    panels["power"].set_yscale("log")
    return figure
