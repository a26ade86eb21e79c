"""The inverse Ising problem: couplings and fields from samples of spins."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from estimators.fit import FitError, inverse
from estimators.ising.boltzmann import PairwiseFamily
from estimators.ising.pseudolikelihood import PseudoLikelihood
from estimators.likelihood import maximum_likelihood
from estimators.repeats import copies, distinct_rows
from samplers import BinaryField, ConvergenceWarning
from samplers.runtime.arrays import as_array, like
from samplers.runtime.noise import Noise, Seed
from samplers.runtime.progress import progress_bar

_METHODS = "pseudolikelihood", "mean_field", "boltzmann"
_MOST_BOLTZMANN_PARAMETERS = 3000
_JACKKNIFE_GROUPS = 32


@dataclass(frozen=True)
class IsingFit:
    """p(s) ∝ exp(Σ_{i<j} J_ij s_i s_j + Σ_i h_i s_i) for spins of ±1: symmetric `couplings` J, and `fields` h.

    The standard errors take longer than the fit, so they are computed when first asked for.
    """

    couplings: Any
    fields: Any
    converged: bool
    iterations: int
    _errors: Callable[[], tuple[Tensor, Tensor]] = field(repr=False)

    @cached_property
    def _stderr(self) -> list:
        return [like(part.double(), self.fields) for part in self._errors()]

    @property
    def coupling_stderr(self) -> Any:
        """Standard errors of J: zero off the graph."""
        return self._stderr[0]

    @property
    def field_stderr(self) -> Any:
        """Standard errors of h."""
        return self._stderr[1]

    @property
    def energy(self) -> BinaryField:
        """The fitted law, for `samplers`."""
        return BinaryField(self.couplings, self.fields)


def as_spins(values: Any) -> Tensor:
    """(n, sites) of ±1 in float32, from ±1, 0/1 or booleans of shape (n, ...)."""
    array = as_array(values)
    if array.ndim < 2 or not array.size:
        raise ValueError(f"spins need shape (samples, sites), not {array.shape}")
    up = array == 1
    if not ((up | (array == -1)).all() or (up | (array == 0)).all()):
        raise ValueError(f"spins must all be ±1, or all be 0 or 1, and these include {np.unique(array)[:5].tolist()}")
    spins = torch.from_numpy(up.reshape(len(array), -1)).float().mul_(2).sub_(1)
    return spins.to(values.device) if isinstance(values, Tensor) else spins


def inverse_ising(
    spins: Any,
    method: str = "pseudolikelihood",
    *,
    sparse: bool = False,
    strength: float | None = None,
    seed: Seed = None,
    progress: bool | None = None,
) -> IsingFit:
    """Fit J and h to independent samples (n, sites). Spins of 0/1 are read as ∓1.

    method: "pseudolikelihood" is consistent and needs no sampling. "boltzmann" goes on from there to the maximum of the
        likelihood, by Gibbs chains. "mean_field" is J = −C⁻¹, which is biased unless the couplings are weak.
    sparse: find the graph first, and fit only its bonds. An L1 penalty of this `strength` on the mean
        pseudo-likelihood proposes bonds (Ravikumar, Wainwright and Lafferty, 2010), and the significant ones stay.
    """
    s, noise = as_spins(spins), Noise(seed)
    (count, sites), converged, iterations = s.shape, True, 0
    if method not in _METHODS or (sparse and method == "mean_field"):
        raise ValueError(f"method must be one of {_METHODS}, and not 'mean_field' if sparse; not {method!r}")
    if strength is not None and not (sparse and strength > 0):
        raise ValueError("strength is that of the L1 penalty: it must be positive, and needs sparse=True")
    if len(frozen := (s.sum(0).abs() == count).nonzero().flatten()):
        raise FitError(f"sites {frozen[:10].tolist()} never change, so their fields are infinite: leave them out")
    repeats = copies(np.packbits(as_array(s > 0), axis=1))
    if (count := round(count / repeats)) <= sites and not sparse:
        raise FitError(
            f"{count} independent samples are too few for the couplings of {sites} sites: add more, or pass sparse=True"
        )
    if method == "mean_field":
        (couplings, fields), errors = _mean_field(s), partial(_jackknife, s, repeats > 1)
    else:
        problem = PseudoLikelihood(s, repeats)
        graph = torch.ones_like(s[0], dtype=torch.bool).expand(sites, sites)
        theta = None
        if method == "boltzmann" and not sparse:
            _check_size(graph)
        agreement = (problem.covariance + problem.mean.outer(problem.mean)).abs() * (1 - problem.eye)
        if agreement.max() > 1 - 1 / len(s):
            raise FitError(
                f"sites {divmod(int(agreement.argmax()), sites)} always agree or always differ: leave one out"
            )
        if sparse:
            with progress_bar(None, "finding the graph", progress) as bar:
                theta = problem.lasso(strength, bar.update)
            theta = problem.maximise((theta != 0) | (problem.eye > 0), theta)[0]
            graph = problem.significant(theta)
        theta, converged, iterations = problem.maximise(graph, theta)
        if not converged:
            warnings.warn("the pseudo-likelihood did not settle: add samples", ConvergenceWarning, stacklevel=2)
        (couplings, fields), errors = problem.split(theta), partial(problem.errors, theta, graph, noise)
        if method == "boltzmann":
            _check_size(graph)
            family = PairwiseFamily(graph)
            fit = maximum_likelihood(
                family, s, start=family.join(couplings, fields), seed=noise.host, progress=progress
            )
            (couplings, fields), errors = family.split(fit.theta), partial(family.split, fit.stderr)
            converged, iterations = fit.converged, fit.iterations
    couplings = (couplings.double() + couplings.T) / 2
    return IsingFit(like(couplings, spins), like(fields.double(), spins), converged, iterations, errors)


def _check_size(graph: Tensor) -> None:
    if (size := int(graph.triu().sum())) > _MOST_BOLTZMANN_PARAMETERS:
        raise ValueError(
            f"Boltzmann learning takes at most {_MOST_BOLTZMANN_PARAMETERS} parameters, not {size}: "
            "pass sparse=True, or use the default method"
        )


def _mean_field(spins: Tensor) -> tuple[Tensor, Tensor]:
    mean = spins.double().mean(0)
    precision = inverse(torch.atleast_2d(spins.double().T.cov(correction=0)))
    couplings = precision.diagonal().diag() - precision
    return couplings, mean.atanh() - couplings @ mean


def _jackknife(spins: Tensor, repeated: bool) -> tuple[Tensor, Tensor]:
    """Rows that are `repeated` are left out together."""
    firsts, kinds, _ = distinct_rows(as_array(spins)) if repeated else (np.arange(len(spins)),) * 3
    groups, rows = min(_JACKKNIFE_GROUPS, len(firsts)), torch.from_numpy(firsts.argsort().argsort()[kinds])
    couplings, fields = zip(*(_mean_field(spins[rows % groups != group]) for group in range(groups)), strict=True)
    return torch.stack(couplings).std(0, correction=0) * (groups - 1) ** 0.5, torch.stack(fields).std(
        0, correction=0
    ) * (groups - 1) ** 0.5
