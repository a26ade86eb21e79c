"""Metropolis jumps between the modes that data show, which no small steps would cross."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from estimators.family import Batch, Family, Move
from samplers import Energy, Kernel
from samplers.kernels.base import State, metropolis
from samplers.runtime.noise import Noise

_MOST_POINTS = 1024
_CLUSTER_COUNTS = 2, 4, 8
_ROUNDS = 10
_FEWEST_MEMBERS = 5


class _Clusters(NamedTuple):
    """The mean and the deviation of each, (count, coordinates)."""

    centres: Tensor
    widths: Tensor


class Jumping(Family):
    """A `family` whose moves start with jumps, proposed from fixed samples (n, *event), each as likely as its reverse.

    Adding the difference of two samples (ter Braak, 2006) finds any number of modes in a few coordinates. Mapping one
    cluster onto another serves a few modes in many coordinates.
    """

    def __init__(self, family: Family, samples: Tensor, noise: Noise) -> None:
        self.family, self.ridge = family, family.ridge
        self.points = samples.reshape(len(samples), -1)[noise.host.permutation(len(samples))[:_MOST_POINTS]]
        found = (_clusters(self.points, count, noise.host) for count in _CLUSTER_COUNTS)
        self.clusterings = [clusters for clusters in found if len(clusters.centres) > 1]

    def features(self, x: Tensor, context: Any) -> Tensor:
        return self.family.features(x, context)

    def violations(self, theta: Tensor) -> Tensor:
        return self.family.violations(theta)

    def map(self, function: Callable, items: Sequence) -> Any:
        return self.family.map(function, items)

    def mover(self, theta: Tensor, chains: Batch, noise: Noise, kernel: Kernel | None) -> Move:
        small_steps = self.family.mover(theta, chains, noise, kernel)

        def move(batch: Batch, noise: Noise) -> Tensor:
            energy = self.family.energy(theta, batch.context)
            return small_steps(batch._replace(x=self._jumped(energy, batch.x, noise)), noise)

        return move

    def _jumped(self, energy: Energy, x: Tensor, noise: Noise) -> Tensor:
        """The chains after one try of each kind of jump."""
        state = State(x, energy(x))
        for clusters in (None, None, *self.clusterings, *self.clusterings[:1]):
            rows = state.position.reshape(len(x), -1)
            landing, log_volume = _mapped(rows, clusters, noise.host) if clusters else (self._shifted(rows, noise), 0.0)
            state, _ = metropolis(state, State(landing.view(x.shape), energy(landing.view(x.shape))), log_volume, noise)
        return state.position

    def _shifted(self, rows: Tensor, noise: Noise) -> Tensor:
        """Half of the chains move in one coordinate alone."""
        first, second = noise.host.integers(len(self.points), size=(2, len(rows)))
        axes = noise.host.integers(rows.shape[1], size=(len(rows), 1))
        moving = (np.arange(rows.shape[1]) == axes) | (noise.host.random((len(rows), 1)) < 0.5)
        return rows + (self.points[first] - self.points[second]) * rows.new_tensor(moving)


def _mapped(rows: Tensor, clusters: _Clusters, random: np.random.Generator) -> tuple[Tensor, Tensor]:
    """By the map that takes one random cluster to another, and the logarithm of its Jacobian."""
    centres, widths = clusters
    source = random.integers(len(centres), size=len(rows))
    goal = (source + random.integers(1, len(centres), len(rows))) % len(centres)
    stretch = widths[goal] / widths[source]
    return centres[goal] + stretch * (rows - centres[source]), stretch.log().sum(1).double()


def _clusters(points: Tensor, count: int, random: np.random.Generator) -> _Clusters:
    """By k-means on standardised points, from centres that lie far apart."""
    x = (points - points.mean(0)) / points.std(0, correction=0).clamp(min=torch.finfo(points.dtype).tiny)
    centres = x[[int(random.integers(len(x)))]]
    for _ in range(count - 1):
        centres = torch.cat([centres, x[torch.cdist(x, centres).amin(1).argmax()][None]])
    for _ in range(_ROUNDS):
        labels = torch.cdist(x, centres).argmin(1)
        centres = torch.stack([x[labels == label].mean(0) for label in labels.unique()])
    groups = [points[labels == label] for label in labels.unique()]
    groups = [group for group in groups if len(group) >= _FEWEST_MEMBERS and group.std(0).all()] or [points]
    return _Clusters(torch.stack([g.mean(0) for g in groups]), torch.stack([g.std(0, correction=0) for g in groups]))
