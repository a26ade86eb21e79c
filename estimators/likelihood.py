"""Maximum likelihood by moment matching: Newton steps on persistent chains.

The gradient of the log-likelihood is E_model Φ − E_data Φ, and its Hessian is −Cov_model Φ. Each
sample has chains of its own, which share its context and start from it.
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from operator import add
from typing import Any, NamedTuple

import torch
from torch import Tensor

from estimators.family import Batch, Family, Move
from estimators.fit import Fit, FitError, inverse, nearest_allowed
from estimators.jumps import Jumping
from estimators.priors import Prior
from estimators.problem import as_problem, copies_in, surveyed
from estimators.score import score_statistics
from estimators.support import match_exactly
from estimators.twins import have_mixed
from samplers import ConvergenceWarning, Kernel
from samplers.runtime.noise import Noise, Seed
from samplers.runtime.progress import progress_bar
from samplers.runtime.subsets import evenly

_PERSISTENT_VALUES = 2**19  # Samples beyond this many values get chains only in the closing passes.
_FEWEST_VALUES = 2**15  # Smaller data sets are given several chains a sample.
_CHAINS_PER_FEATURE = 1
_FEWEST_FOR_A_SPREAD = 16  # Samples.
_DRAWS = 3  # From each chain, at each θ.
_AVERAGED = 4  # Settled iterations that the answer averages.
_CLOSING_PASSES = 3
MOST_ITERATIONS = 60
_LARGEST_STEP = 0.02  # Kullback-Leibler divergence between successive models, a coordinate.
_NEGLIGIBLE_STEP = 1e-5  # In the same unit.


class _Gaps(NamedTuple):
    """Sums over chains of the gap Φ(draws) − Φ(sample), of its square, and of the covariance of Φ."""

    chains: int
    gap: Tensor
    gap_squares: Tensor
    covariance: Tensor


def _total(parts: Any) -> _Gaps:
    return reduce(lambda total, part: _Gaps(*map(add, total, part)), parts)


def _draw(family: Family, move: Move, job: tuple[Batch, Tensor | None, Noise]) -> tuple[Batch, _Gaps]:
    """Move chains on, and compare their features with those observed, which by default are the chains' own."""
    (chains, observed, noise), draws = job, []
    observed = family.features(*chains).double() if observed is None else observed
    for _ in range(_DRAWS):
        chains = chains._replace(x=move(chains, noise))
        draws.append(family.features(*chains).double())
    values = torch.stack(draws)
    gap = values.mean(0) - observed
    # Without a context the chains share one law, and pooling them is right even where they mix slowly.
    pooled = chains.context is None and len(gap) > 1
    spread = (values - values.mean(1 if pooled else 0, keepdim=True)).flatten(0, 1)
    freedom = _DRAWS * (1 - 1 / len(gap)) if pooled else _DRAWS - 1
    return chains, _Gaps(len(gap), gap.sum(0), gap.T @ gap, spread.T @ spread / freedom)


