"""Whether noise is correlated, and how, from the spectrum of the quietest blocks."""

from collections.abc import Callable
from functools import cache, reduce
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.fft import dct
from scipy.optimize import leastsq

from multiscale.denoisers.noise.blocks import Blocks
from multiscale.denoisers.noise.model import neighbour_correlations

_WAVES = np.pi * (np.arange(48) + 0.5) / 48
_SHAPES = np.cos(np.outer(_WAVES, (1, 2))) - 1
_KERNEL_RADIUS = 8
_NUDGE = 1e-7
_QUIET_SHARE = 0.15
_MANY = 128  # Quiet blocks, which give the deviation to 1%.
_TEXTURE = 0.15  # A band whose log power is further above the model holds texture, and counts for less.
# The bounds below were set on photographs and on simulated fields, each with noise of known colour.
_FLAT, _LEVEL, _STEEP = 1.05, 1.25, 1.5  # How far the power falls over the short waves.
_RED = 2.5
_SLIGHT, _STRONG = 1.3, 6.0  # The depth of the noise's spectrum.
_SOME, _MOST, _NEARLY_ALL = 0.25, 0.7, 0.87  # The noise's share of the quiet blocks' power.
_SHORT_RANGE, _LONGEST_RANGE = 0.68, 0.88  # The correlation of neighbours.
_BARE = 4.0  # The power of all blocks at long waves, over the noise's.


class Colour(NamedTuple):
    """Noise of this `variance` that has passed through a `kernel`, and its power in each band of a block."""

    variance: float
    kernel: NDArray
    powers: NDArray
    depths: NDArray  # For each axis, the ratio of the greatest power to the least.
    long_share: float  # Its share of the quiet blocks' power, in the longest twentieth of the waves.
    middle_share: float  # In the rest of the longest fifth.
    short_share: float  # In the sixth of the bands where it is weakest.


