"""The panels of a comparison of denoisers."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from numpy.typing import NDArray

from multiscale.analysis.plots import show_field


def literal(name: str) -> str:
    """A name in which matplotlib will read no formula."""
    return name.replace("$", r"\$")


def figure_of_examples(examples: list[NDArray], titles: list[str]) -> tuple[Figure, SubFigure]:
    """A figure with the examples along its top, on the grey scale of the first, and the space left below them."""
    figure = Figure(figsize=(max(12, 1.9 * len(examples)), 7), layout="constrained")
    top, bottom = figure.subfigures(2, 1, squeeze=False, height_ratios=(2, 3))[:, 0]
    for axes, field, title in zip(top.subplots(1, len(examples)), examples, titles, strict=True):
        show_field(axes, field, literal(title), (examples[0].min(), examples[0].max()), "gray")
        axes.title.set_fontsize(9)
    return figure, bottom


def show_curves(axes: Axes, input_psnr: NDArray, scores: NDArray, name: str, labels: list[str] | None = None) -> None:
    """Each denoiser's mean score, from `scores` (denoiser, sigma, image), against the input PSNR."""
    lines = axes.plot(input_psnr, scores.mean(2).T, "o-")
    axes.set(xlabel="input PSNR (dB)", ylabel=name)
    if labels:
        axes.legend(lines, list(map(literal, labels)), fontsize=8)


def show_costs(axes: Axes, seconds: NDArray, psnr: NDArray, sigma: float) -> None:
    """Each denoiser's PSNR at one noise level, against its time."""
    for point in zip(seconds, psnr, strict=True):
        axes.semilogx(*point, "o")
    axes.set_xlim(seconds.min() / 4, seconds.max() * 4)  # Wide enough for labels at powers of ten alone.
    axes.set(xlabel="seconds a megapixel", ylabel=f"PSNR at σ = {sigma:.3g} (dB)")
