"""Terms that make filaments, fronts and peaks: moduli of oriented wavelets, and their covariances.

The wavelets are the first and second derivatives of Gaussians at two widths. They are steerable, so
the sums over angles of a scattering transform reduce to invariants of three tensors: the gradient g,
the Hessian H, and the structure tensor S, which is g·gᵀ blurred. Each term is a *density*, one value
a pixel. Fields have shape (n, channels, *space) throughout.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce
from itertools import chain, combinations, combinations_with_replacement, product
from math import prod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from multiscale.fields.spectra import frequencies, wavenumbers

Term = Callable[[Tensor], Tensor]

_WIDTHS = (0.5, 1.5)  # Of the wavelets' Gaussians, in pixels.
_WINDOWS = (1.5, 4.5)  # Of the structure tensor's blur.
_SOFTENINGS = (0.02, 0.25)  # The range of what is added under each root and logarithm.
_LEVELS = (-1.7, -1.0, -0.5, 0.0, 0.5, 1.0, 1.7)  # Of the excursion sets, in deviations.
_TAILS = (-2.7, 2.5, 3.2, 4.0)
_ROUNDING = 0.1  # Of the minimum of two neighbours, relative to the quiet increments.
_RINGS = 4  # Half an octave apart.
_ANGLES = 6


@lru_cache(maxsize=3)
def _deviators(ndim: int) -> list[dict[tuple[int, int], float]]:
    """An orthonormal basis of traceless symmetric tensors, as weights on the products v_i·v_j with i ≤ j."""
    diagonal = [
        {(i, i): (1 if i < last else -last) / (last * (last + 1) / 2) ** 0.5 for i in range(last + 1)}
        for last in range(1, ndim)
    ]
    return [*diagonal, *({pair: 2.0} for pair in combinations(range(ndim), 2))]


def _sum(parts: Iterator[Tensor]) -> Tensor:
    return reduce(torch.add, parts)


def _dot(first: Sequence[Tensor], second: Sequence[Tensor]) -> Tensor:
    total = first[0] * second[0]
    for a, b in zip(first[1:], second[1:], strict=True):
        total = torch.addcmul(total, a, b)
    return total


def _cubed(square: Tensor, size: Tensor) -> Tensor:
    """size³, turning into a square far out. It keeps the variance from gathering in a few spikes."""
    return square * (size * (1 / 8)).tanh()


class _Bank(NamedTuple):
    """Fourier multipliers on the half spectrum."""

    wavelets: Tensor  # (width, component, ...): the gradient, the Laplacian, then the Hessian's deviator.
    windows: Tensor
    sectors: Tensor  # Narrow bands of radius and direction, for the spectrum.
    parseval: Tensor  # (mode and part, sector): from the FFT's squares to the sum of squares in each sector.


@lru_cache(maxsize=16)
def _bank(shape: tuple[int, ...], device: torch.device) -> _Bank:
    ndim, k, radius = len(shape), frequencies(shape, half=True), wavenumbers(shape, half=True)
    odd = [np.where(np.abs(part) < np.pi - 1e-9, part, 0) for part in k]  # A real field has no sine at π.
    deviator = [
        -sum(w * (k[i] ** 2 if i == j else odd[i] * odd[j]) for (i, j), w in b.items()) for b in _deviators(ndim)
    ]
    derivatives = np.stack(np.broadcast_arrays(*(1j * part for part in odd), -(radius**2), *deviator))
    wavelets = np.stack([derivatives * np.exp(-((width * radius) ** 2) / 2) for width in _WIDTHS])
    windows = np.stack([np.exp(-((width * radius) ** 2) / 2) for width in _WINDOWS])

    safe = np.maximum(radius, 1e-9)
    position = np.maximum(2 * np.log2(np.pi / safe), 0)
    rings = [np.sin(np.pi / 2 * np.maximum(1 - np.abs(position - ring), 0)) for ring in range(_RINGS)]
    angles = np.pi * np.arange(_ANGLES) / _ANGLES
    directions, sharpness = (np.c_[np.sin(angles), np.cos(angles)], 7) if ndim == 2 else (np.eye(ndim), 1)
    lobes = [np.abs(sum(c * part for c, part in zip(d, k, strict=True)) / safe) ** sharpness for d in directions]
    # The grid favours its axes, in a narrower range of angles than the lobes resolve.
    axes = [np.hypot(*rings[ring : ring + 2]) * np.abs(part / safe) ** 30 for ring in (0, 2) for part in k if ndim == 2]
    sectors = np.stack([ring * lobe for ring, lobe in product(rings, lobes)] + axes)
    copies = np.where((k[-1] > 0) & (k[-1] < np.pi - 1e-9), 2, 1)
    parseval = (sectors**2 * copies / prod(shape)).reshape(len(sectors), -1).T.repeat(2, 0)
    real = (torch.tensor(part, dtype=torch.float32, device=device) for part in (windows, sectors, parseval))
    return _Bank(torch.tensor(wavelets, dtype=torch.complex64, device=device), *real)


class Units(NamedTuple):
    """For each channel. The first four are in the field's values, and the others relative to its deviation."""

    mean: Tensor
    deviation: Tensor
    least: Tensor
    most: Tensor
    increment: Tensor
    slope: Tensor
    bend: Tensor
    wide_slope: Tensor
    wide_bend: Tensor
    softening: Tensor


