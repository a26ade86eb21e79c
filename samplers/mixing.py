"""How many steps chains need in order to forget where they were."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor


def forgetting(step: Callable[[], Tensor], positions: Tensor) -> Iterator[float]:
    """The autocorrelation after each call of `step`, pooled over all coordinates of all chains.

    The chains must be in equilibrium, and come in twins: those of the batch's second half have the
    same targets as those of its first. The difference of twins has mean zero, whatever the targets.
    """
    before = torch.sub(*positions.chunk(2)).flatten()
    while True:
        after = torch.sub(*step().chunk(2)).flatten()
        yield float(before @ after / (before.norm() * after.norm()))


def steps_to_forget(correlations: Iterator[float], level: float, most: int) -> int | None:
    """The lag from which the autocorrelation stays below `level`, or None if that is over `most`."""
    needed = 1
    for lag, correlation in enumerate(correlations, 1):
        if not abs(correlation) < level:
            needed = lag + 1
        if needed > most:
            break
        # Waiting as long again outlasts any swing through zero.
        if lag >= 2 * needed:
            return needed
    return None
