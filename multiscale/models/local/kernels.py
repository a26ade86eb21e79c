"""Compiled bodies of the local terms: their values, and their gradient in the wavelet details."""

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from multiscale.wavelets.tiles import Plan, load, new_scratch, run_stage, store
from samplers.runtime.compiling import compiled, inner

KNOTS_A_PASS = 8
_BLOCK = 2048  # Values that stay in the first-level cache while every knot visits them.


@inner
def _add_force(x: NDArray, force: NDArray, hinges: NDArray) -> None:
    """force += Σ_b bends[b] · max(x, knots[b]), which vectorises where a table would need a gather."""
    knots, bends = hinges[0], hinges[1]
    for start in range(0, len(x), _BLOCK):
        values, sums = x[start : start + _BLOCK], force[start : start + _BLOCK]
        for b in range(0, len(knots), KNOTS_A_PASS):
            if not bends[b : b + KNOTS_A_PASS].any():
                continue
            t = knots[b], knots[b + 1], knots[b + 2], knots[b + 3]
            u = knots[b + 4], knots[b + 5], knots[b + 6], knots[b + 7]
            v = bends[b], bends[b + 1], bends[b + 2], bends[b + 3]
            w = bends[b + 4], bends[b + 5], bends[b + 6], bends[b + 7]
            for i in range(len(values)):
                value, total = values[i], sums[i]
                for k in range(4):
                    total += v[k] * (value if value > t[k] else t[k]) + w[k] * (value if value > u[k] else u[k])
                sums[i] = total


@compiled
def detail_gradient(
    plan: Plan,
    places: NDArray,
    ndim: int,
    hinges: NDArray,
    coarse: NDArray,
    details: NDArray,
    coarse_out: NDArray,
    out: NDArray,
) -> None:
    """Synthesis, stencils, forces and analysis, on each tile while it is in the cache.

    The stage after the synthesis writes the quadratic part's gradient as field 0. For potential f > 0
    it writes the response as field 2f − 1, and leaves field 2f for the force. `hinges` has shape
    (potentials, 2, knots), with the knots and then their bends. An empty `coarse_out` is skipped.
    """
    current, spare = new_scratch(plan)
    field = plan.bands * plan.pitch
    for index in range(len(plan.corners)):
        for band in range(plan.bands):
            load(plan, index, details if band else coarse, places[0, band], current, band)
        for stage in range(len(plan.spans)):
            run_stage(plan, stage, current, spare)
            if stage == ndim:
                for band in range(plan.bands):
                    start, length = (
                        plan.guard + band * plan.pitch + plan.spans[stage, 0],
                        plan.spans[stage, 1],
                    )
                    _add_force(current[start : start + length], spare[start : start + length], hinges[0])
                    for f in range(1, len(hinges)):
                        response, force = spare[start + (2 * f - 1) * field :], spare[start + 2 * f * field :]
                        force[:length] = 0
                        _add_force(response[:length], force[:length], hinges[f])
            current, spare = spare, current
        for band in range(0 if len(coarse_out) else 1, plan.bands):
            store(plan, index, out if band else coarse_out, places[0, band], current, band)


@compiled
def coupling_sums(fields: NDArray, offsets: NDArray) -> NDArray:
    """½ Σ_i (x_i − x_{i+r})² of fields (n, z, y, x), for offsets (couplings, 3), in float64."""
    count, depth, height, width = fields.shape
    sums, rows = np.zeros((count, len(offsets))), fields.reshape(count, depth * height * width)
    for n in range(count):
        x = rows[n]
        for index in range(len(offsets)):
            shift, total = offsets[index, 2] % width, 0.0
            for z in range(depth):
                plane, other = (z + offsets[index, 0]) % depth, offsets[index, 1] % height
                for y in range(height):
                    here, there = (z * height + y) * width, (plane * height + other) * width
                    total += _squared_distance(x, here, there + shift, width - shift)
                    total += _squared_distance(x, here + width - shift, there, shift)
                    other = other + 1 if other + 1 < height else 0
            sums[n, index] = total / 2
    return sums


@compiled
def spline_sums(rows: NDArray, intervals: NDArray) -> NDArray:
    """Σ_i φ_b(x_i) of flat fields (n, pixels), for intervals (splines, 2), in float64."""
    sums = np.zeros((len(rows), len(intervals)))
    for n in range(len(rows)):
        for start in range(0, rows.shape[1], _BLOCK):
            values = rows[n, start : start + _BLOCK]
            for index in range(len(intervals)):
                low, high = intervals[index, 0], intervals[index, 1]
                anchor, total = min(max(0.0, low), high), 0.0
                for i in range(len(values)):
                    value = np.float64(values[i])
                    clipped = low if value < low else value
                    clipped = high if clipped > high else clipped
                    total += (clipped - anchor) * (value - (clipped + anchor) / 2)
                sums[n, index] += total
    return sums


@inner
def _squared_distance(x: NDArray, first: int, second: int, length: int) -> float:
    total = 0.0
    for i in range(uint64(length)):
        total += (np.float64(x[uint64(first) + i]) - np.float64(x[uint64(second) + i])) ** 2
    return total
