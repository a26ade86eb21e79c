"""Hamiltonian Monte Carlo (Neal, arXiv:1206.1901)."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import torch

from samplers.energy import Energy, per_chain, squared_norm
from samplers.kernels.base import Kernel, State, Transition, metropolis
from samplers.noise import Noise

_MOST_STEPS = 128


@dataclass(frozen=True, kw_only=True)
class HMC(Kernel):
    """Leapfrog trajectories from fresh momenta, tested at their end.

    `steps` is the mean number of leapfrog steps; by default, a quarter of a unit Gaussian's period.
    Each trajectory draws its length and varies its step, so that no mode can resonate.
    """

    steps: int | None = None

    target_acceptance: ClassVar[float] = 0.8

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.steps is not None and self.steps < 1:
            raise ValueError(f"steps must be at least 1, not {self.steps}")

    @cached_property
    def _mean_steps(self) -> float:
        return self.steps or min(math.pi / 2 / float(torch.as_tensor(self.size).median()), _MOST_STEPS)

    def step(self, energy: Energy, state: State, noise: Noise) -> tuple[State, Transition]:
        x, start_momentum = state.position, noise.normal(state.position)
        h = per_chain(self.size, x) * noise.host.uniform(0.8, 1.2)
        momentum = start_momentum - h / 2 * state.slope
        for _ in range(round(self._mean_steps * noise.host.uniform(0.5, 1.5)) - 1):
            x = x.addcmul(h, momentum)
            momentum.addcmul_(h, energy.gradient(x), value=-1)
        new = self.start(energy, x.addcmul(h, momentum))
        momentum -= h / 2 * new.slope
        return metropolis(state, new, (squared_norm(start_momentum) - squared_norm(momentum)) / 2, noise)
