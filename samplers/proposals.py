"""Laws that can be drawn from directly, and whose density is known."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.special import logsumexp
from torch import Tensor

from samplers.energy import as_energy
from samplers.runtime.arrays import as_array, as_finite, as_floating, like, require_double
from samplers.runtime.noise import Noise, Seed

_CELLS = 2**15
_REFINEMENTS = 3
_NEAREST, _FARTHEST = 1e-9, 1e9  # How near to 0 or a finite end, and how far, an infinite support is searched.


class Proposal(Protocol):
    """Exact draws and their normalised density. SciPy's and torch's distributions are accepted as they are.

    So is anything whose `as_proposal()` gives one.
    """

    def sample(self, count: int, seed: Seed = None) -> Any:
        """Draws (count, *event)."""

    def log_prob(self, x: Any) -> Any:
        """log q(x) for a batch."""


def propose(proposal: Any, count: int, noise: Noise) -> tuple[Any, Tensor]:
    """`count` draws in the proposal's own type, and log q of each."""
    if count < 1:
        raise ValueError(f"count must be at least 1, not {count}")
    if hasattr(proposal, "as_proposal"):
        proposal = proposal.as_proposal()
    if isinstance(proposal, torch.distributions.Distribution):
        with torch.random.fork_rng():  # These know only the global generator.
            torch.manual_seed(int(noise.host.integers(2**62)))
            draws = proposal.sample((count,))
    elif hasattr(proposal, "rvs"):
        draws = proposal.rvs(size=max(count, 2), random_state=noise.host)[:count]
    elif hasattr(proposal, "log_prob"):
        draws = proposal.sample(count, noise.host)
    else:
        raise TypeError(
            f"the proposal must be a SciPy or torch distribution, or have sample and log_prob: {proposal!r}"
        )
    if isinstance(draws, Tensor):
        require_double(draws.device, "weighting draws")
    density = next(getattr(proposal, name) for name in ("log_prob", "logpdf", "logpmf") if hasattr(proposal, name))
    return draws, as_floating(density(draws)).reshape(count, -1).double().sum(1)


@dataclass(frozen=True)
class InverseTransform:
    """A law on the line that is constant on each cell between `edges`, drawn by inverting its distribution function.

    `log_heights` need not be normalised. `from_table` and `from_energy` make one.
    """

    edges: NDArray
    log_heights: NDArray

    @classmethod
    def from_table(cls, points: Any, density: Any) -> "InverseTransform":
        """The density that joins the tabulated values by straight lines, in any normalisation."""
        x, y = as_finite(points, "points", "points"), as_finite(density, "density", "points")
        if len(x) != len(y) or len(x) < 2 or (np.diff(x) <= 0).any() or y.min() < 0 or not y.any():
            raise ValueError("need two or more rising points, and at each a density that is not negative, nor all zero")
        edges = np.interp(np.linspace(0, len(x) - 1, (len(x) - 1) * -(-_CELLS // len(x)) + 1), np.arange(len(x)), x)
        with np.errstate(divide="ignore"):
            return cls(edges, np.log(np.interp(edges[:-1] + np.diff(edges) / 2, x, y)))

    @classmethod
    def from_energy(
        cls, energy: Callable[[Tensor], Tensor], support: tuple[float, float] = (-np.inf, np.inf)
    ) -> "InverseTransform":
        """exp(−energy), which maps a tensor (n,) to (n,), on a grid that is refined wherever the mass turns out to be.

        The first grid has 32,768 cells; on an infinite support they are each about 0.1% of their distance from zero,
        or from the finite end. A second peak that is much narrower than its cell can be missed.
        """
        (low, high), function = map(float, support), as_energy(energy)
        if not low < high:
            raise ValueError(f"the support must be a range (low, high), not {support}")
        edges = np.linspace(0, 1, _CELLS + 1)
        reach = np.r_[0, np.geomspace(_NEAREST, _FARTHEST, _CELLS)]
        if np.isfinite([low, high]).all():
            edges = low + (high - low) * edges
        else:
            ends = [end for end in (low, high) if np.isfinite(end)] or [0]
            edges = np.unique((ends[0] + np.r_[-reach, reach]).clip(low, high))
        for _ in range(_REFINEMENTS + 1):
            with torch.no_grad():
                values = function(torch.from_numpy(edges[:-1] + np.diff(edges) / 2)).numpy()
            law = cls(edges, np.nan_to_num(-values, nan=-np.inf, posinf=np.inf, neginf=-np.inf))
            if not np.isfinite(law.log_heights.max()):
                raise ValueError("the energy must be finite somewhere on the support, and never −inf")
            edges = np.union1d(edges, law.quantile(np.linspace(0, 1, _CELLS // 2)))
            edges = edges[np.r_[True, np.diff(edges) > 16 * np.spacing(np.abs(edges[1:]))]]
        far = np.abs(law.quantile(np.array([1e-6, 1 - 1e-6])))[np.isinf([low, high])]
        if (far > _FARTHEST / 2).any():
            raise ValueError(
                f"exp(−energy) has mass out to {_FARTHEST:g}, so it may be no density: give a finite support"
            )
        return law

    @cached_property
    def log_z(self) -> float:
        """The logarithm of the integral of the heights."""
        return float(logsumexp(self.log_heights + np.log(np.diff(self.edges))))

    @cached_property
    def masses(self) -> NDArray:
        """The probability of each cell."""
        return np.exp(self.log_heights - self.log_z) * np.diff(self.edges)

    @property
    def centres(self) -> NDArray:
        """The middle of each cell."""
        return self.edges[:-1] + np.diff(self.edges) / 2

    def quantile(self, levels: Any) -> Any:
        """The inverse of the distribution function."""
        below = np.r_[0, self.masses.cumsum()]
        u = (as_array(levels) * below[-1]).clip(np.finfo(float).tiny, below[-1])
        cell = np.searchsorted(below, u) - 1
        return like(self.edges[cell] + (u - below[cell]) / np.diff(below)[cell] * np.diff(self.edges)[cell], levels)

    def sample(self, count: int, seed: Seed = None) -> NDArray:
        """Draws (count,)."""
        return self.quantile(np.random.default_rng(seed).random(count))

    def log_prob(self, x: Any) -> Any:
        """The normalised log-density."""
        heights = np.r_[-np.inf, self.log_heights - self.log_z, -np.inf]
        return like(heights[np.searchsorted(self.edges, as_array(x))], x)

    def tilted(self, mean: float) -> "InverseTransform":
        """The law ∝ exp(θx)·q(x) that has this mean: the proposal for rare events near there (Siegmund, 1976)."""
        inside = self.centres[np.isfinite(self.log_heights)]
        if not inside[0] < mean < inside[-1]:
            raise ValueError(f"the mean must be inside the support, from {inside[0]:g} to {inside[-1]:g}, not {mean}")

        def tilt(theta: float) -> "InverseTransform":
            return InverseTransform(self.edges, self.log_heights + np.sinh(theta) * (self.centres - mean) / _FARTHEST)

        return tilt(brentq(lambda theta: (law := tilt(theta)).masses @ law.centres - mean, -60, 60))
