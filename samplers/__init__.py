"""Monte Carlo in torch: batched Markov chains on any energy, direct methods, and diffusion from any score."""

from samplers.annealing import annealed_importance
from samplers.chains import Chains, load
from samplers.complaints import ConvergenceWarning
from samplers.diagnostics import effective_sample_size, r_hat
from samplers.diffusion import (
    annealed_langevin,
    conditional_sde,
    diffuse,
    diffusion_times,
    probability_flow,
    reverse_sde,
    tweedie,
)
from samplers.direct import Estimate, Weighted, importance, integrate, rejection
from samplers.energy import Energy
from samplers.finite import MarkovChain
from samplers.kernels.base import DivergenceError, Kernel
from samplers.kernels.hmc import HMC
from samplers.kernels.kinetic import KineticLangevin
from samplers.kernels.langevin import MALA, Langevin
from samplers.kernels.metropolis import MetropolisHastings, RandomWalk
from samplers.kernels.nuts import NUTS
from samplers.kernels.spins import BinaryField, Gibbs, SpinFlip
from samplers.kernels.tempering import Tempering
from samplers.mixture import GaussianMixture
from samplers.proposals import InverseTransform
from samplers.run import resume, sample
from samplers.runtime.files import FileError

__all__ = [
    "HMC",
    "MALA",
    "NUTS",
    "BinaryField",
    "Chains",
    "ConvergenceWarning",
    "DivergenceError",
    "Energy",
    "Estimate",
    "FileError",
    "GaussianMixture",
    "Gibbs",
    "InverseTransform",
    "Kernel",
    "KineticLangevin",
    "Langevin",
    "MarkovChain",
    "MetropolisHastings",
    "RandomWalk",
    "SpinFlip",
    "Tempering",
    "Weighted",
    "annealed_importance",
    "annealed_langevin",
    "conditional_sde",
    "diffuse",
    "diffusion_times",
    "effective_sample_size",
    "importance",
    "integrate",
    "load",
    "probability_flow",
    "r_hat",
    "rejection",
    "resume",
    "reverse_sde",
    "sample",
    "tweedie",
]
