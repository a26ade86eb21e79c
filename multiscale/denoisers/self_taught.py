"""Teaching a denoiser from noisy fields alone."""

from collections.abc import Callable
from functools import partial, reduce
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.stats import kurtosis, skew
from torch import Tensor

from estimators.neural import recorrupted
from estimators.training import Options, Training, train
from multiscale.data.edges import corner, trailing
from multiscale.data.given import Given
from multiscale.denoisers.base import Method, described, filled
from multiscale.denoisers.bright import without_bright_features
from multiscale.denoisers.lessons import Windows
from multiscale.denoisers.residual import ResidualDenoiser
from multiscale.denoisers.shrinkage import NeighbourhoodShrinkage
from samplers.runtime.arrays import as_array
from samplers.runtime.noise import Noise, Seed
from samplers.runtime.threads import serial_torch

_STEPS = 700
_LEVELS = 8  # Parts of the signal's range, in each of which the noise must be Gaussian.
_MOST_SKEWNESS, _MOST_KURTOSIS = 0.08, 0.4  # Beyond three standard errors.
_LIKE_LEVEL = 0.01  # In quantiles of the signal.

# The squared error at each value, from a batch of noisy windows and of whatever goes with them.
Loss = Callable[[ResidualDenoiser, Tensor, Noise], Tensor]


class Noisy(NamedTuple):
    """Noisy `fields` (n, channels, *space) as a denoiser meets them, with white noise of about unit variance.

    The `teacher` is the best denoiser that there is before training.
    """

    fields: NDArray
    seen: NDArray  # (n, 1, *space)
    teacher: Method
    channels: int
    shape: tuple[int, ...]
    device: torch.device

    @classmethod
    def of(cls, given: Given, sigma: Any, start: Method | None) -> "Noisy":
        """For a `start` that takes one channel, channels are fields of their own."""
        noise, given = described(given, sigma)
        if not noise.levels.any():
            raise ValueError("these fields hold no noise: train on clean fields with noisy=False")
        even, _ = noise.evened(filled(given).detach())
        white, levels = noise.whitened(without_bright_features(even, noise.levels)).flatten(2), noise.levels[..., None]
        scaled = torch.where(levels > 0, (white - white.mean(2, keepdim=True)) / levels, 0).float()
        channels = white.shape[1] if start is None or start.mixes_channels() else 1
        shape, counted = (-1, channels, *given.shape), ~given.hidden.flatten(2) & (levels > 0)
        seen = np.all(as_array(counted).reshape(shape), axis=1, keepdims=True)
        teacher = start or NeighbourhoodShrinkage()
        return cls(as_array(scaled).reshape(shape), seen, teacher, channels, given.shape, given.fields.device)

    def train(
        self, module: ResidualDenoiser, windows: Windows, steps: int | None, seed: Seed, options: Options
    ) -> Training:
        """Held-out pixels are inputs like the rest, but never targets."""
        with serial_torch():
            parts, loss, held_out_loss = self._lesson(windows)
        targets, held_out, rows = self.seen.copy(), windows.held_out(len(self.fields)), np.arange(len(self.fields))
        for row, *spans in held_out:
            targets[row][trailing(spans)] = False

        def read(counted: NDArray, row: int, *spans: slice) -> NDArray:
            return np.concatenate([part[row][trailing(spans)] for part in (counted, *parts)])

        def mean_of(loss: Loss, batch: Tensor, noise: Noise) -> Tensor:
            weights = corner(batch[:, :1], windows.sides)
            errors = corner(loss(module, batch[:, 1:], noise).mean(1, keepdim=True), windows.sides)
            return (errors * weights).sum() / weights.sum().clamp(min=1)

        def step(noise: Noise) -> Tensor:
            return mean_of(loss, windows.draw(partial(read, targets), rows, noise.host), noise)

        validation = None
        if held_out:
            validation = partial(mean_of, held_out_loss, windows.stacked([read(self.seen, *at) for at in held_out]))
        steps = _STEPS if steps is None else steps
        options = {"patience": steps, **options}  # The best weights are kept, and the run is never cut short.
        return train(module, step, steps, validation, seed, **options)

    def _lesson(self, windows: Windows) -> tuple[list[NDArray], Loss, Loss]:
        """What a window holds, the loss in training, and the loss on held-out windows."""
        seen = np.broadcast_to(self.seen, self.fields.shape)
        rough = self._estimate(NeighbourhoodShrinkage(), ())
        if _is_gaussian((self.fields - rough)[seen][np.argsort(rough[seen])]):
            return [self.fields], _recorrupted_and_rehearsed, _recorrupted
        axes = range(-len(self.shape), 0) if windows.augment else ()
        flips = [flipped for count in range(len(axes) + 1) for flipped in combinations(axes, count)]
        estimates = reduce(np.add, (self._estimate(self.teacher, flipped) for flipped in flips)) / len(flips)
        order = np.argsort(estimates[seen])
        quantiles = np.searchsorted(estimates[seen][order], estimates) / len(order)
        loss = partial(_resampled, torch.from_numpy((self.fields - estimates)[seen][order]).to(windows.device))
        return [self.fields, estimates, quantiles.astype(np.float32)], loss, loss

    def _estimate(self, method: Method, flipped: tuple[int, ...]) -> NDArray:
        fields = torch.from_numpy(self.fields).flip(flipped)
        return as_array(method.remove_white(fields, torch.ones(len(fields), 1)).flip(flipped))


def _is_gaussian(residuals: NDArray) -> bool:
    """At every level of the signal, by which they are sorted."""
    parts = np.array_split(residuals, _LEVELS)
    error = (6 / max(len(parts[-1]), 1)) ** 0.5
    if error > 0.5:  # Too few to tell.
        return True
    skewed = any(abs(skew(part)) > _MOST_SKEWNESS + 3 * error for part in parts)
    return not skewed and all(abs(kurtosis(part)) < _MOST_KURTOSIS + 6 * error for part in parts)


def _recorrupted(module: ResidualDenoiser, noisy: Tensor, noise: Noise) -> Tensor:
    return recorrupted(module, noisy, noise)[0]


def _recorrupted_and_rehearsed(module: ResidualDenoiser, noisy: Tensor, noise: Noise) -> Tensor:
    """The network's own estimates also stand in for clean fields, whose fresh noise never runs out."""
    errors, estimates = recorrupted(module, noisy, noise)
    clean = estimates.detach()
    return errors + (module(clean + noise.normal(clean), clean.new_ones(len(clean))) - clean).square()


def _resampled(residuals: Tensor, module: ResidualDenoiser, batch: Tensor, noise: Noise) -> Tensor:
    """For noise of any other law, on which the recorrupted loss is biased by up to 2 dB.

    The teacher's estimates are the targets: of the noisy fields, and of themselves plus `residuals` that are drawn
    from pixels of like level.
    """
    noisy, clean, quantiles = batch.chunk(3, 1)
    places = (quantiles + _LIKE_LEVEL * noise.normal(quantiles)).abs()
    places = (torch.minimum(places, 2 - places).double() * len(residuals)).long().clamp(0, len(residuals) - 1)
    estimates = module(torch.cat([noisy, clean + residuals[places]]), noisy.new_ones(2 * len(noisy)))
    return (estimates.unflatten(0, (2, -1)) - clean).square().sum(0)
