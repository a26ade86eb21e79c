"""The scattering model: rungs of doubling resolution, each started from the one above."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import prod

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.fft import next_fast_len
from torch import Tensor

from estimators.feedback import BOILING, Tether, match_by_feedback
from multiscale.energies.scattering import ScatteringTerms, Term, measure_units
from multiscale.fields.spectra import halved
from multiscale.models.precision import Weighted
from multiscale.models.rung import DURATION, Chains, Rung, RungEnergy
from multiscale.models.stationary import Stationary, canvas, corner, cross_spectrum
from samplers import DivergenceError
from samplers.cpu import thread_map
from samplers.energy import Whitened
from samplers.noise import Noise
from samplers.normaliser import log_normaliser
from samplers.warmup import stiffness

_COARSEST = 12  # The least side of a rung.
_SWITCHING_STAGES = 64
_SMALLEST_GRID = 8  # Small fields start from a finer rung rather than go below this side.
_PILOT_VALUES = 90_000  # In one field that is drawn while fitting.
_CHUNK_VALUES = 2**14
_POOL = 12  # The fewest fields that a rung hands to the next while fitting.
_RIDGE, _NOISE = 0.001, 50  # The prior on θ is _RIDGE + _NOISE / pixels: firmer where the targets are noisy.
FEWEST_PIXELS = 1000  # Of data, for a rung.
_ASTRAY = 3  # Deviations beyond the range of the data.
_MIRROR = 16
_EDGE = 2
_SETTLED = 0.1  # The root mean square of the standardised gaps.


@dataclass(frozen=True)
class Ladder:
    """Rungs, finest first, for fields (n, channels, *space)."""

    rungs: list[Rung]

    duration = DURATION

    @property
    def converged(self) -> bool:
        """Whether the finest rung's samples had the data's statistics."""
        return self.rungs[0].gap < _SETTLED

    def sample(self, count: int, shape: tuple[int, ...], periodic: bool, noise: Noise) -> Tensor:
        """Fields (count, channels, *shape)."""
        grids = [canvas(shape, periodic)]
        while len(grids) < len(self.rungs) and min(grids[-1]) >= _SMALLEST_GRID * 2 - 1:
            grids.append(_half(grids[-1]))
        fields: Tensor | int = count
        for rung, grid in reversed(list(zip(self.rungs, grids, strict=False))):
            fields = _climb(rung, fields, grid, noise)
        assert isinstance(fields, Tensor)
        return corner(fields, shape)

    def prior(self, grid: tuple[int, ...]) -> tuple[RungEnergy, Stationary, Tensor]:
        """The finest rung's energy on a grid, with the law and the mean of its Gaussian part."""
        rung = self.rungs[0]
        return RungEnergy(rung, rung.law(grid).precision), rung.law(grid), rung.mean

    def log_normaliser(self, grid: tuple[int, ...], noise: Noise) -> tuple[Tensor, Tensor]:
        """log ∫ exp(−U) for that energy, and its error."""
        energy, law, mean = self.prior(grid)
        origin = mean.expand(1, len(mean), *grid)
        whitened = Whitened(energy, origin, Weighted(None, law.root))
        step_size = min(0.5 / self.rungs[0].steps, 0.5 / float(stiffness(whitened, noise.normal(origin), noise)) ** 0.5)
        value, error = log_normaliser(whitened, origin, step_size, _SWITCHING_STAGES, noise)
        return value + law.log_volume, error


