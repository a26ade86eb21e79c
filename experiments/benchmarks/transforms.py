"""The wavelet transform and its inverse, beside PyWavelets and ptwt."""

import warnings
from itertools import product

import numpy as np
import ptwt
import pywt
import torch
from timing import best_time, duration, table

import multiscale as ms

LEVELS = 4
PTWT = {
    1: (ptwt.wavedec, ptwt.waverec),
    2: (ptwt.wavedec2, ptwt.waverec2),
    3: (ptwt.wavedec3, ptwt.waverec3),
}
SHAPES = ((256, 128, 128), 2), ((2048, 2048), 2), ((128, 128, 128), 3), ((2**22,), 1), ((64, 64), 2)


def compare(x: np.ndarray, ndim: int, wavelet: str) -> list[str]:
    axes, (forward, inverse), tensor = tuple(range(-ndim, 0)), PTWT[ndim], torch.from_numpy(x)

    def ours() -> np.ndarray:
        return ms.reconstruct(ms.decompose(x, wavelet, LEVELS, ndim))

    def pywavelets() -> np.ndarray:
        return pywt.waverecn(pywt.wavedecn(x, wavelet, "periodization", LEVELS, axes), wavelet, "periodization", axes)

    # Zero padding is ptwt's cheapest boundary.
    jobs = ours, pywavelets, lambda: inverse(forward(tensor, wavelet, mode="zero", level=LEVELS), wavelet)
    times = [best_time(job, repeats) / x.size for job, repeats in zip(jobs, (7, 3, 1), strict=True)]
    error = np.abs(ours() - x).max()
    return [*map(duration, times), f"{min(times[1:]) / times[0]:.1f}×", f"{error:.0e}"]


def run(seed: int) -> str:
    warnings.filterwarnings("ignore", "Level value")
    cases = [(*case, wavelet, np.float32) for case, wavelet in product(SHAPES, ("haar", "db4", "sym8"))]
    cases += [((40, 240, 336), 2, "coif2", np.float64), ((5000, 512), 1, "db6", np.float64)]
    rows = []
    for shape, ndim, wavelet, dtype in cases:
        x = np.random.default_rng(seed).standard_normal(shape, dtype)
        rows.append([f"{' × '.join(map(str, shape))}, {ndim}-D, {x.dtype}", wavelet, *compare(x, ndim, wavelet)])
    header = ["input", "wavelet", "ours", "PyWavelets", "ptwt", "speed-up", "round-trip error"]
    return table("Transform and inverse, four levels, time a value", header, rows)
