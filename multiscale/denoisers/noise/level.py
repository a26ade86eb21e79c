"""The level of white noise in a field, from the principal components of its patches."""

from math import ceil, prod

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import chdtri

from estimators.spikes import spiked
from multiscale.denoisers.noise.patches import along_a_curve, cut, side_for

_PATCH_SIDES = 16, 5, 3  # By dimension.
_PATCHES_A_PIXEL = 8  # Patches shrink until there are this many for each of their pixels.
_MOST_PATCHES = 4096
_FEWEST_PATCHES = 6
_QUIET_SHARE = 0.25
_FEWEST_QUIET = 64
_BRIGHTEST = 100  # Times the usual patch's size. Stars and hot pixels would take up the components.


def white_deviation(fields: NDArray) -> float:
    """Of the noise that fields (n, *space) share. NaN is hidden.

    Half of the patches give the directions that hold least signal, and the other half the variance along them, which
    removes the bias of picking small eigenvalues. Only the patches that are quiet in the remaining directions are
    measured: under Gaussian noise that choice is independent of what is measured.
    """
    patches = _patches(fields)
    if not len(patches):
        return 0.0
    sizes = np.sqrt(np.einsum("ij,ij->i", patches, patches))
    unit, size = np.median(sizes), patches.shape[1]
    usual = sizes <= _BRIGHTEST * unit
    patches = patches[usual] if _FEWEST_PATCHES <= usual.sum() < len(usual) else patches
    halves, variances = [patches[first::2] / unit for first in (0, 1)], []
    for training, measured in (halves, halves[::-1]):
        components = spiked(training, len(training))
        # The last direction is the patch's mean. Weak signal hides under the noise's edge, so a third always goes.
        first = min(max(components.rank, size // 3), size - 1 - ceil(size / 4))
        energies = (torch.from_numpy(measured) @ torch.from_numpy(components.vectors[: size - 1]).T).square()
        signal, noise = energies[:, :first].sum(1).numpy(), energies[:, first:].sum(1).numpy()
        quiet = np.argsort(signal)[: max(_FEWEST_QUIET, ceil(_QUIET_SHARE * len(signal)))]
        variances.append(np.median(noise[quiet]) / chdtri(energies.shape[1] - first, 0.5))
    return float(unit * np.mean(variances) ** 0.5)


def _patches(fields: NDArray) -> NDArray:
    """Patches (count, pixels) that are wholly seen and hold noise, less their means."""
    shape = fields.shape[1:]
    for side in range(side_for(shape, _PATCH_SIDES), 1, -1):
        sides = tuple(min(side, n) for n in shape)
        found = cut(fields, sides, _MOST_PATCHES)
        seen = found.seen
        if seen.mean() < 1 / 2 and seen.sum() < _PATCHES_A_PIXEL * prod(sides):
            series = along_a_curve(fields)
            return _patches(series) if series.size else found.values[:0]
        patches = found.values if found.noisy.all() else found.values[found.noisy]
        if len(patches) >= _PATCHES_A_PIXEL * prod(sides):
            return patches
    if len(patches) >= max(_FEWEST_PATCHES, 2 * prod(sides)):
        return patches
    if seen.sum() >= 4 * len(patches):
        return patches[:0]
    raise ValueError(f"a field of shape {shape} has too few pixels to estimate its noise from: pass sigma")
