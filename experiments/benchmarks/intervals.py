"""How often the default sampler's 95% interval for a mean misses the exact answer without a warning."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from timing import table
from torch.distributions import constraints

import samplers
from samplers.runtime.threads import serial_torch

REPEATS = 200
SCALES = torch.logspace(-3, 3, 10)
PRECISION = torch.linalg.inv(0.99 + 0.01 * torch.eye(10))


class Target(NamedTuple):
    """An energy, the exact mean of its first coordinate, and how to draw starts (chain, dimension)."""

    energy: Callable
    mean: float
    start: Callable
    support: object = None


def within(low: float, high: float, dimension: int, chains: int = 4) -> Callable:
    return lambda random: random.uniform(low, high, (chains, dimension)).astype(np.float32)


def funnel(width: float) -> Callable:
    """v ~ N(0, width²), and nine coordinates of variance exp(v)."""
    return lambda x: x[:, 0] ** 2 / (2 * width**2) + (x[:, 1:] ** 2).sum(1) / 2 * (-x[:, 0]).exp() + 4.5 * x[:, 0]


def two_modes(distance: float) -> Callable:
    """Unit Gaussians with a weight of 0.7 at +distance along the first axis, and of 0.3 at −distance."""
    return lambda x: (x**2).sum(1) / 2 - torch.logaddexp(distance * x[:, 0] + np.log(7 / 3), -distance * x[:, 0])


def walled(inside: Callable, energy: Callable) -> Callable:
    return lambda x: torch.where(inside(x), energy(x), torch.inf)


TARGETS = {
    "10-D Gaussian": Target(lambda x: (x**2).sum(1) / 2, 0, within(-2, 2, 10)),
    "deviations from 0.001 to 1,000": Target(lambda x: ((x / SCALES) ** 2).sum(1) / 2, 0, within(-2, 2, 10)),
    "correlations of 0.99": Target(lambda x: (x @ PRECISION * x).sum(1) / 2, 0, within(-2, 2, 10)),
    "Student's t, 3 degrees": Target(lambda x: 2 * (x**2 / 3).log1p().sum(1), 0, within(-2, 2, 3)),
    "exponential, +inf below 0": Target(walled(lambda x: (x > 0).all(1), lambda x: x.sum(1)), 1, within(0.1, 2, 3)),
    "Gaussian, +inf unless x₀ > x₁": Target(
        walled(lambda x: x[:, 0] > x[:, 1], lambda x: (x**2).sum(1) / 2), np.pi**-0.5, within((0, -2), (2, 0), 2)
    ),
    "Dirichlet(2, 3, 4), with `support=`": Target(
        lambda x: -x.log() @ torch.tensor([1.0, 2, 3]),
        2 / 9,
        lambda random: random.dirichlet(np.ones(3), 4).astype(np.float32),
        constraints.simplex,
    ),
    "10-D funnel, v ~ N(0, 1.5²)": Target(funnel(1.5), 0, within(-2, 2, 10)),
    "two modes, 5 deviations apart": Target(two_modes(2.5), 1, within(-2, 2, 2)),
    "two modes, 12 apart; 8 chains": Target(two_modes(6), 2.4, within(-2, 2, 2, chains=8)),
}


def outcome(target: Target, random: np.random.Generator) -> tuple[bool, bool]:
    """Whether the interval missed, and whether the run warned."""
    with warnings.catch_warnings(record=True, action="always", category=samplers.ConvergenceWarning) as caught:
        chains = samplers.sample(target.energy, target.start(random), support=target.support, seed=random)
    return abs(chains.mean[0] - target.mean) > 1.96 * chains.stderr[0], bool(caught)


def row(name: str, seed: int, repeats: int = REPEATS) -> list[str]:
    with serial_torch():
        outcomes = [outcome(TARGETS[name], np.random.default_rng([seed, repeat])) for repeat in range(repeats)]
    missed, warned = np.transpose(outcomes)
    return [name, *(f"{share.mean():.1%}" for share in (missed & ~warned, missed, warned))]


def run(seed: int) -> str:
    header = ["target", "missed in silence", "missed", "warned"]
    return table(f"95% intervals for a mean, in {REPEATS} repeats", header, [row(name, seed) for name in TARGETS])
