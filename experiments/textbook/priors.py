"""A coin under conjugate and Jeffreys priors; and how L2 and L1 priors shrink an observation with unit noise."""

import numpy as np
import torch
from answers import show, start

import estimators
import samplers

HEADS, TAILS, STRENGTH = 1, 7, 1.5

arguments = start(__file__, __doc__)
for name, (a, b) in {"flat": (1, 1), "Beta(5, 5)": (5, 5), "Jeffreys": (0.5, 0.5)}.items():
    law = samplers.InverseTransform.from_energy(
        lambda p, a=a, b=b: (1 - HEADS - a) * p.log() + (1 - TAILS - b) * (1 - p).log(), (0, 1)
    )
    show(f"coin, {name} prior: posterior mean", law.masses @ law.centres, (HEADS + a) / (HEADS + TAILS + a + b))
flips = np.random.default_rng(arguments.seed).random((100_000, 1)) < 0.2
information = estimators.fisher_information(lambda heads: heads / 0.2 - (1 - heads) / 0.8, flips)
show("Fisher information at p = 0.2, whose root is Jeffreys' prior", information[0, 0], 1 / 0.16)
for y in (0.5, -1.0, 3.0):
    problem = torch.eye(1), torch.tensor([y]), STRENGTH
    show(f"L2 estimate from y = {y}", estimators.L2().solve(*problem).item(), y / (1 + STRENGTH))
    show(f"L1 estimate from y = {y}", estimators.L1().solve(*problem).item(), y - np.clip(y, -STRENGTH, STRENGTH))
