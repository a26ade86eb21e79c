"""Hamiltonian Monte Carlo (Neal, arXiv:1206.1901), which learns how far to go from all chains together."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from samplers.energy import Energy, per_chain, squared_norm
from samplers.kernels.base import DIVERGENT_ERROR, Flight, Kernel, State, Transition, tested
from samplers.runtime.arrays import as_array
from samplers.runtime.compiling import has_kernel
from samplers.runtime.noise import Noise

_QUARTER_PERIOD = math.pi / 2
_MOST_STEPS, _MOST_LEARNED_STEPS = 128, 512
_MOST_IN_NUMPY = 2**15  # Values. On fewer, NumPy's calls are the quicker.
_BLOWN_UP = 2 * DIVERGENT_ERROR  # The mean square of the momenta.
_BLOCK = 10  # Trajectories between changes of length.
_ELASTICITY = 0.6
_MOST_CHANGE = 0.6  # Of the length's logarithm, in one block.
# Going on past the point of no correlation makes successive draws opposed, which sharpens means, and shares the fixed
# cost of a trajectory among more steps. Variances and tails lose nothing.
_OVERSHOOT = 1.4


@dataclass(frozen=True, kw_only=True)
class HMC(Kernel):
    """Leapfrog trajectories from fresh momenta, tested at their end.

    `steps` is the mean number of leapfrog steps. Without it a trajectory lasts for the time `length`, which warm-up
    learns, and which is otherwise a quarter of a unit Gaussian's period. Each trajectory draws its length and varies
    its step, so that no mode can resonate. Warm-up sets `walls` if it meets any, and leaving the support then
    never counts as diverging.
    """

    steps: int | None = None
    length: float | None = None
    walls: bool = False

    target_acceptance: ClassVar[float] = 0.92

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.steps is not None and self.steps < 1) or (self.length is not None and not self.length > 0):
            raise ValueError(f"steps must be at least 1 and length positive, not {self.steps} and {self.length}")

    @cached_property
    def _sizes(self) -> NDArray:
        return as_array(self.size).ravel()

    @cached_property
    def _mean_steps(self) -> float:
        step = float(np.sort(self._sizes)[(len(self._sizes) - 1) // 2])
        if self.length is None:
            return self.steps or min(_QUARTER_PERIOD / step, _MOST_STEPS)
        return self.steps or min(self.length / step, _MOST_LEARNED_STEPS)

    def learner(self) -> "LengthSearch | None":
        return LengthSearch() if self.steps is None and self.length is None else None

    def beside_walls(self, usual_step: float, **learned: float) -> "HMC":
        """With a set number of steps, the tuning of the step shortens the trajectories too."""
        length = self.length or learned.get("length", _QUARTER_PERIOD)
        return replace(self, steps=self.steps or math.ceil(1.5 * length / usual_step), walls=True)

    def step(self, energy: Energy, state: State, noise: Noise) -> tuple[State, Transition]:
        start_momentum, (step_draw, length_draw) = noise.normal(state.position), noise.host.random(2).tolist()
        stretch = 0.8 + 0.4 * step_draw
        steps = max(round(self._mean_steps * (0.5 + length_draw)), 1)
        new, momentum, fastest = self._trajectory(energy, state, start_momentum, stretch, steps)
        released = torch.sub(squared_norm(start_momentum), squared_norm(momentum))
        log_ratio = (state.value - new.value).add_(released, alpha=0.5)
        moved, (acceptance, invalid, *_) = tested(state, new, log_ratio, noise)
        divergent = log_ratio < -DIVERGENT_ERROR
        if invalid.any():  # Ending off the support is a divergence only if the momentum blew up on the way.
            blew_up = squared_norm(torch.as_tensor(fastest).view(momentum.shape)) > _BLOWN_UP * momentum[0].numel()
            divergent = torch.where(invalid, blew_up & (not self.walls), divergent)
        flight = Flight(new.position, momentum, self.size, stretch * steps)
        return moved, Transition(acceptance, invalid, divergent, flight)

    def _trajectory(
        self, energy: Energy, state: State, momentum: Tensor, stretch: float, steps: int
    ) -> tuple[State, Tensor, Any]:
        """The last state and momentum, and `_leapfrog`'s record, after steps of `stretch` times the usual size."""
        x, momentum = (part.clone(memory_format=torch.contiguous_format) for part in (state.position, momentum))
        if not (has_kernel(x) and x.numel() <= _MOST_IN_NUMPY):
            h = per_chain(self.size, x) * stretch
            fastest = _leapfrog(x, momentum, state.slope, h, lambda: energy.gradient(x), steps, torch.fmax)
            new = self.start(energy, x)
            return new, momentum.addcmul_(h, new.slope, value=-0.5), fastest
        flat, flat_momentum, slope = (part.numpy().ravel() for part in (x, momentum, state.slope))
        sizes = self._sizes.astype(flat.dtype).repeat(len(flat) // len(self._sizes)) * stretch
        with np.errstate(all="ignore"):
            fastest = _leapfrog(flat, flat_momentum, slope, sizes, energy.gradient_at(x), steps, np.fmax)
            new = self.start(energy, x)
            flat_momentum -= sizes / 2 * new.slope.numpy().ravel()
        return new, momentum, fastest


def _leapfrog(
    x: Any, momentum: Any, slope: Any, h: Any, gradient: Callable[[], Any], steps: int, fmax: Callable
) -> Any:
    """In place, on arrays or tensors, and all but the last half push. `gradient()` is that at the present x.

    Returns the greatest size that each momentum had before any NaN.
    """
    momentum -= h / 2 * slope
    fastest = abs(momentum)
    for _ in range(steps - 1):
        x += h * momentum
        momentum -= h * gradient()
        fastest = fmax(fastest, abs(momentum))
    x += h * momentum
    return fastest


class LengthSearch:
    """Lengthens trajectories while that pays.

    The squared jump Δ² grows with the time τ at the rate 2Δ·p. Its elasticity τ·E[Δ·p] / E[Δ²] is 1 in free flight,
    ½ in a random walk, and 0 once the start is forgotten. It is steered to just above ½, both for the whole jump and
    along the chains' widest direction, which is the slowest. Compare Sountsov and Hoffman, arXiv:2110.11576.
    """

    def __init__(self) -> None:
        self.length, self._logs = _QUARTER_PERIOD, [math.log(_QUARTER_PERIOD)]
        self._block: list[Tensor] = []
        self._direction: Tensor | None = None

    def settings(self, final: bool = False) -> dict[str, float]:
        """The kernel's fields: as they stand, or averaged over the latest blocks."""
        recent = self._logs[-max(len(self._logs) // 5, 1) :]
        return {"length": _OVERSHOOT * math.exp(sum(recent) / len(recent)) if final else self.length}

    def update(self, before: State, transition: Transition, restarted: bool) -> None:
        """Take in one trajectory. `restarted` says that the coordinates have a new origin."""
        assert transition.flight is not None
        end, momentum, size, steps = transition.flight
        h = per_chain(size, end)
        x, jump = before.position.reshape(len(end), -1), (end - before.position).reshape(len(end), -1)
        weight, push = transition.acceptance.to(x.dtype), (momentum * (h * steps)).reshape(jump.shape)
        if self._direction is None or restarted:
            self._centre, self._count, self._pull = x, 0, torch.zeros_like(x[0])
            self._direction = torch.ones_like(x[0]) if self._direction is None else self._direction
        self._count += 1
        self._centre = self._centre.lerp(x, 1 / self._count)
        offset = x - self._centre
        self._pull = self._pull.addmv(offset.T, offset @ self._direction)
        along, pushed = jump @ self._direction, push @ self._direction
        sums = torch.stack([(jump * push).sum(1), along * pushed, (jump * jump).sum(1), along * along])
        self._block.append(sums.nan_to_num(0, 0, 0) * weight)
        if len(self._block) < _BLOCK:
            return
        rates, squares = torch.cat(self._block, 1).double().view(2, 2, -1)
        elasticities = rates.sum(1) / squares.sum(1)
        if elasticities.isfinite().all():
            # The noise grows with the length, and would let a length that is far too great wander further up.
            variances = (rates - elasticities[:, None] * squares).square().sum(1) / squares.sum(1) ** 2
            whole, slowest = (elasticities - variances).tolist()
            # One direction is measured with much more noise than all of them.
            change = max(whole, slowest - 1 / math.sqrt(_BLOCK * len(x))) - _ELASTICITY
            step = float(h.median())
            longer = self.length * math.exp(min(max(change, -_MOST_CHANGE), _MOST_CHANGE))
            self.length = min(max(longer, step), _MOST_LEARNED_STEPS * step)
        if 0 < (norm := float(self._pull.norm())) < math.inf:
            self._direction, self._pull = self._pull / norm, self._pull / 2
        self._logs.append(math.log(self.length))
        self._block.clear()
