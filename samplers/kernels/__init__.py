"""Markov kernels, one algorithm a file."""

from samplers.kernels.hmc import HMC
from samplers.kernels.kinetic import KineticLangevin
from samplers.kernels.langevin import MALA, Langevin
from samplers.kernels.metropolis import RandomWalk
from samplers.kernels.nuts import NUTS
from samplers.kernels.spins import Gibbs, SpinFlip
from samplers.kernels.tempering import Tempering

# The kernels whose settings are all numbers, so that a file can hold them.
STORABLE = HMC, NUTS, MALA, Langevin, KineticLangevin, RandomWalk, Gibbs, SpinFlip, Tempering
