"""Walls, where an energy jumps to +inf or NaN, and coordinates in which those along the axes lie at infinity."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, softplus

from samplers.driving import unwhitened
from samplers.energy import Energy, per_chain
from samplers.kernels.base import DIVERGENT_ERROR, State
from samplers.runtime.noise import Noise

_RAYS, _RAY_LENGTH, _HALVINGS = 8, 2.0, 20
_REACH = 8  # Deviations. A wall that is farther off is never met.
_DEPTHS = 1e-3, 0.03, 0.3, 1, 3, 10, 100  # In deviations behind a wall, where there must be no support.
_MOST_COORDINATES = 1024
_SHARE_WATCHED = 0.25  # Of the steps.


def wall_is_near(energy: Energy, z: Tensor, noise: Noise) -> bool:
    """Whether whitened chains find one along random rays. An overflow is none: the energy is vast just before it."""
    value = energy(z)
    for _ in range(_RAYS):
        inside, outside = z, z + _RAY_LENGTH * noise.normal(z)
        if not (blocked := ~energy(outside).isfinite()).any():
            continue
        for _ in range(_HALVINGS):
            middle = (inside + outside) / 2
            allowed = per_chain(energy(middle).isfinite(), z).bool()
            inside, outside = torch.where(allowed, middle, inside), torch.where(allowed, outside, middle)
        if (blocked & (energy(inside) - value < DIVERGENT_ERROR)).any():
            return True
    return False


@dataclass(frozen=True)
class Box:
    """By its number of `walls`, a coordinate is y, or bound + width·softplus(y), or bound + width·sigmoid(y).

    All three are shaped like an event. Away from a single wall the map is linear, which leaves the tail as it was.
    """

    walls: Tensor
    bound: Tensor
    width: Tensor  # Negative below an upper wall.

    def __call__(self, y: Tensor) -> Tensor:
        share = torch.where(self.walls == 1, softplus(y), y.sigmoid())
        return torch.where(self.walls > 0, self.bound + self.width * share, y)

    def with_volume(self, y: Tensor) -> tuple[Tensor, Tensor]:
        """x, and log |det ∂x/∂y| for each chain, up to a constant."""
        log_slope = self.walls * logsigmoid(y) - (self.walls == 2) * y
        return self(y), log_slope.reshape(len(y), -1).sum(1)

    def inverse(self, x: Tensor) -> Tensor:
        """y, for points in the box."""
        least = torch.finfo(x.dtype).eps
        share = ((x - self.bound) / self.width).clamp(min=least)
        y = torch.where(self.walls == 1, share + (-(-share).expm1()).log(), share.logit(least))
        return torch.where(self.walls > 0, y, x)

    @classmethod
    def around(cls, energy: Energy, visited: Sequence[Tensor]) -> "Box | None":
        """The walls that lie across one axis, at the same place for all the `visited` batches, with nothing behind."""
        if visited[0][0].numel() > _MOST_COORDINATES:
            return None
        deviation = torch.cat(list(visited)).std(0)
        ends, guesses = deviation.new_full((2, deviation.numel()), torch.nan), [0.0]
        for side, index in product(range(2), deviation.flatten().nonzero().flatten().tolist()):
            probe = _Probe(energy, visited, index, (2 * side - 1) * float(deviation.flatten()[index]))
            if (place := probe.wall(guesses)) is not None:
                ends[side, index], guesses = place, [place, 0.0]
        low, high = ends.view(2, *deviation.shape)
        walls = low.isfinite().to(low) + high.isfinite().to(low)
        bound = torch.where(low.isfinite(), low, high).nan_to_num(0)
        width = torch.where(walls == 2, high - low, torch.where(high.isfinite(), -deviation, deviation))
        return cls(walls, bound, width.masked_fill(walls == 0, 1)) if walls.any() else None


class Watch:
    """Looks behind the walls of a box from wherever the chains go, in case the support turns a corner."""

    def __init__(self, box: Box, energy: Energy, target: Energy, noise: Noise) -> None:
        """`energy` is that of the box's inside, and `target` the one that the chains run on."""
        self.box, self.energy, self.target, self.random = box, energy, target, noise.host
        self.walled, self.saw_support = box.walls.flatten().nonzero().flatten().tolist(), False

    def look(self, state: State) -> None:
        """Now and then, at the chains' mirror images in one of the walls."""
        if self.random.random() > _SHARE_WATCHED:
            return
        x, index = self.box(unwhitened(self.target, state.position)), self.random.choice(self.walled)
        walls, bound, width = (part.flatten()[index] for part in (self.box.walls, self.box.bound, self.box.width))
        mirror = bound + width if walls == 2 and self.random.random() < 0.5 else bound
        images = 2 * mirror - x.reshape(len(x), -1)[:, index]
        behind = (images - mirror).abs() > _DEPTHS[0] * width.abs()
        self.saw_support |= bool((behind & self.energy(_with(x, index, images)).isfinite()).any())


class _Probe:
    """Looks for a wall across one axis, on the side that `outward`, one deviation long, points to."""

    def __init__(self, energy: Energy, visited: Sequence[Tensor], index: int, outward: float) -> None:
        self.energy, self.visited, self.index, self.outward = energy, visited, index, outward

    def _allows(self, place: float, batch: int = 0) -> Tensor:
        return self.energy(_with(self.visited[batch], self.index, place)).isfinite()

    def wall(self, guesses: list[float]) -> float | None:
        start = self.visited[0].flatten()[self.index]
        if self._allows(far := float(start) + _REACH * self.outward).any():
            return None
        guessed = next((bound for bound in guesses if self._is_wall(bound)), None)
        if guessed is not None:
            return guessed
        inside, outside = start, start.new_tensor(far)
        while (middle := (inside + outside) / 2) not in (inside, outside):
            inside, outside = (middle, outside) if self._allows(float(middle)).any() else (inside, middle)
        return float(inside) if self._is_wall(float(inside)) else None

    def _is_wall(self, bound: float) -> bool:
        place, batches = self.visited[0].new_tensor(bound), range(len(self.visited))
        behind = float(place.nextafter(place.new_tensor(self.outward * torch.inf)))
        return (
            all(self._allows(bound - _DEPTHS[0] * self.outward, batch).all() for batch in batches)
            and not any(self._allows(behind, batch).any() for batch in batches)
            and not any(self._allows(behind + depth * self.outward).any() for depth in _DEPTHS)
        )


def _with(x: Tensor, index: int, values: Tensor | float) -> Tensor:
    """A copy with other values in one coordinate."""
    changed = x.reshape(len(x), -1).clone()
    changed[:, index] = values
    return changed.view(x.shape)
