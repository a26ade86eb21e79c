"""What every estimator returns, and the linear algebra that they share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from scipy.optimize import nnls
from torch import Tensor

from estimators.family import Batch, Family

_MOST_CUTS = 60


class FitError(RuntimeError):
    """The data do not determine the parameters, or the fit broke down."""


@dataclass(frozen=True)
class Fit:
    """Parameters θ (k,), the covariance (k, k) of their estimate, and whether the estimator settled.

    `strength` is that of the prior, if there was one.
    """

    theta: Any
    covariance: Any
    converged: bool
    iterations: int = 0
    strength: float | None = None

    @property
    def stderr(self) -> Any:
        """Standard errors of θ."""
        return self.covariance.diagonal() ** 0.5

    def widened(self, factor: float) -> "Fit":
        """With this many times the covariance."""
        return replace(self, covariance=factor * self.covariance)

    def like(self, data: Any) -> "Fit":
        """This fit in NumPy arrays, unless the data were tensors."""
        if isinstance(data, Tensor) or (isinstance(data, Sequence) and isinstance(data[0], Batch)):
            return self
        arrays: dict[str, Any] = {name: part.numpy() for name, part in vars(self).items() if isinstance(part, Tensor)}
        return replace(self, **arrays)


def inverse(matrix: Tensor, ridge: float = 0.0) -> Tensor:
    """Invert a Gram or covariance matrix of features, or name the features that make it singular."""
    if not matrix.isfinite().all():
        raise FitError("the features or their derivatives are NaN or infinite: check their domain")
    scale = matrix.diagonal().sqrt()
    if not (scale > 0).all():
        raise FitError(f"features {(~(scale > 0)).nonzero().flatten().tolist()} are constant here: remove them")
    values, vectors = torch.linalg.eigh(matrix / scale.outer(scale))
    if not ridge and values[0] < 1e-13 * values[-1]:
        involved = (vectors[:, 0].abs() > 0.1 * vectors[:, 0].abs().max()).nonzero().flatten().tolist()
        raise FitError(
            f"features {involved} are duplicated or linearly dependent on these samples: "
            "remove one of them, or add samples"
        )
    return vectors / (values.abs() + ridge) @ vectors.T / scale.outer(scale)


def _root(covariance: Tensor) -> Tensor:
    """R with R·Rᵀ = covariance, which rounding may have left too ill-conditioned for Cholesky."""
    scale = covariance.diagonal().sqrt()
    values, vectors = torch.linalg.eigh(covariance / scale.outer(scale))
    return scale[:, None] * vectors * values.abs().sqrt()


def nearest_allowed(family: Family, theta: Tensor, covariance: Tensor) -> Tensor:
    """The closest θ that the family allows, in the metric of the inverse covariance, by cutting planes."""
    nearest, cuts = theta, theta.new_zeros(0, len(theta) + 1)
    for _ in range(_MOST_CUTS):
        violations = family.violations(nearest)
        if not len(violations):
            return nearest
        # In whitened coordinates this is the least |u| with a·root·u ≥ b − a·θ, which reduces
        # to non-negative least squares (Lawson and Hanson, Solving Least Squares Problems, chapter 23).
        cuts, root = torch.cat([cuts, violations]), _root(covariance)
        system = torch.cat([cuts[:, :-1] @ root, cuts[:, -1:] - cuts[:, :-1] @ theta[:, None]], 1)
        system = system / system[:, :-1].norm(dim=1, keepdim=True)
        size = system[:, -1].max()
        system[:, -1] /= size
        wanted = np.eye(len(theta) + 1)[-1]
        weights = nnls(system.T.cpu().numpy(), wanted, maxiter=100 * len(system))[0]
        residual = theta.new_tensor(weights) @ system - theta.new_tensor(wanted)
        nearest = theta - size * root @ residual[:-1] / residual[-1]
    raise FitError("found no parameters that make exp(−U) a density: the family does not suit these data")