def _chunk_size(rung: Rung, grid: tuple[int, ...]) -> int:
    return max(1, _CHUNK_VALUES // (len(rung.mean) * prod(grid)))


def _half(grid: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(-(-side // 2) for side in grid)


def _climb(rung: Rung, coarse: Tensor | int, grid: tuple[int, ...], noise: Noise) -> Tensor:
    """Draw a rung's fields from those of the rung above, or from nothing if `coarse` is their number."""
    rows = torch.arange(coarse if isinstance(coarse, int) else len(coarse)).split(_chunk_size(rung, grid))

    def draw(job: tuple[Tensor, Noise]) -> Tensor:
        # A rare field is stiffer than any that fitting met, and is drawn again with finer steps.
        for steps in (rung.steps, 2 * rung.steps, 4 * rung.steps):
            chains = rung.start(len(job[0]) if isinstance(coarse, int) else coarse[job[0]], grid, job[1])
            for _ in range(DURATION):
                _, heat = chains.advance(None, steps)
            if (
                heat < BOILING + 8 / chains.z.numel() ** 0.5
                and chains.energy.excess(chains.fields).abs().max() < _ASTRAY
            ):
                return chains.fields
        raise DivergenceError("the scattering model's chains diverged: refit it, or use terms='local'")

    return torch.cat(list(thread_map(draw, zip(rows, noise.spawn(len(rows)), strict=True))))


def with_edges(fields: NDArray, known: NDArray, periodic: bool, device: torch.device) -> tuple[Tensor, Tensor]:
    """Fields that filters can run over, and the weight of each pixel: none near or beyond an edge."""
    if not periodic:
        inside = np.zeros_like(known)
        inside[(slice(None),) * 2 + (slice(_EDGE, -_EDGE),) * (fields.ndim - 2)] = 1
        rim = [(_MIRROR, next_fast_len(n + 2 * _MIRROR, real=True) - n - _MIRROR) for n in fields.shape[2:]]
        fields, known = (
            np.pad(fields, [(0, 0), (0, 0), *rim], "symmetric"),
            np.pad(known * inside, [(0, 0), (0, 0), *rim]),
        )
    return torch.from_numpy(fields).to(device), torch.from_numpy(known).to(device)


def term_moments(terms: ScatteringTerms, x: Tensor, weights: Tensor) -> Tensor:
    """`terms.weighted_moments` of each field, scaled so that the mean over fields is the weighted average."""
    size, weights = max(1, _CHUNK_VALUES // x[0].numel()), weights / weights.mean()
    jobs = zip(x.split(size), weights.split(size), strict=True)
    return torch.cat(list(thread_map(lambda job: terms.weighted_moments(*job), jobs)))


def term_spreads(terms: ScatteringTerms, x: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the deviation of each density."""
    target, squares = term_moments(terms, x, weights).mean(0)
    if not target.isfinite().all():
        raise ValueError("a term is NaN or infinite on the data: it must be defined for all real values")
    spread = (squares - target**2).clamp(min=0).sqrt() + 1e-3 * target.abs() + 1e-7
    # In band-limited data a sector can be all but empty, and any leak into it would count as a vast gap.
    sectors = spread[-terms.sector_count(x) :].view(-1, x.shape[1])
    sectors += 0.01 * sectors.amax(0)
    return target, spread


def _measured_rung(
    fields: NDArray, known: NDArray, periodic: bool, oriented: bool, custom: tuple[Term, ...], device: torch.device
) -> Rung:
    x, weights = with_edges(fields, known, periodic, device)
    terms = ScatteringTerms(fields.ndim - 2, measure_units(x, weights), oriented, custom)
    target, spread = term_spreads(terms, x, weights)
    return Rung(terms, cross_spectrum(fields, periodic), target, spread, Tether(0 * target, 0 * target.diag()))


def fit_ladder(
    fields: NDArray,
    known: NDArray,
    periodic: bool,
    oriented: bool,
    custom: tuple[Term, ...],
    device: torch.device,
    noise: Noise,
    on_round: Callable[[], object],
) -> Ladder:
    """Fit to float32 fields (n, channels, *space), whose pixels count by `known` (n, 1, *space)."""
    ndim, shape = fields.ndim - 2, fields.shape[2:]
    if min(shape) < _COARSEST or known.sum() < FEWEST_PIXELS:
        raise ValueError(
            f"{len(fields)} field(s) of shape {shape} are too small for scattering terms or channels, which need "
            f"sides of {_COARSEST} and {FEWEST_PIXELS} pixels in all: give more or larger fields"
        )
    rungs = [_measured_rung(fields, known, periodic, oriented, custom, device)]
    pixels = [known.sum()]
    while min(fields.shape[2:]) >= 2 * _COARSEST - 1 and pixels[-1] >= 2**ndim * FEWEST_PIXELS:
        fields, known = halved(fields, ndim, periodic), (halved(known, ndim, periodic) > 0.5).astype(np.float32)
        rungs.append(_measured_rung(fields, known, periodic, oriented, custom, device))
        pixels.append(known.sum())
    rungs[-1], grids = replace(rungs[-1], top=True), [canvas(shape, periodic)]
    for _ in rungs[1:]:
        grids.append(_half(grids[-1]))
    for level in reversed(range(len(rungs))):
        ridge = _RIDGE + _NOISE / float(pixels[level])
        rungs[level] = _calibrated(rungs[level], Ladder(rungs[level + 1 :]), grids[level], ridge, noise, on_round)
    return Ladder(rungs)


def _calibrated(
    rung: Rung, above: Ladder, grid: tuple[int, ...], ridge: float, noise: Noise, on_round: Callable[[], object]
) -> Rung:
    """Fit a rung's tether on chains that start from draws of the rungs above, on a grid of bounded size."""
    while len(rung.mean) * prod(grid) > _PILOT_VALUES:
        grid = tuple(next_fast_len(-(-side // 2), real=True) if 2 * side > max(grid) else side for side in grid)
    size = _chunk_size(rung, grid)
    pool = above.sample(max(_POOL, 2 * size), _half(grid), True, noise) if above.rungs else None

    def new_run(stream: Noise) -> Chains:
        return rung.start(size if pool is None else pool[stream.host.integers(len(pool), size=size)], grid, stream)

    tether, steps, gap = match_by_feedback(new_run, DURATION, ridge, noise, on_round)
    return replace(rung, tether=tether, steps=steps, gap=float(gap.square().mean().sqrt()))
