"""The graph of a Gaussian field: the entries of its precision matrix that are not zero."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from estimators.fit import FitError
from estimators.repeats import copies, varies
from samplers import ConvergenceWarning
from samplers.runtime.arrays import as_finite, like

_FALSE_BONDS = 0.01  # The expected number that noise leaves.
_MOST_SWEEPS = 200


@dataclass(frozen=True)
class GaussianGraph:
    """The `mean`, and the `precision`, which is zero off the graph. `stderr` is at most that of a full matrix."""

    mean: Any
    precision: Any
    stderr: Any
    converged: bool


def sparse_precision(data: Any, strength: float | None = None) -> GaussianGraph:
    """Fit a Gaussian Markov field to samples (n, ...), which may be fewer than the variables.

    The graphical lasso, at `strength` on the correlations, gives a first estimate. Its bias is removed to test each
    entry (Janková and van de Geer, 2015), and the likelihood is then maximised on the entries that pass.
    """
    from sklearn.covariance import graphical_lasso

    x = np.atleast_1d(as_finite(data, "the data"))
    x = x.reshape(len(x), -1)
    (count, size), scale = x.shape, x.std(0)
    if count < 3 or size < 2 or not varies(x).all():
        raise FitError("a graph needs 3 or more samples of 2 or more variables, none of them constant")
    correlation, count = np.corrcoef(x.T), round(count / copies(x))
    # With many samples a variable, shrinking only adds bias.
    strength = np.sqrt(np.log(size) / count) * min(1, size / count) if strength is None else strength
    if not strength >= 0:
        raise ValueError(f"strength must not be negative, and is {strength}")
    if (np.abs(correlation) - np.eye(size)).max() > 1 - 1e-12:
        raise FitError("some variables are copies of each other: leave one of each pair out")
    with warnings.catch_warnings(action="ignore"):  # A rough first estimate is enough.
        first = graphical_lasso(correlation, strength, tol=1e-3, max_iter=30)[1]
    unbiased = 2 * first - first @ correlation @ first
    graph = np.abs(unbiased) > -ndtri(_FALSE_BONDS / size**2) * _errors(first, count)
    precision, converged = _on_graph(correlation, graph & graph.T & ~np.eye(size, dtype=bool))
    if not converged:
        warnings.warn("the precision matrix did not settle: add samples", ConvergenceWarning, stacklevel=2)
    precision /= np.outer(scale, scale)
    parts = x.mean(0), precision, _errors(precision, count) * (precision != 0)
    return GaussianGraph(*(like(part, data) for part in parts), converged=converged)  # type: ignore[misc]


def _errors(precision: NDArray, count: int) -> NDArray:
    return np.sqrt((np.outer(precision.diagonal(), precision.diagonal()) + precision**2) / count)


def _on_graph(sample: NDArray, graph: NDArray) -> tuple[NDArray, bool]:
    """Regress each variable on its neighbours until they agree (Hastie, Tibshirani and Friedman, algorithm 17.1)."""
    fitted, precision, converged = sample.copy(), np.zeros_like(sample), False
    for _ in range(_MOST_SWEEPS):
        before = fitted.copy()
        for site, near in enumerate(graph):
            weights = np.linalg.solve(fitted[np.ix_(near, near)], sample[near, site])
            fitted[site] = fitted[:, site] = fitted[:, near] @ weights
            fitted[site, site], precision[site, site] = 1, 1 / (1 - sample[near, site] @ weights)
            precision[site, near] = -weights * precision[site, site]
        if converged := np.abs(fitted - before).max() < 1e-7:
            break
    return (precision + precision.T) / 2, bool(converged)
