"""Batched Markov chains on any energy, in torch."""

from samplers.diagnostics import effective_sample_size, r_hat
from samplers.energy import Energy
from samplers.kernels.base import DivergenceError, Kernel
from samplers.kernels.hmc import HMC
from samplers.kernels.kinetic import KineticLangevin
from samplers.kernels.langevin import MALA, Langevin
from samplers.kernels.metropolis import MetropolisHastings, RandomWalk
from samplers.run import Chains, ConvergenceWarning, sample

__all__ = [
    "HMC",
    "MALA",
    "Chains",
    "ConvergenceWarning",
    "DivergenceError",
    "Energy",
    "Kernel",
    "KineticLangevin",
    "Langevin",
    "MetropolisHastings",
    "RandomWalk",
    "effective_sample_size",
    "r_hat",
    "sample",
]
