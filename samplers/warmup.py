"""Tuning of the step size and the preconditioner, while the chains forget their start."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from samplers.energy import Energy, per_chain, squared_norm
from samplers.kernels.base import Kernel
from samplers.runtime.noise import Noise
from samplers.scaling import Moments, Scaled, Scaling, probed_scale, suggested_scaling
from samplers.walls import wall_is_near

_LARGEST_DENSE = 256
_DRAWS_PER_DIMENSION = 20  # With fewer, a dense preconditioner is mostly noise.
_SHORT_WINDOW = 10
_FEWEST_LEARNING_STEPS = 150
_ACCEPTANCE_AT_WALLS = 0.6
_JITTER = 0.2  # In the logarithm of a step that is still a usual one.
_HOPELESS = 1e-3  # An acceptance that foretells divergences, which are too rare for warm-up to wait for.
_MOST_HOPELESS = 0.002  # Of the proposals.
_ALIKE_STEPS = 0.17  # The most that the logarithms of the chains' steps scatter by chance.
_MOST_ACCEPTANCE = 0.99
_CARE = 3  # After divergences, this many times fewer proposals may be rejected.


class _DualAveraging:
    """Drives each chain's acceptance to a target (Hoffman and Gelman, arXiv:1111.4246, section 3.2)."""

    def __init__(self, step: NDArray, target: float) -> None:
        self._target, self._count = target, 0
        self.log_step = self.log_average = self._centre = np.log(step)
        self._total_shortfall = np.zeros_like(step)

    def update(self, acceptance: NDArray) -> None:
        self._count += 1
        self._total_shortfall += self._target - acceptance
        self.log_step = self._centre - self._count**0.5 / 0.1 / (self._count + 10) * self._total_shortfall
        self.log_average = self.log_average + self._count**-0.75 * (self.log_step - self.log_average)


class _Mishaps(NamedTuple):
    """Of a window: the share of proposals that were `invalid`, and that which nearly `diverged` at a usual step."""

    invalid: float
    diverged: float