class _PersistentChains:
    """Chains for batches spread evenly through the data, up to a bound on memory."""

    def __init__(self, family: Family, batches: Sequence[Batch], features: int, target: Tensor | None) -> None:
        first, fewest = batches[0].x, _CHAINS_PER_FEATURE * features
        kept = min(len(batches), max(_PERSISTENT_VALUES // first.numel(), -(-fewest // len(first))))
        samples = [batches[index] for index in evenly(len(batches), kept)]
        self.family, self.covers_data = family, kept == len(batches) or target is not None
        self.all_samples = round(len(batches) / kept * sum(len(batch.x) for batch in samples))
        self.samples, self.dimension = sum(len(batch.x) for batch in samples), samples[0].x[0].numel()
        wanted = max(fewest, _FEWEST_VALUES // max(self.dimension, 8))
        copies = -(-wanted // self.samples)
        self.chains: list[Batch] = []
        for batch in samples:
            rows = torch.arange(len(batch.x)).repeat(copies)
            self.chains += map(batch.rows, rows.tensor_split(min(copies, 2 + batch.x.numel() * copies // 2**17)))
        self.observed = [
            family.features(*c).double() if target is None else target.to(first.device) for c in self.chains
        ]

    def advance(self, move: Move, noise: Noise) -> _Gaps:
        jobs = list(zip(self.chains, self.observed, noise.spawn(len(self.chains)), strict=True))
        results = list(self.family.map(partial(_draw, self.family, move), jobs))
        self.chains = [chains for chains, _ in results]
        moments = _total(moments for _, moments in results)
        if moments.gap_squares.trace() <= 1e-4 * moments.covariance.trace():
            raise FitError("the chains do not move, so exp(−θ·Φ) may be no density: try another start or kernel")
        return moments


class _Visits(Sequence):
    """A job for each batch, which is read only when the job is."""

    def __init__(self, batches: Sequence[Batch], noise: Noise) -> None:
        self.batches, self.streams = batches, noise.spawn(len(batches))

    def __len__(self) -> int:
        return len(self.batches)

    def __getitem__(self, index: Any) -> Any:
        return self.batches[index], None, self.streams[index]


def _pass_over_data(family: Family, batches: Sequence[Batch], move: Move, noise: Noise) -> _Gaps:
    return _total(family.map(lambda job: _draw(family, move, job)[1], _Visits(batches, noise)))


def _newton_step(
    persistent: _PersistentChains, theta: Tensor, moments: _Gaps, fisher: Tensor, prior: Prior | None
) -> tuple[Tensor, float | None]:
    """The next θ, and the prior's strength. The step is short, and damped for features that chains seldom reach."""
    family, count, strength = persistent.family, persistent.all_samples, None
    gap = moments.gap / moments.chains
    if not (gap.isfinite().all() and fisher.isfinite().all()):
        raise FitError("the chains ran off to infinity, so exp(−θ·Φ) is no density: add a confining feature")
    scatter = moments.gap_squares / moments.chains - gap.outer(gap)
    hessian = fisher + 0.05 * scatter
    if prior is None:
        covariance = inverse(hessian, family.ridge)
        goal = theta + covariance @ gap
    else:
        quadratic = count * hessian, count * (hessian @ theta + gap)
        strength = prior.most_evident(*quadratic, count)
        goal = prior.solve(*quadratic, strength)
        covariance = prior.response(quadratic[0], goal, strength)
    step = nearest_allowed(family, goal, covariance) - theta
    trusted = 2 * _LARGEST_STEP * max(persistent.dimension, 5)
    return theta + step * min(1.0, (trusted / float(step @ hessian @ step + 1e-300)) ** 0.5), strength


def maximum_likelihood(
    features: Family | Callable[..., Tensor],
    data: Any,
    context: Any = None,
    *,
    prior: Prior | None = None,
    support: Any = None,
    start: Any = None,
    kernel: Kernel | None = None,
    iterations: int = MOST_ITERATIONS,
    seed: Seed = None,
    progress: bool | None = None,
) -> Fit:
    """Find the θ whose model matches the mean of Φ on the data.

    Arguments are as in `score_matching`, whose answer is the default `start`. The chains use
    self-tuning HMC and jumps between the data's modes, unless given a `kernel`. The errors include the noise of the
    chains. A fit that has not settled after `iterations` steps, or whose chains do not mix, has `converged=False` and
    gives a warning. A `prior` with no strength gets the one with the most evidence.

    With a `support`, an array of all possible points or a range (low, high) on the line, sums replace the chains, and
    the result is an `ExactFit`.
    """
    if iterations < 1:
        raise ValueError(f"iterations must be at least 1, not {iterations}")
    family, batches = as_problem(features, data, context, prior is not None)
    if support is None:
        fit = by_chains(family, batches, start, seed, progress, kernel=kernel, iterations=iterations, prior=prior)
        return fit.widened(copies_in(data)).like(data)
    if prior is not None or batches[0].context is not None:
        raise ValueError("a support can be summed over only without a prior and without a context")
    with torch.no_grad():
        values = torch.cat([family.features(*batch).double() for batch in batches])
        fit = match_exactly(lambda x: family.features(x, None), values.mean(0), support, batches[0].x.shape[1:])
    sandwich = fit.covariance @ torch.atleast_2d(values.T.cov()) @ fit.covariance / len(values)
    return replace(fit, covariance=sandwich).widened(copies_in(data)).like(data)


def by_chains(
    family: Family, batches: Sequence[Batch], start: Any, seed: Seed, progress: bool | None, **settings: Any
) -> Fit:
    """`match_moments` with these settings, from the score-matching answer if there is no `start`."""
    if start is None:
        start = score_statistics(family, batches).solve(family, settings.get("prior")).theta
        if not start.any():
            raise FitError("every feature has a zero Laplacian, so score matching gives no start: pass start=")
    theta = torch.as_tensor(start, dtype=torch.float64, device=batches[0].x.device)
    noise, samples, kernel = Noise(seed), surveyed(batches), settings.get("kernel")
    with torch.no_grad(), progress_bar(None, "matching moments", progress) as bar:
        # The caller's own moves may keep to a lattice or a surface, which a jump would leave.
        if kernel is None and type(family).mover is Family.mover:
            family = Jumping(family, samples.x, noise)
        matches_the_data = settings.get("prior") is None and settings.get("target") is None
        widest_gap = _widest_gap(family, samples) if matches_the_data else None
        fit = match_moments(family, batches, theta, noise, on_step=bar.update, widest_gap=widest_gap, **settings)
        if not fit.converged:
            fault = f"the moments were not matched after {fit.iterations} iterations, so θ is not the maximum"
        elif not have_mixed(family, samples, family.mover(fit.theta, samples, noise, kernel), noise):
            fault = (
                "the chains have not mixed: they stay in the modes that they start in, so the weights of those are "
                "not fitted. Pass a kernel that crosses between them, or a support to sum over"
            )
        else:
            return fit
    warnings.warn(fault, ConvergenceWarning, stacklevel=3)
    return replace(fit, converged=False)


def _widest_gap(family: Family, samples: Batch) -> Tensor | None:
    """A few deviations of each feature, where the samples can tell."""
    if len(samples.x) < _FEWEST_FOR_A_SPREAD:
        return None
    deviation = family.features(*samples.rows(torch.from_numpy(evenly(len(samples.x), 1024)))).double().std(0)
    return torch.where(deviation > 0, 5 * deviation, torch.inf)


def match_moments(
    family: Family,
    batches: Sequence[Batch],
    theta: Tensor,
    noise: Noise,
    kernel: Kernel | None = None,
    iterations: int = MOST_ITERATIONS,
    on_step: Callable[[], object] = lambda: None,
    prior: Prior | None = None,
    target: Tensor | None = None,
    widest_gap: Tensor | None = None,
) -> Fit:
    """The iteration behind `maximum_likelihood`, which reports through `Fit.converged` alone.

    With a `target` for the mean of Φ, the batches only start the chains. A few chains that run far off make every
    step look small, so a fit that settles with a mean of Φ off by more than the `widest_gap` is an error.
    """
    persistent = _PersistentChains(family, batches, len(theta), target)
    dimension, fisher = persistent.dimension, None
    settled: list[tuple[Tensor, _Gaps]] = []
    iteration = 0
    while iteration < iterations and len(settled) < _AVERAGED:
        iteration += 1
        moments = persistent.advance(family.mover(theta, persistent.chains[0], noise, kernel), noise)
        latest = moments.covariance / moments.chains
        fisher = latest if fisher is None else (fisher + latest) / 2
        old, (theta, strength) = theta, _newton_step(persistent, theta, moments, fisher, prior)
        divergence = float((theta - old) @ fisher @ (theta - old)) / 2
        # What the noise of the chains alone would make of that step, with room for chance.
        jitter = (len(theta) + 4 * len(theta) ** 0.5) / (_DRAWS * moments.chains) * 2
        quiet = divergence < jitter + _NEGLIGIBLE_STEP * dimension
        settled = [*settled, (theta, moments)] if quiet else []
        on_step()
    converged = len(settled) == _AVERAGED
    if converged:
        estimates = torch.stack([estimate for estimate, _ in settled])
        theta = estimates.mean(0) * (estimates.median(0).values != 0)  # Averaging would blur an L1 prior's zeros.
        moments = _total(part for _, part in settled)
        if widest_gap is not None and ((moments.gap / moments.chains).abs() > widest_gap).any():
            raise FitError("some chains ran far from the data, so exp(−θ·Φ) is no density: try another start")
    samples = persistent.samples if target is None else moments.chains
    if not persistent.covers_data:
        for _ in range(_CLOSING_PASSES):
            move = family.mover(theta, persistent.chains[0], noise, kernel)
            moments = _pass_over_data(family, batches, move, noise)
            samples, fisher = moments.chains, moments.covariance / moments.chains
            old, (theta, strength) = theta, _newton_step(persistent, theta, moments, fisher, prior)
            on_step()
            if (theta - old) @ fisher @ (theta - old) / 2 < 10 * _NEGLIGIBLE_STEP * dimension + jitter:
                break

    def invert(hessian: Tensor) -> Tensor:
        if prior is None or strength is None:
            return inverse(hessian, family.ridge)
        return persistent.all_samples * prior.response(persistent.all_samples * hessian, theta, strength)

    return Fit(theta, _covariance(moments, samples, invert), converged, iteration, strength)


def _covariance(moments: _Gaps, samples: int, invert: Callable[[Tensor], Tensor]) -> Tensor:
    """The sandwich, which holds for a wrong family too, where there are enough samples to measure it."""
    fisher = moments.covariance / moments.chains
    scatter = moments.gap_squares / moments.chains
    bread = invert(fisher + 1e-3 * scatter)
    # The gaps hold the noise of `_DRAWS` draws, of which only a share is left in the average over chains.
    surplus = fisher / _DRAWS * (1 - samples / moments.chains)
    if samples < _FEWEST_FOR_A_SPREAD:
        scatter = fisher * (1 + 1 / _DRAWS)
    values, vectors = torch.linalg.eigh(bread @ (scatter - surplus) @ bread / samples)
    return vectors * values.abs() @ vectors.T
