"""What every question to a model needs: its parts, the caller's fields and context, and whether it can answer."""

import warnings
from dataclasses import replace
from math import prod
from typing import Any

import torch

from multiscale.data.edges import wraps_around
from multiscale.data.given import Given
from multiscale.data.layout import Layout
from multiscale.models.conditioning import Contexts
from multiscale.models.engine import Engine, Shape
from multiscale.models.engines import ENGINES
from multiscale.models.storage import Parts
from samplers import ConvergenceWarning
from samplers.runtime.arrays import as_array
from samplers.runtime.memory import require_memory
from samplers.runtime.threads import workers


class ModelBase:
    """The parts of a `Model`."""

    def __init__(self, parts: Parts, device: torch.device) -> None:
        self._parts, self.device = parts, device
        self.form, self.engine, self.warps = parts.form, parts.sampling.engine, parts.sampling.warps
        self.shape, self.periodic, self.wavelet = parts.form.shape, parts.form.periodic, parts.form.wavelet

    @property
    def terms(self) -> str:
        """The name of the engine that the samples come from."""
        return self.engine.kind

    @property
    def unit(self) -> str | None:
        """That of the training data, if they had one. Fields in another are converted, or refused."""
        return self.form.unit

    def _able(self, ability: Any, call: str, instead: Engine | None = None) -> Any:
        """The engine, if it follows this protocol. Every refusal for want of one is made here."""
        if isinstance(engine := instead or self.engine, ability):
            return engine
        others = [other for other in ENGINES.values() if issubclass(other, ability)]
        whole = [other for other in others if len(self.warps.channels) == 1 or "channels" in other.takes]
        remedy = " or ".join(f"terms={other.kind!r}" for other in whole or others)
        if not whole:
            remedy += ", one channel at a time"
        if self._parts.own_terms:
            remedy += ", and no terms of your own"
        raise ValueError(f"a {self.terms} model has no {call}, because it {self.engine.nature}: fit with {remedy}")

    def _fields(self, x: Any, mask: Any = None, allow_hidden: bool = False, keep_graph: bool = False) -> Given:
        channels, axis = len(self.warps.channels), self.form.channel_axis
        read = Given.read(x, len(self.shape), axis, mask, self.device, unit=self.unit)
        if read.masked and not allow_hidden:
            raise ValueError(f"{int(read.hidden.sum())} values are masked: draw them with inpaint first")
        if read.layout.channels != channels:
            raise ValueError(f"the model has {channels} channels on axis {axis}, and the fields {read.layout.channels}")
        return read if keep_graph else replace(read, fields=read.fields.detach())

    def _sides(self, given: Any) -> tuple[torch.Tensor, Layout] | None:
        """The maps of the caller's side fields, and how those are held."""
        sides = self._parts.sampling.conditioning and self._parts.sampling.conditioning.sides
        _require_alike("given=", sides, given)
        if not sides:
            return None
        maps, layout = sides.read(given, len(self.shape), self.device)
        if doubt := sides.doubt(maps):
            warnings.warn(doubt, ConvergenceWarning, stacklevel=3)
        return maps, layout

    def _contexts(
        self, shape: Shape, leading: tuple[int, ...], parameters: Any, sides: tuple[torch.Tensor, Layout] | None
    ) -> Contexts | None:
        """Of fields of this shape, which the `leading` axes count."""
        conditioning = self._parts.sampling.conditioning
        _require_alike("parameters=", conditioning and conditioning.parameters, parameters)
        if conditioning is None:
            return None
        if sides and (sides[1].shape != shape or sides[1].leading not in ((), (1,), (prod(leading),), leading)):
            raise ValueError(
                f"given= has shape {sides[1].leading + sides[1].shape}, and must be one side field of shape {shape}, "
                f"or one for each of the {prod(leading)} fields, in their arrangement"
            )
        numbers = conditioning.parameters.standardised(parameters, leading) if conditioning.parameters else None
        return conditioning.contexts(shape, numbers, sides[0] if sides else None)

    def _wraps_around(self, x: Given) -> bool:
        """A field of another shape than periodic data may be a part cut out of them, so its own edges decide."""
        if not self.periodic or x.shape == self.shape or not len(x.fields):
            return self.periodic
        return wraps_around(as_array(self.warps(x.fields).masked_fill(x.hidden, torch.nan).flatten(0, 1)))

    def _require_memory(self, count: int, shape: Shape, dtype: torch.dtype) -> None:
        if self.device.type == "cpu":
            working = min(count, workers()) * self.engine.settings.working_bytes
            values = len(self.warps.channels) * prod(shape)
            require_memory(values * (count * dtype.itemsize + working), f"drawing {count} fields of shape {shape}")


def _require_alike(keyword: str, fitted: Any, passed: Any) -> None:
    if fitted and passed is None:
        raise ValueError(f"the model was fitted with {keyword}, so this call needs {keyword} too")
    if not fitted and passed is not None:
        raise ValueError(f"the model was fitted without {keyword}, and cannot use it: pass {keyword} to fit as well")
