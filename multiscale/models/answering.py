"""Answering a question: choosing the engine that draws, sharing out the draws, and checking them."""

import warnings
from collections.abc import Callable
from operator import index
from typing import Any, NamedTuple

import torch
from torch import Tensor

from multiscale.analysis.posterior import Posterior
from multiscale.data.layout import Layout
from multiscale.models import engine as able
from multiscale.models.base import ModelBase
from multiscale.models.conditioning import Contexts
from multiscale.models.doubts import UNLIKE_THE_DATA, misfit, unfamiliarity
from multiscale.models.observation import Observation
from multiscale.models.stand_in import stand_in
from multiscale.models.storage import Warped
from multiscale.models.warp import Warps
from samplers import ConvergenceWarning
from samplers.runtime.jobs import in_jobs
from samplers.runtime.noise import Noise, Seed

# From an engine, the rows of an observation and their warps, to one draw for each in the caller's values.
Answer = Callable[[Any, Observation, Warps, Noise], Tensor]

_JOB_VALUES = 2**16  # In a job whose every step passes over whole fields.
CERTAIN = 6  # Deviations of its noise, beyond which an observation shows that a field breaks a bound.
_JUDGED_DRAWS = 2


class Options(NamedTuple):
    """Those that all questions have."""

    draws: int
    parameters: Any
    given: Any
    seed: Seed
    progress: bool | None


class Question(NamedTuple):
    """An observation of fields of this `layout`, which shows that each has values as low and as high as its `reach`.

    An engine that follows the protocol `own` gives the `answer` itself. Any other engine infers, and may then `finish`.
    """

    call: str
    observation: Observation
    layout: Layout
    periodic: bool
    reach: tuple[Tensor, Tensor]
    own: Any = None
    answer: Answer | None = None
    finish: Callable[[Tensor, Tensor, Warps], Tensor] = lambda y, values, warps: warps.inverse(y, values.dtype)


class Answering(ModelBase):
    """How a `Model` answers any `Question`."""

    _stand_in: tuple[Contexts | None, Warped] | None = None  # The latest, and the contexts that it learned in.

    def _require_in_range(self, means: Tensor, error: Tensor | float, remedy: str) -> None:
        """Of fields' means (n, channels, 1), known to within this error."""
        ranges = means.new_tensor([[warp.least, warp.most, warp.deviation] for warp in self.warps.channels])
        least, most, deviation = ranges.split(1, 1)
        if ((means + error < least - deviation) | (means - error > most + deviation)).any():
            raise ValueError(
                f"the field's mean is outside the data's range, {least.min():g} to {most.max():g}: {remedy}"
            )

    def _answered(self, question: Question, options: Options) -> Posterior:
        """Draw, and check the draws."""
        observation, (fields, channels) = question.observation, (question.layout.count, question.layout.channels)
        if index(options.draws) < 1:
            raise ValueError(f"count must be at least 1, not {options.draws}")
        self._require_memory(options.draws * fields, observation.shape, observation.values.dtype)
        contexts = self._contexts(
            observation.shape, question.layout.leading, options.parameters, self._sides(options.given)
        )
        contexts = contexts and contexts.detached()
        model, answer = self._answering(question, contexts, options)
        # Each field keeps only those bounds of the training data that its observation does not contradict.
        warps = model.warps.for_posteriors(*question.reach)

        def draw(rows: Tensor, noise: Noise) -> Tensor:
            owners = (rows % fields).tolist()
            x = observation.values.new_empty(len(rows), channels, *observation.shape)
            for shared in dict.fromkeys(warps[owner] for owner in owners):
                places = [place for place, owner in enumerate(owners) if warps[owner] == shared]
                theirs = rows[places] % fields
                x[places] = answer(model.given(contexts, theirs), observation.rows(theirs), shared, noise)
            return x

        size, dtype = (options.draws * fields, channels, *observation.shape), observation.values.dtype
        draws = in_jobs(draw, size, dtype, self.device, _JOB_VALUES, Noise(options.seed), options.progress)
        draws = draws.unflatten(0, (options.draws, fields))
        if observation.operator is None:
            draws = torch.where(observation.deviation == 0, observation.values, draws)
        doubts = self._doubts(question, model, contexts, draws[:_JUDGED_DRAWS]) if fields else ()
        for doubt in doubts:
            warnings.warn(doubt, ConvergenceWarning, stacklevel=3)
        return Posterior.of(draws, question.layout, doubts)

    def _answering(self, question: Question, contexts: Contexts | None, options: Options) -> tuple[Warped, Answer]:
        """The engine itself if it can, and otherwise a stand-in for it."""
        if question.answer and isinstance(self.engine, question.own):
            return self._parts.sampling, question.answer
        self._able(able.Density, question.call)  # Samples of anything less are no prior.
        observation = question.observation
        if any(warp.labels for warp in self.warps.channels) and not observation.known_pixels:
            raise ValueError(
                f"a {self.terms} model of labels can inpaint, but has no {question.call}: "
                "fit with terms='local', or take the labels for numbers with values='counts'"
            )
        if observation.operator is None:
            self._require_in_range(*mean_and_error(observation), UNLIKE_THE_DATA)

        def answer(engine: able.Inferring, seen: Observation, warps: Warps, noise: Noise) -> Tensor:
            y = engine.infer(seen, question.periodic, warps, noise)
            return question.finish(y, seen.values.masked_fill(seen.deviation.isinf(), torch.nan), warps)

        if isinstance(self.engine, able.Inferring) or not question.layout.count:
            return self._parts.sampling, answer
        if self._stand_in is None or (contexts and not contexts.equals(self._stand_in[0])):
            learned = stand_in(self._parts.sampling, self.form, self.device, options.progress, contexts)
            self._stand_in = contexts, learned
        return self._stand_in[1], answer

    def _doubts(self, question: Question, model: Warped, contexts: Contexts | None, draws: Tensor) -> tuple[str, ...]:
        """Of a few draws (draws, fields, channels, *space)."""
        rows, x = torch.arange(draws.shape[1]).repeat(len(draws)), draws.flatten(0, 1)
        with torch.no_grad():
            found = [misfit(question.observation.rows(rows), x)]
            if isinstance(engine := model.given(contexts, rows), able.Inferring):
                found.append(unfamiliarity(engine.excess_power(model.warps(x), question.periodic)))
        return tuple(doubt for doubt in found if doubt)


def mean_and_error(observation: Observation) -> tuple[Tensor, Tensor]:
    """Of the seen values of each field and channel: their mean, and how far the noise can have moved it."""
    seen = observation.deviation.isfinite().flatten(2)
    values, deviation = (torch.where(seen, part.flatten(2), 0).double() for part in observation[:2])
    counts = seen.sum(2, keepdim=True)
    return values.sum(2, keepdim=True) / counts, CERTAIN * deviation.norm(dim=2, keepdim=True) / counts
