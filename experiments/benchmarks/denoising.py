"""Denoisers beside scikit-image and BM3D, on a folder of 8-bit grey images."""

from functools import partial
from pathlib import Path

import bm3d
import numpy as np
from skimage.restoration import cycle_spin, denoise_wavelet
from timing import best_time, duration, table

import multiscale as ms
from multiscale.denoisers import HiddenMarkovTree, LearnedBasis, Threshold, Wiener

SIGMAS = 15, 25, 50
OURS = {
    '`"neural"`': "neural",
    '`"wavelet"`': "wavelet",
    "`LearnedBasis()`": LearnedBasis(),
    "`HiddenMarkovTree()`": HiddenMarkovTree(),
    '`Threshold("hard", 3, undecimated=True)`': Threshold("hard", 3, undecimated=True),
    "`Threshold()`": Threshold(),
    '`Threshold(wavelet="haar")`': Threshold(wavelet="haar"),
    "`Wiener()`": Wiener(),
}


def spun(noisy: np.ndarray, sigma: float) -> np.ndarray:
    return cycle_spin(noisy, denoise_wavelet, 3, func_kw={"sigma": sigma, "wavelet": "sym4"}, workers=1)


PEERS = {
    '`"neural"`': ("bm3d", bm3d.bm3d),
    '`"wavelet"`': ("scikit-image, sym4, 16 spins", spun),
    "`Threshold()`": ("scikit-image, sym4", partial(denoise_wavelet, wavelet="sym4")),
    '`Threshold(wavelet="haar")`': ("scikit-image, Haar", denoise_wavelet),
}


def run(seed: int, folder: Path) -> str:
    images = [ms.read_fields(file) for file in sorted(folder.glob("*.png"))]
    random = np.random.default_rng(seed)
    noises = [random.standard_normal(image.shape) for image in images]

    def score(denoiser, sigma: float, told: bool = True) -> tuple[float, float]:
        """The mean PSNR, and the seconds for a megapixel."""
        noisy, estimates = [image + sigma * noise for image, noise in zip(images, noises, strict=True)], []

        def job() -> None:
            estimates[:] = [denoiser(y, sigma if told else None) for y in noisy]

        seconds = best_time(job, 3 if sigma == 25 and told else 0)
        errors = [np.mean((estimate - image) ** 2) for estimate, image in zip(estimates, images, strict=True)]
        return float(np.mean(10 * np.log10(255**2 / np.array(errors)))), seconds / sum(x.size for x in images) * 1e6

    rows, sizes = [], []
    for name, method in OURS.items():
        ours = partial(ms.denoise, method=method)
        (low, _), (middle, seconds), (high, _) = (score(ours, sigma) for sigma in SIGMAS)
        rows.append(
            [name, *(f"{psnr:.2f}" for psnr in (low, middle, high, score(ours, 25, False)[0])), duration(seconds)]
        )
        if name in PEERS:
            peer, function = PEERS[name]
            psnr, theirs = score(function, 25)
            rows[-1].append(f"{theirs / seconds:.1f}× {peer} ({psnr:.2f} dB)")
            cases = [random.normal(0, 25, shape) for shape in ((70, 90), (1500, 2100))[: 1 if peer == "bm3d" else 2]]
            pairs = [[best_time(partial(f, y, 25)) for f in (ours, function)] for y in cases]
            sizes.append([name, *(f"{duration(a)}, {b / a:.1f}×" for a, b in pairs)])
            sizes[-1] += [duration(best_time(partial(ours, random.normal(0, 25, (1500, 2100)), 25)))] * (2 - len(pairs))
        else:
            rows[-1].append("")
    errors = [
        np.mean([abs(ms.estimate_noise(x + s * z) / s - 1) for x, z in zip(images, noises, strict=True)])
        for s in SIGMAS
    ]
    header = ["method", *(f"σ = {sigma}" for sigma in SIGMAS), "σ = 25, estimated", "a megapixel", "speed-up"]
    return "\n".join(
        [
            table(f"Denoising {folder.name}: PSNR in dB, and time", header, rows),
            f"The noise estimate is off by {', '.join(f'{e:.1%}' for e in errors)} on average at those three levels.\n",
            table("Other sizes: time, and speed-up over the same peer", ["method", "70 × 90", "1500 × 2100"], sizes),
        ]
    )
