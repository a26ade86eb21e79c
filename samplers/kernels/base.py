"""What every Markov kernel shares: its state, its report, and the Metropolis test."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from samplers.energy import Energy
from samplers.runtime.noise import Noise

# An energy error of this many nats is a blow-up, and no rounding of the dynamics.
DIVERGENT_ERROR = 1000.0


class DivergenceError(RuntimeError):
    """A chain with no Metropolis test blew up, so its draws mean nothing."""


class State(NamedTuple):
    """Positions (chain, *event), with the cached energy and whatever else the kernel carries."""

    position: Tensor
    value: Tensor
    gradient: Tensor | None = None
    momentum: Tensor | None = None
    places: Tensor | None = None  # Under tempering.

    @property
    def slope(self) -> Tensor:
        """The gradient, for the kernels that keep one."""
        assert self.gradient is not None
        return self.gradient

    @property
    def velocity(self) -> Tensor:
        """The momentum, for the kernels that keep one."""
        assert self.momentum is not None
        return self.momentum


class Flight(NamedTuple):
    """Where a trajectory as long as `steps` times the kernel's `step` ended, and its momentum there."""

    position: Tensor
    momentum: Tensor
    step: float | Tensor
    steps: float


class Transition(NamedTuple):
    """For each chain: the probability of accepting, and whether the proposal's energy was unusable or far too high."""

    acceptance: Tensor
    invalid: Tensor
    divergent: Tensor | None = None
    flight: Flight | None = None
    swaps: Tensor | None = None  # For each pair of neighbouring temperatures.


@dataclass(frozen=True, kw_only=True)
class Kernel(ABC):
    """A step of a batch of chains.

    With `step_size=None`, warm-up tunes the step and a preconditioner. A given step is used as it
    is, in the coordinates of the energy.
    """

    step_size: float | Tensor | None = None

    adjusted: ClassVar[bool] = True
    uses_gradient: ClassVar[bool] = True
    discrete: ClassVar[bool] = False  # Whether positions may be integers.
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

    def with_step(self, step_size: float | Tensor) -> "Kernel":
        """This kernel, tuned as it was in an earlier run."""
        return self if self.step_size is not None else replace(self, step_size=step_size)

    def learner(self) -> Any:
        """What learns this kernel's other settings during warm-up, if it has any: see `hmc.LengthSearch`."""
        return None

    def beside_walls(self, usual_step: float, **learned: float) -> "Kernel | None":
        """What to use instead if the energy has walls, unless a smaller step is all that it takes to avoid them."""
        return None

    def visible(self, state: State, positions: Tensor) -> Tensor:
        """The rows of `positions` that are draws of the target."""
        return positions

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


def choose(first: Tensor, one: State, other: State) -> State:
    """For each chain, `one` where `first` is true and else `other`, in the parts that both have."""
    rows = first.view(-1, *(1,) * (one.position.ndim - 1))
    parts = (
        None if a is None or b is None else torch.where(rows if a.ndim > 1 else first, a, b)
        for a, b in zip(one, other, strict=True)
    )
    return State(*parts)  # type: ignore[arg-type]


def metropolis(old: State, new: State, log_correction: Tensor | float, noise: Noise) -> tuple[State, Transition]:
    """Accept each proposal with probability min(1, exp(U_old − U_new + log_correction))."""
    return tested(old, new, old.value - new.value + log_correction, noise)


def tested(old: State, new: State, log_ratio: Tensor, noise: Noise) -> tuple[State, Transition]:
    """The same, from the whole logarithm of the ratio."""
    invalid = (log_ratio + new.value).isnan()  # An infinite energy meets its own negative here.
    acceptance = log_ratio.clamp(max=0).exp_().masked_fill_(invalid, 0)
    return choose(noise.uniform(acceptance) < acceptance, new, old), Transition(acceptance, invalid)


def unadjusted(old: State, new: State) -> tuple[State, Transition]:
    """Take the move without a test, and report the chains that blew up."""
    tame = new.value - old.value < DIVERGENT_ERROR * old.position[0].numel()
    return new, Transition(torch.ones_like(new.value), ~(tame & new.value.isfinite()))
