"""How heavy the upper tail of a sample is."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

_FEWEST_IN_THE_TAIL = 10


def pareto_k(values: NDArray) -> float:
    """The shape k of a generalised Pareto law for the largest 3√n values: moments of order 1/k and above are infinite.

    The estimate is that of Zhang and Stephens (2009), as in Vehtari et al., arXiv:1507.02646. It is −inf where the
    largest values are too few or are tied, as for a bounded or a discrete law.
    """
    count = int(np.ceil(min(len(values) / 5, 3 * len(values) ** 0.5)))
    largest = np.sort(values)[-count - 1 :]
    excess = largest[1:] - largest[0]
    if len(np.unique(excess)) < max(_FEWEST_IN_THE_TAIL, count / 4) or not (quartile := excess[int(count / 4 - 0.5)]):
        return -np.inf
    # The likelihood, at the best k for each rate, averages a grid of rates.
    grid = 30 + int(count**0.5)
    rates = 1 / excess[-1] + (1 - np.sqrt(grid / (np.arange(grid) + 0.5))) / (3 * quartile)
    with np.errstate(all="ignore"):
        shapes = np.log1p(-np.outer(rates, excess)).mean(1)
        log_likelihoods = np.nan_to_num(count * (np.log(-rates / shapes) - shapes - 1), nan=-np.inf)
    shape = np.log1p(-(softmax(log_likelihoods) @ rates) * excess).mean()
    return float((count * shape + 10 * 0.5) / (count + 10))  # A weak prior, worth ten values, at k = ½.
