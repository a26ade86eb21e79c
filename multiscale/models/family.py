"""One scale's conditional law as an exponential family, with fast exact statistics."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from estimators import Batch, Family
from estimators.family import Move
from multiscale.energies.conditional import LocalField, fast_features, synthesis
from multiscale.energies.local import LocalTerms
from multiscale.models.dynamics import Dynamics, details_at
from multiscale.models.precision import detail_precision
from multiscale.wavelets import Filters, split
from samplers import Energy, Kernel
from samplers.cpu import thread_map
from samplers.noise import Noise
from samplers.warmup import stiffness

_MOVE_TIME = 5  # In units of 1 / rate.
_FINER_STEP = 0.35  # The bias of unadjusted chains, which would pass into θ, falls as the step squared.
_MOST_STEPS_A_MOVE = 200
_GRADIENT_VALUES = 2**19
_TAIL = 0.05
_SOFTEST_MODE = 1e-8
_SOFTEST_TAIL = 0.1


class ScaleFamily(Family):
    """p(details | coarse) ∝ exp(−θ·Φ(merge(coarse, details))), on `Patches`.

    `occupancy` is the share of pixels in each interval of the potential; `grid` the patches' window.
    """

    def __init__(self, terms: LocalTerms, filters: Filters, occupancies: list[Tensor], grid: tuple[int, ...], convex: bool) -> None:
        self.terms, self.filters, self.grid = terms, filters, grid
        self.occupancies, self.convex = occupancies, convex

    def features(self, x: Tensor, context: Any) -> Tensor:
        return fast_features(self.terms, synthesis(context[0], x, self.filters))

    def energy(self, theta: Tensor, context: Any) -> Energy:
        return LocalField(self.terms, theta, self.filters).given(context[0])

    def score_statistics(self, x: Tensor, context: Any) -> tuple[Tensor, Tensor]:
        coarse, free = context
        fields = synthesis(coarse, x, self.filters)
        size = max(1, _GRADIENT_VALUES // (fields[0].numel() * len(self.terms)))
        grams = [self._gram(*part) for part in zip(fields.split(size), free.split(size), strict=True)]
        return torch.cat(grams), self._laplacian(fields, free)

    def _gram(self, fields: Tensor, free: Tensor) -> Tensor:
        slopes = split(self.terms.feature_gradients(fields), self.filters, self.terms.ndim)[1]
        slopes = slopes.mul_(free[:, None, None]).flatten(2).double()
        return slopes @ slopes.mT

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
        impulses[:, :, *(0,) * self.terms.ndim] = torch.eye(bands)
        wavelets = self._fields_of(impulses)
        couplings = 2 * fast_features(self.terms, wavelets).sum(0)[: len(self.terms.offsets)]
        return couplings, [torch.fft.rfftn(y.square().sum(0)) for y in self.terms.responses(wavelets)]

    def _fields_of(self, details: Tensor) -> Tensor:
        return synthesis(torch.zeros_like(details[:, 0]), details, self.filters)

    @cached_property
    def _precisions(self) -> Tensor:
        """The detail precision of each of the terms' Hessians: (hessian, frequency, band, band)."""
        return torch.stack([detail_precision(h, self.filters, self.grid) for h in self.terms.hessians])

    def violations(self, theta: Tensor) -> Tensor:
        """Demands that the energy be convex on average, and not much softer where its potentials are least so."""
        terms, device, theta = self.terms, theta.device, theta.cpu()
        # Each matrix maps θ to the factors of `terms.hessians`.
        mean = torch.eye(len(terms.hessians), len(terms), dtype=torch.float64)
        mean[len(terms.offsets) :] = 0
        least = mean.clone()
        for f, (potential, part) in enumerate(zip(terms.potentials, terms.slices, strict=True)):
            occupancy, curvature = self.occupancies[f], potential.curvature(theta[part])
            if f == 0 and not self.convex:
                below = occupancy.cumsum(0)
                bulk = (below > _TAIL) & (below - occupancy < 1 - _TAIL)
                bulk[[0, -1]] = False
                curvature = curvature.masked_fill(bulk, torch.inf)
            mean[len(terms.offsets) + f, part] = occupancy[potential.fitted]
            least[len(terms.offsets) + f, part] = (torch.tensor(potential.fitted) == curvature.argmin()).double()
        precisions = self._precisions
        trace = precisions.diagonal(dim1=-2, dim2=-1).real.mean((1, 2)) @ mean
        identity = torch.zeros_like(mean)
        identity[len(terms.offsets)] = trace
        cuts = []
        for matrix, margin in ((mean, identity * _SOFTEST_MODE), (least, mean * _SOFTEST_TAIL)):
            # Half the margin is tolerated, so that a few cuts are enough.
            factors = ((matrix - margin / 2) @ theta).to(precisions.dtype)
            values, vectors = torch.linalg.eigh(torch.tensordot(factors, precisions, 1))
            worst = values[:, 0].argsort()[: int((values[:, 0] < 0).sum())]
            worst = worst[:: max(1, len(worst) // 16)]
            modes = vectors[worst, :, 0]
            cuts.append(torch.einsum("ma,hmab,mb->mh", modes.conj(), precisions[:, worst], modes).real @ (matrix - margin))
        return torch.cat(cuts).to(device)

    def dynamics(self, theta: Tensor) -> Dynamics:
        """How chains move at these parameters."""
        return Dynamics(LocalField(self.terms, theta, self.filters), self.terms.mean_curvatures(theta, self.occupancies), self.grid)

    def mover(self, theta: Tensor, chains: Batch, noise: Noise, kernel: Kernel | None) -> Move:
        dynamics = self.dynamics(theta)
        step_size = _FINER_STEP * dynamics.step_size
        if dynamics.spectral and not chains.context[1].all():
            # Frozen details spoil the bound on the curvature, so it is measured.
            curvature = float(stiffness(*dynamics.target(chains.x, *chains.context), noise).max())
            step_size = min(step_size, curvature**-0.5)
        steps = min(math.ceil(_MOVE_TIME / (dynamics.rate * step_size)), _MOST_STEPS_A_MOVE)

        def move(batch: Batch, noise: Noise) -> Tensor:
            target, start = dynamics.target(batch.x, *batch.context)
            return details_at(target, dynamics.kernel(steps, step_size).advance(target, start, None, noise)[0])

        return move

    def map(self, function: Callable, items: Sequence) -> Any:
        return thread_map(function, items)
