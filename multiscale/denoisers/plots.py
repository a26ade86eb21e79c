"""The figure of a comparison of denoisers."""

from typing import TYPE_CHECKING

from matplotlib.figure import Figure

from multiscale.analysis.plots import show_field

if TYPE_CHECKING:
    from multiscale.denoisers.comparison import Comparison


def plot_comparison(comparison: "Comparison") -> Figure:
    """See `Comparison.plot`."""
    middle, examples = len(comparison.sigmas) // 2, comparison.examples
    names = [name.replace("$", r"\$") for name in comparison.names]  # Or matplotlib would read formulas in them.
    figure = Figure(figsize=(max(12, 1.9 * len(examples)), 7), layout="constrained")
    top, bottom = figure.subfigures(2, 1, squeeze=False, height_ratios=(2, 3))[:, 0]
    scores = (f"{name}\n{psnr:.2f} dB" for name, psnr in zip(names, comparison.psnr[:, middle, 0], strict=True))
    titles = ["clean", f"noisy, σ = {comparison.sigmas[middle]:.3g}", *scores]
    for axes, field, title in zip(top.subplots(1, len(examples)), examples, titles, strict=True):
        show_field(axes, field, title, (examples[0].min(), examples[0].max()), "gray")
        axes.title.set_fontsize(9)
    psnr, ssim, cost = bottom.subplots(1, 3)
    lines = []
    for row in range(len(names)):
        lines += psnr.plot(comparison.input_psnr, comparison.psnr[row].mean(1), "o-")
        ssim.plot(comparison.input_psnr, comparison.ssim[row].mean(1), "o-")
        cost.semilogx(comparison.seconds[row], comparison.psnr[row, middle].mean(), "o")
    slopes = [f", slope {slope:.2f}" if len(comparison.sigmas) > 1 else "" for slope in comparison.slopes]
    psnr.legend(lines, [name + slope for name, slope in zip(names, slopes, strict=True)], fontsize=8)
    psnr.set(xlabel="input PSNR (dB)", ylabel="output PSNR (dB)")
    ssim.set(xlabel="input PSNR (dB)", ylabel="SSIM")
    cost.set(xlabel="seconds a megapixel", ylabel=f"PSNR at σ = {comparison.sigmas[middle]:.3g} (dB)")
    return figure
