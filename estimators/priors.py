"""Priors on θ. Both estimators meet them in the same form: a penalty beside a quadratic loss ½θᵀHθ − bᵀθ."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from estimators.fit import inverse
from estimators.lasso import lasso_path

_FOLDS = 10
_CANDIDATES = 60


@dataclass(frozen=True)
class Prior(ABC):
    """A penalty on the loss summed over the samples. With `strength=None`, the data choose it."""

    strength: float | None = None

    def __post_init__(self) -> None:
        if self.strength is not None and not 0 < self.strength < math.inf:
            raise ValueError(f"strength must be positive and finite, or None to choose it, not {self.strength}")

    @abstractmethod
    def candidates(self, hessian: Tensor, pull: Tensor) -> Tensor:
        """Strengths from negligible to overwhelming."""

    @abstractmethod
    def path(self, hessian: Tensor, pull: Tensor, strengths: Tensor) -> Tensor:
        """The minimiser at each strength: (strengths, k)."""

    @abstractmethod
    def response(self, hessian: Tensor, theta: Tensor, strength: float) -> Tensor:
        """∂θ/∂b at the minimiser, which stands in for the inverse Hessian in the errors."""

    @abstractmethod
    def _surprise(self, hessian: Tensor, path: Tensor, strengths: Tensor, samples: int) -> Tensor:
        """What −log evidence adds to the loss, along a path."""

    def solve(self, hessian: Tensor, pull: Tensor, strength: float) -> Tensor:
        """The minimiser."""
        return self.path(hessian, pull, pull.new_tensor([strength]))[0]

    def cross_validated(self, hessians: Tensor, pulls: Tensor) -> float:
        """The strength with the least held-out loss, from sums (groups, k, k) and (groups, k) over disjoint groups."""
        if self.strength is not None:
            return self.strength
        hessian, pull, folds = hessians.sum(0), pulls.sum(0), min(_FOLDS, len(pulls))
        strengths, loss = self.candidates(hessian, pull), pull.new_zeros(())
        for fold in range(folds):
            held = hessians[fold::folds].sum(0), pulls[fold::folds].sum(0)
            loss = loss + _loss(*held, self.path(hessian - held[0], pull - held[1], strengths))
        return float(strengths[loss.argmin()])

    def most_evident(self, hessian: Tensor, pull: Tensor, samples: int) -> float:
        """The strength with the most evidence, when the loss is −log likelihood."""
        if self.strength is not None:
            return self.strength
        strengths = self.candidates(hessian, pull)
        path = self.path(hessian, pull, strengths)
        return float(
            strengths[(_loss(hessian, pull, path) + self._surprise(hessian, path, strengths, samples)).argmin()]
        )


def _loss(hessian: Tensor, pull: Tensor, path: Tensor) -> Tensor:
    return ((path @ hessian / 2 - pull) * path).sum(1)


class L2(Prior):
    """½·strength·|θ|²: a Gaussian prior. Its evidence is Laplace's approximation (MacKay, 1992)."""

    def candidates(self, hessian: Tensor, pull: Tensor) -> Tensor:
        sizes = hessian.diagonal()[hessian.diagonal() > 0]
        return pull.new_tensor(np.geomspace(1e-6 * float(sizes.min()), 100 * float(sizes.max()), _CANDIDATES))

    def path(self, hessian: Tensor, pull: Tensor, strengths: Tensor) -> Tensor:
        values, vectors = torch.linalg.eigh(hessian)
        return pull @ vectors / (values.clamp(min=0) + strengths[:, None]) @ vectors.T

    def response(self, hessian: Tensor, theta: Tensor, strength: float) -> Tensor:
        return inverse(hessian + strength * torch.ones_like(theta).diag(), 1e-14)

    def _surprise(self, hessian: Tensor, path: Tensor, strengths: Tensor, samples: int) -> Tensor:
        volume = (torch.linalg.eigvalsh(hessian).clamp(min=0) / strengths[:, None]).log1p().sum(1)
        return (strengths * path.square().sum(1) + volume) / 2


class L1(Prior):
    """strength·Σ|θ|: a Laplace prior, which sets weak parameters to zero. Its evidence is Schwarz's criterion."""

    def candidates(self, hessian: Tensor, pull: Tensor) -> Tensor:
        return pull.abs().max() * pull.new_tensor(np.geomspace(1e-5, 1, _CANDIDATES))

    def path(self, hessian: Tensor, pull: Tensor, strengths: Tensor) -> Tensor:
        return pull.new_tensor(lasso_path(*(part.double().numpy(force=True) for part in (hessian, pull, strengths))))

    def response(self, hessian: Tensor, theta: Tensor, strength: float) -> Tensor:
        active = (theta != 0).outer(theta != 0)
        return torch.linalg.pinv(hessian * active, hermitian=True) * active

    def _surprise(self, hessian: Tensor, path: Tensor, strengths: Tensor, samples: int) -> Tensor:
        return (path != 0).sum(1) * math.log(samples) / 2