class _Band(NamedTuple):
    """What one width passes on to the terms that couple widths or channels."""

    slope: Tensor  # |g|
    bend: Tensor  # |H|
    activity: Tensor  # √(trace S)
    roundness: Tensor  # Δx / |H|: positive in a pit or a valley, negative on a peak or a ridge.
    direction: list[Tensor]  # The deviator of S over its trace.


@dataclass(frozen=True, eq=False)
class ScatteringTerms:
    """The terms of fields with `ndim` axes of space.

    `units` is what `measure_units` found on the data. Without `oriented`, only the terms on pixels,
    increments and the spectrum remain. `custom` are the user's own densities.
    """

    ndim: int
    units: Tensor
    oriented: bool = True
    custom: tuple[Term, ...] = ()

    @cached_property
    def unit(self) -> Units:
        """The rows of `units` by name, shaped to broadcast against fields."""
        return Units(*self.units.view(*self.units.shape, *(1,) * self.ndim))

    @property
    def _space(self) -> tuple[int, ...]:
        return tuple(range(-self.ndim, 0))

    def parts(self, x: Tensor) -> list[Tensor]:
        """The terms in groups, each (n, few): sums over pixels, which autograd passes back for free."""
        z, spectrum, bank = self._prepared(x)
        power = (torch.view_as_real(spectrum).square().flatten(2) @ bank.parseval).mT.flatten(1)
        return [*(density.sum(self._space) for density in self._densities(x, z, spectrum, bank)), power]

    def means(self, x: Tensor) -> Tensor:
        """The mean of each density, (n, k)."""
        return torch.cat(self.parts(x), 1) / prod(x.shape[2:])

    def weighted_moments(self, x: Tensor, weights: Tensor) -> Tensor:
        """The mean of each density and of its square, (n, 2, k), with `weights` (n, 1, *space) of mean 1."""
        densities = self._every_density(x)
        return torch.cat([torch.stack([weights * d, weights * d * d], 1).mean(self._space) for d in densities], 2)

    def weighted_means(self, x: Tensor, weights: Tensor) -> Tensor:
        """The first of those: (n, k)."""
        return torch.cat([(weights * density).mean(self._space) for density in self._every_density(x)], 1)

    def _every_density(self, x: Tensor) -> Iterator[Tensor]:
        z, spectrum, bank = self._prepared(x)
        sectors = (self._filtered(spectrum * sector, x) ** 2 for sector in bank.sectors)
        return chain(self._densities(x, z, spectrum, bank), sectors)

    def _prepared(self, x: Tensor) -> tuple[Tensor, Tensor, _Bank]:
        z = (x - self.unit.mean) * (1 / self.unit.deviation)
        return z, torch.fft.rfftn(z, dim=self._space), _bank(x.shape[2:], x.device)

    def _densities(self, x: Tensor, z: Tensor, spectrum: Tensor, bank: _Bank) -> Iterator[Tensor]:
        oriented = self._oriented(z, spectrum, bank) if self.oriented else ()
        return chain(self._geometry(z), self._blurred(z, spectrum, bank), oriented, self._custom(x))

    def sector_count(self, x: Tensor) -> int:
        """How many of the terms, at the end, are the power of a channel in a sector of the spectrum."""
        return len(_bank(x.shape[2:], x.device).sectors) * x.shape[1]

    def _filtered(self, spectrum: Tensor, like: Tensor) -> Tensor:
        return torch.fft.irfftn(spectrum, like.shape[-self.ndim :])

    def _geometry(self, z: Tensor) -> Iterator[Tensor]:
        """Values, increments and, at several levels, the Minkowski functionals of the set above the level."""
        soft, square = self.unit.softening, z * z
        size = (square + 1).sqrt()
        yield from (z, square, z * size, _cubed(square, size), *self._across_channels(z))
        scaled = z * (1 / self.unit.increment)
        squares = [(scaled - scaled.roll(1, axis)).square() + soft / self.ndim for axis in self._space]
        total = _sum(iter(squares))
        step = total.sqrt()
        yield from (total, total.log(), _cubed(total, step), _sum(part.sqrt() for part in squares))
        # The Euler characteristic counts pixels − edges + squares, each by the least of its corners.
        cells, rounding = [(3 * z, 1)], soft * (_ROUNDING * 3 * self.unit.increment) ** 2
        for axis in self._space if self.ndim < 3 or self.oriented else ():  # A cube has eight kinds of cell.
            for least, sign in list(cells):
                half = (least.roll(1, axis) - least) * 0.5
                cells.append((least + half - torch.addcmul(rounding, half, half).sqrt(), -sign))
        for level in _LEVELS:
            area = euler = (cells[0][0] - 3 * level).sigmoid()
            for least, sign in cells[1:]:
                euler = euler.add((least - 3 * level).sigmoid(), alpha=sign)
            yield from (area, euler if len(cells) > 1 else area * step)
        for level in _TAILS:  # A warp magnifies these rare values most.
            area = (cells[0][0] - 3 * level).sigmoid()
            yield from (area, area * step)

    def _blurred(self, z: Tensor, spectrum: Tensor, bank: _Bank) -> Iterator[Tensor]:
        """Without these, the terms on values would gather like values into large patches."""
        blurred = self._filtered(spectrum * bank.windows[-1], z)
        square = blurred * blurred
        size = (square + 0.25).sqrt()
        yield from (square, blurred * size, _cubed(square, size))

    def _oriented(self, z: Tensor, spectrum: Tensor, bank: _Bank) -> Iterator[Tensor]:
        ndim, unit, bands = self.ndim, self.unit, []
        soft, level = unit.softening, (z * (1 / 1.5)).tanh()
        level2, sizes = level * level, ((unit.slope, unit.bend), (unit.wide_slope, unit.wide_bend))
        for wavelets, window, reach, (g_size, h_size) in zip(bank.wavelets, bank.windows, _WINDOWS, sizes, strict=True):
            g = [self._filtered(spectrum * (wavelet / g_size), z) for wavelet in wavelets[:ndim]]
            laplacian, *shear = (self._filtered(spectrum * (wavelet / h_size), z) for wavelet in wavelets[ndim:])
            outer = {(i, j): g[i] * g[j] for i, j in combinations_with_replacement(range(ndim), 2)}
            g2 = _sum(outer[i, i] for i in range(ndim)) + soft
            shear2 = _dot(shear, shear) + soft if shear else soft
            h2 = torch.addcmul(shear2, laplacian, laplacian)
            trace, *deviator = (
                self._filtered(torch.fft.rfftn(part, dim=self._space) * window, z)
                for part in (g2, *(_sum(w * outer[pair] for pair, w in basis.items()) for basis in _deviators(ndim)))
            )
            trace = trace.clamp(min=soft / 2)  # Rounding aside, it is at least `soft`.
            slope, bend, activity, per_trace = g2.sqrt(), h2.sqrt(), trace.sqrt(), trace.reciprocal()
            per_bend = bend.reciprocal()
            band = _Band(slope, bend, activity, laplacian * per_bend, [part * per_trace for part in deviator])
            bands.append(band)
            yield from (
                g2,
                slope,
                g2.log(),
                _cubed(g2, slope),
                bend,
                h2.log(),
                _cubed(h2, bend),
                slope * bend,
                activity,
            )
            yield from (laplacian * bend, band.roundness, band.roundness * slope)
            yield from (level * slope, level2 * slope, level * bend)
            if not shear:
                yield from (g[0] * slope, g[0] / slope)  # Time's arrow.
                continue
            coherence2, strain = _dot(band.direction, band.direction) + 0.02, shear2.sqrt()
            coherence, alignment = coherence2.sqrt(), _dot(shear, band.direction) * per_bend
            yield from (coherence, coherence2, coherence * activity, level * coherence, z * z * coherence, strain)
            yield from (band.roundness * strain, alignment, alignment * laplacian, alignment * alignment)
            if len(bands) == 1:  # Without these, filaments come out straight, and turn at corners.
                turns = [part - part.roll(1, axis) for part, axis in product(band.direction, self._space)]
                turning = _dot(turns, turns) + 0.01 / reach**2
                yield from (turning, turning.sqrt())
        fine, wide = bands
        yield from (fine.slope * wide.slope, fine.bend * wide.bend, fine.bend * wide.activity)
        yield from (fine.roundness * wide.roundness, fine.bend * wide.roundness, fine.roundness * wide.bend)
        if fine.direction:
            yield _dot(fine.direction, wide.direction)
        for maps in ((fine.slope,), (wide.activity,), (fine.roundness,), fine.direction):
            if maps and z.shape[1] > 1:
                yield _sum(next(self._across_channels(part)) for part in maps)

    def _across_channels(self, values: Tensor) -> Iterator[Tensor]:
        if values.shape[1] > 1:
            first, second = map(list, zip(*combinations(range(values.shape[1]), 2), strict=True))
            yield values[:, first] * values[:, second]

    def _custom(self, x: Tensor) -> Iterator[Tensor]:
        for term in self.custom:
            given = x if x.shape[1] > 1 else x[:, 0]
            density = term(given)
            shape = tuple(density.shape) if isinstance(density, Tensor) else ()
            if shape[:1] + shape[-self.ndim :] != (len(x), *x.shape[2:]) or len(shape) <= self.ndim:
                raise ValueError(
                    f"a term must give a value at each pixel, as a tensor (n, *space) or (n, k, *space), "
                    f"but for {tuple(given.shape)} it gave {shape or type(density).__name__}: leave out the sum"
                )
            yield density.reshape(len(x), -1, *x.shape[2:])


