"""Compiled application of polyphase stages, one cache-sized tile at a time.

Every batch is seen as four axes (field, z, y, x). A tile of each band is copied, with its periodic
halo, into one flat scratch array. A shift is then a constant offset, so that all the arithmetic is
long vector loops, whatever the dimension and however small the fields are.
"""

from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from multiscale.wavelets.polyphase import Stage
from samplers.runtime.compiling import compiled, inlined, inner

_TILE_VALUES = 18_000  # Over all bands; two such buffers stay in a core's second-level cache.
_VECTOR = 64  # Loop lengths are multiples of this, which leaves no scalar remainder.


class Plan(NamedTuple):
    """The tiling of a batch and the stages to apply to each tile."""

    geometry: NDArray  # Rows of four: grid size, tile size, halo before the tile, padded tile size.
    spans: NDArray  # For each stage, the start and length of the flat range that it computes.
    bounds: NDArray  # For each stage and band, where its taps start and end.
    offsets: NDArray
    weights: NDArray
    bands: int  # Of the input and the output. Stages between them may write more.
    slots: int  # The most bands that any stage uses.
    pitch: int  # Distance between two bands in the scratch array.
    guard: int  # Unused values before the first band.
    corners: NDArray  # For each tile, two rows of four: where it starts, and where its halo does.


