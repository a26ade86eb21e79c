"""`fit`: read the data, choose an engine, fit it, and check it."""

import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from functools import cache, lru_cache, partial
from math import prod
from os import PathLike
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from multiscale.analysis.check import Check, Window, check, values_in, window_for, windows
from multiscale.data.stack import Fields, by_channel
from multiscale.models.checkpoint import FitCheckpoint
from multiscale.models.choice import AUTO, candidates, choose, wavelet_for
from multiscale.models.conditioning import Contexts
from multiscale.models.engine import Conditional, Engine, Request, Run, Term
from multiscale.models.engines import ENGINES
from multiscale.models.model import Model
from multiscale.models.parameters import training_rows
from multiscale.models.profile import FEWEST_FIELDS
from multiscale.models.sides import Source
from multiscale.models.storage import Form, Parts, Warped
from multiscale.models.survey import Channel, checked_sample
from multiscale.models.training_set import Known, TrainingSet
from multiscale.models.warp import KINDS
from multiscale.wavelets import orthonormal_filters
from samplers import ConvergenceWarning, DivergenceError
from samplers.runtime.arrays import as_array, require_double
from samplers.runtime.jobs import in_jobs, spread_over
from samplers.runtime.noise import Noise, Seed
from samplers.runtime.progress import progress_bar
from samplers.runtime.threads import serial_torch

_FEWEST_DRAWS, _FEWEST_DRAWN_VALUES = 4, 2**18
_BEYOND_CHANCE = 1.5  # A severity that unlucky samples do not explain.


def fit(
    x: Any,
    *,
    parameters: Any = None,
    given: Any = None,
    wavelet: str | None = None,
    terms: str | Term | Sequence[str | Term] = "auto",
    method: str = "mle",
    periodic: bool | None = None,
    ndim: int = 2,
    channel_axis: int | None = None,
    warp: bool = True,
    profile: bool = True,
    values: str | None = None,
    steps: int | None = None,
    checkpoint: str | PathLike | None = None,
    executor: Executor | None = None,
    seed: Seed = None,
    device: str | torch.device | None = None,
    progress: bool | None = None,
) -> Model:
    """Fit a model to one or more fields (..., *space). Masked pixels take no part, and the model remembers any unit.

    A memory map, an HDF5 or netCDF variable, a Dask array or a DataArray is read a few fields at a time, unless it has
    a mask.

    parameters: a number or a row of numbers for each field, such as its coupling. The model holds over their range.
    given: side fields on the same grid, or a function (fields, NumPy generator) that simulates them for any number of
        fields. The model is then of x given those.
    wavelet: any orthogonal PyWavelets name. By default "sym4", or "haar" for a field of two phases,
        whose sharp walls a longer filter would blur, or "db2" for cubes, where edges cost most, or "sym8" for
        neural terms. Learned terms take none: theirs is "lazy".
    terms: "local" is couplings and potentials. "learned" fits normalised conditionals with a small network, and has
        an exact density. "neural" is diffusion, the slowest and most realistic. "auto" takes the first of those whose
        samples pass a check against the data. "scattering" synthesises textures from oriented terms, and has no
        density. A torch function, alone or in a list with "local" or "scattering", is a term of your own: it maps
        fields to a value at each pixel, and always gets the scattering engine.
    method: "score" is score matching in closed form; "mle" goes on to match moments.
    periodic: whether the fields wrap around; by default, judged from the jumps across their edges.
    channel_axis: the axis, if any, of channels that are modelled together.
    warp: whether skewed, heavy-tailed or bounded values may be made more Gaussian first, by an asinh or a probit.
    profile: whether a pattern of mean or amplitude that eight or more fields share may be modelled.
    values: for learned or neural terms, "real", "positive", "censored", "counts" or "labels"; by default, found out.
    steps: of a network's training; by default, held-out pixels decide.
    checkpoint: a file that is rewritten after each scale, and from which an interrupted fit resumes.
    executor: any `concurrent.futures.Executor`, over which the statistics are spread. The model is the same.
    device: where to fit and sample; by default, where `x` is.

    A fit that does not settle, or a default fit that no terms pass, gives a `ConvergenceWarning`, and `model.converged`
    is false.
    """
    name, own_terms = _parse_terms(terms)
    _check_options(wavelet, method, steps, values)
    channels = by_channel(x, ndim, channel_axis, masks=True)
    profile = bool(profile) and channels[0].count >= FEWEST_FIELDS
    request = Request(name, own_terms, wavelet or "", method, steps, profile)
    optional = {"wavelet=": wavelet, "steps=": steps, "values=": values, "parameters=": parameters, "given=": given}
    engines = candidates(request, len(channels), _extras(channels, own_terms, method, optional))
    place = channels[0].device if device is None else torch.device(device)
    require_double(place, "a model")
    noise = Noise(seed)
    with serial_torch(), torch.no_grad(), spread_over(executor), progress_bar(None, "fitting", progress) as bar:
        samples = [checked_sample(fields) for fields in channels]
        options = wavelet, name, len(own_terms), method, str(periodic), bool(warp), steps and int(steps)
        identity = {"data": list(map(_fingerprint, channels, samples)), "options": options}
        run = Run(noise, FitCheckpoint(checkpoint, identity, noise, seed is not None), progress, bar.update)
        wraps = all(fields.wraps_around() for fields in channels) if periodic is None else bool(periodic)
        data_seed = int(noise.host.integers(2**32))
        known = _known(channels, parameters, given, profile, data_seed)
        surveyed = [Channel.of(*pair, warp, values, data_seed) for pair in zip(channels, samples, strict=True)]

        @cache
        def data_for(engine: type[Engine]) -> TrainingSet:
            data = TrainingSet.of(surveyed, engine.kinds, wraps, place, data_seed, noise)
            return data.conditioned(known, warp) if issubclass(engine, Conditional) else data

        data = data_for(engines[0])
        run.checkpoint.require_same({"wavelet": wavelet_for(engines[0], data, wavelet), "periodic": data.periodic})
        parts_to_check = cache(partial(windows, channels, window_for(data.shape)))
        choice = choose(engines, data_for, partial(_check_samples, parts_to_check), request, run)
    form = _form(channels[0], wavelet_for(type(choice.sampling.engine), data, wavelet), data.periodic)
    parts = Parts(form, choice.sampling, choice.reading, len(own_terms), choice.verdicts, name == AUTO)
    return _with_warning(Model(parts, place))


