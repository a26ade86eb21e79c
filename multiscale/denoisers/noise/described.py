"""From the caller's `sigma`, or from none, to the steps that make the noise of some fields white and even."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from multiscale.data.given import Given
from multiscale.data.levels import deviations_of, one_for_each
from multiscale.data.units import conversion
from multiscale.denoisers.noise.fitting import find_noise, with_nans
from multiscale.denoisers.noise.level import white_deviation
from multiscale.denoisers.noise.maps import Leveller
from multiscale.denoisers.noise.model import NoiseModel
from multiscale.denoisers.noise.stabiliser import Stabiliser
from multiscale.gaussian.modes import cosines, from_cosines
from samplers.runtime.memory import require_memory

Part = tuple[slice, slice]  # Some fields and channels.
_ALL = slice(None)
_WORKING_BYTES = 110  # For each value.
_LEAST_POWER = 4e-4  # Of the greatest. Whitening would blow up whatever the spectrum's model misses below that.


@dataclass(frozen=True)
class DescribedNoise:
    """The `models` of parts of some fields, or a map of `deviations`. Once made even, the noise has the `levels`.

    Those are (n, channels), or (n, 1) for all channels alike.
    """

    levels: Tensor
    models: list[tuple[Part, NoiseModel]] = field(default_factory=list)
    deviations: Tensor | None = None

    @classmethod
    def of(cls, given: Given, sigma: Any) -> tuple["DescribedNoise", Given]:
        """And the fields, in which pixels of infinite noise are hidden too."""
        count, channels = given.fields.shape[:2]
        if not count:
            return cls(given.fields.new_ones(0, 1)), given
        if isinstance(sigma, int | float):
            return cls(one_for_each(given, sigma)[:, None]), given
        if sigma is None:
            models = [pair for channel, fields in enumerate(with_nans(given)) for pair in _found(fields, channel)]
        elif isinstance(sigma, NoiseModel):
            models = [((_ALL, _one(channel)), sigma) for channel in range(channels)]
        elif isinstance(sigma, list | tuple) and any(isinstance(model, NoiseModel) for model in sigma):
            if len(sigma) != channels or not all(isinstance(model, NoiseModel) for model in sigma):
                raise ValueError(f"sigma must be one noise model, or one for each of {channels} channel(s)")
            models = [((_ALL, _one(channel)), model) for channel, model in enumerate(sigma)]
        else:
            return cls._of_numbers(given, deviations_of(given, sigma))
        levels = given.fields.new_ones(count, channels)
        for part, model in models:
            if conversion(model.unit, unit := given.layout.container.unit, "the noise model") != 1:
                raise ValueError(f"the noise model is of data in {model.unit!r}, not {unit!r}: convert the fields")
            levels[part] = model.sigma if model.constant else 1.0
        return cls(levels, models), given

    @classmethod
    def _of_numbers(cls, given: Given, deviations: Tensor) -> tuple["DescribedNoise", Given]:
        count = len(given.fields)
        if deviations.shape[1:].numel() == 1:
            return cls(one_for_each(given, deviations)[:, None]), given
        if (unseen := deviations.isinf()).all():
            raise ValueError("sigma is infinite or masked everywhere")
        if unseen.any():
            if given.layout.device is not None:
                raise ValueError("sigma is infinite or masked in places, and a tensor holds no mask: pass an array")
            hidden = given.hidden | unseen
            given = replace(given, fields=given.fields.masked_fill(hidden, 0), hidden=hidden, masked=True)
            deviations = torch.where(unseen, deviations[~unseen].median(), deviations)
        least, most = deviations.flatten(2).aminmax(dim=2)
        if torch.equal(least, most):
            return cls(most.expand(count, -1)), given
        return cls(given.fields.new_ones(count, 1), deviations=deviations), given

    def evened(self, fields: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        """The fields with noise of their `levels` at every pixel, and the way back for an estimate of those."""
        if self.deviations is None and all(model.white and model.constant for _, model in self.models):
            return fields, lambda estimate: estimate
        if fields.is_cpu:
            require_memory(_WORKING_BYTES * fields.numel(), f"making the noise of {fields.numel():,} values white")
        steps: list[tuple[Part, Stabiliser | Leveller]] = [
            (part, Stabiliser(model, fields[part])) for part, model in self.models if not model.constant
        ]
        if self.deviations is not None:
            steps = [((_ALL, _ALL), Leveller(self.deviations, fields))]

        def restore(estimate: Tensor) -> Tensor:
            return _in_parts(estimate, [(part, step.restore) for part, step in steps]).to(fields.dtype)

        even = _in_parts(fields.double() if steps else fields, [(part, step.forward) for part, step in steps])
        return even, restore

    def whitened(self, fields: Tensor) -> Tensor:
        """Even fields, filtered so that their noise is white. The filter sees them mirrored at the edges."""
        return self._filtered(fields, -0.5)

    def coloured(self, fields: Tensor) -> Tensor:
        """The inverse of `whitened`."""
        return self._filtered(fields, 0.5)

    def _filtered(self, fields: Tensor, exponent: float) -> Tensor:
        ndim = fields.ndim - 2

        def filter_for(model: NoiseModel) -> Callable[[Tensor], Tensor]:
            power = model.spectrum(fields.shape[2:])
            gains = fields.new_tensor((power + _LEAST_POWER * power.max()) ** exponent)
            return lambda x: from_cosines(cosines(x, ndim) * gains, ndim)

        return _in_parts(fields, [(part, filter_for(model)) for part, model in self.models if not model.white])


def _found(fields: np.ndarray, channel: int) -> list[tuple[Part, NoiseModel]]:
    """One model for all these fields, where they gain by sharing it, or else one for each."""
    model, shared = find_noise(fields)
    plain = model.white and model.constant and not (model.evidence and model.evidence.repeated)
    if len(fields) < 2 or (shared and not plain):
        return [((_ALL, _one(channel)), model)]

    def own(row: int) -> NoiseModel:
        alone = fields[_one(row)]
        return replace(model, sigma=white_deviation(alone)) if shared else find_noise(alone).model

    return [((_one(row), _one(channel)), own(row)) for row in range(len(fields))]


def _one(index: int) -> slice:
    return slice(index, index + 1)


def _in_parts(fields: Tensor, steps: list[tuple[Part, Callable[[Tensor], Tensor]]]) -> Tensor:
    changed = fields.clone() if steps else fields
    for part, step in steps:
        changed[part] = step(fields[part])
    return changed
