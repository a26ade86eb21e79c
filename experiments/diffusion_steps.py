"""How many diffusion steps does a Gaussian field with a k⁻² spectrum need, in pixels and scale by scale?

Scores are exact and the probability flow is linear, so it is run on one unit of noise for each independent direction,
and the spectrum that it generates follows without sampling error. The error is the worst relative one over all modes.
"""

import numpy as np
import runs
import torch
from matplotlib.figure import Figure

import multiscale as ms
import samplers
from multiscale.wavelets import orthonormal_filters
from samplers.diffusion import time_of

TOLERANCE, WAVELET = 0.02, "sym4"
STEPS = np.unique(np.geomspace(2, 600, 50).astype(int))


def even_in_angle(steps: int, variances: np.ndarray) -> np.ndarray:
    """The cosine schedule, which knows nothing of the spectrum."""
    return time_of(np.tan(np.linspace(np.pi / 2 - 1e-4, 0, steps + 1)))


def even_in_log(steps: int, variances: np.ndarray) -> np.ndarray:
    """A geometric schedule that just spans the spectrum."""
    return samplers.diffusion_times(steps, 15 * variances.max() ** 0.5, variances.min() ** 0.5 / 2)


def generated(variances: np.ndarray, steps: int, schedule) -> np.ndarray:
    """What the flow makes of independent directions with these variances, once scaled to a mean of one."""
    unit, grid = variances.mean(), np.geomspace(variances.min(), variances.max() * (1 + 1e-9), 200)
    exact = torch.from_numpy(grid / unit)

    def score(x: torch.Tensor, t: float) -> torch.Tensor:
        return -x / (np.exp(-2 * t) * exact - np.expm1(-2 * t))

    drawn = samplers.probability_flow(score, np.ones(len(grid)), schedule(steps, variances / unit), progress=False)
    return variances * np.interp(np.log(variances), np.log(grid), drawn**2 * unit / grid)


class Cascade:
    """The exact conditionals of a spectrum. A wavelet step mixes only the four modes that alias to one coarse mode."""

    def __init__(self, spectrum: np.ndarray) -> None:
        self.spectrum, half = spectrum, len(spectrum) // 2
        if not half:
            return
        filters = np.array(orthonormal_filters(WAVELET))
        waves = np.exp(2j * np.pi * np.outer(np.arange(filters.shape[1]), np.fft.fftfreq(2 * half)))
        line = (filters @ waves).reshape(2, 2, half) / 2**0.5  # (band, alias, coarse mode)
        self.mixing = np.einsum("aik,bjl->klabij", line, line).reshape(half, half, 4, 4)
        aliases = spectrum.reshape(2, half, 2, half).transpose(1, 3, 0, 2).reshape(half, half, 1, 4)
        covariance = self.mixing * aliases @ self.mixing.conj().mT
        self.regression = covariance[..., :1] / covariance[..., :1, :1]
        self.variances, self.axes = np.linalg.eigh((covariance - self.regression @ covariance[..., :1, :])[..., 1:, 1:])
        self.coarser = Cascade(covariance[..., 0, 0].real)

    def generated(self, steps: int, schedule) -> np.ndarray:
        if not (half := len(self.spectrum) // 2):
            return self.spectrum
        back = self.mixing.conj().mT
        power = np.abs(back @ self.regression)[..., 0] ** 2 * self.coarser.generated(steps, schedule)[..., None]
        power += (np.abs(back[..., 1:] @ self.axes) ** 2 @ generated(self.variances, steps, schedule)[..., None])[
            ..., 0
        ]
        return power.reshape(half, half, 2, 2).transpose(2, 0, 3, 1).reshape(self.spectrum.shape)


def errors(draw, spectrum: np.ndarray, schedule) -> list[float]:
    """The error at each number of steps, until it is well within the tolerance."""
    found = []
    for steps in STEPS:
        found.append(np.abs(draw(steps, schedule) / spectrum - 1).max())
        if max(found[-3:]) < TOLERANCE / 2:
            break
    return found


def main() -> None:
    arguments = runs.parse(runs.options("diffusion_steps", __doc__))
    sizes = (4, 8) if arguments.quick else (32, 64, 128, 256)
    figure = Figure(figsize=(11, 8), layout="constrained")
    for (curves, counts), schedule in zip(figure.subplots(2, 2), (even_in_angle, even_in_log), strict=True):
        needed, label = {"pixels": [], "scale by scale": []}, schedule.__name__.replace("_", " ")
        for colour, size in enumerate(sizes):
            spectrum = ms.fields.power_law((size, size), 2)
            draws = lambda *settings: generated(spectrum, *settings), Cascade(spectrum).generated  # noqa: B023
            for name, draw, style in zip(needed, draws, ("--", "-"), strict=True):
                found = errors(draw, spectrum, schedule)
                needed[name].append(int(STEPS[min(np.flatnonzero(np.r_[1, found] > TOLERANCE)[-1], len(found) - 1)]))
                curves.loglog(STEPS[: len(found)], found, f"C{colour}{style}", label=f"{size}², {name}")
        print(f"steps {label}, at sides {sizes}: {needed}")
        curves.set(title=f"steps {label}", xlabel="steps", ylabel="worst relative error of the spectrum")
        curves.tick_params(which="minor", labelbottom=False)
        curves.legend(fontsize=7)
        for name, steps in needed.items():
            counts.semilogx(sizes, steps, "o-", label=name, base=2)
        counts.set(xlabel="side", ylabel=f"steps for an error of {TOLERANCE:.0%}", ylim=(0, None))
        counts.legend()
    figure.savefig(arguments.out / "diffusion_steps.png")


if __name__ == "__main__":
    main()
