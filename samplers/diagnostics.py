"""Effective sample size and R-hat of draws (chain, draw, *event), on chains split in halves.

The formulas are those of Vehtari et al., arXiv:1903.08008.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from samplers.runtime.arrays import as_array, like

_FEWEST_DRAWS = 8


def _checked(draws: Any) -> Tensor:
    draws = (
        draws.detach() if isinstance(draws, Tensor) else torch.from_numpy(np.require(as_array(draws), None, ["C", "W"]))
    )
    if draws.ndim < 2 or draws.shape[1] < _FEWEST_DRAWS:
        raise ValueError(
            f"diagnostics need shape (chain, draw, ...) with {_FEWEST_DRAWS} draws or more, not {tuple(draws.shape)}"
        )
    return draws


def _halves(draws: Tensor) -> Tensor:
    half = draws.shape[1] // 2
    return torch.cat([draws[:, :half], draws[:, -half:]]).double()


def _normal_scores(halves: Tensor) -> Tensor:
    """Each value's rank among all chains, as the normal quantile: it has moments even if the target has none."""
    pooled = halves.flatten(0, 1).movedim(0, -1).contiguous().numpy(force=True)
    ranks = halves.new_tensor(np.apply_along_axis(_ranks, -1, pooled)).movedim(-1, 0).reshape(halves.shape)
    return torch.special.ndtri((ranks - 3 / 8) / (pooled.shape[-1] + 1 / 4))


def _ranks(values: NDArray) -> NDArray:
    """From 1, and averaged over ties. SciPy's function would take longer to import than a short run does."""
    _, level, ties = np.unique(values, return_inverse=True, return_counts=True)
    return np.where(np.isnan(values), np.nan, (ties.cumsum() - (ties - 1) / 2)[level])


def _quantile(draws: Tensor, level: float) -> Tensor:
    return draws.new_tensor(np.quantile(draws.numpy(force=True), level, (0, 1)))


def _variances(halves: Tensor) -> tuple[Tensor, Tensor]:
    """The variance within chains, and the estimate of the target's that adds the one between them."""
    offsets = halves - halves[:, :1]
    means, length = offsets.mean(1), halves.shape[1]
    within = (offsets.square_().mean(1) - means**2).mean(0) * length / (length - 1)
    return within, within * (1 - 1 / length) + (means + halves[:, 0]).var(0)


def _r_hat(halves: Tensor) -> Tensor:
    within, total = _variances(halves)
    return torch.where(within > 0, (total / within).sqrt(), torch.inf)


def r_hat(draws: Any, ranks: bool = True) -> Any:
    """√(total variance / variance within chains) for each coordinate: below 1.01 once the chains agree.

    With `ranks` it is the larger of that for the normal scores of the draws, and of their distances from the median.
    """
    halves = _halves(_checked(draws))
    if not ranks:
        return like(_r_hat(halves), draws)
    folded = _normal_scores((halves - _quantile(halves, 0.5)).abs())
    # Two values either side of the median fold onto one.
    spread = torch.where(folded.flatten(0, 1).var(0) > 0, _r_hat(folded), 0)
    return like(torch.maximum(_r_hat(_normal_scores(halves)), spread), draws)


def autocovariance(chains: Tensor) -> Tensor:
    """At each lag, about each chain's own mean, and averaged over the chains: (draw, *event)."""
    length = chains.shape[1]
    power = torch.fft.rfft(chains - chains.mean(1, keepdim=True), 2 * length, dim=1).abs().square().mean(0)
    return torch.fft.irfft(power, dim=0)[:length] / length


def _size(halves: Tensor) -> Tensor:
    (within, total), length = _variances(halves), halves.shape[1]
    correlation = 1 - (within - autocovariance(halves)[: (length - 1) // 2 * 2]) / total
    correlation[0] = 1
    # Geyer's rule: sums of two consecutive lags are positive and decrease, until noise takes over.
    pairs = (correlation[::2] + correlation[1::2]).cummin(0).values
    pairs[-1] = 0
    last = correlation[::2].gather(0, (pairs > 0).sum(0, keepdim=True))[0]
    count = torch.tensor(len(halves) * length, dtype=torch.float64)
    time = (2 * pairs.clamp(min=0).sum(0) + last.clamp(min=0) - 1).clamp(min=float(1 / count.log10()))
    return torch.where(within > 0, count / time, 0)


def effective_sample_size(draws: Any, kind: str = "bulk") -> Any:
    """How many independent draws would be as precise, for each coordinate. A chain that never moved gives none.

    `kind` is "bulk", for the normal scores; "tail", for the 5% and 95% quantiles; or "mean", for the plain mean.
    """
    values = _checked(draws).double()
    if kind not in ("bulk", "tail", "mean"):
        raise ValueError(f"kind must be 'bulk', 'tail' or 'mean', not {kind!r}")
    if kind == "tail":
        size = torch.minimum(*(_size(_halves(values <= _quantile(values, q))) for q in (0.05, 0.95)))
    else:
        size = _size(_normal_scores(_halves(values)) if kind == "bulk" else _halves(values))
    moving = values.amax(1) > values.amin(1)
    return like(size * moving.double().mean(0), draws)