def measure_units(x: Tensor, weights: Tensor) -> Tensor:
    """The `Units` of fields, as a tensor (rows, channels)."""
    ndim = x.ndim - 2
    space = tuple(range(-ndim, 0))

    def mean(values: Tensor) -> Tensor:
        return (values * weights).mean((0, *space), keepdim=True) / weights.mean()

    centre = mean(x)
    deviation = mean((x - centre) ** 2).sqrt()
    z = (x - centre) / deviation
    squares = [_sum((z - z.roll(1, axis)) ** 2 for axis in space)]
    for wavelets in _bank(x.shape[2:], x.device).wavelets:
        responses = torch.fft.irfftn(torch.fft.rfftn(z, dim=space)[:, :, None] * wavelets, x.shape[2:]) ** 2
        squares += [responses[:, :, :ndim].sum(2), responses[:, :, ndim:].sum(2)]
    sizes = [mean(square).sqrt() for square in squares]
    # Terms must level off below the quietest parts of the data, or samples would fall into flat holes there.
    window = _bank(x.shape[2:], x.device).windows[0]
    activity = torch.fft.irfftn(torch.fft.rfftn(squares[1] / sizes[1] ** 2, dim=space) * window, x.shape[2:])
    seen = activity.transpose(0, 1)[:, weights[:, 0] > 0]
    extremes = (part.view_as(centre) for part in x.transpose(0, 1)[:, weights[:, 0] > 0].aminmax(dim=1))
    quiet = seen.kthvalue(1 + seen.shape[1] // 10).values.view_as(centre)
    return torch.stack([centre, deviation, *extremes, *sizes, (quiet / 2).clamp(*_SOFTENINGS)]).flatten(1)
