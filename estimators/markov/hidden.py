"""Hidden Markov models of sequences."""

import warnings
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.vq import kmeans2

from estimators.fit import FitError
from estimators.markov.emissions import Categorical, Gaussian, as_symbols
from estimators.markov.forest import Forest, HiddenForest
from estimators.markov.sequences import MOST_SYMBOLS, Sequences
from estimators.repeats import varies
from samplers import ConvergenceWarning, MarkovChain
from samplers.finite import as_stochastic
from samplers.runtime.noise import Seed
from samplers.runtime.progress import progress_bar

_VARIANCE_FLOOR = 1e-6  # Of the data's variance.
_STARTS, _TRIAL_STEPS = 4, 8
_CLUSTERED_STEPS = 5000
_BOOTSTRAPS = 50


@dataclass(frozen=True)
class HiddenMarkov:
    """The law of the first state (states,), the `transitions` (states, states), and the `emissions`.

    Sequences are one of shape (steps,), a stack (sequences, steps[, features]), or a list of any lengths.
    """

    initial: NDArray
    transitions: NDArray
    emissions: Gaussian | Categorical

    def __post_init__(self) -> None:
        object.__setattr__(self, "initial", as_stochastic(self.initial, "the initial law", "states"))
        object.__setattr__(self, "transitions", MarkovChain(self.transitions).matrix)
        if not len(self.initial) == len(self.transitions) == len(self.emissions):
            raise ValueError("the initial law, the transitions and the emissions must have the same number of states")

    @property
    def _forest(self) -> HiddenForest:
        return HiddenForest(self.initial, self.transitions[None], self.emissions)

    def _read(self, sequences: Any) -> tuple[Sequences, Forest, NDArray]:
        data = Sequences(sequences)
        return data, data.forest, self.emissions.checked(data.observations)

    def log_likelihood(self, sequences: Any) -> float:
        """Of all the sequences together: −inf if any is impossible."""
        return self._forest.infer(*self._read(sequences)[1:], lambda _, posteriors: posteriors[0])[0].log_likelihood

    def posteriors(self, sequences: Any) -> Any:
        """The probability of each state at each step, on a new last axis, given the whole sequence."""
        data, *observed = self._read(sequences)
        return data.restore(self._forest.posteriors(*observed))  # type: ignore[arg-type]

    def viterbi(self, sequences: Any) -> tuple[Any, float]:
        """The most probable path of states, and log p(path, sequences)."""
        data, *observed = self._read(sequences)
        path, log_probability = self._forest.most_probable(*observed)  # type: ignore[arg-type]
        return data.restore(path), log_probability

    def sample(self, count: int, steps: int, seed: Seed = None) -> tuple[NDArray, NDArray]:
        """Observations (count, steps[, features]), and their states (count, steps)."""
        random = np.random.default_rng(seed)
        states = MarkovChain(self.transitions).simulate(
            random.choice(len(self.initial), count, p=self.initial), steps - 1, random
        )
        return self.emissions.sample(states, random), states


@dataclass(frozen=True)
class HiddenMarkovFit:
    """The `model`, and the `log_likelihoods` before each step of EM, which never fall."""

    model: HiddenMarkov
    log_likelihoods: NDArray
    converged: bool
    _lengths: NDArray = field(repr=False)

    @cached_property
    def stderr(self) -> dict[str, NDArray]:
        """Standard errors by the name of the parameter, from refitting 50 data sets that the model simulates."""
        random, forest, refits = np.random.default_rng(0), Forest.of_chains(np.sort(self._lengths)), []
        for _ in range(_BOOTSTRAPS):
            parts = (
                self.model.sample(*pair, random)[0]
                for pair in zip(*np.unique(self._lengths, return_counts=True)[::-1], strict=True)
            )
            observations = np.concatenate([part.reshape(-1, *part.shape[2:]) for part in parts])
            refit = _maximise(self.model._forest, forest, observations, 100, 1e-7)[0]
            refits.append({"initial": refit.initial, "transitions": refit.transitions[0], **vars(refit.emissions)})
        return {name: np.std([refit[name] for refit in refits], 0, ddof=1) for name in refits[0] if name != "floor"}


def _maximise(
    model: HiddenForest,
    forest: Forest,
    observations: NDArray,
    iterations: int,
    tolerance: float,
    progress: bool | None = False,
) -> tuple[HiddenForest, list[float], bool]:
    history: list[float] = []
    with progress_bar(iterations, "EM", progress) as bar:
        for _ in range(iterations):
            model, log_likelihood = model.improved(forest, observations)
            history.append(log_likelihood)
            if len(history) > 1 and abs(history[-1] - history[-2]) < tolerance * len(observations):
                return model, history, True
            bar.update()
    return model, history, False


def fit_hidden_markov(
    sequences: Any,
    states: int | HiddenMarkov,
    emissions: str = "gaussian",
    *,
    iterations: int = 1000,
    tolerance: float = 1e-7,
    seed: Seed = None,
    progress: bool | None = None,
) -> HiddenMarkovFit:
    """Maximise the likelihood by EM, until a step gains less than `tolerance` nats an observation.

    `states` is a model to start from, or a number. With a number, `emissions` is "gaussian" or "categorical", and the
    best of four short runs from random starts goes on. EM finds a local maximum.
    """
    data, random = Sequences(sequences), np.random.default_rng(seed)
    if iterations < 1:
        raise ValueError(f"iterations must be at least 1, not {iterations}")
    starts = (
        [states]
        if isinstance(states, HiddenMarkov)
        else [_guess(data, states, emissions, random) for _ in range(_STARTS)]
    )
    observed, start = (data.forest, starts[0].emissions.checked(data.observations)), starts[0]._forest
    if len(starts) > 1:
        start = max((_maximise(s._forest, *observed, _TRIAL_STEPS, 0) for s in starts), key=lambda trial: trial[1][-1])[
            0
        ]
    (initial, transitions, law), history, converged = _maximise(start, *observed, iterations, tolerance, progress)
    if not converged and tolerance:
        warnings.warn(f"EM had not settled after {iterations} iterations", ConvergenceWarning, stacklevel=2)
    return HiddenMarkovFit(HiddenMarkov(initial, transitions[0], law), np.array(history), converged, data.lengths)  # type: ignore[arg-type]


def _guess(data: Sequences, states: int, kind: str, random: np.random.Generator) -> HiddenMarkov:
    if states < 1 or kind not in ("gaussian", "categorical"):
        raise ValueError(f"need states ≥ 1 and emissions 'gaussian' or 'categorical', not {states} and {kind!r}")
    x, uniform = data.observations, np.full(states, 1 / states)
    transitions = (np.eye(states) + random.dirichlet(np.full(states, 5.0), states)) / 2
    if kind == "categorical":
        counts = np.bincount(as_symbols(x, MOST_SYMBOLS))
        weights = counts * random.exponential(size=(states, len(counts)))
        return HiddenMarkov(uniform, transitions, Categorical(weights / weights.sum(1, keepdims=True)))
    scale = x.std(0)
    if not varies(x).all():
        raise FitError("a feature is constant, so it has no Gaussian law: leave it out")
    # Jitter lets data with few distinct values fill every cluster.
    points = random.normal(x[random.integers(len(x), size=_CLUSTERED_STEPS)] / scale, 0.01)
    with warnings.catch_warnings(action="ignore"):
        centres = kmeans2(points, states, minit="++", seed=random)[0] * scale
    return HiddenMarkov(
        uniform, transitions, Gaussian(centres, np.tile(scale**2 / states, (states, 1)), _VARIANCE_FLOOR * scale**2)
    )
