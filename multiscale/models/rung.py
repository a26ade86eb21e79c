"""One level of the scattering model: a stationary Gibbs energy on that level's whole field."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import prod

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from estimators.feedback import BOILING, Tether
from multiscale.energies.scattering import ScatteringTerms
from multiscale.fields.spectra import resampled, wavenumbers
from multiscale.models.precision import Multiplier, Weighted
from multiscale.models.stationary import Stationary
from samplers import Energy, KineticLangevin
from samplers.energy import Whitened
from samplers.noise import Noise

DURATION = 14  # Of a chain, in units where the Gaussian part oscillates with period 2π.
# Beyond the range of the data no term is measured, and a wall of this slope and rounding holds the field.
_WALL, _WALL_FOOT = 6, 0.3
_WARMTH = 0.6  # Of the new waves at the start. Quiet regions shed surplus noise slowly, and active ones gain it fast.
_ASTRAY = 3  # Deviations beyond the range of the data.
_SWIFTEST = 3  # In deviations of a pixel. Modes that moved faster would find the terms on values too stiff.
_FARTHEST = 10
_OUTLIERS = ((0, 0.1), (0, 0.4), (-1.5, 0.1), (-1.5, 0.5), (1.5, 0.1), (1.5, 0.5), (0, 1.6), (0, 2.5))
_MOBILE = np.pi / 4  # Longer waves than this move ever more slowly: the rungs above have placed them.


@dataclass(frozen=True, eq=False)
class Rung:
    """U(x) = ½ (x − mean)ᵀ S⁻¹ (x − mean) + pixels · tether((mean terms of x − target) / spread) + wall.

    `gap` is what was left of the standardised gaps at the end of fitting.
    """

    terms: ScatteringTerms
    spectrum: NDArray
    target: Tensor
    spread: Tensor
    tether: Tether
    steps: int = 0
    gap: float = 0.0
    smallest: int = 0  # The least side of a grid that the tether can be trusted on.
    top: bool = False  # The coarsest rung, which alone moves all its waves.

    def gaps(self, x: Tensor) -> Tensor:
        """(n, k). They level off far out, which leaves the Gaussian part to make any θ a density."""
        gaps = (self.terms.means(x) - self.target) / self.spread
        return gaps * (1 + gaps.square().mean(1, keepdim=True) / _FARTHEST**2).rsqrt()

    @cached_property
    def law(self) -> Callable[[tuple[int, ...]], Stationary]:
        """The Gaussian part on a grid."""
        return lru_cache(maxsize=2)(lambda shape: Stationary(self.spectrum, shape, self.target.device))

    def __repr__(self) -> str:
        return f"{len(self.target)} terms, {DURATION * self.steps} steps, remaining gap {self.gap:.3f}"

    @property
    def mean(self) -> Tensor:
        """Of each channel, shaped to broadcast against fields."""
        return self.terms.unit.mean

    def start(self, coarse: Tensor | int, shape: tuple[int, ...], noise: Noise) -> "Chains":
        """Chains whose long waves come from `coarse`, and the rest from the Gaussian part.

        With no rung above, `coarse` is the number of fields.
        """
        count = coarse if isinstance(coarse, int) else len(coarse)
        law = self.law(shape)
        x = law.root(noise.normal(self.target.new_empty(count, len(self.mean), *shape)))
        roots, origin = law.variances.sqrt(), (0,) * len(shape)
        if isinstance(coarse, int):
            x += self.mean
        else:
            x = _WARMTH * x + resampled(coarse - _WARMTH * resampled(x, coarse.shape[2:]), shape)
        if not self.top:
            roots *= torch.from_numpy(np.minimum(wavenumbers(shape, half=True) / _MOBILE, 1) ** 3)[..., None]
        deviation = float(self.terms.unit.deviation.min())
        roots.clamp_(max=_SWIFTEST * deviation)
        # The mean stays mobile on every rung, because every term on values depends on it.
        roots[origin] = law.variances[origin].sqrt().clamp(max=deviation)
        return Chains(RungEnergy(self, law.precision), x, law.multiplier(roots), noise)


class RungEnergy(Energy):
    """A rung's energy on one grid. It keeps the gaps of its last gradient, which fitting reads."""

    def __init__(self, rung: Rung, precision: Multiplier) -> None:
        self.rung, self.precision, self.tether, self.last_gaps = rung, precision, rung.tether, rung.target

    def __call__(self, x: Tensor) -> Tensor:
        centred = x - self.rung.mean
        gaussian = (centred * self.precision(centred)).flatten(1).sum(1, dtype=torch.float64) / 2
        wall = _WALL * ((self.excess(x) ** 2 + _WALL_FOOT**2).sqrt() - _WALL_FOOT).flatten(1).double().sum(1)
        return gaussian + wall + prod(x.shape[2:]) * self.tether.energy(self.rung.gaps(x)).double()

    def gradient(self, x: Tensor) -> Tensor:
        with torch.enable_grad():
            leaf = x.detach().requires_grad_()
            gaps = self.rung.gaps(leaf)
        self.last_gaps = now = gaps.detach()
        weights = prod(x.shape[2:]) * (self.tether.theta + self.tether.pull(now))
        excess = self.excess(x)
        wall = _WALL * excess * (excess**2 + _WALL_FOOT**2).rsqrt() / self.rung.terms.unit.deviation
        return torch.autograd.grad(gaps, leaf, weights)[0] + self.precision(x - self.rung.mean) + wall

    def excess(self, x: Tensor) -> Tensor:
        """How far each value is beyond the range of the data, in deviations."""
        terms = self.rung.terms
        return (x - x.clamp(terms.unit.least, terms.unit.most)) / terms.unit.deviation


