"""What every denoiser is, and how the built-in ones read the caller's arrays."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from math import prod
from typing import Any, ClassVar, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.ndimage import distance_transform_edt
from torch import Tensor

from multiscale.data.containers import held
from multiscale.data.given import Given
from multiscale.data.layout import refuse_columns
from multiscale.denoisers.bright import around_bright_features
from multiscale.denoisers.noise.described import DescribedNoise
from multiscale.denoisers.noise.fitting import warn_of_doubts
from samplers.energy import per_chain
from samplers.runtime.memory import require_memory
from samplers.runtime.threads import serial_torch

_WORKING_BYTES = 24  # For each value.


class Denoiser(Protocol):
    """Estimates one field from a copy with white Gaussian noise of deviation `sigma`."""

    def __call__(self, noisy: Any, sigma: float, /) -> Any: ...


def read_noisy(noisy: Any, ndim: int | None, channel_axis: int | None) -> Given:
    """Without `ndim`, a single axis is a series and anything more is maps."""
    noisy = held(noisy)
    values, shape = noisy.values, tuple(noisy.values.shape)
    if ndim is None:
        ndim = 1 if len(shape) - (channel_axis is not None) == 1 else 2
    if getattr(values, "is_cpu", True):
        require_memory(_WORKING_BYTES * prod(shape), f"denoising fields of shape {shape}")
    lacks_double = isinstance(values, Tensor) and values.is_mps  # The result goes back to that device.
    given = Given.read(noisy, ndim, channel_axis, device=torch.device("cpu") if lacks_double else None)
    if channel_axis is None and ndim == 1:  # As maps, they are refused already.
        refuse_columns(given.layout.callers_shape)
    return given


def described(given: Given, sigma: Any) -> tuple[DescribedNoise, Given]:
    """`DescribedNoise.of`, with a warning of any doubts at the user's call, which is three frames up."""
    noise, given = DescribedNoise.of(given, sigma)
    warn_of_doubts([model for _, model in noise.models], depth=4)
    return noise, given


def denoised(remove_white: Callable[[Tensor, Tensor], Tensor], given: Given, sigma: Any, differentiable: bool) -> Any:
    """The caller's fields without their noise, by a function that takes fields and the levels of their white noise."""
    noise, given = described(given, sigma)
    even, restore = noise.evened(filled(given) if differentiable else filled(given).detach())

    def remove_even(fields: Tensor) -> Tensor:
        return noise.coloured(remove_white(noise.whitened(fields), noise.levels.to(fields)))

    estimate = given.layout.restore(restore(around_bright_features(remove_even, even, noise.levels)))
    if given.masked:
        estimate = np.ma.array(estimate, mask=given.layout.restore(given.hidden).copy())
    return given.layout.container.wrap(estimate)


class Method(ABC):
    """A `Denoiser` that also takes stacks, channels and masks, and any noise that a `NoiseModel` or a map describes."""

    differentiable: ClassVar[bool] = False  # If not, tensors are cut from their graph on the way in.

    @abstractmethod
    def remove_noise(self, fields: Tensor, sigma: Tensor) -> Tensor:
        """Estimates of fields (n, channels, *space), given a positive deviation (n,) for each."""

    def mixes_channels(self) -> bool:
        """If not, channels are turned to their principal axes, and arrive as separate fields of one channel."""
        return False

    def __call__(
        self, noisy: Any, sigma: Any = None, *, ndim: int | None = None, channel_axis: int | None = None
    ) -> Any:
        """The estimate, of the shape, type and units of `noisy`. The arguments are those of `multiscale.denoise`."""
        with serial_torch():
            return denoised(self.remove_white, read_noisy(noisy, ndim, channel_axis), sigma, self.differentiable)

    def remove_white(self, fields: Tensor, levels: Tensor) -> Tensor:
        """`remove_noise`, for white noise of these `levels` (n, channels or 1), which may be zero."""
        if len(levels) and levels.all():
            return self._over_channels(fields, levels)
        noisy_rows = levels.any(1)
        if not noisy_rows.any():
            return fields.clone()
        return fields.index_put((noisy_rows,), self._over_channels(fields[noisy_rows], levels[noisy_rows]))

    def _over_channels(self, fields: Tensor, levels: Tensor) -> Tensor:
        sigma = levels.amax(1)
        if fields.shape[1] == 1 or self.mixes_channels():
            return self.remove_noise(fields, sigma)
        # Once each channel has the same noise, a rotation leaves the noise white and gathers the signal.
        flat, quiet = fields.flatten(2), (levels == 0)[..., None]
        mean, scale = flat.mean(2, keepdim=True), torch.where(quiet, 1, levels[..., None])
        white = torch.where(quiet, 0, (flat - mean) / scale)
        axes = torch.linalg.eigh((white.double() @ white.double().mT).detach()).eigenvectors.to(white)
        axes = axes * torch.where(axes.sum(1, keepdim=True) < 0, -1, 1)
        turned = (axes.mT @ white).reshape(-1, 1, *fields.shape[2:])
        estimate = axes @ self.remove_noise(turned, turned.new_ones(len(turned))).reshape(flat.shape)
        return torch.where(quiet, flat, mean + scale * estimate).reshape(fields.shape)


class FieldByField(Method):
    """A `Method` that fits itself to each field in turn, on the CPU."""

    @abstractmethod
    def estimate(self, field: NDArray) -> NDArray:
        """From one field of unit noise, in float64 and with no axis of length one."""

    def remove_noise(self, fields: Tensor, sigma: Tensor) -> Tensor:
        scaled = in_noise_units(fields.double(), sigma).cpu().numpy().reshape(len(fields), *long_sides(fields))
        noise = torch.from_numpy(scaled - np.stack([self.estimate(field) for field in scaled]))
        return without(noise, fields, sigma)


def long_sides(fields: Tensor) -> list[int]:
    """The sides of (n, channels, *space) that are longer than one pixel: a single row is denoised as a series."""
    return [side for side in fields.shape[2:] if side > 1] or [1]


def without(noise: Tensor, fields: Tensor, sigma: Tensor) -> Tensor:
    """The fields less noise in units of σ. Subtracting only this leaves large values their full precision."""
    noise = noise.reshape(fields.shape).to(fields, copy=True)
    return noise.mul_(-per_chain(sigma, fields)).add_(fields)


def in_noise_units(fields: Tensor, sigma: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """Fields without their mean, divided by σ: safe to square, and to round to a `dtype` of single precision."""
    return (fields - fields.mean(tuple(range(2, fields.ndim)), keepdim=True)).div_(per_chain(sigma, fields)).to(dtype)


def filled(given: Given) -> Tensor:
    """Hidden pixels take their mirror image in the nearest seen pixel, so that they look as noisy as the rest."""
    if not given.masked:
        return given.fields
    fields, holed = given.fields.numpy(force=True).copy(), given.hidden.cpu().numpy()
    for field, hidden in zip(*(x.reshape(-1, *given.shape) for x in (fields, holed)), strict=True):
        if hidden.any() and not hidden.all():
            holes = np.nonzero(hidden)
            nearest = distance_transform_edt(hidden, return_distances=False, return_indices=True)[:, *holes]
            opposite = np.clip(2 * nearest - holes, 0, np.array(given.shape)[:, None] - 1)
            field[holes] = field[*np.where(hidden[*opposite], nearest, opposite)]
    return torch.from_numpy(fields).to(given.fields.device)
