"""Score matching in closed form (Hyvärinen, JMLR 6, 2005)."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from estimators.family import Batch, Family
from estimators.fit import Fit, FitError, inverse, nearest_allowed
from estimators.kinks import kinked
from estimators.priors import Prior
from estimators.problem import as_problem, copies_in, surveyed
from samplers import ConvergenceWarning

_MOST_GROUPS = 2048
_GROUP_VALUES = 2**20


class ScoreStatistics(NamedTuple):
    """Sums of ∇Φ ∇Φᵀ (groups, k, k) and ΔΦ (groups, k) over disjoint groups of samples.

    The groups are bounded in number, and their spread gives the errors without a second pass.
    """

    gram: Tensor
    laplacian: Tensor

    def combined(self, matrix: Tensor) -> "ScoreStatistics":
        """The statistics of the family whose features are matrix · Φ."""
        matrix = matrix.to(self.gram.device)
        return ScoreStatistics(matrix @ self.gram @ matrix.T, self.laplacian @ matrix.T)

    def solve(self, family: Family, prior: Prior | None = None) -> Fit:
        """θ = E[∇Φ ∇Φᵀ]⁻¹ E[ΔΦ], or the best that the family allows, with its sandwich covariance."""
        gram = self.gram.sum(0)
        laplacian = self.laplacian.sum(0)
        groups = len(self.gram)
        strength = None
        if prior is None:
            bread = inverse(gram, family.ridge)
            theta = bread @ laplacian
        else:
            strength = prior.cross_validated(self.gram, self.laplacian)
            theta = prior.solve(gram, laplacian, strength)
            bread = prior.response(gram, theta, strength)
        influence = (self.gram @ theta - self.laplacian) @ bread
        influence = influence - influence.mean(0)
        covariance = influence.T @ influence * groups / (groups - 1) if groups > 1 else bread * torch.inf
        return Fit(nearest_allowed(family, theta, bread), covariance, bool(laplacian.any()), strength=strength)


def score_statistics(family: Family, batches: Sequence[Batch]) -> ScoreStatistics:
    """Stream the batches once."""
    count = 0
    sums: list[Tensor] = []
    for parts in family.map(lambda batch: family.score_statistics(*batch), batches):
        size, features = parts[1].shape
        groups = min(max(_GROUP_VALUES // features**2, 32), _MOST_GROUPS)
        sums = sums or [part.new_zeros(groups, *part.shape[1:]) for part in parts]
        members = torch.arange(count, count + size, device=parts[0].device) % groups
        for total, part in zip(sums, parts, strict=True):
            total.index_add_(0, members, part)
        count += size
    return ScoreStatistics(sums[0][:count], sums[1][:count])


def score_matching(
    features: Family | Callable[..., Tensor], data: Any, context: Any = None, *, prior: Prior | None = None
) -> Fit:
    """Minimise E[½ |∇U|² − ΔU] over U = θ·Φ, which needs no sampling.

    `features` maps a tensor (n, *event), and the context if there is one, to (n, k). The features
    must be smooth, which is tested, and the density must vanish at the edge of its support. `data` is an array
    (n, *event) or a sequence of `Batch`. The errors hold even if the family is wrong. A `prior`
    with no strength gets one by ten-fold cross-validation.
    """
    family, batches = as_problem(features, data, context, prior is not None)
    if type(family).score_statistics is Family.score_statistics and (
        rough := kinked(family.features, surveyed(batches))
    ):
        raise FitError(
            f"features {rough} have a kink or a step, as |x| and x > 0 do, which score matching cannot see: "
            "round it off, or use maximum_likelihood"
        )
    fit = score_statistics(family, batches).solve(family, prior).widened(copies_in(data))
    if not fit.converged:
        warnings.warn(
            "every feature has a zero Laplacian, so θ = 0 is no density: use smooth features, "
            "or maximum_likelihood with start=",
            ConvergenceWarning,
            stacklevel=2,
        )
    return fit.like(data)
