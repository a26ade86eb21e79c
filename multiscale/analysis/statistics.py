"""Summary statistics of a set of fields, with jackknife errors.

Every statistic is a function of spatial means. The means are taken over *units*, which are whole
fields or, where those are few, blocks of them, and the errors come from leaving one unit out.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
import scipy.fft
from numpy.typing import NDArray

from multiscale.inputs import Fields
from samplers.cpu import thread_map

_FEWEST_UNITS = 8


class Estimate(NamedTuple):
    """Values and their standard errors."""

    value: NDArray
    error: NDArray


@dataclass(frozen=True)
class Gauge:
    """What two sets of fields share so that their statistics compare: units, bins and octaves."""

    mean: float
    deviation: float
    edges: NDArray  # Of the histogram's bins, in deviations from the mean.
    octaves: int

    @property
    def wavelengths(self) -> NDArray:
        """At the centre of each octave, in pixels."""
        return 2.0 ** np.arange(1, self.octaves + 1)


def octave_filters(shape: tuple[int, ...], octaves: int, periodic: bool) -> NDArray:
    """Isotropic windows, cosines in log |k|, whose squares add up to 1. The first takes in all finer modes.

    They multiply the real FFT of periodic fields, and the cosine transform of others.
    """
    if periodic:
        axes = [*map(np.fft.fftfreq, shape[:-1]), np.fft.rfftfreq(shape[-1])]
    else:
        axes = [np.arange(side) / (2 * side) for side in shape]
    frequency = np.sqrt(sum(f**2 for f in np.meshgrid(*axes, indexing="ij", sparse=True)))
    position = -np.log2(2 * np.clip(frequency, 1e-30, 0.5))
    return np.stack([np.sin(np.pi / 2 * np.maximum(1 - np.abs(position - j), 0)) for j in range(octaves)])


def _unit_means(fields: Fields, gauge: Gauge, periodic: bool) -> dict[str, NDArray]:
    ndim = len(fields.shape)
    axes, filters = tuple(range(-ndim, 0)), octave_filters(fields.shape, gauge.octaves, periodic)
    pieces = min(int(np.ceil((_FEWEST_UNITS / fields.count) ** (1 / ndim))), *fields.shape)
    cuts = [[slice(n * i // pieces, n * (i + 1) // pieces) for i in range(pieces)] for n in fields.shape]
    blocks = list(product(*cuts))

    def means(*maps: NDArray) -> NDArray:
        return np.stack([np.concatenate([m[:, *block].mean(axes) for block in blocks]) for m in maps], 1)

    def measure(rows: slice) -> dict[str, NDArray]:
        x = (fields.read(rows) - np.float64(gauge.mean)) / gauge.deviation
        spectrum = scipy.fft.rfftn(x, axes=axes) if periodic else scipy.fft.dctn(x, axes=axes)
        bands = []
        for window in filters:
            part = spectrum * window
            band = scipy.fft.irfftn(part, fields.shape) if periodic else scipy.fft.idctn(part, axes=axes)
            bands.append(means(np.abs(band), square := band * band, square * square))
        inner = np.clip(x, gauge.edges[0], gauge.edges[-1])
        bins = len(gauge.edges) - 1, (gauge.edges[0], gauge.edges[-1])
        counts = [np.histogram(field[block], *bins)[0] / field[block].size for block in blocks for field in inner]
        square = x * x
        return {
            "powers": means(x, square, square * x, square * square),
            "bands": np.stack(bands, 1),
            "bins": np.array(counts),
        }

    parts = list(thread_map(measure, fields.chunks()))
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def jackknife(units: NDArray, statistic: Callable[[NDArray], NDArray]) -> Estimate:
    """A function of the means over the first axis, which it must treat as a batch axis."""
    count, total = len(units), units.sum(0, keepdims=True)
    with np.errstate(divide="ignore", invalid="ignore"):
        left_out = statistic((total - units) / (count - 1))
        return Estimate(statistic(total / count)[0], left_out.std(0) * np.sqrt(count - 1))


def _shape_of_marginal(powers: NDArray) -> NDArray:
    m1, m2, m3, m4 = powers.T
    variance = m2 - m1**2
    skewness = (m3 - 3 * m1 * m2 + 2 * m1**3) / variance**1.5
    kurtosis = (m4 - 4 * m1 * m3 + 6 * m1**2 * m2 - 3 * m1**4) / variance**2
    return np.stack([m1, np.sqrt(variance), skewness, kurtosis], 1)


def measure(fields: Fields, gauge: Gauge, periodic: bool) -> dict[str, Estimate]:
    """The marginal's "mean", "deviation", "skewness", "kurtosis" and "histogram", and three by octave.

    For the field's part d in an octave, "power" is E d², "sparsity" E d² / (E |d|)² and "tails"
    E d⁴ / (E d²)². A Gaussian field has sparsity π/2 and tails 3.
    """
    units, size = _unit_means(fields, gauge, periodic), gauge.deviation
    marginal = jackknife(units["powers"], lambda m: _shape_of_marginal(m) * (size, size, 1, 1) + (gauge.mean, 0, 0, 0))
    names = "mean", "deviation", "skewness", "kurtosis"
    return {
        **{name: Estimate(*pair) for name, *pair in zip(names, *marginal, strict=True)},
        "histogram": jackknife(units["bins"], lambda shares: shares),
        "power": jackknife(units["bands"], lambda m: m[..., 1] * size**2),
        "sparsity": jackknife(units["bands"], lambda m: m[..., 1] / m[..., 0] ** 2),
        "tails": jackknife(units["bands"], lambda m: m[..., 2] / m[..., 1] ** 2),
    }
