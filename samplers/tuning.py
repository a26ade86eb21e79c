"""From the caller's start to chains that are ready to draw: traced, tuned, and kept off any walls."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from samplers.chains import Checkpoint
from samplers.driving import run_kernel
from samplers.energy import Energy
from samplers.kernels.base import Kernel
from samplers.kernels.tempering import Tempering
from samplers.runtime.noise import Noise
from samplers.scaling import Scaled
from samplers.tracing.traced import traced
from samplers.variables import Variables
from samplers.walls import Box
from samplers.warmup import WarmUp

_PILOT_BATCHES, _PILOT_STEPS = 8, 5


class Ready(NamedTuple):
    """A `kernel` whose settings are all known, the `target` that it runs on, and where the chains stand."""

    target: Energy
    kernel: Kernel
    checkpoint: Checkpoint


def quickened(energy: Energy, kernel: Kernel, x: Tensor) -> Energy:
    """With a replayed gradient, for the kernels that use one and test their moves."""
    moving = kernel.kernel if isinstance(kernel, Tempering) else kernel
    return traced(energy, x) if moving and moving.uses_gradient and moving.adjusted else energy


@dataclass(frozen=True)
class Tuning:
    """`steps` steps of warm-up for a `kernel` on the caller's energy, at each temperature of a `ladder` if any."""

    function: Callable[[Any], Tensor]
    kernel: Kernel
    ladder: Tempering | None
    steps: int
    thin: int
    noise: Noise
    bar: Any

    def run(self, variables: Variables, x: Tensor, seek_box: bool) -> Ready:
        """From free coordinates `x`. Chains that meet walls may `seek_box` coordinates that avoid them."""
        self.bar.reset()
        betas = self.ladder.betas(x) if self.ladder else None
        rows = x if betas is None else torch.cat([x] * len(betas))
        energy = quickened(variables.energy(self.function), self.kernel, rows)
        if not self.steps:
            return self._ready(energy, self.kernel, rows, variables)
        tempered = energy if betas is None else energy.tempered(betas.repeat_interleave(len(x)))
        warming = WarmUp(tempered, rows, self.kernel, self.noise)
        kernel = warming.run(self.steps, self.bar.update, stop_at_walls=seek_box)
        if seek_box and warming.met_walls:
            visited = self._pilot(warming.target, kernel)
            box = Box.around(energy, visited)
            return self.run(replace(variables, box=box), box.inverse(visited[-1]) if box else visited[-1], False)
        target = Scaled(energy, warming.target.origin, warming.target.preconditioner)
        return self._ready(target, kernel, torch.zeros_like(rows), variables)

    def _ready(self, target: Energy, kernel: Kernel, position: Tensor, variables: Variables) -> Ready:
        kernel = replace(self.ladder, kernel=kernel) if self.ladder else kernel
        checkpoint = Checkpoint(kernel.start(target, position), None, None, None, {}, self.thin, variables)
        if isinstance(target, Scaled):
            checkpoint = checkpoint._replace(origin=target.origin, **target.preconditioner._asdict())
        return Ready(target, kernel, checkpoint)

    def _pilot(self, target: Scaled, kernel: Kernel) -> list[Tensor]:
        """Some batches of positions, a few steps apart."""
        state, visited = kernel.start(target, torch.zeros_like(target.origin)), []
        for _ in range(_PILOT_BATCHES):
            state = run_kernel(kernel, target, state, _PILOT_STEPS, self.noise)
            visited.append(target.position(state.position))
        return visited