class WarmUp:
    """Windows of steps, after which the coordinates are whitened anew. `target` has the chains at its origin."""

    def __init__(self, energy: Energy, start: Tensor, kernel: Kernel, noise: Noise, precondition: bool = True) -> None:
        self.energy, self.kernel, self.noise, self.precondition = energy, kernel, noise, precondition
        self.dimension, self.blind = start[0].numel(), not kernel.tuner().uses_gradient
        probed = precondition and self.blind and self.dimension <= _LARGEST_DENSE
        scale = probed_scale(energy, start) if probed else torch.ones_like(start[0])
        self.target = Scaled(energy, start, Scaling(scale))
        self.largest_step = self.dimension**-0.25
        self.step = np.full(len(start), self.largest_step)
        self.acceptance = kernel.tuner().target_acceptance
        self.learner: Any = None
        self.met_walls = False

    def run(self, steps: int, on_step: Callable[[], object] = lambda: None, stop_at_walls: bool = False) -> Kernel:
        """The tuned kernel. Chains that `stop_at_walls` do so once they know their scales."""
        windows = _windows(steps) if self.precondition else [steps // 3, steps - steps // 3]
        if self.precondition and steps >= _FEWEST_LEARNING_STEPS:
            self.learner = self.kernel.tuner().learner()
        for index, length in enumerate(windows, 1):
            last = index == len(windows)
            mishaps = self._window(length, self.precondition and not last, on_step)
            # Were walls to use up the rejections, the step would shrink without end, since a shorter one avoids none.
            if mishaps.invalid > (1 - self.acceptance) / 3 and not (self.met_walls or last):
                self._heed_walls()
            # In a funnel each chain's step suits the part that it is in, so any near divergence is a sign.
            allowed = 0 if np.log(self.step).std() > _ALIKE_STEPS else _MOST_HOPELESS
            if mishaps.diverged > allowed and length > _SHORT_WINDOW and not self.met_walls:
                self._take_care(last)
            if self.met_walls and stop_at_walls and length > _SHORT_WINDOW:
                break
        learned = self.learner.settings(final=True) if self.learner else {}
        return replace(self.kernel, step_size=self.kernel.tuned_step(self._on_device(self.step)), **learned)

    def _on_device(self, values: NDArray) -> Tensor:
        return torch.as_tensor(values, device=self.target.origin.device)

    def _window(self, length: int, measuring: bool, on_step: Callable[[], object]) -> _Mishaps:
        target, tuner, scaling = self.target, self.kernel.tuner(), self.target.preconditioner
        draws = length * len(self.step)
        dense = length > _SHORT_WINDOW and 1 < self.dimension <= min(_LARGEST_DENSE, draws / _DRAWS_PER_DIMENSION)
        # Without gradients, a window with few draws a coordinate shows only noise.
        measuring = measuring and (not self.blind or draws >= _DRAWS_PER_DIMENSION * self.dimension**1.5)
        # While the scales are still being found, a trajectory's length would only chase them.
        learner = self.learner if length > _SHORT_WINDOW else None
        positions = Moments(
            lambda z: (scaling(z).unflatten(0, (-1, len(self.step))) + target.origin).flatten(0, 1), dense
        )
        gradients = None if self.blind else Moments(scaling.original_gradient, dense=False)
        state = tuner.start(target, torch.zeros_like(target.origin))
        search = _DualAveraging(self.step, self.acceptance)
        invalid, diverged = np.zeros_like(self.step), np.zeros_like(self.step)
        for turn in range(length):
            before, settings = state, learner.settings() if learner else {}
            kernel = replace(tuner, step_size=self._on_device(np.exp(search.log_step)), **settings)
            state, transition = kernel.step(target, state, self.noise)
            acceptance, off_support = transition.acceptance.numpy(force=True), transition.invalid.numpy(force=True)
            invalid += off_support
            if transition.divergent is not None and turn >= _SHORT_WINDOW:
                hopeless = transition.divergent.numpy(force=True) | ((acceptance < _HOPELESS) & ~off_support)
                diverged += hopeless & (search.log_step < search.log_average + _JITTER)
            search.update(acceptance)
            if learner:
                learner.update(before, transition, restarted=not turn)
            if measuring:
                positions.add(state.position)
            if measuring and gradients:
                gradients.add(state.slope)
            on_step()
        self.step = np.exp(search.log_average)
        if measuring:
            new = suggested_scaling(positions, gradients, scaling)
            # A coordinate whose scale shrank may have been the one that held the step down.
            self.step = np.minimum(self.step * float((scaling.scale / new.scale).max()), self.largest_step)
        self.target = Scaled(self.energy, target.position(state.position), new if measuring else scaling)
        return _Mishaps(invalid.sum() / draws, diverged.sum() / draws)

    def _heed_walls(self) -> None:
        learned = self.learner.settings() if self.learner else {}
        kernel = self.kernel.beside_walls(self.largest_step, **learned)
        if kernel is not None and wall_is_near(self.target, torch.zeros_like(self.target.origin), self.noise):
            self.kernel, self.learner, self.acceptance, self.met_walls = kernel, None, _ACCEPTANCE_AT_WALLS, True

    def _take_care(self, last: bool) -> None:
        """Part of the target is too narrow for this step, as in a funnel. Rejections fall as its square."""
        rejection = 1 - self.acceptance
        self.acceptance = min(1 - rejection / _CARE, _MOST_ACCEPTANCE)
        if last:
            self.step *= ((1 - self.acceptance) / rejection) ** 0.5


def _windows(steps: int) -> list[int]:
    """Many short windows find the orders of magnitude, two refine them, and the last sets the step."""
    long = [int(share * steps) for share in (0.15, 0.3) if share * steps >= _SHORT_WINDOW]
    lengths = [_SHORT_WINDOW] * int(0.4 * steps / _SHORT_WINDOW) + long
    return [*lengths, steps - sum(lengths)]


def warm_up(
    energy: Energy, start: Tensor, kernel: Kernel, steps: int, noise: Noise, precondition: bool = True
) -> tuple[Scaled, Kernel]:
    """Run `steps` steps. Returns the preconditioned energy, whose origin is the chains, and the tuned kernel."""
    tuning = WarmUp(energy, start, kernel, noise, precondition)
    kernel = tuning.run(steps)
    return tuning.target, kernel


def stiffness(energy: Energy, x: Tensor, noise: Noise, iterations: int = 20) -> Tensor:
    """The largest curvature of U at each point of a batch, which bounds the stable step.

    Power iteration on differences of the gradient, for coordinates whose spread is of order one.
    """
    gradient, direction = energy.gradient(x), noise.normal(x)
    probe = 0.1
    for _ in range(iterations):
        direction = direction * per_chain(probe * squared_norm(direction).clamp(min=1e-300).rsqrt(), x)
        direction = energy.gradient(x + direction) - gradient
    return squared_norm(direction).sqrt() / probe
