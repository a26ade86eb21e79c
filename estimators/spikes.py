"""Principal components when there are not many more samples than variables."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from estimators.repeats import copies, varies
from samplers import ConvergenceWarning
from samplers.runtime.arrays import as_finite, like

_TRACY_WIDOM = 2.02  # Pure noise passes this many widths beyond the edge once in a hundred times.
_MOST_ROUNDS = 200


@dataclass(frozen=True)
class MarchenkoPastur:
    """The law of the sample covariance's eigenvalues for white noise, at `ratio` = variables / samples."""

    ratio: float
    variance: float = 1.0

    def __post_init__(self) -> None:
        if not (0 < self.ratio < np.inf and 0 <= self.variance < np.inf):
            raise ValueError(f"need ratio > 0 and variance ≥ 0, not {self.ratio} and {self.variance}")

    @property
    def edges(self) -> tuple[float, float]:
        """variance · (1 ± √ratio)²."""
        return self.variance * (1 - self.ratio**0.5) ** 2, self.variance * (1 + self.ratio**0.5) ** 2

    def density(self, eigenvalues: Any) -> NDArray:
        """It integrates to min(1, 1/ratio): the other eigenvalues are zero."""
        x, (low, high) = np.asarray(eigenvalues, float), self.edges
        root = np.sqrt(((high - x) * (x - low)).clip(0))
        return root / (2 * np.pi * self.variance * self.ratio * np.where(x > 0, x, 1))

    def eigenvalue(self, spike: Any) -> NDArray:
        """Where a component of variance (1 + spike)·variance shows: (1 + s)(1 + ratio/s), or the edge if s ≤ √ratio."""
        visible = np.maximum(spike, self.ratio**0.5)
        return self.variance * (1 + visible) * (1 + self.ratio / visible)

    def spike(self, eigenvalue: Any) -> NDArray:
        """The inverse of `eigenvalue`, above the edge."""
        middle = (np.maximum(eigenvalue, self.edges[1]) / self.variance - 1 - self.ratio) / 2
        return middle + np.sqrt((middle**2 - self.ratio).clip(0))

    def overlap(self, spike: Any) -> NDArray:
        """The squared cosine between a sample component and the true one (Paul, 2007)."""
        visible = np.maximum(spike, self.ratio**0.5)
        return ((1 - self.ratio / visible**2) / (1 + self.ratio / visible)).clip(0)


@dataclass(frozen=True)
class Components:
    """The sample `eigenvalues` and `vectors` (rows), largest first, of which the first `rank` stand out from `noise`.

    For each of those, `variances` is the signal's variance without the bias that noise adds, `stderr` its error,
    and `overlaps` the expected squared cosine with the true direction.
    """

    mean: Any
    eigenvalues: Any
    vectors: Any
    noise: MarchenkoPastur
    rank: int
    variances: Any
    stderr: Any
    overlaps: Any
    converged: bool


def pca(data: Any) -> Components:
    """Fit white noise plus a few components to samples (n, variables).

    The noise variance and the rank are found together: each component that passes the Tracy-Widom bound on the
    noise's largest eigenvalue (Johnstone, 2001) is taken out of the total variance, and the bound falls.
    Constant variables hold no noise and are set aside, and repeated rows count as fewer samples.
    """
    x = as_finite(data, "the data", "samples", "variables")
    varying = varies(x)
    if len(x) < 3 or varying.sum() < 2:
        raise ValueError(f"PCA needs at least 3 samples of 2 variables that are not constant, not shape {x.shape}")
    found = spiked(x[:, varying], len(x) / copies(x))
    if _noise_is_not_white(found):
        message = (
            "the noise does not look the same in all directions, so the rank may be too high: "
            "scale the variables to equal noise, and drop those that are sums of others"
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
        found = replace(found, converged=False)
    # Each constant variable is a last component, of no variance.
    constant = np.flatnonzero(~varying)[: min(x.shape) - len(found.vectors)]
    vectors = np.zeros((len(found.vectors) + len(constant), x.shape[1]))
    vectors[: len(found.vectors), varying] = found.vectors
    vectors[len(found.vectors) + np.arange(len(constant)), constant] = 1
    whole = replace(found, mean=x.mean(0), eigenvalues=np.pad(found.eigenvalues, (0, len(constant))), vectors=vectors)
    arrays: dict[str, Any] = {
        name: like(part, data) for name, part in vars(whole).items() if isinstance(part, np.ndarray)
    }
    return replace(whole, **arrays)


def _noise_is_not_white(found: Components) -> bool:
    """Under unequal noise, most directions stand out from the quietest few, or those fall below the law's edge."""
    values, noise = found.eigenvalues, found.noise
    below_the_edge = noise.ratio < 0.25 and values[-1] < noise.edges[0] / 2 and noise.variance > 1e-10 * values[0]
    return bool(found.rank > max(len(values) / 2, 5) or (found.rank and below_the_edge))


def spiked(x: NDArray, independent: float) -> Components:
    """`pca` of arrays, for samples that are worth so many `independent` ones, and with no test of its model."""
    (count, size), mean = x.shape, x.mean(0)
    centred, freedom = torch.from_numpy(x - mean), max(round(independent), 3) - 1
    divisor = count * freedom / (freedom + 1)
    if size <= count:
        values, vectors = (part.numpy() for part in torch.linalg.eigh(centred.T @ centred / divisor))
        values, vectors = values[::-1].clip(0), vectors.T[::-1].copy()
    else:
        _, singular, vectors = (part.numpy() for part in torch.linalg.svd(centred, full_matrices=False))
        values = singular**2 / divisor
    roots = np.sqrt([freedom - 0.5, size - 0.5])
    bound = (roots.sum() ** 2 + _TRACY_WIDOM * roots.sum() * (1 / roots).sum() ** (1 / 3)) / freedom
    floor = max(values[0] * size * np.finfo(float).eps, np.finfo(float).tiny)  # Below it, eigenvalues are rounding.
    noise, converged = MarchenkoPastur(size / freedom, max(values.sum() / size, floor)), False
    for _ in range(_MOST_ROUNDS):
        rank = min(int((values > bound * noise.variance).sum()), min(size, freedom) - 1)
        spikes = noise.spike(values[:rank])
        # Each component's eigenvalue took ratio·(1 + 1/s) noise variances away from the others.
        shares = size - rank - noise.ratio * (1 + 1 / spikes).sum()
        variance = max(values[rank:].sum() / max(shares, 1), floor)
        if converged := bool(abs(variance / noise.variance - 1) < 1e-6):
            break
        noise = MarchenkoPastur(noise.ratio, variance)
    stderr = noise.variance * (1 + spikes) * np.sqrt(2 / freedom / (1 - noise.ratio / spikes**2))
    return Components(
        mean, values, vectors, noise, rank, noise.variance * spikes, stderr, noise.overlap(spikes), converged
    )
