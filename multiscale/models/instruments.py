"""From the caller's description of a measurement, with its noise and its operator, to an `Observation`."""

from collections.abc import Callable
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from multiscale.data.containers import Held
from multiscale.data.given import Given, seen_and_hidden
from multiscale.data.layout import Layout
from multiscale.data.levels import broadcast_levels, deviations_of, read_levels
from multiscale.models.observation import Observation

_PROBED = 3, 2  # Stacks of fields.


def of_pixels(noisy: Given, sigma: Any) -> Observation:
    """`sigma` is one number, one for each field, or a map. A map of space alone serves every channel."""
    deviation = deviations_of(noisy, sigma)
    if not deviation.any():
        raise ValueError("sigma must be positive: without noise there is nothing to draw")
    return Observation(noisy.fields, torch.where(noisy.hidden, torch.inf, deviation), noisy.shape)


def through_operator(
    seen: Held, sigma: Any, operator: Callable[[Tensor], Tensor], likely: list[Layout], like: Tensor, unit: str | None
) -> tuple[Observation, Layout]:
    """And the layout of the fields behind it: the first of the `likely` ones whose image has the observed shape.

    The operator gets fields of the precision and on the device of `like`, as bare numbers in the model's `unit`.
    """
    observed, container = seen.values, seen.container.read_in(unit, "the observation")
    if container.factor != 1:  # The operator may or may not have made that conversion itself.
        raise ValueError(
            f"the observation is in {container.unit!r}, and the operator gets fields in {unit!r}: convert the "
            "observation, or pass bare numbers in the unit that the operator gives"
        )
    if np.iscomplexobj(observed) if not isinstance(observed, Tensor) else observed.is_complex():
        raise ValueError("the observation is complex: give its two parts along a last axis, as torch.view_as_real does")
    values, unseen, _ = seen_and_hidden(observed, None, like.device, "observations")
    values = values.detach().to(like)
    if not (levels := read_levels(sigma, container).to(like)).all():
        raise ValueError("sigma must be positive with an operator: give the precision that the observation has")

    layout, image_shape = _matching(operator, likely, tuple(values.shape), like)
    leading = tuple(values.shape[: values.ndim - len(image_shape)])
    if leading and levels.shape == leading:
        if levels.shape == image_shape[-levels.ndim :]:
            raise ValueError(f"sigma of shape {leading} may be one for each field or a map: add an axis of length 1")
        levels = levels.reshape(*leading, *(1,) * len(image_shape))
    deviation = torch.where(unseen, torch.inf, broadcast_levels(levels, tuple(values.shape), prod(leading)))
    values, deviation = (part.reshape(-1, *image_shape) for part in (values, deviation))
    device = observed.device if isinstance(observed, Tensor) else None
    fields = layout.stacked(leading, device)
    labels = container.labels if fields.callers_shape == tuple(observed.shape) else None
    fields = replace(fields, container=replace(container, labels=labels))
    return Observation(values, deviation, layout.shape, _on_channels(operator, layout)), fields


def _on_channels(operator: Callable[[Tensor], Tensor], layout: Layout) -> Callable[[Tensor], Tensor]:
    """The operator, of fields (n, channels, *space)."""

    def image(fields: Tensor) -> Tensor:
        result = operator(fields[:, 0] if layout.channel_axis is None else fields.movedim(1, layout.channel_axis))
        if not isinstance(result, Tensor) or result.is_complex():
            raise TypeError("the operator must return a real tensor: pass complex values through torch.view_as_real")
        return result.to(fields.dtype)

    return image


def _matching(
    operator: Callable[[Tensor], Tensor], likely: list[Layout], observed: tuple[int, ...], like: Tensor
) -> tuple[Layout, tuple[int, ...]]:
    """The layout of fields that the operator takes to the last axes of the observation, and those axes."""
    outcomes = []
    for layout in likely:
        try:
            image, _ = (_probed(_on_channels(operator, layout), layout, like, count) for count in _PROBED)
        except (RuntimeError, IndexError) as error:
            outcomes.append(f"on {like.dtype} fields of shape {layout.shape} it raises: {error}")
            continue
        if len(image) <= len(observed) and observed[len(observed) - len(image) :] == image:
            return layout, image
        outcomes.append(f"it takes fields of shape {layout.shape} to shape {image}")
    raise ValueError(
        f"the operator does not give the observed shape {observed}: {'; '.join(outcomes)}. It must be a torch function "
        "of a stack of any number of fields, the same for each. For fields of another shape, pass shape="
    )


@torch.inference_mode(False)
def _probed(image: Callable[[Tensor], Tensor], layout: Layout, like: Tensor, count: int) -> tuple[int, ...]:
    """The shape of one field's image, if each image is of its own field and can be differentiated."""
    values = np.random.default_rng(0).uniform(1, 2, (count, layout.channels, *layout.shape))
    with torch.enable_grad():
        fields = torch.tensor(values, dtype=like.dtype, device=like.device, requires_grad=True)
        images = image(fields)
        if not images.requires_grad:
            raise ValueError("the operator must be a differentiable torch function")
        if images.shape[:1] == (count,):
            weights = images.new_tensor(np.random.default_rng(1).normal(size=images.shape[1:]))
            (slopes,) = torch.autograd.grad((images[1] * weights).sum(), fields)
            if slopes[::2].abs().nan_to_num().amax() <= 1e-4 * slopes[1].abs().nan_to_num().amax():
                return tuple(images.shape[1:])
    raise ValueError("the operator gets a stack of fields along axis 0, and must keep them apart: act on the last axes")
