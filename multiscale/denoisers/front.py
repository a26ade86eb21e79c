"""`denoise` and `fit_noise`: any denoiser and any noise, on any stack of fields."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from multiscale.data.layout import Layout
from multiscale.denoisers.base import Denoiser, Method, denoised, read_noisy
from multiscale.denoisers.neural import Shipped
from multiscale.denoisers.noise.fitting import TOO_SMALL, find_noise, warn_of_doubts, with_nans
from multiscale.denoisers.noise.level import white_deviation
from multiscale.denoisers.shrinkage import NeighbourhoodShrinkage
from samplers.runtime.arrays import as_tensor
from samplers.runtime.threads import serial_torch, threaded_torch

_NAMED: dict[str, Method] = {"wavelet": NeighbourhoodShrinkage(), "neural": Shipped()}


def resolve(method: str | Denoiser) -> Denoiser:
    """The denoiser that a name stands for."""
    found = _NAMED.get(method) if isinstance(method, str) else method
    if not callable(found) or isinstance(found, type):
        raise ValueError(f"method must be one of {list(_NAMED)}, or a function (noisy, sigma), not {method!r}")
    return found


def denoise(
    noisy: Any,
    sigma: Any = None,
    method: str | Denoiser = "wavelet",
    *,
    ndim: int | None = None,
    channel_axis: int | None = None,
) -> Any:
    """Remove the noise from fields (..., *space) of any size.

    sigma: the deviation of white noise in the data's units: one number, one for each field, or a map. Or a
        `NoiseModel`, or one for each channel. By default the noise is fitted, as by `fit_noise`, but for each field
        alone unless they share it.
    method: "wavelet" is `NeighbourhoodShrinkage`, and "neural" the shipped network, for 2-D fields. Any other
        `Denoiser` is called on each field in turn.
    ndim: how many axes are space; by default 2, or 1 if there is only one.

    The result has the shape, type, units, coordinates and mask of `noisy`, and integers become float64. Under a map, or
    noise that depends on the signal, it stays within the range of all the noisy values. Otherwise it is never clipped.
    """
    denoiser = resolve(method)
    with serial_torch():
        given = read_noisy(noisy, ndim, channel_axis)
        if isinstance(denoiser, Method):
            return denoised(denoiser.remove_white, given, sigma, denoiser.differentiable)
        if given.masked:
            raise ValueError(f"{int(given.hidden.sum())} values are masked, and only the built-in denoisers take masks")
        return denoised(partial(_each_in_turn, denoiser, given.layout), given, sigma, differentiable=True)


def _each_in_turn(denoiser: Denoiser, layout: Layout, fields: Tensor, levels: Tensor) -> Tensor:
    """The caller's function gets a copy of one field as they hold it, and one level for all its channels."""
    single, estimates = layout.stacked((), layout.device), [fields[:0]]
    for field, level in zip(fields, levels.double().square().mean(1).sqrt().tolist(), strict=True):
        shown = single.restore(field[None].clone())
        with threaded_torch():
            estimate = denoiser(shown, level)
        if np.shape(estimate) != shown.shape:
            raise ValueError(f"the denoiser returned shape {np.shape(estimate)} for a field of {tuple(shown.shape)}")
        estimates.append(single.arrange((estimate if isinstance(estimate, Tensor) else as_tensor(estimate)).to(field)))
    return torch.cat(estimates)


def fit_noise(noisy: Any, *, ndim: int | None = None, channel_axis: int | None = None) -> Any:
    """A `NoiseModel` from noisy fields alone, or a list with one for each channel. `denoise` takes either as `sigma`.

    The noise is white and constant unless the data say otherwise. All fields count together, and frames of one scene
    are measured by their differences. Where the data cannot settle it, there is a `NoiseWarning`.
    """
    with serial_torch():
        given = read_noisy(noisy, ndim, channel_axis)
        models = [replace(find_noise(fields).model, unit=given.layout.container.unit) for fields in with_nans(given)]
    models = [model if model.evidence or not model.sigma else replace(model, doubts=(TOO_SMALL,)) for model in models]
    warn_of_doubts(models, depth=2)
    return models[0] if channel_axis is None else models


def estimate_noise(noisy: Any, *, ndim: int | None = None, channel_axis: int | None = None) -> Any:
    """The deviation of each field's noise, if that is white and constant. Channels add a last axis."""
    with serial_torch():
        given = read_noisy(noisy, ndim, channel_axis)
        levels = [[white_deviation(field[None]) for field in fields] for fields in with_nans(given)]
    by_field = torch.tensor(levels, dtype=torch.float64).to(given.fields).T
    return given.layout.per_field(by_field[:, 0] if channel_axis is None else by_field)
