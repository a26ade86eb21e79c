"""Maximum likelihood by moment matching: Newton steps on persistent chains.

The gradient of the log-likelihood is E_model Φ − E_data Φ, and its Hessian is −Cov_model Φ. Each
sample has chains of its own, which share its context and start from it.
"""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from estimators.family import Batch, Family, Move
from estimators.fit import Fit, FitError, inverse, nearest_allowed
from estimators.problem import as_problem
from estimators.score import score_statistics
from samplers import ConvergenceWarning, Kernel
from samplers.noise import Noise, Seed
from samplers.progress import progress_bar

_PERSISTENT_VALUES = 2**19  # Samples beyond this many values get chains only in the closing passes.
_FEWEST_VALUES = 2**15  # Smaller data sets are given several chains a sample.
_CHAINS_PER_FEATURE = 1
_DRAWS = 3  # From each chain, at each θ.
_AVERAGED = 4  # Settled iterations that the answer averages.
_CLOSING_PASSES = 3
MOST_ITERATIONS = 60
_LARGEST_STEP = 0.02  # Kullback-Leibler divergence between successive models, a coordinate.
_NEGLIGIBLE_STEP = 1e-5  # In the same unit.


class _Moments(NamedTuple):
    """Sums over chains of the gap Φ(draws) − Φ(sample), of its square, and of the covariance of Φ."""

    chains: int
    gap: Tensor
    gap_squares: Tensor
    covariance: Tensor


def _total(parts: Any) -> _Moments:
    return _Moments(*map(sum, zip(*parts, strict=True)))  # type: ignore[arg-type]


def _draw(family: Family, move: Move, chains: Batch, observed: Tensor, noise: Noise) -> tuple[Batch, _Moments]:
    draws = []
    for _ in range(_DRAWS):
        chains = chains._replace(x=move(chains, noise))
        draws.append(family.features(*chains).double())
    values = torch.stack(draws)
    gap = values.mean(0) - observed
    # Without a context the chains share one law, and pooling them is right even where they mix slowly.
    pooled = chains.context is None and len(gap) > 1
    spread = (values - values.mean(1 if pooled else 0, keepdim=True)).flatten(0, 1)
    freedom = _DRAWS * (1 - 1 / len(gap)) if pooled else _DRAWS - 1
    return chains, _Moments(len(gap), gap.sum(0), gap.T @ gap, spread.T @ spread / freedom)


