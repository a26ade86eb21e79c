"""Coordinate descent on ½θᵀHθ − bᵀθ + γ·Σ|θ| (Friedman et al., 2007).

Scikit-learn's solvers need a design matrix, which score matching does not have, or else fail on its tied pulls.
"""

import numpy as np
from numpy.typing import NDArray

from samplers.runtime.compiling import compiled, inner

_MOST_SWEEPS = 2000


@inner
def _descend(
    hessian: NDArray, pull: NDArray, strength: float, tolerance: float, theta: NDArray, slope: NDArray
) -> None:
    """Improve θ in place, and keep its `slope`, b − Hθ, up to date."""
    for _ in range(_MOST_SWEEPS):
        gain = size = 0.0
        for k in range(len(pull)):
            alone = slope[k] + hessian[k, k] * theta[k]
            if hessian[k, k] > 0 and (theta[k] or abs(alone) > strength):
                change = np.sign(alone) * max(abs(alone) - strength, 0.0) / hessian[k, k] - theta[k]
                theta[k] += change
                gain += hessian[k, k] * change**2
                size += theta[k] * pull[k]
                for other in range(len(pull)):
                    slope[other] -= change * hessian[k, other]
        if gain <= tolerance * abs(size):
            return


@compiled
def lasso_path(hessian: NDArray, pull: NDArray, strengths: NDArray) -> NDArray:
    """The minimiser at each of the rising `strengths`, found from the greatest down."""
    path, theta, slope = np.empty((len(strengths), len(pull))), np.zeros(len(pull)), pull.copy()
    for index in range(len(strengths) - 1, -1, -1):
        _descend(hessian, pull, strengths[index], 1e-16, theta, slope)
        for k in range(len(pull)):
            path[index, k] = theta[k]
    return path


@compiled
def lasso_rows(
    hessian: NDArray, pulls: NDArray, strength: float, tolerance: float, thetas: NDArray, slopes: NDArray
) -> None:
    """Improve each row of `thetas` in place, for the pull and the slope in the same row."""
    for row in range(len(pulls)):
        _descend(hessian, pulls[row], strength, tolerance, thetas[row], slopes[row])
