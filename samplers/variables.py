"""The way from the free coordinates that chains move in to the caller's variables."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from samplers.energy import Energy, as_energy
from samplers.names import Names
from samplers.supports import Change, Changed, Supports
from samplers.walls import Box


@dataclass(frozen=True)
class Variables:
    """Free coordinates pass into any `box` that warm-up found, then onto the `supports`, and then get their `names`."""

    names: Names
    supports: Supports | None = None
    box: Box | None = None

    @property
    def _changes(self) -> list[Change]:
        return [change for change in (self.box, self.supports) if change is not None]

    def __call__(self, free: Tensor) -> Tensor:
        """The caller's variables, as columns if they have names."""
        for change in self._changes:
            free = change(free)
        return free

    def energy(self, function: Callable[[Any], Tensor]) -> Energy:
        """Of the free coordinates, given the caller's."""
        energy = as_energy(function if self.names.shapes is None else lambda x: function(self.names.split(x)))
        for change in reversed(self._changes):
            energy = Changed(energy, change)
        return energy


PLAIN = Variables(Names(None))
