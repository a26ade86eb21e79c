"""The density of the coarsest field: a stationary Gaussian field, mapped to the data's marginal."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter
from scipy.special import ndtr, ndtri

from multiscale.fields.spectral import fit_spectrum, gaussian, wavenumbers

_MOST_KNOTS = 256
_ENOUGH_FIELDS = 16  # With fewer, each mode's power is averaged with its neighbours'.


@dataclass(frozen=True)
class Coarsest:
    """x = T(z) pixel by pixel, with z Gaussian of unit variance and the given `spectrum`.

    T is piecewise linear through (`scores`, `values`), and goes on straight beyond them. On a single
    pixel this is any density of one variable, such as the two modes of a magnetisation.
    """

    scores: NDArray
    values: NDArray
    spectrum: NDArray

    @classmethod
    def fit(cls, fields: NDArray, periodic: bool) -> "Coarsest":
        """From fields (n, *space)."""
        reach = max(-ndtri(min(3 / fields.size, 0.5)), 0.5)
        scores = np.linspace(-reach, reach, int(np.clip(fields.size / 4, 2, _MOST_KNOTS)))
        values = np.quantile(fields, ndtr(scores))
        if values[0] == values[-1]:
            return cls(scores, values, np.ones((1,) * (fields.ndim - 1)))
        scores, values = _with_gap(np.sort(fields, None), scores, values)
        normal = np.clip(_extended(fields, values, scores), -reach - 2, reach + 2)
        spectrum = fit_spectrum(normal, fields.ndim - 1, periodic)
        if len(fields) < _ENOUGH_FIELDS and spectrum.size > 16:
            spectrum = _smoothed(spectrum)
        return cls(scores, values, spectrum / spectrum.mean())

    def sample(self, count: int, shape: tuple[int, ...], periodic: bool, rng: np.random.Generator) -> NDArray:
        """Fields (count, *shape), which wrap around or are cut from larger ones."""
        canvas = shape if periodic else tuple(np.maximum(np.multiply(shape, 2), self.spectrum.shape).tolist())
        normal = gaussian(count, canvas, self.spectrum_on(canvas), rng)[:, *map(slice, shape)]
        return _extended(normal, self.scores, self.values)

    def spectrum_on(self, shape: tuple[int, ...]) -> NDArray:
        """The spectrum on another grid, with each fitted mode's variance shared among those that overlap it."""
        spectrum = self.spectrum
        for axis, side in enumerate(shape):
            if side != (old := spectrum.shape[axis]):
                gap = np.abs((np.fft.fftfreq(side)[:, None] - np.fft.fftfreq(old) + 0.5) % 1 - 0.5)
                overlap = np.clip((1 / side + 1 / old) / 2 - gap, 0, min(1 / side, 1 / old))
                shares = overlap / overlap.sum(0) if old > 1 else np.ones((side, 1))
                spectrum = np.moveaxis(np.tensordot(shares, spectrum, (1, axis)), 0, axis)
        return spectrum / spectrum.mean() if spectrum.any() else np.ones(shape)


def _with_gap(ordered: NDArray, scores: NDArray, values: NDArray) -> tuple[NDArray, NDArray]:
    """Make T jump over a wide gap between two modes, where interpolation would put samples."""
    first = max(3, len(ordered) // 50)
    gaps = np.diff(ordered[first:-first])
    if len(ordered) < 32 or gaps.max() < (values[-1] - values[0]) / 4:
        return scores, values
    above = first + 1 + int(gaps.argmax())
    score = ndtri(above / len(ordered))
    low, high = (
        (values < ordered[above - 1]) & (scores < score),
        (values > ordered[above]) & (scores > score + 1e-6),
    )
    return (
        np.r_[scores[low], score, score + 1e-6, scores[high]],
        np.r_[values[low], ordered[above - 1 : above + 1], values[high]],
    )


def _extended(x: NDArray, knots: NDArray, values: NDArray) -> NDArray:
    """Linear interpolation, continued with the mean slope of the outer eighths of the knots."""
    span, result = max(1, len(knots) // 8), np.interp(x, knots, values)
    for end, inner, beyond in ((0, span, np.minimum), (-1, -1 - span, np.maximum)):
        if knots[end] != knots[inner]:
            result += beyond(x - knots[end], 0) * (values[end] - values[inner]) / (knots[end] - knots[inner])
    return result


def _smoothed(spectrum: NDArray) -> NDArray:
    """Average neighbouring modes about a fitted power law, so that a steep spectrum is not flattened."""
    k = wavenumbers(spectrum.shape)
    seen = (k > 0) & (spectrum > 0)
    if len(np.unique(k[seen])) < 2:
        return spectrum
    slope = np.polyfit(np.log(k[seen]), np.log(spectrum[seen]), 1)[0]
    trend, waves = np.maximum(k, k[seen].min()) ** slope, np.where(k > 0, spectrum, 0)
    smooth = np.where(k > 0, trend * np.abs(uniform_filter(waves / trend, 3, mode="wrap")), 0)
    return spectrum - waves + smooth * waves.sum() / smooth.sum()
