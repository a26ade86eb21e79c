"""Effective sample size and R-hat of draws (chain, draw, *event), on chains split in halves.

The formulas are those of Vehtari et al., arXiv:1903.08008, section 3.
"""

from typing import Any

import torch
from torch import Tensor

_FEWEST_DRAWS = 8


def _halves(draws: Any) -> Tensor:
    draws = torch.as_tensor(draws)
    if draws.ndim < 2 or draws.shape[1] < _FEWEST_DRAWS:
        raise ValueError(
            f"diagnostics need shape (chain, draw, ...) with {_FEWEST_DRAWS} draws or more, not {tuple(draws.shape)}"
        )
    half = draws.shape[1] // 2
    return torch.cat([draws[:, :half], draws[:, -half:]]).double()


def _variances(halves: Tensor) -> tuple[Tensor, Tensor]:
    """The variance within chains, and the estimate of the target's that adds the one between them."""
    within = (halves - halves[:, :1]).var(1).mean(0)
    return within, within * (1 - 1 / halves.shape[1]) + halves.mean(1).var(0)


def _like(result: Tensor, draws: Any) -> Any:
    return result if isinstance(draws, Tensor) else result.numpy()


def r_hat(draws: Any) -> Any:
    """√(total variance / variance within chains) for each coordinate: near 1 once the chains agree."""
    within, total = _variances(_halves(draws))
    return _like(torch.where(within > 0, (total / within).sqrt(), torch.inf), draws)


def effective_sample_size(draws: Any) -> Any:
    """How many independent draws would give each coordinate's mean as precisely: 0 if nothing moved."""
    halves = _halves(draws)
    chains, length = halves.shape[:2]
    within, total = _variances(halves)
    power = torch.fft.rfft(halves - halves.mean(1, keepdim=True), 2 * length, dim=1).abs().square().mean(0)
    autocovariance = torch.fft.irfft(power, dim=0)[: length // 2 * 2] / length
    correlation = 1 - (within - autocovariance) / total
    correlation[0] = 1
    # Geyer's rule: sums of two consecutive lags are positive and decrease, until noise takes over.
    pairs = (correlation[::2] + correlation[1::2]).cummin(0).values.clamp(min=0)
    count = torch.tensor(chains * length, dtype=torch.float64)
    time = (2 * pairs.sum(0) - 1).clamp(min=float(1 / count.log10()))
    return _like(torch.where(within > 0, count / time, 0), draws)
