"""Terms that make filaments, fronts and peaks: moduli of oriented wavelets, and their covariances.

The wavelets are the first and second derivatives of Gaussians at two widths. They are steerable, so
the sums over angles of a scattering transform reduce to invariants of three tensors: the gradient g,
the Hessian H, and the structure tensor S, which is g·gᵀ blurred. Each term is a *density*, one value
a pixel, that grows no faster than x². Fields have shape (n, channels, *space) throughout.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from itertools import combinations, product
from math import prod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from multiscale.fields.spectra import frequencies, wavenumbers

Term = Callable[[Tensor], Tensor]

_WIDTHS = (0.5, 1.2)  # Of the wavelets' Gaussians, in pixels.
_WINDOWS = (1.5, 3.0)  # Of the structure tensor's blur.
_SOFTENINGS = (0.02, 0.25)  # The range of what is added under each root and logarithm.
_LEVELS = (-1.6, -0.8, 0.0, 0.8, 1.6, 2.5)  # Of the excursion sets, in deviations.
_TAILS = (-2.7, 3.2, 4.0)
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
    return _sum(a * b for a, b in zip(first, second, strict=True))


def _cubed(size: Tensor) -> Tensor:
    """size³, turning into a square far out. It keeps the variance from gathering in a few spikes."""
    return size**3 / (1 + size / 8)


class _Bank(NamedTuple):
    """Fourier multipliers on the half spectrum."""

    wavelets: Tensor  # (width, component, ...): the gradient, the Laplacian, then the Hessian's deviator.
    windows: Tensor
    sectors: Tensor  # Narrow bands of radius and direction, for the spectrum.
    parseval: Tensor  # (mode, sector): from |FFT|² to the mean square in each sector.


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
    sectors = np.stack([ring * lobe for ring, lobe in product(rings, lobes)])
    copies = np.where((k[-1] > 0) & (k[-1] < np.pi - 1e-9), 2, 1)
    parseval = (sectors**2 * copies / prod(shape) ** 2).reshape(len(sectors), -1).T
    real = (torch.tensor(part, dtype=torch.float32, device=device) for part in (windows, sectors, parseval))
    return _Bank(torch.tensor(wavelets, dtype=torch.complex64, device=device), *real)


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

    `units` (6 + …, channels) holds what `measure_units` found on the data. Without `oriented`, only
    the terms on pixels, increments and the spectrum remain. `custom` are the user's own densities.
    """

    ndim: int
    units: Tensor
    oriented: bool = True
    custom: tuple[Term, ...] = ()

    @property
    def _space(self) -> tuple[int, ...]:
        return tuple(range(-self.ndim, 0))

    def unit(self, row: int) -> Tensor:
        """A row of `units`, shaped to broadcast against fields."""
        return self.units[row].view(-1, *(1,) * self.ndim)

    def means(self, x: Tensor, weights: Tensor | None = None, squares: bool = False) -> Tensor:
        """The mean of each density (n, k), or of its square. `weights` (n, 1, *space) must have mean 1."""
        z = (x - self.unit(0)) / self.unit(1)
        spectrum, bank = torch.fft.rfftn(z, dim=self._space), _bank(x.shape[2:], x.device)
        densities = [*self._geometry(z), *self._across_channels(z), *self._custom(x)]
        for window in bank.windows:  # Without these, the terms on pixels gather like values into large patches.
            blurred = self._filtered(spectrum * window, z)
            size = (blurred * blurred + 0.25).sqrt()
            densities += [blurred * blurred, blurred * size, _cubed(size)]
        if self.oriented:
            densities += self._oriented(z, spectrum, bank)
        plain = weights is None and not squares
        if not plain:
            densities += (self._filtered(spectrum * sector, x) ** 2 for sector in bank.sectors)
            densities = [(d**2 if squares else d) * (1 if weights is None else weights) for d in densities]
        means = [density.mean(self._space) for density in densities]
        if plain:
            means.append((torch.view_as_real(spectrum).square().sum(-1).flatten(2) @ bank.parseval).mT.flatten(1))
        return torch.cat(means, 1)

    def _filtered(self, spectrum: Tensor, like: Tensor) -> Tensor:
        return torch.fft.irfftn(spectrum, like.shape[-self.ndim :])

    def _geometry(self, z: Tensor) -> Iterator[Tensor]:
        """Increments and, at several levels, the Minkowski functionals of the set above the level."""
        steps = [(z - z.roll(1, axis)) / self.unit(2) for axis in self._space]
        squares = [step * step for step in steps]
        total = _sum(iter(squares))
        soft = self.unit(7)
        yield from (total, (total + soft).log(), _sum((s + soft / 2).sqrt() for s in squares))
        # The Euler characteristic counts pixels − edges + squares, each by the least of its corners.
        cells, softening = [(z, 1)], soft / 2 * self.unit(2) ** 2
        for axis in self._space:
            for least, sign in list(cells):
                other = least.roll(1, axis)
                cells.append(((least + other - ((least - other) ** 2 + softening).sqrt()) / 2, -sign))
        for level in _LEVELS:
            area = euler = (1.5 * (z - level)).tanh()
            for least, sign in cells[1:]:
                euler = euler.add((1.5 * (least - level)).tanh(), alpha=sign)
            yield from (area, euler)
        for level in _TAILS:  # A warp magnifies these rare values most.
            area = (3 * (z - level)).sigmoid()
            yield from (area, area * (total + soft).sqrt())
        square = z * z
        yield from (z, square, z * (square + 1).sqrt(), _cubed((square + 1).sqrt()), _cubed((total + soft).sqrt()))

    def _oriented(self, z: Tensor, spectrum: Tensor, bank: _Bank) -> Iterator[Tensor]:
        ndim, bands, soft = self.ndim, [], self.unit(7)
        level = (z / 1.5).tanh()
        for index, (wavelets, window) in enumerate(zip(bank.wavelets, bank.windows, strict=True)):
            units = self.units[[3 + 2 * index] * ndim + [4 + 2 * index] * (len(wavelets) - ndim)]
            scaled = wavelets / units.T.reshape(*units.T.shape, *(1,) * ndim)
            responses = self._filtered(spectrum[:, :, None] * scaled, z).unbind(2)
            g, laplacian, shear = responses[:ndim], responses[ndim], responses[ndim + 1 :]
            g2 = _dot(g, g)
            outer = [_sum(w * g[i] * g[j] for (i, j), w in basis.items()) for basis in _deviators(ndim)]
            trace, *deviator = self._filtered(torch.fft.rfftn(torch.stack([g2, *outer]), dim=self._space) * window, z)
            trace = trace.clamp(min=0) + soft / 2
            shear2 = _dot(shear, shear) + soft if shear else soft
            slope, bend, activity = (g2 + soft).sqrt(), (laplacian * laplacian + shear2).sqrt(), trace.sqrt()
            band = _Band(slope, bend, activity, laplacian / bend, [part / trace for part in deviator])
            bands.append(band)
            yield from (g2, slope, slope.log(), bend, bend.log(), slope * bend, _cubed(slope), _cubed(bend))
            yield from (activity, laplacian * bend, band.roundness)
            yield from (band.roundness * slope, level * slope, level * level * slope, level * bend)
            if shear:
                coherence, strain = (_dot(band.direction, band.direction) + 0.02).sqrt(), shear2.sqrt()
                alignment = _dot(shear, band.direction) / bend
                yield from (coherence, coherence**2, coherence * activity, level * coherence, strain)
                yield from (band.roundness * strain, alignment, alignment * laplacian, alignment**2)
                # Without these, filaments come out straight, and turn at corners.
                turns = [d - d.roll(1, axis) for d, axis in product(band.direction, self._space)]
                turning = _dot(turns, turns) * _WINDOWS[index] ** 2 + 0.01
                yield from (turning, turning.sqrt(), turning.sqrt() * activity)
            else:
                yield from (g[0] * slope, g[0] / slope)  # Time's arrow.
        fine, wide = bands
        yield from (fine.slope * wide.slope, fine.bend * wide.bend)
        yield from (fine.bend * wide.activity, fine.roundness * wide.roundness)
        yield from (fine.bend * wide.roundness, fine.roundness * wide.bend)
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
    """For each channel: the mean and deviation, then the size of increments, and of g and H at each width."""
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
    return torch.stack([centre, deviation, *sizes, (quiet / 2).clamp(*_SOFTENINGS), *extremes]).flatten(1)
