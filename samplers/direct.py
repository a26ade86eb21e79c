"""Monte Carlo without chains: rejection, importance sampling and integration."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from samplers.complaints import ConvergenceWarning
from samplers.energy import as_energy, per_chain
from samplers.pareto import pareto_k
from samplers.proposals import Proposal, propose
from samplers.runtime.arrays import as_array, as_finite, as_floating, like
from samplers.runtime.noise import Noise, Seed

_FEWEST_EFFECTIVE = 20
_NO_VARIANCE = 0.5  # Pareto's k.
_HARMLESS = 3  # Times the mean. The shape of a tail that ends below this does not matter.
_BATCH_VALUES = 2**21
_MOST_PROPOSED_VALUES = 1e10
_SCRAMBLES = 16


class Estimate(NamedTuple):
    """A value and its standard error."""

    value: Any
    stderr: Any


class Accepted(NamedTuple):
    """Exact draws, and the share of the proposals that were accepted."""

    draws: Any
    acceptance: float


def _log_ratios(energy: Callable[[Tensor], Tensor], draws: Any, log_density: Tensor) -> Tensor:
    """log(exp(−U) / q). NaN marks a point off the support, as it does for chains."""
    with torch.no_grad():
        ratios = -as_energy(energy)(as_floating(draws)) - log_density
    return ratios.masked_fill(ratios.isnan(), -torch.inf)


def rejection(
    energy: Callable[[Tensor], Tensor], proposal: Proposal, log_bound: float, count: int, *, seed: Seed = None
) -> Accepted:
    """Exact draws from exp(−energy), given the envelope exp(−energy) ≤ exp(log_bound) · q.

    Every proposal checks the envelope, and one that breaks it is an error.
    """
    noise, found, tried, size = Noise(seed), 0, 0, min(count, 1024)
    kept: list[Tensor] = []
    while found < count or not kept:
        draws, log_density = propose(proposal, size and max(size, 256), noise)
        excess, x = _log_ratios(energy, draws, log_density) - log_bound, as_floating(draws)
        if not excess.max() <= 1e-5 * max(1, abs(log_bound)):
            raise ValueError(
                f"the envelope does not hold at x = {x[excess.argmax()].flatten()[:5].tolist()}: raise log_bound to at "
                f"least {float(excess.max()) + log_bound:.6g}, or use a proposal with heavier tails"
            )
        kept.append(x[noise.uniform(excess).log() < excess])
        found, tried = found + len(kept[-1]), tried + len(x)
        needed = (count - found) * tried / (found + 1)
        if x[0].numel() * max(needed, 0 if found else 1000 * tried) > _MOST_PROPOSED_VALUES:
            raise ValueError(
                f"only {found} of {tried} proposals were accepted: lower log_bound, or change the proposal"
            )
        size = math.ceil(min(1.2 * needed + (0 if found else tried), _BATCH_VALUES / x[0].numel()))
    return Accepted(like(torch.cat(kept)[:count], draws), found / tried)


@dataclass(frozen=True)
class Weighted:
    """Independent `draws`, with weights whose mean estimates Z = ∫ exp(−U). Weights are held as logarithms."""

    draws: Any
    log_weights: Any

    @property
    def _shares(self) -> Tensor:
        return torch.as_tensor(self.log_weights).softmax(0)

    @property
    def ess(self) -> float:
        """(Σw)² / Σw²: how many exact draws the weighted ones are worth."""
        return float(1 / self._shares.square().sum())

    @property
    def pareto_k(self) -> float:
        """How heavy the weights' tail is. Above ½ they have no variance, and above 0.7 the estimates are unreliable."""
        return pareto_k(as_array(self._shares))

    @property
    def log_z(self) -> Estimate:
        """log Z. Its error is the relative error of Z."""
        count = len(self.log_weights)
        value = float(torch.as_tensor(self.log_weights).logsumexp(0)) - math.log(count)
        return Estimate(value, math.sqrt(max(count / self.ess - 1, 0) / max(count - 1, 1)))

    def _terms(self, function: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
        values = function(as_floating(self.draws)).detach().double()
        if values.shape[:1] != (len(self.draws),):
            raise ValueError(f"the function must return a row for each of {len(self.draws)} draws")
        shares = per_chain(self._shares, values)
        return torch.where(shares > 0, values, 0), shares

    def mean(self, function: Callable[[Tensor], Tensor] = torch.clone) -> Estimate:
        """E f under the normalised target, by self-normalised weights."""
        values, shares = self._terms(function)
        mean = (shares * values).sum(0)
        return Estimate(*(like(part, self.draws)[()] for part in (mean, (shares * (values - mean)).norm(dim=0))))

    def integral(self, function: Callable[[Tensor], Tensor]) -> Estimate:
        """∫ f · exp(−U), by plain weights. It is unbiased, and is E f if the energy is normalised."""
        terms, z = torch.mul(*self._terms(function)), math.exp(self.log_z.value)
        return Estimate(*(like(z * part, self.draws)[()] for part in (terms.sum(0), terms.std(0) * len(terms) ** 0.5)))


def weighted(draws: Any, log_weights: Tensor, remedy: str) -> Weighted:
    """The result of an importance sampler, after any complaint about it."""
    if not log_weights.max().isfinite():
        raise ValueError(f"no draw has a finite positive weight: {remedy}")
    result = Weighted(draws, like(log_weights, draws))
    faults = []
    if result.ess < min(_FEWEST_EFFECTIVE, len(draws) / 2):
        faults.append(f"are worth only {result.ess:.1f} draws")
    if log_weights.softmax(0).max() * len(draws) > _HARMLESS and result.pareto_k > _NO_VARIANCE:
        faults.append(f"have a heavy tail (Pareto k = {result.pareto_k:.2f})")
    if faults:
        message = f"the weights {' and '.join(faults)}, so the error bars are too small: {remedy}"
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    return result


def importance(energy: Callable[[Tensor], Tensor], proposal: Proposal, count: int, *, seed: Seed = None) -> Weighted:
    """Draws from the proposal, weighted by exp(−energy) / q. For a rare event, use `InverseTransform.tilted`."""
    draws, log_density = propose(proposal, count, Noise(seed))
    return weighted(draws, _log_ratios(energy, draws, log_density), "use a proposal that is nearer to the target")


def integrate(
    function: Callable[[Tensor], Tensor],
    low: Any,
    high: Any,
    count: int = 2**16,
    method: str = "sobol",
    *,
    seed: Seed = None,
) -> Estimate:
    """∫ f over the box from `low` to `high`, where f maps a tensor (n, dimension) to (n, ...).

    "random" is plain Monte Carlo. "sobol" is scrambled quasi-Monte Carlo, with `count` rounded up to a power of two;
    its error comes from 16 independent scrambles, and falls as count^−3/2 for a smooth function (Owen, 1997).
    """
    from scipy.stats import qmc

    corners = np.broadcast_arrays(np.atleast_1d(as_finite(low, "low")), as_finite(high, "high"))
    (corner, sides), random = map(torch.tensor, (corners[0], corners[1] - corners[0])), Noise(seed).host
    if method not in ("sobol", "random") or count < 2 or corner.ndim != 1:
        raise ValueError(f"need method 'sobol' or 'random', count ≥ 2 and flat corners, not {method!r} and {count}")
    batch = 2 ** int(math.log2(max(_BATCH_VALUES / len(corner), 1)))

    def sums(points: Callable[[int], np.ndarray], total: int) -> tuple[Tensor, Tensor]:
        """The mean of f, and its variance."""
        origin = first = second = None
        for done in range(0, total, batch):
            x = corner + sides * torch.from_numpy(points(min(batch, total - done)))
            values = torch.as_tensor(function(x)).detach().double()
            if values.shape[:1] != x.shape[:1] or not values.isfinite().all():
                raise ValueError(f"the function must return a finite row for each point of shape {tuple(x.shape)}")
            origin = values.mean(0) if origin is None else origin
            first = (values - origin).sum(0) / total + (0 if first is None else first)
            second = (values - origin).square().sum(0) / total + (0 if second is None else second)
        return origin + first, second - first**2  # type: ignore[operator]

    if method == "random":
        mean, variance = sums(lambda n: random.random((n, len(corner))), count)
        error = (variance / (count - 1)).sqrt()
    else:
        each = 2 ** max(math.ceil(math.log2(count / _SCRAMBLES)), 0)
        means = torch.stack(
            [sums(qmc.Sobol(len(corner), bits=52, seed=random).random, each)[0] for _ in range(_SCRAMBLES)]
        )
        mean, error = means.mean(0), means.std(0) / _SCRAMBLES**0.5
    return Estimate(like(mean * sides.prod(), low)[()], like(error * sides.prod().abs(), low)[()])
