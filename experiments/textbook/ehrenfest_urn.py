"""The Ehrenfest urn: a ball chosen at random changes sides. It is reversible, yet almost never returns to one side."""

import math

import numpy as np
from answers import show, start

import samplers

BALLS = 100

arguments = start(__file__, __doc__)
leaving = np.arange(1, BALLS + 1) / BALLS
urn = samplers.MarkovChain(np.diag(leaving, -1) + np.diag(leaving[::-1], 1))
print(f"irreducible: {urn.irreducible}; reversible: {urn.reversible}")
show("period", urn.period, 2)
show("probability of an even split", urn.invariant[BALLS // 2], math.comb(BALLS, BALLS // 2) / 2**BALLS)
show("steps to return to an empty urn", urn.return_times[0], 2.0**BALLS)
show(
    "spectral gap if half of the steps are skipped",
    samplers.MarkovChain((urn.matrix + np.eye(BALLS + 1)) / 2).spectral_gap,
    1 / BALLS,
)
left = urn.simulate(np.zeros(100 if arguments.quick else 100_000, int), 50, arguments.seed)[:, -1]
show(
    "balls after 50 steps from empty",
    left.mean(),
    BALLS / 2 * (1 - (1 - 2 / BALLS) ** 50),
    left.std() / len(left) ** 0.5,
)
