"""Entropy, and how far one law is from another, in nats: exactly from tables, or from samples with an error."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree
from scipy.special import digamma, entr, rel_entr
from torch import Tensor

from estimators.repeats import copies, distinct_rows, varies
from samplers import Estimate
from samplers.energy import as_energy, squared_norm
from samplers.runtime.arrays import as_array, as_finite, as_floating

_NEIGHBOURS = 4
_DITHER = 1e-10  # Deviations.
_MOST_COPIES = 1.1


def _table(values: Any, name: str) -> NDArray:
    table = as_finite(values, name)
    if table.min() < 0 or not table.any():
        raise ValueError(f"{name} must be probabilities or counts: none negative, and not all zero")
    return table / table.sum()


def _tables(p: Any, q: Any) -> tuple[NDArray, NDArray]:
    if np.shape(p) != np.shape(q):
        raise ValueError(f"p and q must have one shape, not {np.shape(p)} and {np.shape(q)}")
    return _table(p, "p"), _table(q, "q")


def _mean(values: Any, repeats: float = 1.0) -> Estimate:
    values = np.asarray(values)
    with np.errstate(invalid="ignore"):  # An infinite term has no spread.
        return Estimate(float(values.mean()), float(values.std() / max(len(values) / repeats - 1, 1) ** 0.5))


def _mean_over(samples: Any, values: Any) -> Estimate:
    return _mean(values, copies(as_array(as_floating(samples))))


def _log_ratio(p: Callable[[Tensor], Tensor], q: Callable[[Tensor], Tensor], samples: Any) -> NDArray:
    x = as_floating(samples)
    return (as_energy(q)(x) - as_energy(p)(x)).numpy(force=True)


def entropy(p: Any) -> float:
    """−Σ p log p, for a table of probabilities or counts."""
    return float(entr(_table(p, "p")).sum())


def mutual_information(joint: Any) -> float:
    """Between the row and the column of a table of probabilities or counts."""
    if (table := _table(joint, "the joint table")).ndim != 2:
        raise ValueError(f"the joint table needs two axes, not shape {table.shape}")
    return float(rel_entr(table, np.outer(table.sum(1), table.sum(0))).sum())


def kl_divergence(p: Any, q: Any, samples: Any = None) -> float | Estimate:
    """E_p log(p/q), between tables; or between normalised energies, −log p and −log q, over `samples` of p."""
    return float(rel_entr(*_tables(p, q)).sum()) if samples is None else _mean_over(samples, _log_ratio(p, q, samples))


def total_variation(p: Any, q: Any, samples: Any = None) -> float | Estimate:
    """½ Σ|p − q| = E_p max(1 − q/p, 0), from 0 to 1, with the arguments of `kl_divergence`. It is at most √(KL/2)."""
    if samples is None:
        return float(np.abs(np.subtract(*_tables(p, q))).sum() / 2)
    return _mean_over(samples, -np.expm1(-_log_ratio(p, q, samples).clip(0)))


def fisher_divergence(p: Callable[[Tensor], Tensor], q: Callable[[Tensor], Tensor], samples: Any) -> Estimate:
    """E_p |∇log p − ∇log q|², between energies that need not be normalised, over `samples` of p."""
    x = as_floating(samples)
    return _mean_over(samples, squared_norm(as_energy(p).gradient(x) - as_energy(q).gradient(x)).cpu())


def _standardised(samples: Any) -> tuple[NDArray, NDArray]:
    x = np.atleast_1d(as_finite(samples, "the samples"))
    x = x.reshape(len(x), -1)
    if len(x) <= _NEIGHBOURS or not varies(x).all():
        raise ValueError(f"need more than {_NEIGHBOURS} samples, in which every coordinate varies")
    return x / x.std(0), x.std(0)


def _refuse_repeats(x: NDArray) -> None:
    counts = distinct_rows(x)[2]
    repeated = counts[counts > 1].sum() / len(x)
    if repeated > 1 / 2 or counts.max() > _NEIGHBOURS or copies(x) > _MOST_COPIES:
        raise ValueError(
            f"{repeated:.0%} of the samples are equal to another, so they have no density: drop the repeated rows, "
            "or if the values are discrete, count them and pass the table instead"
        )


def _radii(x: NDArray) -> tuple[NDArray, NDArray]:
    """The distance to each sample's last neighbour, and that neighbour."""
    distances, neighbours = KDTree(x).query(x, [_NEIGHBOURS + 1], p=np.inf)
    return distances[:, 0], x[neighbours[:, 0]]


def entropy_of_samples(samples: Any) -> Estimate:
    """Differential entropy from nearest neighbours (Kozachenko and Leonenko, 1987): biased past a few dimensions."""
    x, scale = _standardised(samples)
    _refuse_repeats(x)
    radii, neighbours = _radii(x)
    if len(discrete := np.flatnonzero((neighbours == x).mean(0) > 0.5)):
        raise ValueError(f"coordinates {discrete.tolist()} are discrete or coarsely rounded, so there is no density")
    return _mean(digamma(len(x)) - digamma(_NEIGHBOURS) + x.shape[1] * np.log(2 * radii) + np.log(scale).sum())


def mutual_information_of_samples(x: Any, y: Any) -> Estimate:
    """Between paired continuous samples, from nearest neighbours (Kraskov, Stögbauer and Grassberger, 2004)."""
    parts = [_standardised(x)[0], _standardised(y)[0]]
    if len(parts[0]) != len(parts[1]):
        raise ValueError(f"the samples must be paired, but there are {len(parts[0])} and {len(parts[1])}")
    _refuse_repeats(np.hstack(parts))
    # Rounded values give tied distances, which would all be counted on one side.
    random = np.random.default_rng(0)
    parts = [part - part.mean(0) + _DITHER * random.standard_normal(part.shape) for part in parts]
    radii = np.nextafter(_radii(np.hstack(parts))[0], 0)
    counts = [KDTree(part).query_ball_point(part, radii, p=np.inf, return_length=True) for part in parts]
    return _mean(digamma(_NEIGHBOURS) + digamma(len(radii)) - digamma(counts).sum(0))
