"""Annealed importance sampling (Neal, arXiv:physics/9803008): the normalising constant, with an error bar."""

import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from samplers.complaints import ConvergenceWarning
from samplers.direct import Weighted, weighted
from samplers.energy import Blend, Energy, Whitened, as_energy
from samplers.kernels.base import Kernel
from samplers.kernels.hmc import HMC
from samplers.kernels.spins import BinaryField
from samplers.run import default_kernel, sample
from samplers.runtime.arrays import as_tensor, like
from samplers.runtime.noise import Noise, Seed
from samplers.runtime.progress import progress_bar
from samplers.scaling import Scaling
from samplers.warmup import warm_up

_PILOT_CHAINS = 64
_PILOT_STEPS = 200
_DRAWS_A_DIMENSION = 100  # For a dense reference.
_MOST_LEAPS = 24


def shares(stages: int) -> list[float]:
    """From 0 to 1, slowly at both ends, where the law changes fastest."""
    return [math.sin(math.pi / 2 * stage / stages) ** 2 for stage in range(stages + 1)]


def anneal(
    path: Callable[[float], Energy], x: Tensor, kernel: Kernel, stages: int, noise: Noise
) -> Iterator[tuple[Tensor, Tensor]]:
    """Carry exact draws of path(0) to path(1). After each stage: the positions, and the log-weights for Z₁/Z₀."""
    value, log_weights = path(0)(x), x.new_zeros(len(x), dtype=torch.float64)
    for share in shares(stages)[1:]:
        state = kernel.start(energy := path(share), x)
        log_weights = (log_weights + value - state.value).nan_to_num(-torch.inf, torch.inf, -torch.inf)
        x, value = kernel.step(energy, state, noise)[0][:2]
        yield x, log_weights


def annealed_importance(
    energy: Callable[[Tensor], Tensor],
    start: Any,
    count: int = 256,
    stages: int = 500,
    *,
    kernel: Kernel | None = None,
    seed: Seed = None,
    progress: bool | None = None,
) -> Weighted:
    """`count` weighted draws of exp(−energy), whose `log_z` is the logarithm of its integral.

    Particles move to the target, in `stages` steps of `kernel`, from a law whose integral is known. For a `BinaryField`
    that is fair coins. Otherwise it is the Gaussian that covers a pilot run from `start` (chain, *event): put a start
    in every mode that you know of.
    """
    if count < 2 or stages < 1:
        raise ValueError(f"need count ≥ 2 and stages ≥ 1, not {count} and {stages}")
    target, x, noise = as_energy(energy), as_tensor(start), Noise(seed)
    kernel = kernel or default_kernel(target)
    if not kernel.adjusted or (kernel.discrete and not isinstance(target, BinaryField)):
        raise ValueError("annealing needs a tunable kernel with a Metropolis test, such as HMC, or a BinaryField")
    position: Callable[[Tensor], Tensor] = torch.clone
    path: Callable[[float], Energy]
    with torch.no_grad(), progress_bar(stages, "annealing", progress) as bar:
        if isinstance(target, BinaryField):
            z = x.new_tensor(noise.host.choice([-1, 1], (count, *x.shape[1:])))
            log_z = target.sites * math.log(2)
            path = partial(_cooled, target)
        else:
            whitened, log_z, kernel = _reference(target, x, kernel, noise)
            z, position = noise.normal(whitened.origin.expand(count, *x.shape[1:])), whitened.position
            path = partial(Blend, whitened)
        for latest in anneal(path, z, kernel, stages, noise):
            z, log_weights = latest
            bar.update()
    return weighted(like(position(z), start), log_weights + log_z, "add stages")


def _cooled(field: BinaryField, share: float) -> Energy:
    return field.tempered(torch.tensor(share, dtype=torch.float64))


def _reference(energy: Energy, start: Tensor, kernel: Kernel, noise: Noise) -> tuple[Whitened, float, Kernel]:
    """The energy in coordinates where a pilot run is a unit Gaussian, that Gaussian's log Z, and a kernel for them."""
    if start.ndim and 0 < len(start) < _PILOT_CHAINS:
        start = torch.cat([start] * -(-_PILOT_CHAINS // len(start)))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # Chains that stay in their own modes still outline them.
        pilot = sample(energy, start, _PILOT_STEPS // 2, _PILOT_STEPS, kernel=kernel, seed=noise.host, progress=False)
    draws, last = pilot.draws.flatten(0, 1), pilot.draws[:, -1]
    (scale, mean), size, mixing = torch.std_mean(draws, 0), draws[0].numel(), None
    if not (scale > 0).all():
        raise ValueError("the pilot chains never moved in some coordinates: check the energy, or change the kernel")
    flat = ((draws - mean) / scale).reshape(len(draws), -1)
    z = ((last - mean) / scale).reshape(len(last), -1)
    if 1 < size <= len(draws) / _DRAWS_A_DIMENSION:
        mixing = torch.linalg.cholesky(flat.T.double().cov() + 1e-6 * torch.eye(size, device=flat.device)).to(flat)
        z = torch.linalg.solve_triangular(mixing.T, z, upper=True, left=False)
    log_z = float(scale.double().log().sum() + (0 if mixing is None else mixing.diagonal().double().log().sum()))
    whitened = Whitened(energy, mean[None], Scaling(scale, mixing))
    tuned = warm_up(whitened, z.view(last.shape), replace(kernel, step_size=None), 60, noise, precondition=False)[1]
    tuned = replace(tuned, step_size=float(torch.as_tensor(tuned.size).quantile(0.25)))
    if isinstance(tuned, HMC) and tuned.steps is None:
        tuned = replace(tuned, steps=min(math.ceil(1.5 / tuned.size), _MOST_LEAPS))
    return whitened, log_z + size / 2 * math.log(2 * math.pi), tuned
