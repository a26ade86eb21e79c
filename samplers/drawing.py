"""The steps after warm-up, and what is kept of them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from samplers.chains import Chains, Checkpoint
from samplers.driving import unwhitened
from samplers.energy import Energy
from samplers.kernels.base import Kernel, State
from samplers.names import Names
from samplers.running import Running
from samplers.runtime.memory import require_memory
from samplers.runtime.noise import Noise


class Keeping(NamedTuple):
    """How many `draws` to make, what to `observe` in place of the chains, and whether to `store` every draw."""

    draws: int
    observe: Callable[[Any], Any] | None
    store: bool


def draw(
    target: Energy,
    kernel: Kernel,
    checkpoint: Checkpoint,
    noise: Noise,
    burn_in: int,
    keeping: Keeping,
    on_step: Callable[[State], object],
) -> Chains:
    """Go on from the checkpoint, whose state is in the coordinates of `target`."""
    (draws, observe, store), state, thin, variables = keeping, checkpoint.state, checkpoint.thin, checkpoint.variables

    def columns() -> Tensor:
        return variables(kernel.visible(state, unwhitened(target, state.position)))

    names, count = variables.names, len(columns())
    if observe:
        names = Names.of(observe(variables.names.split(columns().clone())))

    def observed() -> Tensor:
        if not observe:
            return columns()
        values = observe(variables.names.split(columns().clone()))
        values = values if names.shapes is None else names.joined(values)
        if not isinstance(values, Tensor) or values.shape[:1] != (count,):
            raise ValueError(f"observe must return a tensor, or a dict of them, with a row for each of {count} chains")
        return values

    first = observed()
    if store and first.is_cpu:
        require_memory(draws * first.nbytes, f"storing {draws} draws (store=False keeps running statistics)")
    kept = first.new_empty(count, draws if store else 1, *first.shape[1:])
    running = None if store else Running.empty(first, draws)
    acceptance, swaps = state.value.new_zeros(count), None
    invalid, divergences = (torch.zeros_like(acceptance, dtype=torch.long) for _ in range(2))
    for step in range(-burn_in, draws * thin):
        state, transition = kernel.step(target, state, noise)
        if step >= 0 or not kernel.adjusted:
            invalid += transition.invalid
        if step >= 0:
            acceptance += transition.acceptance
            if transition.divergent is not None:
                divergences += transition.divergent
            if transition.swaps is not None:
                swaps = transition.swaps / (draws * thin) + (0 if swaps is None else swaps)
            if (step + 1) % thin == 0:
                kept[:, step // thin if store else 0] = values = observed()
                if running is not None:
                    running.add(values, step // thin / draws)
        on_step(state)
    checkpoint = checkpoint._replace(state=state, noise=noise.state())
    acceptance /= draws * thin
    return Chains(kernel, names.split(kept), acceptance, invalid, divergences, swaps, checkpoint, running)
