"""Energies U, whose densities are exp(−U), and the linear changes of variable that precondition them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Protocol

import torch
from numpy.typing import NDArray
from torch import Tensor


class Energy(ABC):
    """Maps (batch, *event) to (batch,). Autograd gives the gradient unless a subclass knows better."""

    @abstractmethod
    def __call__(self, x: Tensor) -> Tensor:
        """U(x), which is +inf or NaN off the support."""

    @property
    def uses_autograd(self) -> bool:
        """Whether no subclass has a gradient of its own."""
        kind = type(self)
        return kind.value_and_gradient is Energy.value_and_gradient and kind.gradient is Energy.gradient

    def value_and_gradient(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """U(x) and ∇U(x), outside any autograd graph."""
        with torch.enable_grad():
            x = x.detach().requires_grad_()
            value = self._differentiable(x)
            if not value.requires_grad:
                raise ValueError(
                    "the energy has no gradient: write it in differentiable torch operations (0 * x if it is flat), "
                    "or pass kernel=samplers.RandomWalk()"
                )
            # Passing ones in place of the sum would have torch import SymPy, which takes longer than a short run.
            return value.detach().double(), torch.autograd.grad(value.sum(), x)[0]

    def _differentiable(self, x: Tensor) -> Tensor:
        """U(x) in whatever precision: a conversion would be one more step for autograd to retrace."""
        return self(x)

    def gradient(self, x: Tensor) -> Tensor:
        """∇U(x), for the steps that do not look at the value."""
        return self.value_and_gradient(x)[1]

    def gradient_at(self, x: Tensor) -> Callable[[], NDArray]:
        """A function that gives ∇U, flat, at whatever the contiguous CPU tensor `x` then holds.

        Compiled loops move `x` in place. A compiled energy can bind its buffers once, and reuse them.
        """
        return lambda: self.gradient(x).numpy().ravel()

    def tempered(self, beta: Tensor) -> "Energy":
        """β·U, with one β, or one for each chain."""
        return _Tempered(self, beta)


class _Tempered(Energy):
    def __init__(self, energy: Energy, beta: Tensor) -> None:
        self.energy, self.beta = energy, beta

    def __call__(self, x: Tensor) -> Tensor:
        return self.beta * self.energy(x)

    def value_and_gradient(self, x: Tensor) -> tuple[Tensor, Tensor]:
        value, gradient = self.energy.value_and_gradient(x)
        return self.beta * value, per_chain(self.beta, x) * gradient

    def gradient(self, x: Tensor) -> Tensor:
        return per_chain(self.beta, x) * self.energy.gradient(x)


class Blend(Energy):
    """(1 − share)·½|z|² + share·U(z): the straight path from a unit Gaussian to U."""

    def __init__(self, energy: Energy, share: float) -> None:
        self.energy, self.share = energy, share

    def _value(self, z: Tensor, value: Tensor) -> Tensor:
        return (1 - self.share) / 2 * squared_norm(z) + self.share * value

    def __call__(self, z: Tensor) -> Tensor:
        return self._value(z, self.energy(z)) if self.share else squared_norm(z) / 2

    def value_and_gradient(self, z: Tensor) -> tuple[Tensor, Tensor]:
        value, gradient = self.energy.value_and_gradient(z)
        return self._value(z, value), z.lerp(gradient, self.share)

    def gradient(self, z: Tensor) -> Tensor:
        return z.lerp(self.energy.gradient(z), self.share)


class _Function(Energy):
    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        self.function = function

    def __call__(self, x: Tensor) -> Tensor:
        return self._differentiable(x).double()

    def _differentiable(self, x: Tensor) -> Tensor:
        value = self.function(x)
        if not isinstance(value, Tensor) or value.shape != x.shape[:1]:
            found = tuple(value.shape) if isinstance(value, Tensor) else type(value).__name__
            raise ValueError(
                f"the energy must return a tensor of shape ({len(x)},), one value a chain, "
                f"but for input {tuple(x.shape)} it returned {found}: sum over every axis but the first"
            )
        return value


def as_energy(energy: Callable[[Tensor], Tensor]) -> Energy:
    """Wrap a plain torch function."""
    return energy if isinstance(energy, Energy) else _Function(energy)


class Preconditioner(Protocol):
    """A linear map L on batches, such that L·Lᵀ resembles the covariance of the target."""

    def __call__(self, z: Tensor) -> Tensor:
        """L·z."""

    def adjoint(self, gradient: Tensor) -> Tensor:
        """Lᵀ·gradient."""


class Whitened(Energy):
    """The energy z ↦ U(origin + L·z). Kernels run on it, and so know nothing of preconditioning."""

    def __init__(self, energy: Energy, origin: Tensor, preconditioner: Preconditioner) -> None:
        self.energy, self.origin, self.preconditioner = energy, origin, preconditioner

    def position(self, z: Tensor) -> Tensor:
        """The point origin + L·z, in the coordinates of the original energy."""
        return self.origin + self.preconditioner(z)

    def __call__(self, z: Tensor) -> Tensor:
        return self.energy(self.position(z))

    def value_and_gradient(self, z: Tensor) -> tuple[Tensor, Tensor]:
        value, gradient = self.energy.value_and_gradient(self.position(z))
        return value, self.preconditioner.adjoint(gradient)

    def gradient(self, z: Tensor) -> Tensor:
        return self.preconditioner.adjoint(self.energy.gradient(self.position(z)))


def squared_norm(x: Tensor) -> Tensor:
    """|x|² for each member of a batch, summed in float64."""
    rows = x if x.ndim == 2 else x.reshape(len(x), -1)
    return (rows * rows).sum(1, dtype=torch.float64)


def per_chain(values: Tensor | float, like: Tensor) -> Tensor:
    """One number, or one for each chain, shaped to broadcast against `like`."""
    values = torch.as_tensor(values, dtype=like.dtype, device=like.device)
    return values.reshape(-1, *(1,) * (like.ndim - 1))
