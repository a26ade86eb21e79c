"""A model of a detector's noise: its variance at each level of the signal, its correlation, and its clipping."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf, isfinite
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from samplers.runtime.arrays import as_finite

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class NoiseWarning(UserWarning):
    """The data do not settle what their noise is."""


class Evidence(NamedTuple):
    """What a fit measured in the quietest blocks of the data."""

    levels: NDArray  # Of the signal. The next two go with them.
    variances: NDArray
    errors: NDArray  # Relative ones.
    spectrum: NDArray  # By cosine band of a block, over the noise's variance. The first, the mean, is NaN.
    repeated: bool  # Whether all that is of the differences between frames.


@dataclass(frozen=True, eq=False, repr=False)
class NoiseModel:
    """Noise whose variance at a signal x is sigma² + gain·(x − offset) + relative²·(x − offset)².

    Photon counts have `gain=1`, a camera has read noise `sigma` besides, and speckle of L looks has `relative` = 1/√L.
    With a `kernel`, the noise is correlated as white noise is after that filter. The kernel's scale plays no part:
    the variance is still a pixel's. Values were clipped to the `bounds` after the noise was added.

    `multiscale.fit_noise` finds one, with its `evidence`, any `doubts`, and the `unit` of data that had one.
    """

    sigma: float = 0.0
    gain: float = 0.0
    relative: float = 0.0
    offset: float = 0.0
    kernel: Any = None
    bounds: tuple[float, float] = (-inf, inf)
    evidence: Evidence | None = None
    doubts: tuple[str, ...] = ()
    unit: str | None = None

    def __post_init__(self) -> None:
        numbers = self.sigma, self.gain, self.relative, self.offset
        if not all(map(isfinite, numbers)) or self.sigma < 0 or self.relative < 0:
            raise ValueError(f"need finite numbers, with sigma ≥ 0 and relative ≥ 0, not {numbers}")
        if None in self.bounds or not self.bounds[0] < self.bounds[1]:
            raise ValueError(f"bounds must be (low, high), where either may be infinite, not {self.bounds}")
        if self.kernel is not None:
            kernel = as_finite(self.kernel, "the kernel")
            if not kernel.any():
                raise ValueError("the kernel is zero everywhere: leave it out for white noise")
            object.__setattr__(self, "kernel", kernel / np.linalg.norm(kernel))

    @property
    def white(self) -> bool:
        """Whether pixels are uncorrelated."""
        return self.kernel is None

    @property
    def constant(self) -> bool:
        """Whether the noise is the same at every level of the signal."""
        return not (self.gain or self.relative or (self.sigma and self.clipped))

    @property
    def clipped(self) -> bool:
        """Whether there is a bound."""
        return any(map(isfinite, self.bounds))

    def variance(self, signal: Any) -> NDArray:
        """Of a pixel before any clipping, at these levels of the signal."""
        above = np.asarray(signal, float) - self.offset
        return np.maximum(self.sigma**2 + self.gain * above + (self.relative * above) ** 2, 0)

    def autocorrelation(self, ndim: int) -> NDArray:
        """Between pixels, with the zero lag in the middle. A kernel of fewer axes acts along the last ones."""
        kernel = np.ones(1) if self.kernel is None else self.kernel
        if kernel.ndim > ndim:
            raise ValueError(f"the noise's kernel has {kernel.ndim} axes, and the fields have {ndim} of space")
        kernel = kernel.reshape((1,) * (ndim - kernel.ndim) + kernel.shape)
        lags, axes = [2 * side - 1 for side in kernel.shape], range(ndim)
        return np.fft.fftshift(np.fft.irfftn(np.abs(np.fft.rfftn(kernel, lags, axes)) ** 2, lags, axes))

    def spectrum(self, shape: Sequence[int]) -> NDArray:
        """The power of each cosine mode of a field of this shape, which is 1 for white noise."""
        power = self.autocorrelation(len(shape))
        for side in shape:
            lags = np.arange(len(power)) - len(power) // 2
            power = np.tensordot(power, np.cos(np.outer(lags, np.pi * np.arange(side) / side)), (0, 0))
        return power.clip(0)

    def __repr__(self) -> str:
        lines = [self._variance_in_words(), self._correlation_in_words()]
        if self.clipped:
            lines.append(f"clipped to [{self.bounds[0]:.6g}, {self.bounds[1]:.6g}]")
        if self.evidence and self.evidence.repeated:
            lines.append("measured on the differences between frames")
        return "\n  ".join(["NoiseModel", *lines, *(f"doubt: {doubt}" for doubt in self.doubts)])

    def _variance_in_words(self) -> str:
        if not (self.gain or self.relative):
            return f"deviation {self.sigma:.4g}, at every level"
        above = f"(x {'−' if self.offset > 0 else '+'} {abs(self.offset):.4g})" if self.offset else "x"
        terms = [
            (self.sigma, f"{self.sigma:.4g}²"),
            (self.gain, f"{self.gain:.4g}·{above}"),
            (self.relative, f"{self.relative:.3g}²·{above}²"),
        ]
        return f"variance {' + '.join(text for size, text in terms if size)}, at a signal x".replace("+ -", "− ")

    def _correlation_in_words(self) -> str:
        if self.kernel is None:
            return "white"
        neighbours = ", ".join(f"{value:.2f}" for value in neighbour_correlations(self.kernel))
        return f"correlation of neighbours along each axis: {neighbours}"

    def plot(self) -> "Figure":
        """The variance against the signal, and the spectrum, beside what the fit measured."""
        from multiscale.denoisers.noise.plots import figure_of_noise

        if self.evidence is None:
            raise ValueError("there is nothing to plot: this model was not fitted, or its field was too small")
        modelled = self.spectrum(self.evidence.spectrum.shape)
        return figure_of_noise(self.evidence[:3], self.variance, self.evidence.spectrum, modelled)


def neighbour_correlations(kernel: NDArray) -> list[float]:
    """Along each axis, of white noise that has passed through this kernel."""
    lines = (np.moveaxis(kernel, axis, 0) for axis in range(kernel.ndim))
    return [float((line[1:] * line[:-1]).sum() / np.square(kernel).sum()) for line in lines]
