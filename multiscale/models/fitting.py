"""`fit`: from fields to a cascade, one scale at a time."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d
from torch import Tensor

from estimators import FitError
from estimators.likelihood import match_moments
from estimators.score import score_statistics
from multiscale.inputs import Fields
from multiscale.models.cascade import Model
from multiscale.models.coarsest import Coarsest
from multiscale.models.family import ScaleFamily
from multiscale.models.levels import Level
from multiscale.models.patches import Patches, free_details
from multiscale.models.scale import Scale
from multiscale.models.schedule import MOST_STEPS, default_steps
from multiscale.models.selection import richest_terms, simplest_terms
from multiscale.models.warp import fit_warp
from multiscale.wavelets import Filters, orthonormal_filters
from samplers import ConvergenceWarning
from samplers.cpu import serial_torch
from samplers.noise import Noise, Seed
from samplers.progress import progress_bar

_FEWEST_DETAILS = 150
_FEWEST_INNER_DETAILS = 600  # Edges leave a small non-periodic level with little but its centre.
_PILOT_BATCHES = 4
_PATCHES_FOR_ERRORS = 32
_FLAT_KURTOSIS = 2.6  # Less the squared skewness: a Gaussian has 3, and any two sharp phases have 1.
_WIDEST_MODE = 30  # Times the mean variance of a scale's details.


def fit(
    x: Any,
    *,
    wavelet: str | None = None,
    terms: str = "local",
    method: str = "mle",
    periodic: bool | None = None,
    ndim: int = 2,
    warp: bool = True,
    seed: Seed = None,
    device: str | torch.device | None = None,
    progress: bool | None = None,
) -> Model:
    """Fit p(x) = p(x_J) · Π_j p(d_j | x_j) to one or more fields (..., *space).

    wavelet: any orthogonal PyWavelets name. By default "sym4", or "haar" for a field of two phases,
        whose sharp walls a longer filter would blur.
    method: "score" is score matching in closed form; "mle" goes on to maximise the likelihood.
    periodic: whether the fields wrap around; by default, judged from the jumps across their edges.
    warp: whether skewed or heavy-tailed values may be compressed by an asinh first.
    device: where to fit and sample; by default, where `x` is.

    A scale that does not settle gives a `ConvergenceWarning`, and `model.converged` is false.
    """
    if method not in ("mle", "score"):
        raise ValueError(f"method must be 'mle' or 'score', not {method!r}")
    if terms != "local":
        raise ValueError(f"terms must be 'local', not {terms!r}")
    if wavelet is not None:
        orthonormal_filters(wavelet)
    fields, noise = Fields(x, ndim), Noise(seed)
    device = fields.device if device is None else torch.device(device)
    with serial_torch(), torch.no_grad():
        sample = _sample(fields)
        periodic = fields.wraps_around() if periodic is None else bool(periodic)
        two_phase = _has_two_phases(sample, fields)
        wavelet = wavelet or ("haar" if two_phase else "sym4")
        filters, dither = orthonormal_filters(wavelet), int(noise.host.integers(2**32))
        mapping = fit_warp(fields, sample, warp and not two_phase, dither)

        def read(rows: slice) -> Tensor:
            return mapping.training(fields.read(rows), [dither, rows.start or 0]).to(device)

        level = whole = Level(read, fields.count, fields.shape, periodic)
        _check_size(level, filters, wavelet)
        scales: list[Scale] = []
        with progress_bar(None, "fitting scales", progress) as bar:
            while not scales or _can_split(level, filters):
                level = level.evened()
                try:
                    scale = _fit_scale(level, len(scales), filters, method, two_phase, noise)
                except FitError as error:
                    raise FitError(
                        f"scale {len(scales)} could not be fitted, so the fields may not be random at that "
                        f"scale (repeated, upsampled or constant along an axis): {error}"
                    ) from error
                scales.append(scale)
                level = level.coarser(filters)
                # Edges shrink the levels to the middle of the fields, which may not be typical of them.
                whole = level if level.periodic else whole.evened().coarser(filters, whole=True)
                bar.update()
        coarsest = Coarsest.fit(whole.read(slice(None)).double().cpu().numpy(), whole.periodic)
    model = Model(
        scales,
        coarsest,
        mapping,
        wavelet,
        fields.shape,
        periodic,
        method,
        fields.double,
        fields.is_tensor,
        device,
    )
    if not model.converged:
        unsettled = [scale.level for scale in scales if not scale.converged]
        warnings.warn(
            f"scales {unsettled} did not converge: check the samples with multiscale.compare before using them",
            ConvergenceWarning,
            stacklevel=2,
        )
    return model


def _sample(fields: Fields) -> NDArray:
    """Some of the fields, once all are known to be usable."""
    _ = fields.moments
    sample = np.stack(list(fields.spread(2**19)))
    if min(fields.shape) < 4:
        raise ValueError(
            f"fields of shape {fields.shape} are too small: each side needs 4 pixels or more "
            "(drop axes of length 1, and set ndim to the number that remain)"
        )
    for axis in range(1, sample.ndim):
        if not np.ptp(sample, axis).any():
            raise ValueError(
                f"each field is constant along axis {axis - sample.ndim}: keep one line of that axis, and lower ndim"
            )
    return sample


def _has_two_phases(sample: NDArray, fields: Fields) -> bool:
    """Whether the field is rough, and its histogram is flat-topped or has a valley between two peaks."""
    sample = (sample - np.float64(fields.moments.mean)) / fields.moments.deviation
    if np.mean(np.diff(sample) ** 2) < 0.1:
        return False
    values = sample.ravel()[:: -(-sample.size // 2**16) | 1]
    density = gaussian_filter1d(np.histogram(values, 200, (-5, 5))[0].astype(float), 3)
    rim = np.minimum(np.maximum.accumulate(density), np.maximum.accumulate(density[::-1])[::-1])
    valley = (rim - density > 0.1 * rim + 0.01 * density.max() + 2 * np.sqrt(rim)).any()
    standard = (values - values.mean()) / (values.std() or 1)
    flatness = np.mean(standard**4) - np.mean(standard**3) ** 2
    return bool(valley or flatness + 25 / len(values) ** 0.5 < _FLAT_KURTOSIS)


def _check_size(level: Level, filters: Filters, wavelet: str) -> None:
    details = free_details(level.evened(), filters, 2)
    if details < _FEWEST_DETAILS:
        raise ValueError(
            f"{level.count} field(s) of shape {level.shape} are too small: they hold {details} {wavelet} details "
            f"clear of the edges, and a fit needs {_FEWEST_DETAILS}. Give more or larger fields"
            + ("" if level.periodic or wavelet == "haar" else ", or pass wavelet='haar'")
        )


def _can_split(level: Level, filters: Filters) -> bool:
    if min(level.shape) < 2:
        return False
    even = level.evened()
    return free_details(even, filters, 2) >= (_FEWEST_DETAILS if even.periodic else _FEWEST_INNER_DETAILS)


def _fit_scale(level: Level, index: int, filters: Filters, method: str, two_phase: bool, noise: Noise) -> Scale:
    terms, occupancies = richest_terms(level, filters, two_phase)
    patches = Patches(level, filters, terms.radius, _PATCHES_FOR_ERRORS)
    pilot = [patches[i] for i in np.unique(np.linspace(0, len(patches) - 1, _PILOT_BATCHES).astype(int))]
    details = sum(float(batch.context[1].sum()) for batch in pilot) * (2**terms.ndim - 1)
    variance = sum(float((batch.x**2 * batch.context[1][:, None]).sum()) for batch in pilot) / details
    family = ScaleFamily(terms, filters, occupancies, patches.window, 1 / (_WIDEST_MODE * variance), not two_phase)
    statistics = score_statistics(family, pilot)
    smooth = family.dynamics(statistics.solve(family).theta).spectral
    terms, occupancies, matrix = simplest_terms(terms, occupancies, statistics, details, smooth)

    whole = len(pilot) == len(patches)
    family = replace(
        family, terms=terms, occupancies=occupancies, gram_dtype=torch.float64 if smooth else torch.float32
    )
    if whole:
        statistics = statistics.combined(matrix)
    else:
        statistics = score_statistics(
            family, Patches(level, filters, terms.radius, _PATCHES_FOR_ERRORS, patches.window)
        )
    estimate = statistics.solve(family)
    if method == "mle":
        estimate = match_moments(
            family, Patches(level, filters, terms.radius, 1, patches.window), estimate.theta, noise
        )
    least, most = level.group(0).aminmax()
    support = float(least), float(most)
    theta, covariance = estimate.theta.cpu(), estimate.covariance.cpu()
    scale = Scale(index, terms, filters, theta, covariance, occupancies, patches.window, support, estimate.converged)
    steps = default_steps(scale.dynamics, torch.cat([batch.context[0] for batch in pilot]), noise)
    return replace(scale, steps=steps or MOST_STEPS, converged=scale.converged and steps is not None)
