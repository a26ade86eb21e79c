"""The reasons not to trust a run of chains."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from scipy.special import chdtri
from torch import Tensor

from samplers.chains import Chains, Checkpoint
from samplers.diagnostics import effective_sample_size, r_hat
from samplers.kernels.base import State
from samplers.pareto import pareto_k

_FEWEST_JUDGED_DRAWS = 100
_UNMIXED_R_HAT = 1.01  # Vehtari et al., arXiv:1903.08008.
_USUAL_COORDINATES = 100  # Among more, the largest R-hat of sound chains is larger by chance.
_CHANCE = 0.01
_FEWEST_EFFECTIVE = 100
_RANKED_VALUES = 2**14
_NO_MEAN = 0.7  # Pareto's k.
_FEWEST_SWAPS = 0.02
_FEWEST_LEVELS = 4  # Representable numbers within one deviation.
_COARSEST_ENERGY = 0.25  # Nats.


class ConvergenceWarning(UserWarning):
    """A result came back, but it should not be trusted as it is."""


def complaints(chains: Chains, draws: int, observed: bool) -> Iterator[str]:
    """About chains that hold tensors, after this many `draws`, which may be `observed` functions of them."""
    count, steps = len(chains.acceptance), draws * chains.checkpoint.thin
    frozen = chains.acceptance * steps < min(0.5, steps / 1000)
    if frozen.any():
        yield f"{int(frozen.sum())} of {count} chains never moved: lower the step, or lengthen the warm-up"
    if chains.swaps is not None and chains.swaps.min() < _FEWEST_SWAPS:
        yield f"only {float(chains.swaps.min()):.1%} of the swaps at one temperature succeed: add rungs"
    if divergent := int(chains.divergences.sum()):
        yield (
            f"{divergent} of {count * steps} trajectories diverged, so a narrow part of the target may be missed: "
            "reparametrise it, for example by not centring a hierarchy"
        )
    if frozen.any() or draws * count < _FEWEST_JUDGED_DRAWS:
        return
    survey = _survey(chains)
    if not chains.kernel.discrete:
        yield from _of_rounded_energy(chains.checkpoint.state)
    if not (chains.kernel.discrete or observed):
        yield from _of_rounded_draws(chains.checkpoint, survey)
    if draws >= _FEWEST_JUDGED_DRAWS:
        yield from _of_mixing(chains, survey)


class _Survey(NamedTuple):
    """For each coordinate, in a few quick passes over the draws."""

    mean: Tensor
    variance: Tensor
    disagreement: Tensor | None = None  # Between the halves of the chains, in place or in spread.
    reach: Tensor | None = None  # The farthest draw, in deviations.


def _survey(chains: Chains) -> _Survey:
    if chains.running is not None or (half := chains.columns.shape[1] // 2) == 0:
        return _Survey(*(part.flatten() for part in chains.moments))
    draws = chains.columns[:, : 2 * half].reshape(2 * len(chains.columns), half, -1)
    draws = draws if draws.is_floating_point() else draws.double()
    offsets = draws - draws[0, 0]
    places = offsets.mean(1)
    distances = offsets.sub_(places.mean(0)).abs_()
    spreads, farthest = distances.mean(1), distances.amax(1).amax(0)
    variance = distances.div_(farthest).square_().mean(1).mean(0).nan_to_num(0).double() * farthest.double() ** 2
    disagreement = torch.maximum(places.double().var(0), 3 * spreads.double().var(0)) / variance
    return _Survey(draws[0, 0] + places.mean(0), variance, disagreement, farthest / variance.sqrt())


def _of_rounded_draws(checkpoint: Checkpoint, survey: _Survey) -> Iterator[str]:
    precision = torch.finfo(checkpoint.state.position.dtype)
    coarse = survey.variance.sqrt() < _FEWEST_LEVELS * precision.eps * survey.mean.abs()
    if checkpoint.variables.supports:  # These may fix an entry, as for a correlation matrix.
        coarse &= survey.variance > 0
    if coarse.any():
        remedy = "shift them toward zero" + (", or start from float64" if precision.bits < 64 else "")
        yield f"{precision.dtype} is exhausted: it cannot resolve {int(coarse.sum())} coordinates: {remedy}"


def _of_rounded_energy(state: State) -> Iterator[str]:
    precision, size = torch.finfo(state.position.dtype), float(state.value.abs().median())
    is_in_that_precision = torch.equal(state.value.to(state.position.dtype).double(), state.value)
    if is_in_that_precision and size * precision.eps > _COARSEST_ENERGY:
        remedy = "take off a constant, or sum in float64"
        yield f"{precision.dtype} is exhausted: it rounds an energy of {size:.2g} too much: {remedy}"


def _of_mixing(chains: Chains, survey: _Survey) -> Iterator[str]:
    """What no chain ever varies says nothing."""
    if not len(varying := (survey.variance > 0).nonzero().flatten()):
        return
    if chains.running is None:
        suspects = chains.columns.reshape(*chains.columns.shape[:2], -1)
        suspects = suspects[..., _most_suspect(survey, varying, suspects[..., 0].numel())].double()
        r_hats, sizes = r_hat(suspects), effective_sample_size(suspects, "mean")
        yield from _of_tails(suspects)
    else:
        r_hats, sizes = chains.running.r_hat().flatten()[varying], chains.running.ess().flatten()[varying]
    remedy = "run them for longer, or use Tempering"
    if r_hats.max() > _r_hat_limit(len(chains.acceptance), len(varying)):
        yield f"the chains have not mixed (R-hat up to {r_hats.max():.3f}): {remedy}"
    elif sizes.min() < _FEWEST_EFFECTIVE:
        yield f"the chains are worth only {sizes.min():.0f} independent draws: {remedy}"


def _most_suspect(survey: _Survey, varying: Tensor, draws: int) -> Tensor:
    """Sorting the draws of every coordinate could take longer than the run."""
    assert survey.disagreement is not None and survey.reach is not None
    count = min(max(_RANKED_VALUES // draws, 1), len(varying))
    by_disagreement, by_tail = survey.disagreement[varying].topk(count).indices, survey.reach[varying].argmax()
    return varying[torch.cat([by_disagreement, by_tail[None]]).unique()]


def _of_tails(draws: Tensor) -> Iterator[str]:
    pooled = draws.flatten(0, 1)
    distances = (pooled - pooled.median(0).values).abs().numpy(force=True)
    if (heaviest := max(map(pareto_k, distances.T))) > _NO_MEAN:
        yield f"a tail is so heavy (Pareto k = {heaviest:.2f}) that its mean cannot be trusted: report quantiles"


def _r_hat_limit(chains: int, coordinates: int) -> float:
    """R-hat² − 1 goes as a χ² over the halves of the chains."""
    usual, many = (chdtri(2 * chains - 1, _CHANCE / count) for count in (_USUAL_COORDINATES, coordinates))
    return (1 + (_UNMIXED_R_HAT**2 - 1) * max(many / usual, 1)) ** 0.5
