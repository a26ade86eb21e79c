"""Denoise a piecewise-regular signal by undecimated wavelet thresholding, and show the coefficients that survive."""

import numpy as np
import pywt
import runs
from matplotlib.figure import Figure

import multiscale as ms

LENGTH, WAVELET, LEVELS, MULTIPLE, SIGMA = 2048, "db2", 6, 5, 0.08


def main() -> None:
    arguments = runs.parse(runs.options("threshold_signal", __doc__))
    clean = ms.fields.piecewise_regular(1, LENGTH, seed=arguments.seed)[0]
    noisy = clean + SIGMA * np.random.default_rng([arguments.seed, 1]).standard_normal(LENGTH)
    estimate = ms.denoise(noisy, SIGMA, ms.denoisers.Threshold("hard", MULTIPLE, WAVELET, LEVELS, undecimated=True))
    # Unnormalised, so that the noise has the same deviation in every band; mirrored, as the denoiser sees it.
    bands = [band[:LENGTH] for band in pywt.swt(np.r_[noisy, noisy[::-1]], WAVELET, LEVELS, trim_approx=True)[:0:-1]]

    figure = Figure(figsize=(13, 8), layout="constrained")
    left, right = figure.subfigures(1, 2)
    signals = {"clean": clean, "noisy": noisy, "thresholded": estimate, "default denoiser": ms.denoise(noisy, SIGMA)}
    for axis, (name, signal) in zip(left.subplots(len(signals), sharex=True), signals.items(), strict=True):
        title = name if signal is clean else f"{name}: SNR {-10 * np.log10(np.mean((signal - clean) ** 2)):.1f} dB"
        axis.plot(signal, linewidth=0.7)
        axis.set_title(title)
        print(title)
    for level, (axis, band) in enumerate(zip(right.subplots(LEVELS, sharex=True), bands, strict=True), 1):
        kept = np.abs(band) > MULTIPLE * SIGMA
        axis.plot(band, color="0.7", linewidth=0.6)
        axis.plot(np.where(kept, band, 0), linewidth=0.7)
        axis.set_title(f"level {level}: {kept.mean():.1%} of the coefficients pass {MULTIPLE}σ")
    figure.savefig(arguments.out / "threshold_signal.png")


if __name__ == "__main__":
    main()
