"""Exponential families U(x | context) = θ·Φ(x | context), and the data that they are fitted to."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from samplers import HMC, Energy, Kernel
from samplers.driving import run_kernel, unwhitened
from samplers.energy import Whitened, as_energy
from samplers.runtime.noise import Noise
from samplers.runtime.subsets import evenly
from samplers.warmup import warm_up

_TUNING_CHAINS = 64
_TUNING_STEPS = 80
_GRADIENT_STEPS_A_MOVE = 4
_BLIND_STEPS_A_MOVE = 40


class Batch(NamedTuple):
    """Samples (n, *event) and what they are conditioned on: None, a tensor (n, ...) or a tuple of them."""

    x: Tensor
    context: Any = None

    def rows(self, index: Tensor | slice) -> "Batch":
        """The samples at `index`, each with its context."""
        if isinstance(self.context, tuple):
            return Batch(self.x[index], tuple(part[index] for part in self.context))
        return Batch(self.x[index], None if self.context is None else self.context[index])


Move = Callable[[Batch, Noise], Tensor]


class Family(ABC):
    """Features Φ. A subclass may replace each default below with a faster exact one."""

    # Added to the unit diagonal of each matrix that is inverted. At 0, dependent features are an error.
    ridge: float = 0.0

    @abstractmethod
    def features(self, x: Tensor, context: Any) -> Tensor:
        """Φ(x | context), of shape (n, k)."""

    def energy(self, theta: Tensor, context: Any) -> Energy:
        """θ·Φ(· | context)."""
        return as_energy(lambda x: self.features(x, context).double() @ theta)

    def score_statistics(self, x: Tensor, context: Any) -> tuple[Tensor, Tensor]:
        """For each sample, the Gram matrix ∇Φ ∇Φᵀ (n, k, k) and the Laplacian ΔΦ (n, k), in float64."""
        with torch.enable_grad():
            x = x.detach().requires_grad_()
            gradients = [_derivative(feature, x, keep=True) for feature in self.features(x, context).T]
            laplacians = [
                sum(_derivative(slope, x)[:, i].double() for i, slope in enumerate(gradient.T))
                for gradient in gradients
            ]
        jacobian = torch.stack(gradients, 1).detach().double()
        return jacobian @ jacobian.mT, torch.stack(laplacians, 1)  # type: ignore[arg-type]

    def violations(self, theta: Tensor) -> Tensor:
        """Rows (a, b) with a·θ < b here, and a·θ ≥ b wherever the model is allowed: none if θ is allowed.

        The estimators add them as constraints until none is left, which can keep exp(−U) a density.
        """
        return theta.new_zeros(0, len(theta) + 1)

    def mover(self, theta: Tensor, chains: Batch, noise: Noise, kernel: Kernel | None) -> Move:
        """A function, tuned on `chains`, that takes any chains to nearly independent draws given θ."""
        tuned, scaling = kernel or HMC(), None
        if tuned.step_size is None:
            x, context = chains.rows(torch.from_numpy(evenly(len(chains.x), _TUNING_CHAINS)))
            whitened, tuned = warm_up(self.energy(theta, context), x, tuned, _TUNING_STEPS, noise)
            tuned = replace(tuned, step_size=float(torch.as_tensor(tuned.size).median()))
            scaling = whitened.preconditioner

        def move(batch: Batch, noise: Noise) -> Tensor:
            energy = self.energy(theta, batch.context)
            target = energy if scaling is None else Whitened(energy, batch.x, scaling)
            state = tuned.start(target, batch.x if scaling is None else torch.zeros_like(batch.x))
            steps = _GRADIENT_STEPS_A_MOVE if isinstance(tuned, HMC) else _BLIND_STEPS_A_MOVE
            return unwhitened(target, run_kernel(tuned, target, state, steps, noise).position)

        return move

    def map(self, function: Callable, items: Sequence) -> Any:
        """Apply `function` to independent batches, in order. A family of serial kernels can use threads."""
        return map(function, items)


def _derivative(values: Tensor, x: Tensor, keep: bool = False) -> Tensor:
    """The gradient of each sample's value, flattened to (n, dimension)."""
    if values.requires_grad:
        (gradient,) = torch.autograd.grad(values.sum(), x, retain_graph=True, create_graph=keep, materialize_grads=True)
    else:
        gradient = torch.zeros_like(x)
    return gradient.reshape(len(x), -1)
