"""A model's posteriors. Each question is an `Observation`, unless the engine has a way of its own to answer it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from math import prod
from operator import index
from typing import Any

import numpy as np
import torch
from torch import Tensor

from multiscale.analysis.posterior import Posterior
from multiscale.data.containers import held
from multiscale.data.given import Given
from multiscale.data.layout import Layout
from multiscale.models import engine as able
from multiscale.models import instruments
from multiscale.models.answering import CERTAIN, Answering, Options, Question, mean_and_error
from multiscale.models.blocks import block_means, require_attainable, with_block_means
from multiscale.models.observation import Observation
from multiscale.models.projection import with_coarse
from multiscale.models.warp import Warps
from multiscale.wavelets import decompose
from multiscale.wavelets.filters import transform_filters
from samplers.runtime.noise import Noise, Seed


class Inference(Answering):
    """The questions that a `Model` answers with a `Posterior`.

    Each takes one field or a stack. A model that was fitted with `parameters` or `given` needs those too.
    """

    def posterior(
        self,
        observed: Any,
        sigma: Any,
        operator: Callable[[Tensor], Tensor] | None = None,
        count: int = 32,
        *,
        shape: Sequence[int] | None = None,
        parameters: Any = None,
        given: Any = None,
        seed: Seed = None,
        progress: bool | None = None,
    ) -> Posterior:
        """Draw x, given observed = operator(x) + Gaussian noise of deviation `sigma`: a number, one a field, or a map.

        The operator is a differentiable torch function of a stack of fields like the model's samples, such as a beam.
        Masked values, and those with an infinite sigma, are unseen. Unless you give its `shape`, x has the training
        fields' shape, or else the observation's.
        """
        options = Options(count, parameters, given, seed, progress)
        if operator is None:
            return self._answered(self._about_noisy_pixels(observed, sigma, shape), options)
        like = torch.zeros((), dtype=torch.float64 if self.form.double else torch.float32, device=self.device)
        seen = held(observed, "observations").in_memory()
        likely = self._likely(seen.values, shape)
        observation, layout = instruments.through_operator(seen, sigma, operator, likely, like, self.unit)
        unknown = like.new_full((layout.count, layout.channels, 1), torch.inf)
        periodic = self.periodic and layout.shape == self.shape  # Any other shape may be a part cut out.
        return self._answered(Question("posterior", observation, layout, periodic, (unknown, -unknown)), options)

    def denoise(
        self,
        noisy: Any,
        sigma: Any,
        count: int = 32,
        *,
        parameters: Any = None,
        given: Any = None,
        seed: Seed = None,
        progress: bool | None = None,
    ) -> Posterior:
        """`posterior`, with no operator."""
        options = Options(count, parameters, given, seed, progress)
        return self._answered(self._about_noisy_pixels(noisy, sigma), options)

    def inpaint(
        self,
        field: Any,
        mask: Any = None,
        count: int = 32,
        *,
        parameters: Any = None,
        given: Any = None,
        seed: Seed = None,
        progress: bool | None = None,
    ) -> Posterior:
        """Draw the pixels where `mask` is true, or that a masked array hides, given all the others."""
        x = self._fields(field, mask, allow_hidden=True)
        if not x.masked:
            raise ValueError("no pixel is hidden: pass a mask that is true on the pixels to draw")
        for warp, values, hidden in zip(self.warps.channels, x.fields.unbind(1), x.hidden.unbind(1), strict=True):
            if warp.labels and not (warp.allows(values) | hidden).all():
                raise ValueError(f"the field has values that are not among the model's {warp.describe()}")
        question = self._about_pixels("inpaint", x, _exactly(x, x.shape, None))

        def answer(engine: able.Inpainting, seen: Observation, warps: Warps, noise: Noise) -> Tensor:
            y = engine.inpaint(warps(seen.values), seen.deviation == 0, question.periodic, noise)
            return warps.inverse(y, seen.values.dtype)

        options = Options(count, parameters, given, seed, progress)
        return self._answered(question._replace(own=able.Inpainting, answer=answer), options)

    def superresolve(
        self,
        coarse: Any,
        levels: int,
        count: int = 32,
        *,
        parameters: Any = None,
        given: Any = None,
        seed: Seed = None,
        progress: bool | None = None,
    ) -> Posterior:
        """Draw fields x given `decompose(x, model.wavelet, levels).coarse`, which has sides 2^levels shorter."""
        x, ndim = self._fields(coarse), len(self.shape)
        if index(levels) < 1:
            raise ValueError(f"levels must be at least 1, not {levels}")
        # Filters with negative taps take a coarse field past its field's bounds, so only its mean can break one.
        means = x.fields.flatten(2).mean(2, keepdim=True) / sum(transform_filters(self.wavelet).low) ** (levels * ndim)
        self._require_in_range(means, 0, "check its units, and that it comes from decompose, which may scale it")

        def answer(engine: able.Superresolving, seen: Observation, warps: Warps, noise: Noise) -> Tensor:
            return warps.inverse(engine.superresolve(seen.values, levels, warps, noise), seen.values.dtype)

        def finish(y: Tensor, coarse: Tensor, warps: Warps) -> Tensor:
            return warps.inverse(with_coarse(y, coarse, warps, self.wavelet, levels), coarse.dtype)

        shape = tuple(side << levels for side in x.shape)
        observation = _exactly(x, shape, lambda fields: decompose(fields, self.wavelet, levels, ndim).coarse)
        question = Question(
            "superresolve", observation, x.layout, self.periodic, (means, means), able.Superresolving, answer, finish
        )
        return self._answered(question, Options(count, parameters, given, seed, progress))

    def downscale(
        self,
        block_means: Any,
        factor: int | Sequence[int],
        count: int = 32,
        *,
        parameters: Any = None,
        given: Any = None,
        seed: Seed = None,
        progress: bool | None = None,
    ) -> Posterior:
        """Draw fields whose blocks of `factor` pixels a side have exactly these means. Masked blocks may have any."""
        options = Options(count, parameters, given, seed, progress)
        return self._answered(self._about_blocks(self._fields(block_means, allow_hidden=True), factor), options)

    def _about_blocks(self, x: Given, factor: int | Sequence[int]) -> Question:
        factors = tuple(np.ravel(factor).astype(int).tolist()) * (1 if np.ndim(factor) else len(x.shape))
        if len(factors) != len(x.shape) or np.mod(factor, 1).any() or min(factors) < 1 or max(factors) < 2:
            raise ValueError(f"factor must be a whole number of 2 or more, or one for each axis, not {factor}")
        shape = tuple(map(prod, zip(x.shape, factors, strict=True)))
        observation = _exactly(x, shape, partial(block_means, factors=factors))
        self._require_in_range(*mean_and_error(observation), "check the units, and that these are means, not sums")
        require_attainable(x.fields.masked_fill(x.hidden, torch.nan), self.warps)
        periodic = self.periodic and (shape == self.shape or self._wraps_around(x))

        def finish(y: Tensor, means: Tensor, warps: Warps) -> Tensor:
            return with_block_means(y, means, factors, warps)

        layout = replace(x.layout, container=replace(x.layout.container, in_blocks=True))
        return Question("downscale", observation, layout, periodic, _reach(observation), finish=finish)

    def _about_pixels(self, call: str, x: Given, observation: Observation) -> Question:
        return Question(call, observation, x.layout, self._wraps_around(x), _reach(observation))

    def _about_noisy_pixels(self, noisy: Any, sigma: Any, shape: Sequence[int] | None = None) -> Question:
        x = self._fields(noisy, allow_hidden=True)
        if shape is not None and tuple(np.atleast_1d(shape)) != x.shape:
            raise ValueError(f"with no operator, the fields have the observation's shape {x.shape}, not {shape}")
        question = self._about_pixels("denoise", x, instruments.of_pixels(x, sigma))

        def answer(engine: able.Denoising, seen: Observation, warps: Warps, noise: Noise) -> Tensor:
            y = engine.denoise(seen.values, seen.deviation, question.periodic, warps, noise)
            return warps.inverse(y, seen.values.dtype)

        return question._replace(own=able.Denoising, answer=answer)

    def _likely(self, observed: Any, shape: Sequence[int] | None) -> list[Layout]:
        """The layouts that one field behind this observation may have."""
        ndim, axis, axes = len(self.shape), self.form.channel_axis, list(np.shape(observed))
        if axis is not None and len(axes) > ndim:
            del axes[axis]
        shapes = [self.shape, tuple(axes[-ndim:])] if shape is None else [tuple(map(index, np.atleast_1d(shape)))]
        if len(shapes[0]) != ndim or min(shapes[0]) < 1:
            raise ValueError(f"need a shape of {ndim} positive sides, not {shape}")
        place = None if axis is None else ndim + 1 + axis
        return [
            Layout((), len(self.warps.channels), sides, place, None)
            for sides in dict.fromkeys(shapes)
            if len(sides) == ndim
        ]


def _exactly(x: Given, shape: able.Shape, operator: Callable[[Tensor], Tensor] | None) -> Observation:
    return Observation(x.fields, torch.zeros_like(x.fields).masked_fill(x.hidden, torch.inf), shape, operator)


def _reach(observation: Observation) -> tuple[Tensor, Tensor]:
    margin = CERTAIN * observation.deviation
    return observation.values + margin, observation.values - margin
