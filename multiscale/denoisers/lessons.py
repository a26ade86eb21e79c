"""What a denoiser learns from: windows of fields, which get noise added if they are clean."""

from collections.abc import Callable
from math import ceil, prod
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from estimators.neural import denoising_score_matching
from estimators.training import Options, Training
from multiscale.data.edges import mirrored_to, rounded_up
from multiscale.data.levels import read_levels
from multiscale.data.stack import Fields
from multiscale.denoisers.residual import ResidualDenoiser
from samplers.runtime.noise import Seed

_CROP_SIDES = 2048, 64, 24
_CLEAN_STEPS = 2000
_HELD_OUT = 25  # One clean field in this many.
_FEWEST_TO_HOLD_OUT = 8
_ERROR_FLOOR = 0.05  # In units of σ².
_WINDOWS_FOR_ONE_HELD_OUT = 8
_VALIDATION_VALUES = 2**16


class Windows(NamedTuple):
    """How a batch is cut from fields of this `shape`, and made fit for a network of this `stride`."""

    shape: tuple[int, ...]
    sides: list[int]
    batch: int
    augment: bool
    stride: int
    device: torch.device

    @classmethod
    def within(
        cls, shape: tuple[int, ...], crop: int | None, batch: int, augment: bool, module: ResidualDenoiser
    ) -> "Windows":
        """Of side `crop` at most."""
        sides = [min(side, crop or _CROP_SIDES[len(shape) - 1]) for side in shape]
        sides = [side // module.stride * module.stride or side for side in sides]
        return cls(shape, sides, batch, augment, module.stride, next(module.parameters()).device)

    def draw(self, read: Callable[..., NDArray], rows: NDArray, random: np.random.Generator) -> Tensor:
        """From random places in some of the `rows`. `read(row, *spans)` gives (channels, *sides)."""
        return self.stacked([self._one(read, row, random) for row in random.choice(rows, self.batch)])

    def stacked(self, windows: list[NDArray]) -> Tensor:
        """As a batch for the network."""
        batch = torch.from_numpy(np.stack(windows)).to(self.device, torch.float32)
        return mirrored_to(batch, rounded_up(self.sides, self.stride))

    def held_out(self, count: int) -> list[tuple]:
        """The row and spans of some disjoint windows, from all over `count` fields."""
        grid = count, *np.floor_divide(self.shape, self.sides)
        wanted = min(prod(grid) // _WINDOWS_FOR_ONE_HELD_OUT, ceil(_VALIDATION_VALUES / prod(self.sides)))
        cells = np.transpose(np.unravel_index(np.random.default_rng(0).choice(prod(grid), wanted, replace=False), grid))
        return [
            (row, *(slice(at * side, (at + 1) * side) for at, side in zip(place, self.sides, strict=True)))
            for row, *place in cells
        ]

    def _one(self, read: Callable[..., NDArray], row: int, random: np.random.Generator) -> NDArray:
        firsts = random.integers(np.subtract(self.shape, self.sides) + 1)
        window = read(row, *(slice(first, first + side) for first, side in zip(firsts, self.sides, strict=True)))
        if not self.augment:
            return window
        axes = np.arange(1, window.ndim)
        window = np.flip(window, tuple(axes[random.random(len(axes)) < 0.5]))
        return window.transpose(0, *random.permutation(axes)) if len(set(self.sides)) == 1 else window


class Clean(NamedTuple):
    """Clean fields by channel, their `deviation`, and the range of noise `levels` in that unit."""

    fields: list[Fields]
    deviation: float
    levels: NDArray
    channels: int
    shape: tuple[int, ...]
    device: torch.device

    @classmethod
    def of(cls, channels: list[Fields], sigma: Any) -> "Clean":
        """For one noise level, a range, or the default range."""
        deviation = float(np.hypot.reduce([fields.moments.deviation for fields in channels])) / len(channels) ** 0.5
        levels = np.array((0.04, 4.0))
        if sigma is not None:
            levels = np.broadcast_to(read_levels(sigma, channels[0].layout.container).cpu(), 2) / deviation
        return cls(channels, deviation, levels, len(channels), channels[0].shape, channels[0].device)

    def train(
        self, module: ResidualDenoiser, windows: Windows, steps: int | None, seed: Seed, options: Options
    ) -> Training:
        """By denoising score matching."""
        rows = np.arange(self.fields[0].count)
        held_out = (rows % _HELD_OUT == 0) & (len(rows) >= _FEWEST_TO_HOLD_OUT)

        def read(row: int, *spans: slice) -> NDArray:
            parts = [fields.read(slice(row, row + 1), *spans) - fields.moments.mean for fields in self.fields]
            return np.concatenate(parts) / self.deviation

        return denoising_score_matching(
            module,
            lambda noise: windows.draw(read, rows[~held_out], noise.host),
            tuple(self.levels),
            "denoised",
            steps=_CLEAN_STEPS if steps is None else steps,
            validation=(lambda noise: windows.draw(read, rows[held_out], noise.host)) if held_out.any() else None,
            # The logarithm gives every noise level the weight that PSNR does; the floor keeps flat windows from ruling.
            penalty=lambda error, sigma: (error + _ERROR_FLOOR).log(),
            seed=seed,
            **options,
        )
