"""Linear maps written as sums of shifted bands.

A field of side 2n splits into 2^ndim *phases* of side n: phase p holds the pixels 2k + p, with the
last axis as the lowest bit of p. A wavelet step along one axis, and any stencil, then take bands to
bands by shifts of stride one. This file defines those maps and applies them in torch; `tiles.py`
applies the same maps on the CPU.
"""

from functools import cache
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from multiscale.wavelets.filters import Filters


class Tap(NamedTuple):
    """Adds weight · bands[source][k + shift] to bands[target][k]."""

    target: int
    source: int
    shift: tuple[int, ...]
    weight: float


Stage = tuple[Tap, ...]
Stencil = dict[tuple[int, ...], float]


@cache
def analysis_stages(filters: Filters, ndim: int) -> tuple[Stage, ...]:
    """From phases to wavelet bands, one stage an axis. Band 0 is the coarse field."""
    stages = []
    for axis in range(ndim):
        bit = 1 << (ndim - 1 - axis)
        taps = []
        for band in range(2**ndim):
            for position, weight in enumerate(filters.high if band & bit else filters.low, filters.first):
                shift = tuple(position // 2 if other == axis else 0 for other in range(ndim))
                taps.append(Tap(band, band & ~bit | position % 2 * bit, shift, weight))
        stages.append(tuple(taps))
    return tuple(stages)


@cache
def synthesis_stages(filters: Filters, ndim: int) -> tuple[Stage, ...]:
    """The adjoint of `analysis_stages`, which for orthonormal filters is its inverse."""
    return tuple(
        tuple(Tap(tap.source, tap.target, tuple(-s for s in tap.shift), tap.weight) for tap in stage)
        for stage in analysis_stages(filters, ndim)
    )


def stencil_stage(weights: Stencil, target_field: int = 0, source_field: int = 0) -> Stage:
    """The map y[i] = Σ_r weights[r] · x[i + r], between fields whose phases lie one after another."""
    phases = list(product((0, 1), repeat=len(next(iter(weights)))))
    taps = []
    for target, phase in enumerate(phases):
        for offset, weight in weights.items():
            shift, source = zip(*(divmod(p + r, 2) for p, r in zip(phase, offset, strict=True)), strict=True)
            bands = target_field * len(phases) + target, source_field * len(phases) + phases.index(source)
            taps.append(Tap(*bands, shift, weight))
    return tuple(taps)


def to_phases(field: Tensor, ndim: int) -> list[Tensor]:
    """Views of the phases of (..., *space)."""
    leading = (slice(None),) * (field.ndim - ndim)
    return [field[leading + phase] for phase in product((slice(0, None, 2), slice(1, None, 2)), repeat=ndim)]


def from_phases(phases: list[Tensor], ndim: int) -> Tensor:
    """Interleave phases into a field."""
    for axis in range(-1, -ndim - 1, -1):
        pairs = zip(phases[::2], phases[1::2], strict=True)
        phases = [torch.stack(pair, axis).flatten(axis - 1, axis) for pair in pairs]
    return phases[0]


def apply_stages(bands: list[Tensor], stages: tuple[Stage, ...]) -> list[Tensor]:
    """Apply each stage in turn, with periodic shifts."""
    for stage in stages:
        sums = [torch.zeros_like(bands[0])] * len(bands)
        for target, source, shift, weight in stage:
            band = bands[source]
            if any(shift):
                band = band.roll([-s for s in shift], list(range(-len(shift), 0)))
            sums[target] = sums[target].add(band, alpha=weight)
        bands = sums
    return bands
