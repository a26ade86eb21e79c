"""Columns that are constant, and rows that are copies, as after resampling or a rejected Metropolis move."""

import numpy as np
from numpy.typing import NDArray

_FEWEST_DISTINCT = 50
_COLUMNS_TRIED = 8
_ATOM = 4  # Times the count that nearly all distinct rows stay within.
_NEARLY_ALL = 0.95
_ROUNDING = 8 * np.finfo(float).eps


def distinct_rows(x: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """Of samples (n, ...): where each distinct row first is, which one each sample is, and how often each comes."""
    rows = np.ascontiguousarray(x.reshape(len(x), -1))
    keys = rows.view(np.dtype((np.void, rows[0].nbytes))).ravel()
    return np.unique(keys, return_index=True, return_inverse=True, return_counts=True)[1:]


def copies(x: NDArray) -> float:
    """Σm² / Σm over rows that come m times: the factor by which repeats raise the variance of a mean (Kish, 1965).

    Discrete or rounded rows that repeat by chance count as independent. They are told by their near misses.
    So do the few rows that are far commoner than the rest, such as blank patches: the law has an atom there.
    """
    rows = x.reshape(len(x), -1)
    columns = rows[:, np.flatnonzero(varies(rows))[:_COLUMNS_TRIED]].T
    if any(len(np.unique(column)) == len(column) for column in columns):
        return 1.0
    firsts, _, counts = distinct_rows(rows)
    if not _FEWEST_DISTINCT <= len(firsts) < len(x):
        return 1.0
    by_chance = not (_halves_suffice(rows[firsts]) or any(_is_continuous(column[firsts]) for column in columns))
    is_atom = counts > _ATOM * np.quantile(counts, _NEARLY_ALL)
    return 1.0 if by_chance else float(counts @ np.where(is_atom, 1, counts) / len(x))


def varies(x: NDArray) -> NDArray:
    """For each column of (n, ...), whether it does by more than rounding. A constant's deviation is seldom 0."""
    high, low = x.max(0).astype(float), x.min(0).astype(float)
    return high - low > _ROUNDING * np.maximum(np.abs(high), np.abs(low))


def _halves_suffice(distinct: NDArray) -> bool:
    """Whether either half of the columns tells nearly all these rows apart."""
    halves = np.array_split(distinct, 2, axis=1)
    return all(half.size and len(distinct_rows(half)[0]) > _NEARLY_ALL * len(half) for half in halves)


def _is_continuous(values: NDArray) -> bool:
    """Whether they differ, and lie on no grid, even or uneven. Successive gaps of random points differ threefold."""
    gaps = np.diff(np.unique(values))
    if len(gaps) < _NEARLY_ALL * len(values):
        return False
    return bool(
        np.mean(gaps > 1.01 * gaps.min()) > _NEARLY_ALL and np.median(np.abs(np.diff(np.log(gaps)))) > np.log(2)
    )
