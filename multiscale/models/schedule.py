"""How long a scale's chains run: measured, by the time that they take to forget their state."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from multiscale.models.dynamics import Dynamics, details_at
from multiscale.models.scale import Refinement
from samplers import HMC, MALA, DivergenceError, Kernel, KineticLangevin, Langevin
from samplers.energy import Whitened
from samplers.mixing import forgetting, steps_to_forget
from samplers.noise import Noise
from samplers.warmup import Scaling, warm_up

KERNELS = {"langevin": Langevin, "mala": MALA, "hmc": HMC}
MOST_STEPS = 4000

_PILOT_VALUES = 2**15
_SHORTEST_TIME = 8  # In units of 1 / rate.
_TUNING_STEPS = 60


def _twins(coarse: Tensor) -> Tensor:
    """Enough of the coarse fields to measure a correlation of 0.01, each twice."""
    count = max(1, _PILOT_VALUES // (coarse[0].numel() << coarse.ndim - 1))
    chosen = coarse[torch.arange(count) * len(coarse) // count]
    return torch.cat([chosen, chosen])


def _forgotten(level: int) -> float:
    """The correlation that counts as none. Coarse scales are cheap, and all later ones inherit their errors."""
    return 0.06 if level == 0 else 0.025


def default_steps(dynamics: Dynamics, coarse: Tensor, level: int, noise: Noise) -> int | None:
    """The length of the default chain, or None if it does not mix within `MOST_STEPS`."""
    coarse = _twins(coarse)
    target, x = dynamics.target(dynamics.guess(coarse), coarse)
    shortest = min(math.ceil(_SHORTEST_TIME / (dynamics.rate * dynamics.step_size)), MOST_STEPS)
    x, momentum = dynamics.kernel(2 * shortest).advance(target, x, None, noise)
    stride = dynamics.kernel(max(1, shortest // 8))

    def step() -> Tensor:
        nonlocal x, momentum
        x, momentum = stride.advance(target, x, momentum, noise)
        return x

    strides = steps_to_forget(forgetting(step, x), _forgotten(level), MOST_STEPS // stride.steps)
    return None if strides is None else max(strides * stride.steps, shortest)


def as_kernel(kernel: str | Kernel) -> Kernel:
    """A kernel from its name."""
    if isinstance(kernel, Kernel):
        return kernel
    if kernel not in KERNELS:
        raise ValueError(f"unknown kernel {kernel!r}: use one of {list(KERNELS)}, or a samplers.Kernel")
    return KERNELS[kernel]()


def tuned_refinement(dynamics: Dynamics, kernel: Kernel, fields: tuple[Tensor, Tensor], noise: Noise) -> Refinement:
    """Tune `kernel` on equilibrated (coarse, details), and return a run of it that forgets its start."""

    def whitened(details: Tensor, coarse: Tensor) -> tuple[Whitened, Tensor]:
        target, x = dynamics.target(details, coarse)
        unit = Scaling(torch.full_like(x[0], 1 / dynamics.rate))
        return Whitened(target, x, unit), torch.zeros_like(x)

    count = len(_twins(fields[0])) // 2
    rows = (torch.arange(count) % len(fields[0])).repeat(2)
    pilot, x = whitened(fields[1][rows], fields[0][rows])
    x, _ = KineticLangevin(step_size=dynamics.step_size * dynamics.rate / 2, steps=100).advance(pilot, x, None, noise)
    if kernel.step_size is None:
        tuned, kernel = warm_up(pilot, x, kernel, _TUNING_STEPS, noise, precondition=False)
        x, kernel = tuned.origin, replace(kernel, step_size=float(torch.as_tensor(kernel.size).median()))
    state = kernel.start(pilot, x)

    def step() -> Tensor:
        nonlocal state
        state = kernel.step(pilot, state, noise)[0]
        return state.position

    steps = steps_to_forget(forgetting(step, x), 0.1, MOST_STEPS)
    if steps is None:
        raise DivergenceError(
            f"{type(kernel).__name__} diverged, or did not mix within {MOST_STEPS} steps: "
            "leave out its step_size, or use another kernel"
        )

    def run(details: Tensor, coarse: Tensor, noise: Noise) -> Tensor:
        target, x = whitened(details, coarse)
        state = kernel.start(target, x)
        for _ in range(steps):
            state, _ = kernel.step(target, state, noise)
        return details_at(target.energy, target.position(state.position))

    return run
