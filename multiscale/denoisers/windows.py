"""Shrinking the cosine transforms of overlapping windows: the compiled core of the default denoiser.

Fields are stored phase by phase, so that each pixel of a window is a fixed shift in one flat array. The kernel then
works on runs of consecutive windows, which vectorises, and knows nothing of the number of dimensions.
"""

from functools import cache, reduce
from math import prod
from typing import NamedTuple

import numpy as np
from numpy import uint64
from numpy.typing import NDArray
from scipy.fft import dct

from multiscale.denoisers.butterflies import ANALYSIS, IN_ORDER, NEARBY, NEIGHBOUR, RUN, SIDE, SYNTHESIS, transform
from samplers.runtime.compiling import compiled

_START = np.int64(0)  # A literal would have `transform` compiled once more.


class Rule(NamedTuple):
    """A coefficient keeps the share m / (1 + m), where m = own·c² + around·(mean c² of the bands next to it)."""

    own: float
    around: float
    cubed: bool  # Whether m³ stands in for m, which is nearly a threshold.
    taper: float  # Windows are blended with the weight sin^taper.


class _Bank(NamedTuple):
    """The transform of a window, and a rule's weights in it."""

    sides: NDArray  # Of the part of a window that holds pixels.
    bases: NDArray  # (ndim, SIDE, SIDE)
    own: NDArray  # These three have an entry for each band, or each pixel, of a window.
    around: NDArray
    taper: NDArray


@cache
def _bank(sides: tuple[int, ...], rule: Rule, dtype: np.dtype) -> _Bank:
    """An axis that is shorter than a window gets a shorter transform, padded with zeros."""
    bases = np.array([np.pad(dct(np.eye(n), axis=0, norm="ortho"), (0, SIDE - n)) for n in sides])
    tapers = np.array([np.pad(np.sin(np.pi * (np.arange(n) + 0.5) / n) ** rule.taper, (0, SIDE - n)) for n in sides])
    nearby = [np.pad(np.eye(n) + NEIGHBOUR * (np.eye(n, k=1) + np.eye(n, k=-1)), (0, SIDE - n)) for n in sides]
    # A band is not its own neighbour, and the window's mean is nobody's.
    neighbours = reduce(np.kron, np.array(nearby))
    around = rule.around * neighbours.diagonal() / (neighbours[:, 1:].sum(1) - 1).clip(NEIGHBOUR)
    parts = bases, rule.own - around, around, reduce(np.kron, tapers)
    return _Bank(np.array(sides), *(np.ascontiguousarray(part, dtype) for part in parts))


def noise_in_windows(y: NDArray, hop: int, rules: tuple[Rule, ...]) -> NDArray:
    """The noise in fields (n, *space) of unit noise, with sides that are multiples of `hop` or less than `SIDE`.

    Windows start every `hop` pixels. Each rule reads its energies in the result of the rule before.
    """
    ndim, sides = y.ndim - 1, tuple(min(side, SIDE) for side in y.shape[1:])
    grown = np.pad(y, [(0, 0), *((0, SIDE - side) for side in sides)]) if min(sides) < SIDE else y
    cells = (len(y), *(side // hop for side in grown.shape[1:]))
    order = (*range(2, 2 * ndim + 1, 2), 0, *range(1, 2 * ndim, 2))
    phases = grown.reshape(len(y), *(n for side in cells[1:] for n in (side, hop))).transpose(order)
    flat, starts = np.zeros(grown.size + RUN, y.dtype), np.zeros(prod(cells) + RUN, y.dtype)
    flat[: grown.size].reshape(phases.shape)[...] = phases
    starts[: prod(cells)].reshape(cells)[:, *(slice(side - SIDE // hop + 1) for side in cells[1:])] = 1
    steps, phase = np.divmod(np.indices((SIDE,) * ndim).reshape(ndim, -1), hop)
    shifts = np.ravel_multi_index((*phase, 0 * phase[0], *steps), phases.shape)
    shifts.flags.writeable = False  # Like `IN_ORDER`, so that one compiled `transform` serves both.
    guide = flat
    for rule in rules:
        noise, count = np.zeros_like(flat), grown.size - shifts[-1]
        _shrink(flat, guide, guide is flat, shifts, starts, count, _bank(sides, rule, y.dtype), rule.cubed, noise)
        guide = flat - noise
    pixels = noise[: grown.size].reshape(phases.shape).transpose(np.argsort(order)).reshape(grown.shape)
    return pixels[:, *map(slice, y.shape[1:])]


@compiled
def _shrink(
    y: NDArray,
    guide: NDArray,
    unguided: bool,
    shifts: NDArray,
    starts: NDArray,
    count: int,
    bank: _Bank,
    cubed: bool,
    noise: NDArray,
) -> None:
    """Set `noise` to the weighted mean, over the windows that cover a pixel, of what the rule removes there."""
    bands, one, coverage = len(shifts), np.float32(1), np.zeros(len(y), y.dtype)
    size, run, in_order = bands * RUN, uint64(RUN), IN_ORDER[:bands]
    memory = np.zeros(4 * size + RUN + 16, y.dtype)
    aligned = memory[(-np.int64(memory.ctypes.data) % 64) // memory.itemsize :]
    coefficients, energy, around = aligned[:size], aligned[size : 2 * size], aligned[2 * size : 3 * size]
    spare, weight = aligned[3 * size : 4 * size], aligned[4 * size :]
    sides, bases, own_weights, near_weights, tapers = bank
    for first in range(0, count, RUN):
        transform(ANALYSIS, sides, bases, y, first, shifts, coefficients, spare)
        if unguided:
            for i in range(size):
                energy[i] = coefficients[i] * coefficients[i]
        else:
            transform(ANALYSIS, sides, bases, guide, first, shifts, energy, spare)
            for i in range(size):
                energy[i] *= energy[i]
        for i in range(RUN):
            weight[i], coefficients[i], energy[i] = 1, 0, 0  # The mean is kept whole.
        transform(NEARBY, sides, bases, energy, _START, in_order, around, spare)
        for band in range(1, bands):
            own, near, at = own_weights[band], near_weights[band], uint64(band * RUN)
            for i in range(run):
                m = abs(own * energy[at + i] + near * around[at + i])
                removed = one / (one + (m * m * m if cubed else m))
                weight[i] += (one - removed) * (one - removed)
                coefficients[at + i] *= removed
        for i in range(run):
            weight[i] = starts[uint64(first) + i] / weight[i]
        transform(SYNTHESIS, sides, bases, coefficients, _START, in_order, energy, spare)
        for pixel in range(bands):
            at, source, taper = uint64(first + shifts[pixel]), uint64(pixel * RUN), tapers[pixel]
            for i in range(run):
                noise[at + i] += weight[i] * taper * energy[source + i]
                coverage[at + i] += weight[i] * taper
    for i in range(len(y)):
        noise[i] = noise[i] / coverage[i] if coverage[i] > 0 else noise[i]
