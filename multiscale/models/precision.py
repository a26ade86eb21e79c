"""A stencil as an operator on wavelet coefficients, and the preconditioners that follow from it.

Shifting a field by two pixels shifts its coefficients by one, so a stationary operator on them is one
small Hermitian matrix, bands by bands, for each frequency of the coarse grid.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from multiscale.wavelets import Filters, polyphase


def _symbol(stage: polyphase.Stage, shape: tuple[int, ...]) -> Tensor:
    """A stage's matrix at each frequency: (*half-spectrum, bands, bands)."""
    bands = 2 ** len(shape)
    response = np.zeros((bands, bands, *shape))
    targets, sources, shifts, weights = zip(*stage, strict=True)
    np.add.at(response, (targets, sources, *np.mod(np.negative(shifts), shape).T), weights)
    return torch.fft.rfftn(torch.from_numpy(response), shape).movedim((0, 1), (-2, -1))


@lru_cache(maxsize=4)
def _analysis_symbol(filters: Filters, shape: tuple[int, ...]) -> Tensor:
    product, *others = (_symbol(stage, shape) for stage in polyphase.analysis_stages(filters, len(shape)))
    for symbol in others:
        product = symbol @ product
    return product


def band_precision(stencil: polyphase.Stencil, filters: Filters, shape: tuple[int, ...]) -> Tensor:
    """The Hessian of ½ xᵀKx in all bands, the coarse one first: (*half-spectrum, bands, bands)."""
    analysis = _analysis_symbol(filters, shape)
    return analysis @ _symbol(polyphase.stencil_stage(stencil), shape) @ analysis.mH


def detail_precision(stencil: polyphase.Stencil, filters: Filters, shape: tuple[int, ...]) -> Tensor:
    """The details' block of `band_precision`, with the frequencies on one axis."""
    return band_precision(stencil, filters, shape)[..., 1:, 1:].flatten(0, -3)


def inverse_root(precision: Tensor, floor: float) -> Tensor:
    """A^−½ of each matrix, with eigenvalues raised to `floor`."""
    values, vectors = torch.linalg.eigh(precision)
    return vectors * values.clamp(min=floor).rsqrt()[..., None, :] @ vectors.mH


def log_determinant(eigenvalues: Tensor, shape: tuple[int, ...]) -> float:
    """Of a stationary operator on a grid, from its eigenvalues (*half-spectrum, bands)."""
    column = torch.arange(eigenvalues.shape[-2])
    return float((eigenvalues.log().sum(-1) * torch.where((column == 0) | (2 * column == shape[-1]), 1, 2)).sum())


class Multiplier:
    """Applies matrices (*half-spectrum, out, in) to bands (n, in, *space) by FFT."""

    def __init__(self, matrices: Tensor, dtype: torch.dtype, device: torch.device) -> None:
        self._columns = matrices.movedim((-1, -2), (0, 1)).to(device, dtype.to_complex()).contiguous()

    def __call__(self, bands: Tensor) -> Tensor:
        spectrum = torch.fft.rfftn(bands, bands.shape[2:])
        mixed = self._columns[0] * spectrum[:, :1]
        for band in range(1, len(self._columns)):
            mixed.addcmul_(self._columns[band], spectrum[:, band : band + 1])
        return torch.fft.irfftn(mixed, bands.shape[2:])


class Weighted(NamedTuple):
    """The preconditioner diag(weights) · root, with a symmetric root. A weight of 0 freezes a detail."""

    weights: Tensor | None
    root: Multiplier | None

    def __call__(self, z: Tensor) -> Tensor:
        z = z if self.root is None else self.root(z)
        return z if self.weights is None else self.weights * z

    def adjoint(self, gradient: Tensor) -> Tensor:
        gradient = gradient if self.weights is None else self.weights * gradient
        return gradient if self.root is None else self.root(gradient)
