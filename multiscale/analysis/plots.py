"""The figure of a comparison."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

if TYPE_CHECKING:
    from multiscale.analysis.report import Report

_GAUSSIAN = {"sparsity": np.pi / 2, "tails": 3.0}
_LABELS = {"power": "E d²", "sparsity": "E d² / (E |d|)²", "tails": "E d⁴ / (E d²)²"}


def show_field(axis: Axes, field: NDArray, title: str, limits: NDArray) -> None:
    """A series as a line, a map as an image, a cube by its middle slice."""
    if field.ndim == 1:
        axis.plot(field, linewidth=0.6)
    else:
        axis.imshow(field[len(field) // 2] if field.ndim == 3 else field, vmin=limits[0], vmax=limits[1])
        axis.set(xticks=[], yticks=[])
    axis.set_title(title)


def plot_report(report: "Report") -> Figure:
    """Two examples and the histograms above; the statistics by octave below."""
    figure, gauge = Figure(figsize=(12, 7.5), layout="constrained"), report.gauge
    top, bottom = figure.subplots(2, 3)
    limits = np.quantile(report.examples[1], (0.001, 0.999))
    edges = gauge.mean + gauge.deviation * gauge.edges
    sets = ("real", report.real, report.examples[1]), ("synthetic", report.synthetic, report.examples[0])
    for axis, (label, statistics, example) in zip(top, sets, strict=False):
        show_field(axis, example, label, limits)
        density, error = (part / np.diff(edges) for part in statistics["histogram"])
        top[2].errorbar((edges[1:] + edges[:-1]) / 2, np.where(density > 0, density, np.nan), error, label=label)
        for panel, name in zip(bottom, _LABELS, strict=True):
            panel.errorbar(gauge.wavelengths, *statistics[name], marker=".", capsize=2, label=label)
    top[2].set(title="marginal", xlabel="value", ylabel="density", yscale="log")
    top[2].legend()
    for panel, (name, formula) in zip(bottom, _LABELS.items(), strict=True):
        panel.set_xscale("log", base=2)
        panel.set(title=f"{name} by octave", xlabel="wavelength (pixels)", ylabel=formula)
        if name in _GAUSSIAN:
            panel.legend(handles=[panel.axhline(_GAUSSIAN[name], color="0.5", linestyle=":", label="Gaussian")])
    bottom[0].set_yscale("log")
    return figure
