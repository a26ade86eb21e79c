"""How long chains take to forget where they were."""

from collections.abc import Callable

import torch
from torch import Tensor


def twin_correlation(before: Tensor, after: Tensor) -> float:
    """The autocorrelation between two states of chains in equilibrium, pooled over all coordinates.

    The chains come in twins: those of the batch's second half have the same targets as those of its
    first. The difference of twins has mean zero, whatever the targets.
    """
    old, new = (torch.sub(*state.chunk(2)).flatten().double() for state in (before, after))
    return float(old @ new / (old.norm() * new.norm()))


def steps_to_forget(
    run: Callable[[int], Tensor], positions: Tensor, shortest: int, most: int, level: float
) -> int | None:
    """The first of a rising series of lengths over which twin chains decorrelate, or None if over `most`.

    `run(steps)` moves the chains on from `positions` and returns them. The bar is a correlation of
    `level`. It eases for long chains, so that a few nearly frozen coordinates cannot multiply the cost.
    """
    steps = shortest
    while steps <= most:
        before, positions = positions, run(steps)
        if abs(twin_correlation(before, positions)) < level * min(max(steps / 100, 1), 5):
            return steps
        steps += -(-steps // 3)
    return None
