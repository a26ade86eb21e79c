"""Drawing from the posterior, with the prior that a trained denoiser holds."""

from math import ceil, log
from typing import Any

import numpy as np
import torch
from torch import Tensor

from multiscale.analysis.posterior import Posterior
from multiscale.data.given import Given
from multiscale.data.levels import one_for_each, read_levels
from multiscale.denoisers.base import Denoiser, filled
from multiscale.denoisers.front import denoise
from samplers.diffusion import conditional_sde, diffusion_times, reverse_sde, time_of, tweedie
from samplers.runtime.noise import Noise, Seed
from samplers.runtime.progress import progress_bar

_MOST_NOISE, _LEAST_NOISE = 4.0, 0.01  # In deviations of the field.
_STEPS_AN_E_FOLD = 4
_SWEEPS = 8


def sample_posterior(
    observed: Any,
    sigma: Any = 0.0,
    mask: Any = None,
    count: int = 8,
    *,
    denoiser: str | Denoiser = "neural",
    ndim: int = 2,
    channel_axis: int | None = None,
    seed: Seed = None,
    progress: bool | None = None,
) -> Posterior:
    """Draw clean fields, given a copy with white noise of deviation `sigma` and with the pixels of `mask` missing.

    A noisy field is a point on the forward diffusion, so the reverse one started there draws from its posterior.
    Missing pixels are first drawn at that same noise level. The denoiser gets tensors, and must be near the posterior
    mean, as a trained network is.
    """
    given, noise = Given.read(observed, ndim, channel_axis, mask), Noise(seed)
    levels, draws = one_for_each(given, read_levels(sigma, given.layout.container)).tolist(), []
    if count < 1 or not (given.masked or any(levels)) or given.hidden.flatten(1).all(1).any():
        raise ValueError("need count ≥ 1, a positive sigma or a mask, and some pixels of each field that are seen")
    with progress_bar(len(levels), "drawing", progress) as bar:
        for field, hidden, level in zip(filled(given).detach(), given.hidden, levels, strict=True):
            draws.append(_draw(field, hidden, level, count, denoiser, given.layout.channel_axis, noise))
            bar.update()
    return Posterior.of(torch.stack(draws, 1), given.layout)


def _draw(
    field: Tensor, hidden: Tensor, sigma: float, count: int, denoiser: str | Denoiser, axis: int | None, noise: Noise
) -> Tensor:
    """(count, channels, *space)."""
    seen, ndim = field[~hidden].double(), field.ndim - 1
    mean, unit = float(seen.mean()), max(float(seen.std(correction=0)), sigma)
    if not unit or not (sigma or hidden.any()):
        return field.expand(count, *field.shape)

    def standardised(y: Tensor, level: float) -> Tensor:
        y = y * unit + mean
        if axis is None:
            return (denoise(y[:, 0], level * unit, denoiser, ndim=ndim)[:, None] - mean) / unit
        return (
            denoise(y.movedim(1, axis), level * unit, denoiser, ndim=ndim, channel_axis=axis).movedim(axis, 1) - mean
        ) / unit

    def times(most: float, least: float) -> np.ndarray:
        return diffusion_times(1 + ceil(_STEPS_AN_E_FOLD * log(most / least)), most, least)

    level, score = sigma / unit, tweedie(standardised)
    x = ((field - mean) / unit * np.exp(-time_of(level))).expand(count, *field.shape)
    if hidden.any():
        grid = times(_MOST_NOISE, level)[:-1] if level else times(_MOST_NOISE, _LEAST_NOISE)
        x = conditional_sde(score, x, hidden, grid, _SWEEPS, seed=noise.host, progress=False)
    if not level:
        return torch.where(hidden, x * unit + mean, field)
    return (
        reverse_sde(score, x, times(level, min(level / 10, _LEAST_NOISE)), seed=noise.host, progress=False) * unit
        + mean
    )
