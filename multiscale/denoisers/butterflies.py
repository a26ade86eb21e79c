"""Separable transforms of a run of windows at once: the cosine transform, its inverse, and a blur over bands.

A run is stored entry by entry, each with a value for every window. A step reads the first axis of the windows and
writes it as their last, so that its stores lie a fixed distance apart, and the compiler can vectorise it.
"""

from math import cos, pi
from typing import Any

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from samplers.runtime.compiling import inlined, inner

SIDE = 8
RUN = 64
NEIGHBOUR = 0.7  # The weight of a band that is one step away along one axis.
ANALYSIS, SYNTHESIS, NEARBY = np.arange(3)

# Constants in double precision would drag single-precision windows up to it.
_C1, _C2, _C3, _C4, _C5, _C6, _C7 = (np.float32(cos(pi * k / 16) / 2) for k in range(1, 8))
_NEIGHBOUR = np.float32(NEIGHBOUR)
IN_ORDER = np.arange(SIDE**3) * RUN

Real = Any  # In the windows' precision.
Eight = tuple[Real, Real, Real, Real, Real, Real, Real, Real]


@inlined
def _odd_part(a: Real, b: Real, c: Real, d: Real) -> tuple[Real, Real, Real, Real]:
    """The odd cosines, on half a window. The matrix is symmetric."""
    return (
        _C1 * a + _C3 * b + _C5 * c + _C7 * d,
        _C3 * a - _C7 * b - _C1 * c - _C5 * d,
        _C5 * a - _C1 * b + _C7 * c + _C3 * d,
        _C7 * a - _C5 * b + _C3 * c - _C1 * d,
    )


@inlined
def _cosines(x: Eight) -> Eight:
    ends, middle = (x[0] + x[7], x[1] + x[6]), (x[3] + x[4], x[2] + x[5])
    sums, gaps = (ends[0] + middle[0], ends[1] + middle[1]), (ends[0] - middle[0], ends[1] - middle[1])
    c1, c3, c5, c7 = _odd_part(x[0] - x[7], x[1] - x[6], x[2] - x[5], x[3] - x[4])
    c0, c4 = _C4 * (sums[0] + sums[1]), _C4 * (sums[0] - sums[1])
    c2, c6 = _C2 * gaps[0] + _C6 * gaps[1], _C6 * gaps[0] - _C2 * gaps[1]
    return c0, c1, c2, c3, c4, c5, c6, c7


@inlined
def _pixels(c: Eight) -> Eight:
    sums = _C4 * (c[0] + c[4]), _C4 * (c[0] - c[4])
    gaps = _C2 * c[2] + _C6 * c[6], _C6 * c[2] - _C2 * c[6]
    e0, e1, e2, e3 = sums[0] + gaps[0], sums[1] + gaps[1], sums[1] - gaps[1], sums[0] - gaps[0]
    o0, o1, o2, o3 = _odd_part(c[1], c[3], c[5], c[7])
    return e0 + o0, e1 + o1, e2 + o2, e3 + o3, e3 - o3, e2 - o2, e1 - o1, e0 - o0


@inlined
def _blurred(x: Eight) -> Eight:
    return (
        x[0] + _NEIGHBOUR * x[1],
        x[1] + _NEIGHBOUR * (x[0] + x[2]),
        x[2] + _NEIGHBOUR * (x[1] + x[3]),
        x[3] + _NEIGHBOUR * (x[2] + x[4]),
        x[4] + _NEIGHBOUR * (x[3] + x[5]),
        x[5] + _NEIGHBOUR * (x[4] + x[6]),
        x[6] + _NEIGHBOUR * (x[5] + x[7]),
        x[7] + _NEIGHBOUR * x[6],
    )


@inlined
def _starts(places: NDArray, first: int, line: int, lines: int) -> Eight:
    """Where the entries of one line along the first axis start."""
    return (
        uint64(first + places[line]),
        uint64(first + places[line + lines]),
        uint64(first + places[line + 2 * lines]),
        uint64(first + places[line + 3 * lines]),
        uint64(first + places[line + 4 * lines]),
        uint64(first + places[line + 5 * lines]),
        uint64(first + places[line + 6 * lines]),
        uint64(first + places[line + 7 * lines]),
    )


@inlined
def _load(source: NDArray, at: tuple, i: int) -> Eight:
    low = source[at[0] + i], source[at[1] + i], source[at[2] + i], source[at[3] + i]
    return low[0], low[1], low[2], low[3], source[at[4] + i], source[at[5] + i], source[at[6] + i], source[at[7] + i]


@inlined
def _store(target: NDArray, at: int, x: Eight) -> None:
    target[at], target[at + uint64(RUN)] = x[0], x[1]
    target[at + uint64(2 * RUN)], target[at + uint64(3 * RUN)] = x[2], x[3]
    target[at + uint64(4 * RUN)], target[at + uint64(5 * RUN)] = x[4], x[5]
    target[at + uint64(6 * RUN)], target[at + uint64(7 * RUN)] = x[6], x[7]


@inner
def transform(
    kind: int,
    sides: NDArray,
    bases: NDArray,
    source: NDArray,
    first: int,
    places: NDArray,
    result: NDArray,
    spare: NDArray,
) -> None:
    """Along every axis, from entries that start at `first + places` in `source`, into `result`.

    Along an axis that has fewer than `SIDE` pixels, the cosine transform is by its matrix in `bases`.
    """
    lines, ndim = len(places) // SIDE, len(sides)
    for axis in range(ndim):
        target = result if (ndim - axis) % 2 else spare
        for line in range(lines):
            at = _starts(places if axis == 0 else IN_ORDER, first if axis == 0 else 0, line, lines)
            out = uint64(line * SIDE * RUN)
            if kind == NEARBY:
                for i in range(uint64(RUN)):
                    _store(target, out + i, _blurred(_load(source, at, i)))
            elif sides[axis] < SIDE:
                for band in range(SIDE):
                    row = out + uint64(band * RUN)
                    for i in range(uint64(RUN)):
                        target[row + i] = 0
                    for entry in range(sides[axis]):
                        weight = bases[axis, band, entry] if kind == ANALYSIS else bases[axis, entry, band]
                        for i in range(uint64(RUN)):
                            target[row + i] += weight * source[at[entry] + i]
            elif kind == ANALYSIS:
                for i in range(uint64(RUN)):
                    _store(target, out + i, _cosines(_load(source, at, i)))
            else:
                for i in range(uint64(RUN)):
                    _store(target, out + i, _pixels(_load(source, at, i)))
        source = target
