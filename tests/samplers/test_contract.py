"""Every kernel must leave exact targets as they are, and the same check must catch kernels that do not."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import pytest
import torch

import samplers
from samplers import (
    HMC,
    MALA,
    NUTS,
    Gibbs,
    KineticLangevin,
    Langevin,
    MetropolisHastings,
    RandomWalk,
    SpinFlip,
    Tempering,
)
from samplers.kernels.base import metropolis

CHAINS = 4000
RANDOM = np.random.default_rng(0)
MIXTURE = samplers.GaussianMixture([0.3, 0.7], [[-1, 0.5], [1, 0]], [0.6, 1])
COUPLINGS = np.triu(RANDOM.normal(0, 0.6, (5, 5)), 1)
FIELD = samplers.BinaryField(COUPLINGS + COUPLINGS.T, RANDOM.normal(0, 0.4, 5))
STATES = np.array(list(product([-1.0, 1.0], repeat=5)))
LAW = (-FIELD(torch.from_numpy(STATES))).softmax(0).numpy()
TARGETS = {
    "mixture": (MIXTURE, MIXTURE.sample),
    "log-gamma": (lambda x: (x.exp() - 3 * x).sum(1), lambda n, random: np.log(random.gamma(3, size=(n, 2)))),
    "spins": (FIELD, lambda n, random: STATES[random.choice(32, n, p=LAW)]),
}


def errors_off(kernel, target):
    """Chains start off the target, and end this many standard errors from it in their worst moment."""
    (energy, draw), random = TARGETS[target], np.random.default_rng(1)
    last = samplers.sample(energy, np.abs(draw(CHAINS, random)), 1, 80, kernel=kernel, thin=70, seed=0).draws[:, 0]
    got, exact = (np.c_[x, x * np.roll(x, 1, 1), np.abs(x - 0.3), x > 1.5] for x in (last, draw(100 * CHAINS, random)))
    return np.max(np.abs(got.mean(0) - exact.mean(0)) / (exact.std(0) + 1e-12)) * CHAINS**0.5


def shift(x, generator):
    return x + 0.5 + torch.randn(x.shape, generator=generator, dtype=x.dtype)


def flip(x, generator):
    return torch.where(torch.rand(x.shape, generator=generator) < 0.3, -x, x)


@dataclass(frozen=True, kw_only=True)
class UncorrectedMALA(MALA):
    """Tests a Langevin proposal as if it were symmetric."""

    def step(self, energy, state, noise):
        x = state.position - self.size * state.slope + (2 * self.size) ** 0.5 * noise.normal(state.position)
        return metropolis(state, self.start(energy, x), 0.0, noise)


SMOOTH = (
    HMC(),
    HMC(step_size=0.5),
    NUTS(step_size=0.5, depth=4),
    MALA(),
    RandomWalk(),
    Langevin(step_size=0.03),
    KineticLangevin(step_size=0.15),
    MetropolisHastings(shift, lambda y, x: -((y - x - 0.5) ** 2).sum(1) / 2),
    Tempering(MALA(), 4, 3),
)
DISCRETE = Gibbs(), SpinFlip(), MetropolisHastings(flip), Tempering(hottest=5, rungs=3)
CASES = [*product(SMOOTH, ("mixture", "log-gamma")), *product(DISCRETE, ["spins"])]


@pytest.mark.filterwarnings("ignore::samplers.ConvergenceWarning")
@pytest.mark.parametrize(
    ("kernel", "target"), CASES, ids=lambda case: case if isinstance(case, str) else type(case).__name__
)
def test_a_kernel_reaches_the_exact_law(kernel, target):
    assert errors_off(kernel, target) < 4


@pytest.mark.parametrize("kernel", [UncorrectedMALA(step_size=0.3), Langevin(step_size=0.2), MetropolisHastings(shift)])
def test_a_wrong_kernel_fails_the_same_check(kernel):
    assert errors_off(kernel, "log-gamma") > 6


def test_tempering_finds_the_weights_of_distant_modes():
    target = samplers.GaussianMixture([0.2, 0.8], [[-10, 0], [10, 0]], [1, 0.5])
    chains = samplers.sample(target, np.tile([-10.0, 0], (32, 1)), 500, kernel=Tempering(), seed=0)
    assert (chains.draws[..., 0] < 0).mean() == pytest.approx(0.2, abs=0.03)
    assert chains.swaps.min() > 0.3


@pytest.mark.parametrize("kernel", [HMC(), NUTS(depth=6)], ids=["HMC", "NUTS"])
def test_a_funnel_is_reported_by_its_divergences(kernel):
    def funnel(x):
        return x[:, 0] ** 2 / 18 + (x[:, 1:] ** 2).sum(1) / 2 * (-x[:, 0]).exp() + 2 * x[:, 0]

    with pytest.warns(samplers.ConvergenceWarning):
        assert samplers.sample(funnel, torch.zeros(16, 5), 100, 100, kernel=kernel, seed=0).divergences.sum() > 0


def test_trajectories_lengthen_for_a_slow_direction_that_no_diagonal_can_fix():
    def energy(x):  # Unit variance, and 900 along the diagonal.
        return ((x**2).sum(1) - (1 - 1 / 900) * x.sum(1) ** 2 / x.shape[1]) / 2

    chains = samplers.sample(energy, torch.zeros(8, 300), 100, observe=lambda x: x.sum(1) / 300**0.5, seed=0)
    assert chains.ess > 200
    assert chains.std == pytest.approx(30, rel=0.15)
