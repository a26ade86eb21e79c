"""How fast does the error fall with the noise on C^α images? Theory allows a slope of α/(α + 1) in PSNR."""

import numpy as np
import runs
from matplotlib.figure import Figure

import multiscale as ms
from multiscale.denoisers import Threshold

SIGMAS = np.geomspace(0.02, 0.64, 6)


def main() -> None:
    parser = runs.options("denoising_slopes", __doc__)
    parser.add_argument("--alphas", type=float, nargs="+", default=[1, 2, 4])
    arguments = runs.parse(parser)
    size, count, steps, tests = (32, 16, 5, 2) if arguments.quick else (96, 2000, 4000, 32)
    figure = Figure(figsize=(4.5 * len(arguments.alphas), 4), layout="constrained")
    for axis, alpha in zip(figure.subplots(1, len(arguments.alphas), squeeze=False)[0], arguments.alphas, strict=True):
        images = ms.fields.c_alpha(count + tests, size, alpha, arguments.seed)
        denoisers = {
            "orthogonal, Bayes": Threshold(),
            "orthogonal, universal": Threshold("hard", "universal"),
            "undecimated, universal": Threshold("hard", "universal", undecimated=True),
            "wavelet": "wavelet",
            "network": ms.train_denoiser(images[:count], (0.005, 2), steps=steps, seed=arguments.seed),
        }
        comparison = ms.compare_denoisers(denoisers, images[count:], SIGMAS, peak=2, seed=arguments.seed)
        slopes = [f"{name}: {slope:.2f}" for name, slope in zip(denoisers, comparison.slopes, strict=True)]
        print(f"α = {alpha:g}, best possible {alpha / (alpha + 1):.2f}; " + "; ".join(slopes), flush=True)
        axis.plot(comparison.input_psnr, comparison.psnr.mean(2).T, "o-", label=slopes)
        rise = (comparison.input_psnr - comparison.input_psnr[-1]) * alpha / (alpha + 1)
        axis.plot(comparison.input_psnr, comparison.psnr[-1, -1].mean() + rise, "k:", label="slope α/(α + 1)")
        axis.set(title=f"α = {alpha:g}", xlabel="input PSNR (dB)", ylabel="output PSNR (dB)")
        axis.legend()
        inset = axis.inset_axes((0.7, 0.03, 0.28, 0.28), xticks=[], yticks=[])
        inset.imshow(images[-1], "gray")
    figure.savefig(arguments.out / "denoising_slopes.png")


if __name__ == "__main__":
    main()
