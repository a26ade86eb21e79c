"""What every Markov kernel shares: its state, its report, and the Metropolis test."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from samplers.energy import Energy
from samplers.noise import Noise

# An energy error of this size, in nats for each coordinate, is a blow-up and no rounding of the dynamics.
_DIVERGENT_RISE = 1000.0


class DivergenceError(RuntimeError):
    """A chain with no Metropolis test blew up, so its draws mean nothing."""


class State(NamedTuple):
    """Positions (chain, *event), with the cached energy and whatever else the kernel carries."""

    position: Tensor
    value: Tensor
    gradient: Tensor | None = None
    momentum: Tensor | None = None

    @property
    def slope(self) -> Tensor:
        """The gradient, for the kernels that keep one."""
        assert self.gradient is not None
        return self.gradient


class Transition(NamedTuple):
    """For each chain: the probability of accepting, and whether the proposal's energy was unusable."""

    acceptance: Tensor
    invalid: Tensor


@dataclass(frozen=True, kw_only=True)
class Kernel(ABC):
    """A step of a batch of chains.

    With `step_size=None`, warm-up tunes the step and a preconditioner. A given step is used as it
    is, in the coordinates of the energy.
    """

    step_size: float | Tensor | None = None

    adjusted: ClassVar[bool] = True
    uses_gradient: ClassVar[bool] = True
    target_acceptance: ClassVar[float]

    def __post_init__(self) -> None:
        if isinstance(self.step_size, int | float) and not 0 < self.step_size < torch.inf:
            raise ValueError(f"step_size must be positive and finite, or None to tune it, not {self.step_size}")

    @property
    def size(self) -> float | Tensor:
        """The step size, which must be known by the time that a step is taken."""
        if self.step_size is None:
            raise ValueError("this kernel has no step_size: give one, or let samplers.sample tune it")
        return self.step_size

    def tuner(self) -> "Kernel":
        """The kernel whose acceptance sets this one's step during warm-up."""
        return self

    def tuned_step(self, tuner_step: Tensor) -> Tensor:
        """This kernel's step, given the one that its tuner settled on."""
        return tuner_step

    def start(self, energy: Energy, position: Tensor) -> State:
        """The state of chains at `position`."""
        if self.uses_gradient:
            return State(position, *energy.value_and_gradient(position))
        return State(position, energy(position))

    @abstractmethod
    def step(self, energy: Energy, state: State, noise: Noise) -> tuple[State, Transition]:
        """Move every chain once. The old state is left as it was."""


def metropolis(old: State, new: State, log_correction: Tensor | float, noise: Noise) -> tuple[State, Transition]:
    """Accept each proposal with probability min(1, exp(U_old − U_new + log_correction))."""
    log_ratio = old.value - new.value + log_correction
    invalid = ~new.value.isfinite() | log_ratio.isnan()
    acceptance = log_ratio.clamp(max=0).exp().masked_fill(invalid, 0)
    accepted = noise.uniform(acceptance) < acceptance

    def choose(kept: Tensor, proposed: Tensor) -> Tensor:
        return torch.where(accepted.view(-1, *(1,) * (kept.ndim - 1)), proposed, kept)

    gradient = None if old.gradient is None or new.gradient is None else choose(old.gradient, new.gradient)
    state = State(choose(old.position, new.position), choose(old.value, new.value), gradient)
    return state, Transition(acceptance, invalid)


def unadjusted(old: State, new: State) -> tuple[State, Transition]:
    """Take the move without a test, and report the chains that blew up."""
    tame = new.value - old.value < _DIVERGENT_RISE * old.position[0].numel()
    return new, Transition(torch.ones_like(new.value), ~(tame & new.value.isfinite()))
