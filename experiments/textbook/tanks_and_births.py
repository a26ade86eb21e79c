"""Two posteriors under a flat prior: how many tanks there are, and whether Paris has more girls than boys (Laplace)."""

import math

import numpy as np
import scipy.special
import torch
from answers import show, start

import samplers

SEEN, LARGEST, GIRLS, BOYS = 5, 60, 241_945, 251_527

arguments = start(__file__, __doc__)
tanks = np.arange(LARGEST, 10**6)
posterior = 1 / scipy.special.comb(tanks, SEEN)
show("tanks: posterior mean", np.average(tanks, weights=posterior), (LARGEST - 1) * (SEEN - 1) / (SEEN - 2))


def surprise(rate: torch.Tensor) -> torch.Tensor:
    return -GIRLS * rate.log() - BOYS * (-rate).log1p()


whole, above = (samplers.InverseTransform.from_energy(surprise, (low, 1)) for low in (0, 0.5))
a, b = GIRLS + 1, BOYS + 1
show("births: posterior deviation", whole.sample(10**6, arguments.seed).std(), math.sqrt(a * b / (a + b + 1)) / (a + b))
show("births: P(rate of girls > ½)", math.exp(above.log_z - whole.log_z), scipy.special.betaincc(a, b, 0.5))
