"""One scale's conditional law as an exponential family, with fast exact statistics."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from estimators import Batch, Family
from estimators.family import Move
from multiscale.models.local.constraints import Constraints
from multiscale.models.local.dynamics import Dynamics
from multiscale.models.local.energy import LocalField, analysis, fast_features, synthesis
from multiscale.models.local.settings import LocalSettings
from multiscale.models.local.terms import LocalTerms
from multiscale.wavelets import Filters
from multiscale.wavelets.step import merge_by_definition
from samplers import Energy, Kernel, KineticLangevin
from samplers.runtime.jobs import job_map
from samplers.runtime.noise import Noise
from samplers.warmup import stiffness


@dataclass(frozen=True, eq=False)
class ScaleFamily(Family):
    """p(details | coarse) ∝ exp(−θ·Φ(merge(coarse, details))), on `Patches`."""

    terms: LocalTerms
    filters: Filters
    occupancies: list[Tensor]  # For each potential, the share of the pixels in each interval.
    grid: tuple[int, ...]  # The patches' window.
    softest: float  # The least precision that a mode of the details may have.
    convex: bool  # If not, the bulk of the pixel potential may have several wells.
    settings: LocalSettings
    gram_dtype: torch.dtype = torch.float64  # Single precision serves a well-conditioned scale.

    ridge = 1e-12  # On very smooth fields, the couplings are dependent to within rounding.

    def features(self, x: Tensor, context: Any) -> Tensor:
        return fast_features(self.terms, synthesis(context[0], x, self.filters))

    def energy(self, theta: Tensor, context: Any) -> Energy:
        return LocalField(self.terms, theta, self.filters).given(context[0])

    def score_statistics(self, x: Tensor, context: Any) -> tuple[Tensor, Tensor]:
        coarse, free = context
        fields = synthesis(coarse, x, self.filters)
        size = max(1, self.settings.gradient_values // (fields[0].numel() * len(self.terms)))
        grams = [self._gram(*part) for part in zip(fields.split(size), free.split(size), strict=True)]
        return torch.cat(grams), self._laplacian(fields, free)

    def _gram(self, fields: Tensor, free: Tensor) -> Tensor:
        slopes = analysis(self.terms.feature_gradients(fields), self.filters, self.terms.ndim)[1]
        slopes = (slopes if free.all() else slopes.mul_(free[:, None, None])).flatten(2).to(self.gram_dtype)
        return (slopes @ slopes.mT).double()

    def _laplacian(self, fields: Tensor, free: Tensor) -> Tensor:
        """Σ ψᵀ ∇²Φ ψ over the free wavelets ψ: a constant for a coupling, Σ (Fψ)² φ''(Fx) for a spline."""
        terms, shape = self.terms, fields.shape[1:]
        couplings, footprints = self._wavelet_sums
        positions = torch.zeros_like(fields)
        positions[:, *(slice(None, None, 2),) * terms.ndim] = free
        spectrum = torch.fft.rfftn(positions, shape)
        parts = [free.flatten(1).sum(1, keepdim=True, dtype=torch.float64) * couplings.to(free.device)]
        for potential, response, footprint in zip(terms.potentials, terms.responses(fields), footprints, strict=True):
            weights = torch.fft.irfftn(spectrum * footprint.to(spectrum), shape)
            parts.append(potential.totals(response, weights)[:, potential.fitted])
        return torch.cat(parts, 1)

    @cached_property
    def _wavelet_sums(self) -> tuple[Tensor, list[Tensor]]:
        """Over the wavelets at the origin: Σ ψᵀ ∇²Φ ψ for each coupling, and the spectrum of each Σ (Fψ)²."""
        bands = 2**self.terms.ndim - 1
        impulses = torch.zeros(bands, bands, *self.grid, dtype=torch.float64)
        impulses.flatten(2)[:, :, 0] = torch.eye(bands)
        # These need double precision, and are too few to repay compiling kernels for it.
        wavelets = merge_by_definition(torch.zeros_like(impulses[:, 0]), impulses, self.filters, self.terms.ndim)
        couplings = 2 * self.terms.features(wavelets).sum(0)[: len(self.terms.offsets)]
        return couplings, [torch.fft.rfftn(y.square().sum(0)) for y in self.terms.responses(wavelets)]

    @cached_property
    def _constraints(self) -> Constraints:
        return Constraints(
            self.terms, self.filters, self.occupancies, self.grid, self.softest, self.convex, self.settings
        )

    def violations(self, theta: Tensor) -> Tensor:
        return self._constraints.violations(theta.cpu()).to(theta.device)

    def dynamics(self, theta: Tensor) -> Dynamics:
        """How chains move at these parameters."""
        curvatures = self.terms.mean_curvatures(theta, self.occupancies)
        return Dynamics(LocalField(self.terms, theta, self.filters), curvatures, self.grid, self.settings)

    def mover(self, theta: Tensor, chains: Batch, noise: Noise, kernel: Kernel | None) -> Move:
        dynamics, settings = self.dynamics(theta), self.settings
        step_size = dynamics.step_size * (settings.fitting_step**0.5 if self.convex else settings.fitting_step)
        coarse, free = chains.context
        if dynamics.spectral and not free.all():
            # Frozen details spoil the bound on the curvature, so it is measured.
            pilot = dynamics.chains(chains.x, coarse, noise, free)
            step_size = min(step_size, float(stiffness(pilot.target, pilot.z, noise).max()) ** -0.5)
        steps = min(math.ceil(settings.move_time / (dynamics.rate * step_size)), settings.longest_move)
        friction = dynamics.rate * (1.0 if self.convex else 0.4)
        kinetic = KineticLangevin(step_size=step_size, steps=steps, friction=friction)

        def move(batch: Batch, noise: Noise) -> Tensor:
            coarse, free = batch.context
            moving = dynamics.chains(batch.x, coarse, noise, free)
            moving.advance(kinetic)
            return moving.position

        return move

    def map(self, function: Callable, items: Sequence) -> Any:
        return job_map(function, items)