class _PersistentChains:
    """Chains for batches spread evenly through the data, up to a bound on memory."""

    def __init__(self, family: Family, batches: Sequence[Batch], features: int) -> None:
        first, fewest = batches[0].x, _CHAINS_PER_FEATURE * features
        kept = min(len(batches), max(_PERSISTENT_VALUES // first.numel(), -(-fewest // len(first))))
        samples = [batches[index] for index in np.linspace(0, len(batches) - 1, kept).astype(int)]
        self.family, self.covers_data = family, kept == len(batches)
        self.samples, self.dimension = sum(len(batch.x) for batch in samples), samples[0].x[0].numel()
        wanted = max(fewest, _FEWEST_VALUES // max(self.dimension, 8))
        copies = -(-wanted // self.samples)
        self.chains: list[Batch] = []
        for batch in samples:
            rows = torch.arange(len(batch.x)).repeat(copies)
            self.chains += map(batch.rows, rows.tensor_split(min(copies, 2 + batch.x.numel() * copies // 2**17)))
        self.observed = [family.features(*chains).double() for chains in self.chains]

    def advance(self, move: Move, noise: Noise) -> _Moments:
        jobs = list(zip(self.chains, self.observed, noise.spawn(len(self.chains)), strict=True))
        results = list(self.family.map(lambda job: _draw(self.family, move, *job), jobs))
        self.chains = [chains for chains, _ in results]
        moments = _total(moments for _, moments in results)
        if moments.gap_squares.trace() <= 1e-4 * moments.covariance.trace():
            raise FitError("the chains do not move, so exp(−θ·Φ) may be no density: try another start or kernel")
        return moments


def _pass_over_data(family: Family, batches: Sequence[Batch], move: Move, noise: Noise) -> _Moments:
    streams = noise.spawn(len(batches))

    def visit(index: int) -> _Moments:
        batch = batches[index]
        return _draw(family, move, batch, family.features(*batch).double(), streams[index])[1]

    return _total(family.map(visit, range(len(batches))))


def _newton_step(family: Family, theta: Tensor, moments: _Moments, fisher: Tensor, dimension: int) -> Tensor:
    """The Newton step, damped for features that the chains seldom reach and cut to a trusted length."""
    gap = moments.gap / moments.chains
    if not (gap.isfinite().all() and fisher.isfinite().all()):
        raise FitError("the chains ran off to infinity, so exp(−θ·Φ) is no density: add a confining feature")
    scatter = moments.gap_squares / moments.chains - gap.outer(gap)
    hessian = fisher + 0.05 * scatter
    covariance = inverse(hessian, family.ridge)
    step = nearest_allowed(family, theta + covariance @ gap, covariance) - theta
    return step * min(1.0, (2 * _LARGEST_STEP * max(dimension, 16) / float(step @ hessian @ step + 1e-300)) ** 0.5)


def maximum_likelihood(
    features: Family | Callable[..., Tensor],
    data: Any,
    context: Any = None,
    *,
    start: Any = None,
    kernel: Kernel | None = None,
    iterations: int = MOST_ITERATIONS,
    seed: Seed = None,
    progress: bool | None = None,
) -> Fit:
    """Find the θ whose model matches the mean of Φ on the data.

    Arguments are as in `score_matching`, whose answer is the default `start`. The chains use
    self-tuning HMC unless given a `kernel`. The errors include the noise of the chains. A fit that
    has not settled after `iterations` steps has `converged=False` and gives a warning.
    """
    if iterations < 1:
        raise ValueError(f"iterations must be at least 1, not {iterations}")
    family, batches = as_problem(features, data, context)
    if start is None:
        start = score_statistics(family, batches).solve(family).theta
        if not start.any():
            raise FitError("every feature has a zero Laplacian, so score matching gives no start: pass start=")
    theta = torch.as_tensor(start, dtype=torch.float64, device=batches[0].x.device)
    with torch.no_grad(), progress_bar(None, "matching moments", progress) as bar:
        fit = match_moments(family, batches, theta, Noise(seed), kernel, iterations, bar.update)
    if not fit.converged:
        message = f"the moments were not matched after {fit.iterations} iterations, so θ is not the maximum"
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return fit.like(data)


def match_moments(
    family: Family,
    batches: Sequence[Batch],
    theta: Tensor,
    noise: Noise,
    kernel: Kernel | None = None,
    iterations: int = MOST_ITERATIONS,
    on_step: Callable[[], object] = lambda: None,
) -> Fit:
    """The iteration behind `maximum_likelihood`, which reports through `Fit.converged` alone."""
    persistent = _PersistentChains(family, batches, len(theta))
    dimension, fisher = persistent.dimension, None
    settled: list[tuple[Tensor, _Moments]] = []
    iteration = 0
    while iteration < iterations and len(settled) < _AVERAGED:
        iteration += 1
        moments = persistent.advance(family.mover(theta, persistent.chains[0], noise, kernel), noise)
        latest = moments.covariance / moments.chains
        fisher = latest if fisher is None else (fisher + latest) / 2
        old, theta = theta, theta + _newton_step(family, theta, moments, fisher, dimension)
        divergence = float((theta - old) @ fisher @ (theta - old)) / 2
        # What the noise of the chains alone would make of that step, with room for chance.
        jitter = (len(theta) + 4 * len(theta) ** 0.5) / (_DRAWS * moments.chains) * 2
        quiet = divergence < jitter + _NEGLIGIBLE_STEP * dimension
        settled = [*settled, (theta, moments)] if quiet else []
        on_step()
    converged = len(settled) == _AVERAGED
    if converged:
        theta = torch.stack([estimate for estimate, _ in settled]).mean(0)
        moments = _total(part for _, part in settled)
    samples = persistent.samples
    if not persistent.covers_data:
        for _ in range(_CLOSING_PASSES):
            move = family.mover(theta, persistent.chains[0], noise, kernel)
            moments = _pass_over_data(family, batches, move, noise)
            samples, fisher = moments.chains, moments.covariance / moments.chains
            old, theta = theta, theta + _newton_step(family, theta, moments, fisher, dimension)
            on_step()
            if (theta - old) @ fisher @ (theta - old) / 2 < 10 * _NEGLIGIBLE_STEP * dimension + jitter:
                break
    return Fit(theta, _covariance(moments, samples, family.ridge), converged, iteration)


def _covariance(moments: _Moments, samples: int, ridge: float) -> Tensor:
    """The sandwich, which holds for a wrong family too, where there are enough samples to measure it."""
    fisher = moments.covariance / moments.chains
    scatter = moments.gap_squares / moments.chains
    bread = inverse(fisher + 1e-3 * scatter, ridge)
    # The gaps hold the noise of `_DRAWS` draws, of which only a share is left in the average over chains.
    surplus = fisher / _DRAWS * (1 - samples / moments.chains)
    if samples < 16:
        scatter = fisher * (1 + 1 / _DRAWS)
    values, vectors = torch.linalg.eigh(bread @ (scatter - surplus) @ bread / samples)
    return vectors * values.abs() @ vectors.T
