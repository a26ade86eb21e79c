"""The driver: warm up, draw, and say how it went."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from samplers.diagnostics import effective_sample_size, r_hat
from samplers.energy import Energy, as_energy
from samplers.kernels.base import DivergenceError, Kernel
from samplers.kernels.hmc import HMC
from samplers.kernels.metropolis import MetropolisHastings
from samplers.noise import Noise, Seed
from samplers.progress import progress_bar
from samplers.warmup import warm_up

_FEWEST_TUNING_STEPS = 10
_FEWEST_JUDGED_DRAWS = 100
_UNMIXED_R_HAT = 1.2


class ConvergenceWarning(UserWarning):
    """A result came back, but it should not be trusted as it is."""


@dataclass(frozen=True)
class Chains:
    """Draws (chain, draw, *event) and their diagnostics, as arrays or tensors like the start.

    For each chain, `acceptance` is the mean probability of accepting after warm-up, and `invalid`
    counts the proposals rejected for an infinite or NaN energy. `kernel` holds the step that was used.
    """

    kernel: Kernel
    draws: Any
    acceptance: Any
    invalid: Any

    @cached_property
    def ess(self) -> Any:
        """Effective sample size of each coordinate, over all chains."""
        return effective_sample_size(self.draws)

    @cached_property
    def r_hat(self) -> Any:
        """Split R-hat of each coordinate."""
        return r_hat(self.draws)


def as_tensor(values: Any) -> Tensor:
    """A tensor outside any graph. Arrays are copied, so byte order, strides and write flags do not matter."""
    if isinstance(values, Tensor):
        return values.detach()
    if np.ma.is_masked(values):
        raise ValueError(f"{np.ma.count_masked(values)} values are masked: drop or fill them first")
    values = np.asarray(values)
    return torch.from_numpy(values.astype(values.dtype.newbyteorder("="), order="C"))


def sample(
    energy: Callable[[Tensor], Tensor],
    start: Any,
    draws: int = 1000,
    warmup: int = 500,
    *,
    kernel: Kernel | None = None,
    thin: int = 1,
    seed: Seed = None,
    progress: bool | None = None,
) -> Chains:
    """Run one chain on exp(−energy) from each row of `start`, which has shape (chain, *event).

    `energy` maps a tensor (chain, *event) to (chain,). The default kernel is `HMC()`. After `warmup`
    steps, one step in `thin` is kept. Chains that stick or disagree give a `ConvergenceWarning`;
    an unadjusted chain that blows up raises `DivergenceError`.
    """
    kernel = HMC() if kernel is None else kernel
    if not isinstance(kernel, Kernel):
        raise TypeError(f"kernel must be an instance such as samplers.MALA(), not {kernel!r}")
    if draws < 1 or thin < 1 or warmup < 0:
        raise ValueError(f"need draws ≥ 1, thin ≥ 1 and warmup ≥ 0, not {draws}, {thin} and {warmup}")
    if kernel.step_size is None and warmup < _FEWEST_TUNING_STEPS:
        raise ValueError(f"tuning needs warmup ≥ {_FEWEST_TUNING_STEPS}: raise it, or give the kernel a step_size")
    target, x, noise = as_energy(energy), as_tensor(start), Noise(seed)
    if not x.is_floating_point() and not isinstance(kernel, MetropolisHastings):
        x = x.double()
    with torch.no_grad(), progress_bar(warmup + draws * thin, "sampling", progress) as bar:
        _check_start(target, x, kernel.tuner())
        position: Callable[[Tensor], Tensor] = torch.clone
        if kernel.step_size is None:
            target, kernel = warm_up(target, x, kernel, warmup, noise, bar.update)
            position, x, warmup = target.position, torch.zeros_like(x), 0
        state = kernel.start(target, x)
        kept = x.new_empty(len(x), draws, *x.shape[1:])
        acceptance, invalid = torch.zeros_like(state.value), torch.zeros_like(state.value, dtype=torch.long)
        for step in range(-warmup, draws * thin):
            state, transition = kernel.step(target, state, noise)
            if step >= 0 or not kernel.adjusted:
                invalid += transition.invalid
            if step >= 0:
                acceptance += transition.acceptance / (draws * thin)
                if (step + 1) % thin == 0:
                    kept[:, step // thin] = position(state.position)
            bar.update()
    results = (part if isinstance(start, Tensor) else part.numpy() for part in (kept, acceptance, invalid))
    chains = Chains(kernel, *results)
    _judge(chains, draws * thin)
    return chains


def _check_start(energy: Energy, x: Tensor, kernel: Kernel) -> None:
    if x.ndim == 0 or x.numel() == 0:
        raise ValueError(f"start must have shape (chain, *event) and hold values, not {tuple(x.shape)}")
    state = kernel.start(energy, x)
    for name, values in (("start", x), ("energy at the start", state.value), ("gradient", state.gradient)):
        if values is not None and not values.isfinite().all():
            bad = (~values.isfinite()).reshape(len(x), -1).any(1).nonzero()
            raise ValueError(
                f"the {name} is NaN or infinite for {len(bad)} of {len(x)} chains, first chain {int(bad[0])}: "
                "start every chain inside the support"
            )


def _judge(chains: Chains, steps: int) -> None:
    count, draws = chains.draws.shape[:2]
    if not chains.kernel.adjusted and chains.invalid.any():
        raise DivergenceError(
            f"{int((chains.invalid > 0).sum())} of {count} chains diverged or left the support: "
            "lower step_size, or use a kernel with a Metropolis test, such as MALA or HMC"
        )
    if stuck := int((chains.acceptance * steps < min(0.5, steps / 1000)).sum()):
        message = f"{stuck} of {count} chains never moved: lower the step, or lengthen the warm-up"
    elif draws >= _FEWEST_JUDGED_DRAWS and (worst := float(chains.r_hat.max())) > _UNMIXED_R_HAT:
        message = f"the chains have not mixed (R-hat up to {worst:.2f}): run them for longer"
    else:
        return
    warnings.warn(message, ConvergenceWarning, stacklevel=3)