def _parse_terms(terms: str | Term | Sequence[str | Term]) -> tuple[str, tuple[Term, ...]]:
    """The name, and the caller's own terms."""
    given = list(terms) if isinstance(terms, list | tuple) else [terms]
    names = [term for term in given if not callable(term)]
    known = AUTO, *ENGINES
    if len(names) > 1 or any(name not in known for name in names):
        raise ValueError(f"terms must be one of {known}, with or without functions of your own, not {terms!r}")
    return str(names[0]) if names else "scattering", tuple(term for term in given if callable(term))


def _check_options(wavelet: str | None, method: str, steps: int | None, values: str | None) -> None:
    if values is not None and values not in KINDS:
        raise ValueError(f"values must be one of {KINDS}, or None to find out, not {values!r}")
    if method not in ("mle", "score"):
        raise ValueError(f"method must be 'mle' or 'score', not {method!r}")
    if steps is not None and steps < 1:
        raise ValueError(f"steps counts the steps of training, and must be positive, not {steps}")
    if wavelet is not None:
        orthonormal_filters(wavelet)


def _extras(
    channels: list[Fields], own_terms: tuple[Term, ...], method: str, options: dict[str, Any]
) -> dict[str, bool]:
    """What this call has that not every engine takes."""
    return {name: value is not None for name, value in options.items()} | {
        "channels": len(channels) > 1,
        "a mask": any(fields.masked for fields in channels),
        "terms of your own": bool(own_terms),
        "method='score'": method == "score",
    }


def _fingerprint(fields: Fields, sample: NDArray) -> tuple:
    """Numbers that tell a checkpoint whether it is resumed with the same data."""
    roughness = float(np.nanstd(np.diff(sample / fields.moments.deviation)))
    return fields.count, fields.shape, fields.moments, roughness


def _form(fields: Fields, wavelet: str, periodic: bool) -> Form:
    layout, container = fields.layout, fields.layout.container
    tensors, quantities = layout.device is not None, hasattr(container.quantity, "physical_type")
    return Form(
        wavelet, layout.shape, periodic, fields.double, tensors, layout.channel_axis, container.unit, quantities
    )


def _known(channels: list[Fields], parameters: Any, given: Any, profile: bool, seed: int) -> Known:
    rows = None if parameters is None else training_rows(parameters, channels[0].layout.leading)
    return Known(rows, None if given is None else Source.of(given, channels, seed), profile)


def _check_samples(parts: Callable[[], list[Window]], model: Warped, data: TrainingSet) -> Check:
    """Draw about as many pixels as the check takes of the data, and as many again before failing them narrowly.

    The stream is its own, so that it changes no model.
    """
    real, warps = values_in(parts()), model.warps.for_samples()
    window, contexts = real.shape[2:], _contexts_in(parts(), data)
    count = max(len(real), _FEWEST_DRAWS, _FEWEST_DRAWN_VALUES // prod(window))
    count += -count % len(real) * (contexts is not None)  # Each context counts alike.

    def draw(rows: Tensor, noise: Noise) -> Tensor:
        return warps.inverse(model.given(contexts, rows).sample(len(rows), window, noise), torch.float64)

    size, job_values = (count, data.channels, *window), model.engine.settings.job_values

    def batch(seed: int) -> NDArray:
        samples = in_jobs(draw, size, torch.float64, data.device, job_values, Noise(seed), False)
        if not samples.isfinite().all():
            raise DivergenceError(f"the samples of {model.engine.kind} terms hold NaN or infinite values")
        return as_array(samples)

    first = batch(0)
    found = check(first, real)
    if found.passed or found.failures[0].severity > _BEYOND_CHANCE:
        return found
    return check(np.concatenate([first, batch(1)]), real)


def _contexts_in(parts: list[Window], data: TrainingSet) -> Contexts | None:
    if (told := data.told) is None:
        return None
    of_field = lru_cache(maxsize=1)(lambda row: told(slice(row, row + 1), 0))
    return Contexts.whole(torch.cat([of_field(part.row)[:, :, *part.spans].clone() for part in parts]), data.channels)


def _with_warning(model: Model) -> Model:
    if not model.engine.converged:
        message = "the fit did not converge: print the model, and check its samples with multiscale.compare"
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    elif not model.converged:
        message = f"no terms passed the check. With the best, which are {model.terms}, {model.verdict}"
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    return model
