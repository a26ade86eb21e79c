"""The preconditioner that warm-up learns: a scale for each coordinate, and perhaps their correlation."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import linear

from samplers.energy import Energy, Whitened
from samplers.runtime.threads import MOST_SERIAL_PRODUCTS

_BLOCK_VALUES = 2**16


class Scaling(NamedTuple):
    """The preconditioner L = diag(scale) · mixing, on flattened events. `mixing` may be absent."""

    scale: Tensor
    mixing: Tensor | None = None

    def __call__(self, z: Tensor) -> Tensor:
        return self.scale * (z if self.mixing is None else _mixed(linear, z, self.mixing))

    def adjoint(self, gradient: Tensor) -> Tensor:
        gradient = self.scale * gradient
        return gradient if self.mixing is None else _mixed(torch.mm, gradient, self.mixing)

    def original_gradient(self, whitened: Tensor) -> Tensor:
        """∇U, flat, from Lᵀ∇U."""
        gradient = whitened.reshape(len(whitened), -1)
        if self.mixing is not None:
            gradient = torch.linalg.solve_triangular(self.mixing, gradient, upper=False, left=False)
        return gradient / self.scale.flatten()


def _mixed(product: Callable[[Tensor, Tensor], Tensor], x: Tensor, matrix: Tensor) -> Tensor:
    """On small chains a reshape costs as much as the product, so vectors go without."""
    return product(x, matrix) if x.ndim == 2 else product(x.reshape(len(x), -1), matrix).view(x.shape)


class Scaled(Whitened):
    """`Whitened` by a `Scaling`, with an origin for each chain. It keeps buffers, so it belongs to one thread."""

    preconditioner: Scaling

    def gradient_at(self, x: Tensor) -> Callable[[], NDArray]:
        position, flat, origin, product, forward, backward = self._on_arrays
        z, slope = x.numpy().reshape(flat.shape), self.energy.gradient_at(position)

        def gradient() -> NDArray:
            np.add(origin, product(z, forward), flat)
            return product(slope().reshape(flat.shape), backward).ravel()

        return gradient

    @cached_property
    def _on_arrays(self) -> tuple[Tensor, NDArray, NDArray, Callable, NDArray, NDArray]:
        """A buffer for positions, the same as rows, the origin as rows, and how to apply L and Lᵀ to those."""
        position, (scale, mixing) = self.origin.new_empty(self.origin.shape), self.preconditioner
        flat, origin = (part.reshape(len(part), -1).numpy() for part in (position, self.origin))
        if mixing is None:
            scales = np.tile(scale.numpy().ravel(), (len(flat), 1))
            return position, flat, origin, np.multiply, scales, scales
        matrix = (scale.reshape(-1, 1) * mixing).numpy()
        product = np.dot if len(flat) * matrix.size <= MOST_SERIAL_PRODUCTS else _product_by_torch
        return position, flat, origin, product, matrix.T.copy(), matrix.copy()


def _product_by_torch(rows: NDArray, matrix: NDArray) -> NDArray:
    return torch.mm(torch.from_numpy(rows), torch.from_numpy(matrix)).numpy()


class Moments:
    """The covariance of `function(batch)`, pooled over batches and their rows: all of it or its diagonal."""

    def __init__(self, function: Callable[[Tensor], Tensor], dense: bool) -> None:
        self._function, self._dense, self._count = function, dense, 0
        self._waiting: list[Tensor] = []

    def add(self, batch: Tensor) -> None:
        """Small batches wait, to share the cost of a call."""
        self._waiting.append(batch)
        if len(self._waiting) * batch.numel() >= _BLOCK_VALUES:
            self._take_in()

    def _take_in(self) -> None:
        rows = torch.cat(self._waiting)
        x, self._waiting = self._function(rows).reshape(len(rows), -1).double(), []
        if not self._count:
            self._origin, self._sum, self._squares = x[0].clone(), x.new_zeros(()), x.new_zeros(())
        x = x - self._origin
        self._count += len(x)
        self._sum = self._sum + x.sum(0)
        self._squares = self._squares + (x.T @ x if self._dense else x.square().sum(0))

    @cached_property
    def covariance(self) -> Tensor:
        """Once all batches are in."""
        if self._waiting:
            self._take_in()
        mean = self._sum / self._count
        return self._squares / self._count - (mean.outer(mean) if self._dense else mean**2)

    @cached_property
    def deviation(self) -> Tensor:
        """Of each coordinate."""
        return (self.covariance.diagonal() if self._dense else self.covariance).clamp(min=0).sqrt()


def suggested_scaling(positions: Moments, gradients: Moments | None, old: Scaling) -> Scaling:
    """The preconditioner that a window of draws suggests.

    The geometric mean of the deviation of x and the inverse deviation of ∇U is exact for an
    uncorrelated Gaussian, however little the chains have moved.
    """
    scale = deviation = positions.deviation
    if gradients is not None:
        scale = (deviation / gradients.deviation).sqrt().clamp(deviation, 10 * deviation)
        scale = torch.where(gradients.deviation > 0, scale, deviation)
    moved = deviation > 0
    scale = torch.where(moved, scale, old.scale.flatten()).to(old.scale.dtype).view(old.scale.shape)
    if not (positions.covariance.ndim == 2 and moved.all()):
        return Scaling(scale)
    correlation = positions.covariance / deviation.outer(deviation)
    ridge = 1e-6 * torch.eye(len(correlation), dtype=correlation.dtype, device=correlation.device)
    # In the order of a stored matrix, so that products round alike in a resumed run.
    return Scaling(scale, torch.linalg.cholesky(correlation + ridge).to(scale.dtype).contiguous())


def probed_scale(energy: Energy, start: Tensor) -> Tensor:
    """For each coordinate, the displacement that bends the energy by about one nat, by bisection."""
    scale, value = torch.ones_like(start[0]).flatten(), energy(start)
    for index, axis in enumerate(torch.eye(len(scale), dtype=start.dtype, device=start.device)):
        for factor in (1e4, 100, 10, 3, 2):
            shift = (scale[index] * axis).view(start.shape[1:])
            bend = (energy(start + shift) + energy(start - shift) - 2 * value).abs().nan_to_num(torch.inf)
            scale[index] *= torch.where(bend.median() < 1, factor, 1 / factor)
    return scale.view(start.shape[1:])