class Spectrum:
    """The power in each band of the quietest blocks, and what it says of their noise."""

    def __init__(self, blocks: Blocks, variances: NDArray) -> None:
        """Powers are taken over the `variances` that the noise is expected to have in each block."""
        self.blocks, self.ascending = blocks.over(variances), np.argsort(blocks.wavenumbers)
        self.powers, self.count = self._quiet(_QUIET_SHARE)
        self.level_variance = float(np.var(blocks.levels / blocks.unit) / variances.mean())

    def _quiet(self, share: float) -> tuple[NDArray, int]:
        (powers,), _, (count,) = self.blocks.quiet(np.zeros(len(self.blocks), int), share)
        return powers.clip(1e-12 * powers.max()), count

    def has_floor(self) -> bool:
        """Whether the power levels off at short waves, as white noise makes it. Stripes may fill a few bands."""
        return not all(self._falls_by(_LEVEL, self.ascending, average) for average in (np.mean, np.median))

    def is_steep(self) -> bool:
        """Whether it falls as a signal's does, and not as that of slightly correlated noise."""
        return self._falls_by(_STEEP, self.ascending)

    def is_red(self) -> bool:
        """Whether long waves, all but the longest sixth, hold much more power than the shortest."""
        _, long, *_, shortest = np.array_split(self.powers[self.ascending], 6)
        return bool(long.mean() > _RED * shortest.mean())

    def is_flat(self) -> bool:
        """Whether many blocks show the same power in all the shorter half of the waves."""
        short = self.powers[self.ascending[len(self.powers) // 2 :]]
        even = short.std() < 1.3 * short.mean() * (2 / self.count) ** 0.5
        return bool(self.count >= _MANY and even and not self._falls_by(1, self.ascending))

    def colour(self, repeated: bool, counted: bool) -> Colour | None:
        """Correlated noise, if that explains these blocks and a signal cannot.

        A signal goes on rising toward long waves, where noise of a short range levels off. The less of the power the
        noise explains there, the clearer the other signs must be. One is that frames are `repeated`, and another that
        the variance grows as if photons were `counted`.
        """
        noise_is_long = self._short_waves_vary_most()
        if not (self._falls_by(_FLAT, self.ascending) or self._leans() or noise_is_long):
            return None
        colour = _fitted(self.blocks, self.powers)
        if not repeated and self._may_be_signal(colour, noise_is_long):
            return None
        return colour if self._explains_enough(colour, noise_is_long, counted) else None

    def _explains_enough(self, colour: Colour, noise_is_long: bool, counted: bool) -> bool:
        """Of the long and the middle waves. The weaker the correlation, the more it must."""
        deepest, *others = sorted(colour.depths, reverse=True)
        falls_steeply = noise_is_long or self._falls_by(_STEEP, np.argsort(-colour.powers))
        is_strong = colour.depths.prod() > _STRONG and falls_steeply
        is_along_one_axis = others and others[0] < _SLIGHT and deepest > _SLIGHT * others[0]  # As in a scan.
        if is_strong:
            least_long, least_middle = _SOME, _MOST
        elif is_along_one_axis:
            least_long, least_middle = _SOME, _NEARLY_ALL
        elif colour.depths.prod() > _SLIGHT:
            least_long, least_middle = (_SOME if counted else _NEARLY_ALL), _NEARLY_ALL
        else:
            return False
        return colour.long_share > least_long and colour.middle_share > least_middle

    def is_bare(self, colour: Colour) -> bool:
        """Whether next to nothing would be left of the fields without this noise, within blocks or between them."""
        longest = self.ascending[: len(self.blocks.sides)]
        within = (self.blocks.powers[:, longest] / colour.powers[longest]).mean()
        between = self.level_variance * prod(self.blocks.sides) / colour.powers[longest].mean()
        return bool(max(within, between) < _BARE)

    def _may_be_signal(self, colour: Colour, noise_is_long: bool) -> bool:
        """A smooth random field under a little white noise looks much like correlated noise."""
        correlation = max(neighbour_correlations(colour.kernel))
        if self.is_bare(colour):  # A dark frame has no white floor under its noise.
            return correlation > _SHORT_RANGE or colour.short_share < _NEARLY_ALL or colour.depths.max() < _STRONG
        if correlation < _SHORT_RANGE:
            return False
        # Noise is the same in many blocks, whereas the quiet parts of a signal shade into the loud ones.
        long_waves = self.ascending[: len(self.powers) // 5 + 1]
        rise = np.mean(self._quiet(3 * _QUIET_SHARE)[0][long_waves] / self.powers[long_waves])
        return bool(correlation > _LONGEST_RANGE or not noise_is_long or rise > _LEVEL or colour.long_share < _MOST)

    def _falls_by(self, factor: float, order: NDArray, average: Callable[[NDArray], Any] = np.mean) -> bool:
        """Whether the power does, beyond two standard errors, over the last half of the bands in this order."""
        *_, before, _, last = np.array_split(self.powers[order], 6)
        error = (4 / (self.count * len(last))) ** 0.5
        return bool(average(before) > factor * np.exp(2 * error) * average(last))

    def _leans(self) -> bool:
        """Whether the shortest waves along one axis have more power than those along another."""
        places = np.indices(self.blocks.sides).reshape(len(self.blocks.sides), -1)[:, 1:]
        short = [
            (place >= side / 2) & (places.sum(0) - place < side / 4)
            for place, side in zip(places, self.blocks.sides, strict=True)
            if side > 1
        ]
        powers = [self.powers[bands].mean() for bands in short]
        return max(powers) > _SLIGHT * min(powers)

    def _short_waves_vary_most(self) -> bool:
        """From block to block. Noise is alike in all, so it then lies in the longer waves."""
        quarter = len(self.powers) // 4
        longer, shortest = (
            np.log((self.blocks.powers[:, bands] / self.powers[bands]).mean(1) + 1e-12).mean()
            for bands in (self.ascending[2 : 2 + quarter], self.ascending[-quarter:])
        )
        return bool(shortest > longer + 0.15)


def _fitted(blocks: Blocks, spectrum: NDArray) -> Colour:
    """Short-range noise, plus a signal that falls as a power of |k|, by least squares on the logarithm.

    Along each axis, the noise's log spectrum is a·(cos k − 1) + b·(cos 2k − 1).
    """
    responses, logs = list(map(_responses, blocks.sides)), np.log(spectrum)
    falls = np.log(blocks.wavenumbers / blocks.wavenumbers.min())

    # These take several sets of parameters as rows, so that one call gives all the differences of a Jacobian.
    def along_axes(parameters: NDArray) -> NDArray:
        shapes = parameters[:, 3:].reshape(len(parameters), -1, 2).swapaxes(0, 1)
        return np.exp((shapes @ _SHAPES.T).clip(-40, 20))

    def noise(parameters: NDArray) -> NDArray:
        powers = np.exp(parameters[:, :1].clip(-60, 60))
        for response, waves in zip(responses, along_axes(parameters), strict=True):
            powers = (powers[:, :, None] * (waves @ response.T)[:, None]).reshape(len(powers), -1)
        return powers[:, 1:]

    def residuals(parameters: NDArray) -> NDArray:
        slope = 2.5 + np.tanh(parameters[:, 2:3])
        signal = np.exp(parameters[:, 1:2].clip(-60, 60) - slope * falls)
        gaps = logs - np.log(noise(parameters) + signal)
        softened = np.where(gaps > 0, _TEXTURE * np.arcsinh(gaps / _TEXTURE), gaps)
        return np.concatenate([softened, 0.02 * parameters[:, 2:]], 1)

    def slopes(point: NDArray) -> NDArray:
        nudged = residuals(point + _NUDGE * np.eye(len(point) + 1, len(point)))
        return (nudged[:-1] - nudged[-1]).T / _NUDGE

    first = logs[np.argsort(falls)[: len(logs) // 8 + 1]].mean()
    start = np.array([first, first - 2, 0, *[1.0, 0.0] * len(blocks.sides)])
    best, *_ = leastsq(lambda point: residuals(point[None])[0], start, Dfun=slopes, ftol=1e-3, full_output=True)
    axes = along_axes(best[None])[:, 0]
    lags = np.arange(-_KERNEL_RADIUS, _KERNEL_RADIUS + 1)
    roots = np.sqrt(axes) @ np.cos(np.outer(_WAVES, lags))
    kernel = reduce(
        np.multiply.outer, (root if side > 1 else np.ones(1) for root, side in zip(roots, blocks.sides, strict=True))
    )
    variance, depths = float(np.exp(best[0]) * axes.mean(1).prod()), axes.max(1) / axes.min(1)
    powers = noise(best[None])[0]
    shares = (powers / spectrum)[np.argsort(falls)]
    longest, middle, _ = np.split(shares, [len(shares) // 20 + 1, len(shares) // 5 + 1])
    weakest = (powers / spectrum)[np.argsort(powers)[: len(powers) // 6]]
    return Colour(variance, kernel, powers, depths, *(float(part.mean()) for part in (longest, middle, weakest)))


@cache
def _responses(side: int) -> NDArray:
    """(bands, waves): the share of each wave's power that a block's band takes up."""
    waves = np.exp(1j * np.outer(np.arange(side), _WAVES))
    return np.abs(dct(np.eye(side), axis=0, norm="ortho") @ waves) ** 2 / len(_WAVES)