class Chains:
    """Kinetic Langevin chains on a rung."""

    def __init__(self, energy: RungEnergy, x: Tensor, preconditioner: Multiplier, noise: Noise) -> None:
        self.energy, self.noise = energy, noise
        self.target = Whitened(energy, x, Weighted(None, preconditioner))
        self.z = torch.zeros_like(x)
        self.momentum: Tensor | None = None

    @property
    def fields(self) -> Tensor:
        """Where the chains are."""
        return self.target.position(self.z)

    def advance(self, tether: Tether | None, steps: int) -> tuple[Tensor, Tensor]:
        """Move on for a unit of time. Returns the mean gap, and the mean squared momentum."""
        self.energy.tether = tether or self.energy.tether
        kernel = KineticLangevin(step_size=1 / steps, steps=steps, friction=1.0)
        self.z, self.momentum = kernel.advance(self.target, self.z, self.momentum, self.noise)
        return self.energy.last_gaps.mean(0), self.momentum.square().mean()

    def sound(self) -> Tensor:
        """For each chain, whether it has neither overheated nor left the range of the data."""
        assert self.momentum is not None
        heat, astray = self.momentum.flatten(1).square().mean(1), self.energy.excess(self.fields).flatten(1).abs()
        return (heat < BOILING + 8 / astray.shape[1] ** 0.5) & (astray.amax(1) < _ASTRAY)

    def outliers(self) -> Tensor:
        """How the gaps change if the fields are made much flatter or rougher, about low or high values."""
        rung, x = self.energy.rung, self.fields
        deviation = rung.terms.unit.deviation
        variants = (rung.mean + shift * deviation + factor * (x - rung.mean) for shift, factor in _OUTLIERS)
        return torch.stack([rung.gaps(variant).mean(0) for variant in variants]) - rung.gaps(x).mean(0)

    def gram(self) -> Tensor:
        """The Gram matrix of the gaps' whitened gradients, for each pixel."""
        with torch.enable_grad():
            x = self.fields.requires_grad_()
            # Each part's own graph is a fraction of the whole, so they are differentiated one by one.
            sums = [total for part in self.energy.rung.terms.parts(x) for total in part.sum(0)]
        slopes = (torch.autograd.grad(total, x, retain_graph=True)[0] for total in sums)
        jacobian = torch.stack([self.target.preconditioner.adjoint(slope).flatten() for slope in slopes])
        jacobian /= self.energy.rung.spread[:, None]
        return jacobian @ jacobian.T / x[:, 0].numel()
