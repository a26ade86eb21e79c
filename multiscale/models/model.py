"""`Model`: what users hold. It converts their arrays and values, and hands each question to its engine."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import cached_property
from math import prod
from operator import index
from os import PathLike
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from estimators import Bounds
from multiscale.data.containers import held
from multiscale.data.frame import Frame
from multiscale.data.libraries import library
from multiscale.models import engine as able
from multiscale.models import storage
from multiscale.models.conditioning import Contexts
from multiscale.models.engine import Term
from multiscale.models.inference import Inference
from multiscale.models.storage import Warped
from samplers import Estimate, Kernel, MetropolisHastings
from samplers.proposals import Proposal
from samplers.runtime.arrays import as_array, require_double
from samplers.runtime.jobs import in_jobs, spread_over
from samplers.runtime.noise import Noise, Seed
from samplers.runtime.threads import serial_torch

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# From an engine, fields and whether they wrap around, to a number for each.
Score = Callable[[Any, Tensor, bool, Noise], Estimate]


class LogProb(NamedTuple):
    """The log-density of each field in nats, in the training data's units, and its error."""

    value: Any
    error: Any


class Model(Inference):
    """A probability model of fields of one kind. `fit` and `load` make one.

    It holds a warp of each channel's values, and the one engine that `terms` names. A question that the engine cannot
    answer rightly raises a `ValueError`, which says what terms can.
    """

    @property
    def _readable(self) -> Warped:
        return self._parts.reading or self._parts.sampling

    @property
    def converged(self) -> bool:
        """Whether the fit settled and, if `terms="auto"` chose it, its samples passed the check against the data."""
        failed = any(verdict.terms == self.terms and not verdict.passed for verdict in self._parts.verdicts)
        return self.engine.converged and not (self._parts.automatic and failed)

    @property
    def verdict(self) -> str:
        """What the check of its samples against the training fields found."""
        own = (verdict.text for verdict in self._parts.verdicts if verdict.terms == self.terms)
        return next(own, "the samples were not checked")

    @cached_property
    def scales(self) -> list[Any]:
        """The local conditionals, finest first, with couplings and potentials. Channels have none."""
        engine, warps, _ = self._readable
        return engine.scales(warps) if isinstance(engine, able.Cascading) else []

    def warp(self, x: Any) -> Any:
        """Fields in the standardised, and perhaps compressed, values that `scales`, or else the engine, act on."""
        read = self._fields(x)
        return read.layout.restore(self._readable.warps(read.fields))

    def sample(
        self,
        count: int = 1,
        *,
        shape: Sequence[int] | None = None,
        parameters: Any = None,
        given: Any = None,
        kernel: str | Kernel | None = None,
        executor: Executor | None = None,
        seed: Seed = None,
        progress: bool | None = None,
    ) -> Any:
        """Independent fields (count, *shape), of the training data's type, precision, units and channels.

        `parameters` are one set for all, or one for each. The fields take the shape of side fields that are `given`;
        for a stack of n, they are (count, n, *shape), and the parameters one set or n.

        In a local model, a `kernel`, which is "langevin", "mala", "hmc" or any `samplers.Kernel`, tunes itself and
        takes on each of the default chains, which are unadjusted. Fields can be shared among the workers of an
        `executor`, and come out the same.
        """
        sides = self._sides(given)
        own_shape, stack = (sides[1].shape, sides[1].leading) if sides else (self.shape, ())
        shape = own_shape if shape is None else tuple(map(index, np.atleast_1d(shape)))
        if index(count) < 0 or len(shape) != len(self.shape) or min(shape) < 1:
            raise ValueError(f"need count ≥ 0 and a shape of {len(self.shape)} positive sides, not {count} and {shape}")
        dtype, total = torch.float64 if self.form.double else torch.float32, count * prod(stack)
        self._require_memory(total, shape, dtype)
        contexts = self._contexts(shape, stack or (count,), parameters, sides)
        contexts = contexts and contexts.detached()
        model, noise, warps = self._parts.sampling, Noise(seed), self.warps.for_samples()
        retuned = None
        if kernel is not None:
            with serial_torch(), torch.no_grad():
                retuned = self._able(able.Retunable, "kernel=").sampler(kernel, shape, noise)

        def draw(rows: Tensor, noise: Noise) -> Tensor:
            sampler = retuned or model.given(contexts, rows).sample
            return warps.inverse(sampler(len(rows), shape, noise), dtype)

        size = total, len(warps.channels), *shape
        with spread_over(executor):
            out = in_jobs(draw, size, dtype, self.device, self.engine.settings.job_values, noise, progress)
        out = out[:, 0] if self.form.channel_axis is None else out.movedim(1, self.form.channel_axis)
        out = out.reshape(count, *stack, *out.shape[1:])
        if self.form.quantities:
            return as_array(out) << library("astropy.units").Unit(self.unit, parse_strict="silent")
        return out if self.form.tensors else as_array(out)

    def energy(self, x: Any, *, parameters: Any = None, given: Any = None) -> Any:
        """A quick score of each field, lower for fields more like the data.

        For learned terms it is exactly −log p(x). For neural terms it approximates that, as it does for local terms
        up to a constant that depends only on the shape; for scattering terms it is only a score. Make no importance
        weights of those three, which are not the density of `sample`: for weights, use learned terms.
        """
        self._able(able.Scoring, "energy")

        def score(engine: able.Scoring, x: Tensor, periodic: bool, noise: Noise) -> Estimate:
            value = engine.energy(x, periodic, self.warps)
            return Estimate(value, torch.zeros_like(value))

        return self._for_each_field(score, x, parameters, given, 0, False)[0]

    def log_prob(
        self, x: Any, *, parameters: Any = None, given: Any = None, seed: Seed = None, progress: bool | None = None
    ) -> LogProb:
        """log p(x) for each field, with its error: that of the normalisers, and of any edges that do not wrap.

        For learned terms the error is 0, and a tensor can be differentiated. Counts, labels and piles then have
        probabilities in place of densities, and a value that the model cannot draw gives −∞.
        `parameters` and `given` are one for all fields or one each. If the parameters are a tensor that requires a
        gradient, the result is a tensor that has one.
        """
        self._able(able.Density, "log_prob")

        def score(engine: able.Density, x: Tensor, periodic: bool, noise: Noise) -> Estimate:
            return engine.log_prob(x, periodic, self.warps, noise)

        return LogProb(*self._for_each_field(score, x, parameters, given, seed, progress))

    def as_proposal(self, *, parameters: Any = None, given: Any = None) -> Proposal:
        """The model as `samplers.importance` and `rejection` see it. With no context, pass the model itself."""
        self._able(able.Exact, "exact density to weight samples by")
        return _AsProposal(self, {"parameters": parameters, "given": given})

    def kernel(self, *, parameters: Any = None, given: Any = None) -> Kernel:
        """A Metropolis-Hastings kernel that proposes independent samples, for exact draws of a known energy."""
        return MetropolisHastings.independent(self.as_proposal(parameters=parameters, given=given))

    def bounds(self, *, seed: Seed = None) -> list[Bounds]:
        """For each of `scales`, bounds on the Poincaré and log-Sobolev constants of its details given the coarse field.

        They are measured on patches of about 64 places, with coarse fields that the local conditionals draw.
        """
        with serial_torch(), torch.no_grad():
            return self._able(able.Bounded, "bounds").bounds(self.warps, Noise(seed))

    def plot(self) -> "Figure":
        """Each scale's couplings and potential, with their errors."""
        return self._able(able.Interpretable, "plot", self._readable.engine).plot(self._readable.warps)

    @property
    def frame(self) -> Frame | None:
        """The header and coordinates of one field, if the model was fitted to a file by the `multiscale` command."""
        return self._parts.frame

    def with_frame(self, frame: Frame) -> "Model":
        """The same model, which also remembers this frame and its unit."""
        return Model(self._parts._replace(form=replace(self.form, unit=frame.unit), frame=frame), self.device)

    def save(self, path: str | PathLike) -> None:
        """Write a safetensors file. An older file at `path` stays whole until the new one is."""
        storage.write(path, self._parts)

    def __reduce__(self) -> tuple:
        """Pickles without what is cached."""
        return Model, (self._parts, self.device)

    def __repr__(self) -> str:
        channels = "" if self.form.channel_axis is None else f" with {len(self.warps.channels)} channels"
        unit = "" if self.unit is None else f", in {self.unit}"
        lines = [
            f"Model of {'periodic' if self.periodic else 'non-periodic'} fields of shape {self.shape}{channels}{unit}",
            f"{self.terms} terms, on values {self.warps.describe()}",
        ]
        if conditioning := self._parts.sampling.conditioning:
            lines.append(conditioning.describe())
        for warped, remark in ((self._parts.sampling, ""), (self._parts.reading, ", kept for reading")):
            if warped is not None:
                heading, *parts = warped.engine.summary(warped.warps)
                lines += [heading + remark, *(f"  {part}" for part in parts)]
        lines += [f"tried {verdict.terms} terms: {verdict.text}" for verdict in self._parts.verdicts]
        return "\n  ".join(lines)

    def _for_each_field(
        self, score: Score, x: Any, parameters: Any, given: Any, seed: Seed, progress: bool | None
    ) -> list[Any]:
        """The value and the error that `score` gives for some fields, in float64, for all of the caller's."""
        exact, model = isinstance(self.engine, able.Exact), self._parts.sampling
        read = self._fields(x, keep_graph=exact)
        fields, periodic, root = read.fields, self._wraps_around(read), int(Noise(seed).host.integers(2**62))
        contexts = self._contexts(read.shape, read.layout.leading, parameters, self._sides(given))
        by_parameters = torch.is_grad_enabled() and contexts is not None and contexts.numbers.requires_grad

        def scores(contexts: Contexts | None) -> Tensor:
            def job(rows: Tensor, noise: Noise) -> Tensor:
                return torch.stack(score(model.given(contexts, rows), fields[rows], periodic, noise), 1)

            if exact and (by_parameters or (fields.requires_grad and torch.is_grad_enabled())):
                return job(torch.arange(len(fields)), Noise(root))
            fields_a_job = max(1, self.engine.settings.score_values // prod(read.shape))
            return in_jobs(job, (len(fields), 2), torch.float64, self.device, 2 * fields_a_job, Noise(root), progress)

        value, error = scores(contexts).T
        if contexts is not None and by_parameters and not exact:
            value = value + contexts.first_order_change(lambda moved: scores(moved)[:, 0])
        layout = replace(read.layout, device=read.layout.device or self.device) if by_parameters else read.layout
        return [layout.per_field(value), layout.per_field(error)]


class _AsProposal(NamedTuple):
    model: Model
    known: dict[str, Any]

    def sample(self, count: int, seed: Seed = None) -> Any:
        return held(self.model.sample(count, seed=seed, progress=False, **self.known)).values

    def log_prob(self, x: Any) -> Any:
        return self.model.log_prob(x, progress=False, **self.known).value


def load(path: str | PathLike, device: str | torch.device = "cpu", terms: Sequence[Term] = ()) -> Model:
    """Read a model that `Model.save` wrote. Nothing in the file is executed, so pass any `terms` of your own again."""
    require_double(torch.device(device), "a model")
    return Model(storage.read(path, torch.device(device), tuple(terms)), torch.device(device))
