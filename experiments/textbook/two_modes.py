"""Chains started in the lighter of two modes: which kernels find that it holds 30% of the mass?"""

import warnings

import numpy as np
import scipy.special
from answers import show, start
from matplotlib.figure import Figure

import samplers

KERNELS = samplers.RandomWalk(), samplers.MALA(), samplers.HMC(), samplers.NUTS(), samplers.Tempering()

arguments = start(__file__, __doc__)
warnings.simplefilter("ignore", samplers.ConvergenceWarning)
figure, draws = Figure(figsize=(13, 8), layout="constrained"), 20 if arguments.quick else 2000
for column, distance in zip(figure.subplots(len(KERNELS), 2, sharex=True).T, (4, 16), strict=True):
    target = samplers.GaussianMixture([0.3, 0.7], [[-distance / 2, 0], [distance / 2, 0]])
    exact = target.weights @ scipy.special.ndtr(-target.means[:, 0])
    for axis, kernel in zip(column, KERNELS, strict=True):
        chains = samplers.sample(
            target, np.tile(target.means[0], (16, 1)), draws, draws // 4 + 20, kernel=kernel, seed=arguments.seed
        )
        left = (chains.draws[..., 0] < 0).mean(1)
        label = f"{type(kernel).__name__}, modes {distance} apart"
        show(f"{label}: share on the left", left.mean(), exact, left.std() / len(left) ** 0.5)
        axis.plot(chains.draws[0, :500, 0], linewidth=0.6)
        axis.set(title=label, ylim=(-distance / 2 - 4, distance / 2 + 4))
figure.savefig(arguments.out / "two_modes.png")
