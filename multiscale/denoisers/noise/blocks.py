"""The power of small blocks in each cosine band, and which blocks hold little but noise.

Even and odd bands of stationary noise are uncorrelated. Blocks are therefore chosen for being quiet in the one kind,
and measured in the other, which leaves the measurement unbiased.
"""

from dataclasses import dataclass, replace
from functools import cache, cached_property, reduce

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.fft import dct

from multiscale.denoisers.noise.patches import cut, middle, side_for
from samplers.runtime.compiling import compiled

_SIDES = 32, 8, 4  # By dimension.
_BLOCKS = 1024, 8192  # The fewest that are taken if there are as many, and the most.
_VALUES_A_BLOCK, _BLOCKS_A_FIELD = 128, 32
FEWEST_BLOCKS = 32
_FEWEST_QUIET = 16
_BLOCKS_A_BIN, _MOST_BINS, _FEWEST_IN_A_BIN = 24, 16, 6


@dataclass(frozen=True, eq=False)
class Blocks:
    """Blocks of these `sides`: the field that each is from, its mean, and its power (count, bands) in the other bands.

    Powers are in `unit` squared.
    """

    sides: tuple[int, ...]
    rows: NDArray
    levels: NDArray
    powers: NDArray
    unit: float

    @classmethod
    def of(cls, fields: NDArray, signal: NDArray | None = None) -> "Blocks":
        """Of fields (n, *space), in which NaN is hidden. The levels may be those of another `signal`."""
        longest = side_for(fields.shape[1:], _SIDES)
        sides = tuple(min(side, longest) for side in fields.shape[1:])
        most = max(int(np.clip(fields.size // _VALUES_A_BLOCK, *_BLOCKS)), _BLOCKS_A_FIELD * len(fields))
        patches = cut(fields, sides, most)
        kept, levels = patches.noisy, (patches if signal is None else cut(signal, sides, most)).means
        unit = middle(patches.variances[kept]) ** 0.5 if kept.any() else 1.0
        values = torch.from_numpy(patches.values if kept.all() else patches.values[kept])
        powers = (values @ (_cosines(sides) / unit)).square_().numpy()
        return cls(sides, patches.rows[kept], levels[kept], powers, unit)

    def __len__(self) -> int:
        return len(self.levels)

    def only(self, chosen: NDArray) -> "Blocks":
        """Some of them."""
        return replace(self, rows=self.rows[chosen], levels=self.levels[chosen], powers=self.powers[chosen])

    def over(self, variances: NDArray) -> "Blocks":
        """With the powers of each block divided by its own variance."""
        return replace(self, powers=self.powers / variances[:, None])

    @cached_property
    def wavenumbers(self) -> NDArray:
        """|k| of each band, in radians a pixel."""
        return np.sqrt(sum(np.ix_(*((np.pi * np.arange(side) / side) ** 2 for side in self.sides)))).ravel()[1:]

    @cached_property
    def bins(self) -> NDArray:
        """Groups of blocks of like level, numbered from 0. They are narrow where blocks are many, and never wide."""
        order = np.argsort(self.levels)
        ranks, ordered = np.arange(len(self)) / len(self), self.levels[order]
        low, high = ordered[_FEWEST_IN_A_BIN], ordered[-_FEWEST_IN_A_BIN]
        places = (ranks + ((ordered - low) / (high - low or 1)).clip(0, 1)) / 2
        count = min(len(self) // _BLOCKS_A_BIN, _MOST_BINS)
        starts = [0]
        for start in np.searchsorted(places, np.arange(1, count) / count):
            if min(start - starts[-1], len(self) - start) >= _FEWEST_IN_A_BIN:
                starts.append(int(start))
        bins = np.empty(len(self), int)
        bins[order] = np.searchsorted(starts, np.arange(len(self)), "right") - 1
        return bins

    @cached_property
    def _odd(self) -> NDArray:
        return np.indices(self.sides).sum(0).ravel()[1:] % 2 == 1

    @cached_property
    def _activities(self) -> NDArray:
        """(2, count): in the odd and in the even bands. Signal shows most in long waves, and where noise is weak."""
        usual = np.log(self.powers[:: max(1, len(self) // 64)] + 1e-12).mean(0)
        weights = np.exp(-usual) / self.wavenumbers * np.stack([self._odd, ~self._odd])
        return (torch.from_numpy(weights) @ torch.from_numpy(self.powers).T).numpy()

    def quiet(self, groups: NDArray, share: float) -> tuple[NDArray, NDArray, NDArray]:
        """Of the quietest `share` of each group: the mean power (groups, bands), the mean level, and the count."""
        sizes = np.bincount(groups)
        counts = np.maximum(share * sizes, np.minimum(_FEWEST_QUIET, (sizes + 1) // 2)).astype(int)
        powers, levels = _means_of_first(np.argsort(self._activities), groups, counts, self.powers, self.levels)
        return np.where(self._odd, powers[1], powers[0]), levels.mean(0), counts


@compiled
def _means_of_first(
    orders: NDArray, groups: NDArray, counts: NDArray, powers: NDArray, levels: NDArray
) -> tuple[NDArray, NDArray]:
    """Over the first `counts` blocks of each group, in each of the orders."""
    mean_powers = np.zeros((len(orders), len(counts), powers.shape[1]))
    mean_levels, taken = np.zeros((len(orders), len(counts))), np.zeros((len(orders), len(counts)))
    for turn in range(len(orders)):
        for block in orders[turn]:
            group = groups[block]
            if taken[turn, group] < counts[group]:
                taken[turn, group] += 1
                mean_levels[turn, group] += levels[block] / counts[group]
                for band in range(powers.shape[1]):
                    mean_powers[turn, group, band] += powers[block, band] / counts[group]
    return mean_powers, mean_levels


@cache
def _cosines(sides: tuple[int, ...]) -> torch.Tensor:
    """(pixels, bands), without the mean."""
    return torch.from_numpy(reduce(np.kron, (dct(np.eye(side), norm="ortho") for side in sides))[:, 1:].copy())
