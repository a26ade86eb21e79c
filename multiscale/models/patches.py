"""A level cut into the samples that the estimators see.

A patch is a window of a field. The details in its core are free; the others, and the coarse field,
are its context. The energy is local and the cores keep clear of the window's edge, so the law of a
core given its context is exact, whatever lies beyond the window. The cores tile the field. That
handles edges without padding, keeps the work in the cache, and gives even one map many samples.
"""

from collections.abc import Sequence
from itertools import pairwise, product
from math import prod
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from estimators import Batch
from multiscale.models.levels import Level, edge_margin
from multiscale.wavelets import Filters, split

_WINDOW = {1: 512, 2: 32, 3: 12}  # Coefficients along each axis.
_BATCH_VALUES = 2**17


class _Cut(NamedTuple):
    """Along one axis, in coefficients: where the window starts, and the core within it."""

    start: int
    first: int
    last: int


def _cuts(side: int, window: int, margin: int, periodic: bool, fewest: int) -> list[_Cut]:
    low, high = (0, side) if periodic else (margin, side - margin)
    core = window if periodic and window == side else window - 2 * margin
    pieces = min(max(-(-(high - low) // core), fewest), high - low)
    cuts = []
    for first, last in pairwise(np.linspace(low, high, pieces + 1).round().astype(int).tolist()):
        latest = side if periodic else side - window
        start = 0 if window == side else min(first - margin, latest)
        cuts.append(_Cut(start, first - start, last - start))
    return cuts


def free_details(level: Level, filters: Filters, radius: int) -> int:
    """How many details of an even level can be fitted with couplings of this radius."""
    margin = 0 if level.periodic else edge_margin(filters, radius)
    positions = level.count * prod(max(side // 2 - 2 * margin, 0) for side in level.shape)
    if positions and (usable := level.usable(edge_margin(filters, radius))) is not None:
        positions = int(usable[:, *(slice(margin, side // 2 - margin) for side in level.shape)].sum())
    return positions * (2 ** len(level.shape) - 1)


class Patches(Sequence[Batch]):
    """Batches of details (n, bands, *window), with the context (coarse, free), both (n, *window).

    `free` is 1 on the core and 0 elsewhere. Cores are cut smaller if there would be under `fewest`.
    """

    def __init__(self, level: Level, filters: Filters, radius: int, fewest: int, window: tuple[int, ...] = ()) -> None:
        self.level, self.filters = level, filters
        ndim, margin, sides = len(level.shape), edge_margin(filters, radius), [n // 2 for n in level.shape]
        longest = max(_WINDOW[ndim], 4 * margin)
        self.window = window or tuple(side if side <= longest * (1 + level.periodic) else longest for side in sides)
        pieces = int(np.ceil((fewest / level.count) ** (1 / ndim)))
        axes = [_cuts(n, w, margin, level.periodic, pieces) for n, w in zip(sides, self.window, strict=True)]
        self._cuts, self._usable = list(product(*axes)), level.usable(margin)
        group_values = min(level.group_size, level.count) * prod(self.window) * 2**ndim
        self._parts = min(len(self._cuts), -(-len(self._cuts) * group_values // _BATCH_VALUES))

    def __len__(self) -> int:
        return self.level.groups * self._parts

    def __getitem__(self, index: Any) -> Any:
        group, part = divmod(range(len(self))[index], self._parts)
        fields = self.level.group(group)
        cuts = self._cuts[part :: self._parts]
        free = fields.new_zeros(len(cuts), len(fields), *self.window)
        for mask, cut in zip(free, cuts, strict=True):
            mask[:, *(slice(axis.first, axis.last) for axis in cut)] = 1
        if self._usable is not None:
            usable = self._usable[group * self.level.group_size :][: len(fields)]
            free *= torch.stack([self._window(usable, cut, 1) for cut in cuts])
        windows = torch.cat([self._window(fields, cut, 2) for cut in cuts])
        coarse, details = split(windows, self.filters, len(self.window))
        return Batch(details, (coarse, free.flatten(0, 1)))

    def _window(self, fields: Tensor, cut: tuple[_Cut, ...], pixels: int) -> Tensor:
        """The window of a cut, in an array that has this many `pixels` for each coefficient."""
        for axis, ((start, _, _), size) in enumerate(zip(cut, self.window, strict=True), 1):
            side = fields.shape[axis]
            if 0 <= pixels * start <= side - pixels * size:
                fields = fields.narrow(axis, pixels * start, pixels * size)
            else:
                wrapped = torch.arange(pixels * start, pixels * (start + size), device=fields.device) % side
                fields = fields.index_select(axis, wrapped)
        return fields
