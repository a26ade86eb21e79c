"""Compare linear filtering, thresholding, statistical models and the shipped network on a folder of clean images."""

from pathlib import Path

import runs

import multiscale as ms
from multiscale.denoisers import HiddenMarkovTree, LearnedBasis, Threshold, Wiener

DENOISERS = {
    "Wiener": Wiener(),
    "soft, Bayes": Threshold(),
    "Markov tree": HiddenMarkovTree(),
    "hard 3σ, undecimated": Threshold("hard", 3, undecimated=True),
    "learned basis": LearnedBasis(),
    "wavelet": "wavelet",
    "neural": "neural",
}


def main() -> None:
    parser = runs.options("compare_denoisers", __doc__)
    parser.add_argument("images", type=Path, help="a folder, a pattern or a file of clean grey images")
    parser.add_argument("--sigmas", type=float, nargs="+", default=[15, 25, 50], help="in the images' units")
    parser.add_argument("--blind", action="store_true", help="estimate the noise level")
    runs.add_reading_options(parser)
    arguments = runs.parse(parser)
    images = runs.read_each(arguments.images, arguments.key, arguments.missing)
    images = [images[0][..., :64, :64]] if arguments.quick else images
    comparison = ms.compare_denoisers(DENOISERS, images, arguments.sigmas, blind=arguments.blind, seed=arguments.seed)
    comparison.plot().savefig(arguments.out / "compare_denoisers.png")
    (arguments.out / "table.md").write_text(f"{comparison}\n", encoding="utf-8")
    print(comparison)


if __name__ == "__main__":
    runs.run(main)
