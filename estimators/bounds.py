"""Bounds on the constants that govern mixing, and the efficiency of score matching.

They are the least C with Var f ≤ C·E|∇f|² (Poincaré), and with Ent f² ≤ 2C·E|∇f|² (log-Sobolev). For a Gaussian
both are its largest variance.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from estimators.family import Batch
from estimators.kinks import kinked
from samplers.energy import Energy, as_energy, per_chain
from samplers.runtime.arrays import as_floating
from samplers.runtime.noise import Noise, Seed
from samplers.runtime.subsets import evenly

_MOST_POINTS = 256
_LANCZOS_STEPS = 40
_FEWEST_EFFECTIVE = 50


class Bounds(NamedTuple):
    """(lower, upper) for each constant, and the least `curvature` of the energy that was found."""

    poincare: tuple[float, float]
    log_sobolev: tuple[float, float]
    curvature: float


def functional_bounds(energy: Callable[[Tensor], Tensor], samples: Any, *, seed: Seed = None) -> Bounds:
    """Bounds for exp(−energy), from its samples (n, *event).

    The lower ones test a linear function along the widest direction. The upper one is 1 / (the least eigenvalue of the
    Hessian) (Bakry and Émery, 1985), and is infinite where that is not positive, or the energy has a kink. The Hessian
    is searched at 256 of the samples, so it misses a barrier that none of them lies on.
    """
    x = as_floating(samples)
    if not x.ndim or len(x) < 8 or not x.isfinite().all():
        raise ValueError("need 8 or more finite samples (n, *event)")
    points = x[evenly(len(x), _MOST_POINTS)]
    target = as_energy(energy)
    curvature = least_curvature(target, points, float(x.std(0).mean()), Noise(seed))
    if curvature > 0 and target.uses_autograd and kinked(lambda x, _: target(x)[:, None], Batch(points)):
        curvature = 0.0
    return bounds_from(x, curvature)


def bounds_from(samples: Tensor, curvature: float) -> Bounds:
    """Half of the samples choose the direction and half measure it, since noise inflates a largest eigenvalue."""
    x = samples.reshape(len(samples), -1).double()
    first, second = (half - half.mean(0) for half in x.tensor_split(2))
    along = second @ torch.linalg.svd(first, full_matrices=False).Vh[0]
    variance = float(along.var())
    # Herbst's argument: log E exp(λf) ≤ C·λ²/2. Only rates that the samples can measure are used.
    rates = along.new_tensor([-2, -1.5, -1, -0.5, 0.5, 1, 1.5, 2]) / math.sqrt(variance or 1)
    exponents = rates[:, None] * along
    measured = 1 / exponents.softmax(1).square().sum(1) > _FEWEST_EFFECTIVE
    proxy = float((2 * (exponents.logsumexp(1) - math.log(len(along))) / rates**2 * measured).max())
    upper = 1 / curvature if curvature > 0 else math.inf
    return Bounds((variance, upper), (max(variance, proxy), upper), curvature)


def least_curvature(energy: Energy, x: Tensor, spread: float, noise: Noise) -> float:
    """The least eigenvalue of the Hessian over a batch, by Lanczos' method on differences of the gradient."""
    probe = spread * x[0].numel() ** 0.5 * torch.finfo(x.dtype).eps ** (1 / 3)
    basis, images = x.new_zeros(len(x), 0, x[0].numel(), dtype=torch.float64), []
    vector = noise.normal(x).reshape(len(x), -1).double()
    for _ in range(min(_LANCZOS_STEPS, vector.shape[1])):
        # A trace of noise restarts a search that has run out of directions.
        vector = vector + 1e-9 * per_chain(vector.norm(dim=1) + 1e-100, vector) * noise.normal(vector)
        for _ in range(2):
            vector = vector - (vector[:, None] @ basis.mT @ basis)[:, 0]
        basis = torch.cat([basis, (vector / vector.norm(dim=1, keepdim=True))[:, None]], 1)
        shift = (probe * basis[:, -1]).to(x).view(x.shape)
        vector = (energy.gradient(x + shift) - energy.gradient(x - shift)).reshape(len(x), -1).double() / (2 * probe)
        images.append(vector)
    projected = basis @ torch.stack(images, 2)
    return float(torch.linalg.eigvalsh((projected + projected.mT)[projected.isfinite().all(2).all(1)] / 2).min())