def _round_up(value: int) -> int:
    return -(-value // _VECTOR) * _VECTOR


def _tile_size(grid: NDArray, halo: NDArray, bands: int) -> NDArray:
    """Cut the batch first and the rows last, but no axis so short that its halo is most of the work."""
    tile, budget = grid.copy(), _TILE_VALUES // bands
    tile[0] = np.clip(budget // prod(grid[1:] + halo[1:]), 1, grid[0])
    shortest = np.maximum(4 * halo, (1, 4, 8, 64))
    while prod(tile + halo) > budget and (tile >= 2 * shortest).any():
        axis = np.argmax(tile / shortest)
        tile[axis] = -(-tile[axis] // 2)
    return tile


def plan_tiles(stages: tuple[Stage, ...], count: int, shape: tuple[int, ...], dtype: np.dtype) -> Plan:
    """Plan `stages` over `count` fields whose bands have the given shape."""
    bands, unused = 2 ** len(shape), 3 - len(shape)
    shifts = [np.array([(0,) * (1 + unused) + tap.shift for tap in stage]) for stage in stages]
    behind = np.cumsum([np.maximum(-shift.min(0), 0) for shift in shifts], 0)
    ahead = np.cumsum([np.maximum(shift.max(0), 0) for shift in shifts], 0)
    grid = np.array((count, *(1,) * unused, *shape))
    tile = _tile_size(grid, behind[-1] + ahead[-1], bands)
    padded = tile + behind[-1] + ahead[-1]
    strides = np.array([prod(padded[axis + 1 :]) for axis in range(4)])
    # The odd 16 keeps the bands from falling on the same cache sets.
    pitch = _round_up(int(prod(padded))) + _VECTOR + 16
    starts = behind @ strides // 16 * 16
    spans = np.stack([starts, _round_up(prod(padded) - ahead @ strides - starts)], 1)

    slots = 1 + max(max(tap.target, tap.source) for stage in stages for tap in stage)
    targets = np.array([index * slots + tap.target for index, stage in enumerate(stages) for tap in stage])
    offsets = np.concatenate(shifts) @ strides + [tap.source * pitch for stage in stages for tap in stage]
    weights = np.array([tap.weight for stage in stages for tap in stage], dtype)
    order = np.argsort(targets, kind="stable")
    bounds = np.searchsorted(targets[order], np.arange(len(stages) * slots + 1))
    geometry = np.stack([grid, tile, behind[-1], padded])
    origins = np.indices(-(-grid // tile)).reshape(4, -1).T * tile
    corners = np.ascontiguousarray(np.stack([origins, (origins - behind[-1]) % grid], 1))
    return Plan(geometry, spans, bounds, offsets[order], weights[order], bands, slots, pitch, _VECTOR, corners)


@compiled
def new_scratch(plan: Plan) -> tuple[NDArray, NDArray]:
    """Two buffers, aligned to cache lines, that the stages write in turn."""
    size = plan.guard + plan.slots * plan.pitch
    memory = np.zeros(2 * size + 16, plan.weights.dtype)
    skip = (-np.int64(memory.ctypes.data) % 64) // memory.itemsize
    return memory[skip : skip + size], memory[skip + size : skip + 2 * size]


@inlined
def _next(position: int, size: int) -> int:
    return position + 1 if position + 1 < size else 0


@inner
def load(plan: Plan, index: int, source: NDArray, layout: NDArray, scratch: NDArray, band: int) -> None:
    """Copy tile `index` of a band, with its halo, out of the flat `source`.

    `layout` holds the band's first position in `source` and its four strides. A last stride of 2
    reads two interleaved phases at once, into `band` and the next.
    """
    grid, tile, padded, corner = plan.geometry[0], plan.geometry[1], plan.geometry[3], plan.corners[index, 1]
    first, z0, y0, x0 = corner[0], corner[1], corner[2], corner[3]
    depth, height, width, length = grid[1], grid[2], grid[3], padded[3]
    origin, field_stride, z_stride, y_stride, x_stride = layout[0], layout[1], layout[2], layout[3], layout[4]
    planes, rows = padded[1], padded[2]
    out, pitch = uint64(plan.guard + band * plan.pitch), uint64(plan.pitch)
    for field in range(first, min(first + tile[0], grid[0])):
        z = z0
        for _ in range(planes):
            y = y0
            for _ in range(rows):
                row = origin + field * field_stride + z * z_stride + y * y_stride
                x, left = x0, length
                while left:
                    run = min(left, width - x)
                    at = uint64(row + x * x_stride)
                    if x_stride == 1:
                        for i in range(uint64(run)):
                            scratch[out + i] = source[at + i]
                    else:
                        for i in range(uint64(run)):
                            scratch[out + i] = source[at + i + i]
                            scratch[out + pitch + i] = source[at + i + i + uint64(1)]
                    out += uint64(run)
                    x, left = 0, left - run
                y = _next(y, height)
            z = _next(z, depth)


@inner
def store(plan: Plan, index: int, target: NDArray, layout: NDArray, scratch: NDArray, band: int) -> None:
    """The reverse of `load`, without the halo."""
    grid, tile, before, padded = plan.geometry[0], plan.geometry[1], plan.geometry[2], plan.geometry[3]
    corner = plan.corners[index, 0]
    first, z0, y0, x0 = corner[0], corner[1], corner[2], corner[3]
    y_stride, x_stride, length, pitch = layout[3], layout[4], padded[3], uint64(plan.pitch)
    rows, run = min(tile[2], grid[2] - y0), uint64(min(tile[3], grid[3] - x0))
    for field in range(min(tile[0], grid[0] - first)):
        for z in range(min(tile[1], grid[1] - z0)):
            plane = layout[0] + (first + field) * layout[1] + (z0 + z) * layout[2] + x0 * x_stride
            inside = ((field * padded[1] + before[1] + z) * padded[2] + before[2]) * length + before[3]
            for y in range(rows):
                out = uint64(plane + (y0 + y) * y_stride)
                at = uint64(plan.guard + band * plan.pitch + inside + y * length)
                if x_stride == 1:
                    for i in range(run):
                        target[out + i] = scratch[at + i]
                else:
                    for i in range(run):
                        target[out + i + i] = scratch[at + i]
                        target[out + i + i + uint64(1)] = scratch[at + pitch + i]


@inner
def run_stage(plan: Plan, stage: int, source: NDArray, target: NDArray) -> None:
    """Apply one stage from one scratch buffer to the other."""
    at, length = plan.guard + plan.spans[stage, 0], uint64(plan.spans[stage, 1])
    offsets, weights = plan.offsets, plan.weights
    for band in range(plan.slots):
        out = uint64(at + band * plan.pitch)
        t, end = plan.bounds[stage * plan.slots + band], plan.bounds[stage * plan.slots + band + 1]
        if t == end:
            continue
        # Taps go in groups of fixed size, whose weights stay in registers.
        if (end - t) % 2:
            a, wa = uint64(at + offsets[t]), weights[t]
            for i in range(length):
                target[out + i] = wa * source[a + i]
            t += 1
        else:
            a, b, wa, wb = uint64(at + offsets[t]), uint64(at + offsets[t + 1]), weights[t], weights[t + 1]
            for i in range(length):
                target[out + i] = wa * source[a + i] + wb * source[b + i]
            t += 2
        while t + 6 <= end:
            a, b, c = uint64(at + offsets[t]), uint64(at + offsets[t + 1]), uint64(at + offsets[t + 2])
            d, e, f = uint64(at + offsets[t + 3]), uint64(at + offsets[t + 4]), uint64(at + offsets[t + 5])
            wa, wb, wc = weights[t], weights[t + 1], weights[t + 2]
            wd, we, wf = weights[t + 3], weights[t + 4], weights[t + 5]
            for i in range(length):
                half = wa * source[a + i] + wb * source[b + i] + wc * source[c + i]
                target[out + i] += half + wd * source[d + i] + we * source[e + i] + wf * source[f + i]
            t += 6
        while t + 2 <= end:
            a, b, wa, wb = uint64(at + offsets[t]), uint64(at + offsets[t + 1]), weights[t], weights[t + 1]
            for i in range(length):
                target[out + i] += wa * source[a + i] + wb * source[b + i]
            t += 2


@lru_cache(maxsize=256)
def layouts(shape: tuple[int, ...]) -> NDArray:
    """Where each band of the given shape lies in contiguous arrays, as `load` and `store` take it.

    Row 0 of the result places the wavelet bands: the first in a coarse array (count, *shape), the
    rest in a details array (count, bands − 1, *shape). Row 1 places the phases in a field.
    """
    ndim, size = len(shape), prod(shape)
    bands, unused = 2**ndim, (0,) * (3 - ndim)
    strides = np.array([prod(shape[axis + 1 :]) for axis in range(ndim)])
    fine = strides * 2 ** np.arange(ndim)[::-1]
    coarse = (0, size, *unused, *strides)
    details = [(band * size, (bands - 1) * size, *unused, *strides) for band in range(bands - 1)]
    phases = [(fine @ phase, bands * size, *unused, *2 * fine) for phase in np.ndindex((2,) * ndim)]
    return np.array([[coarse, *details], phases])


@compiled
def step_tiles(
    plan: Plan, places: NDArray, first: int, last: int, merging: bool, field: NDArray, coarse: NDArray, details: NDArray
) -> None:
    """Fill the flat `coarse` and `details` from `field` over a range of tiles, or the reverse if `merging`.

    Both directions are one kernel because each would take a second to compile.
    """
    current, spare = new_scratch(plan)
    for index in range(first, last):
        for band in range(0, plan.bands, 1 if merging else 2):
            source = (details if band else coarse) if merging else field
            load(plan, index, source, places[0 if merging else 1, band], current, band)
        for stage in range(len(plan.spans)):
            run_stage(plan, stage, current, spare)
            current, spare = spare, current
        for band in range(0, plan.bands, 2 if merging else 1):
            target = field if merging else (details if band else coarse)
            store(plan, index, target, places[1 if merging else 0, band], current, band)
