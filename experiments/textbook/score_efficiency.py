"""Score matching sees only slopes, so it loses the weights of two modes as the barrier between them grows.

The family is U = θ·(x⁴/4 − x²/2, a smooth step), with a true step of zero (Koehler, Heckett and Risteski, 2022).
"""

import numpy as np
import torch
from answers import show, start
from matplotlib.figure import Figure

import estimators
import samplers

COUNT = 2000


def features(x: torch.Tensor) -> torch.Tensor:
    return torch.stack([x**4 / 4 - x**2 / 2, (5 * x).erf()], 1)


arguments = start(__file__, __doc__)
random = np.random.default_rng(arguments.seed)
repeats = 4 if arguments.quick else 300
barriers = (0.5, 1, 2, 3, 4, 5)
ratios = {"score matching": [], "maximum likelihood": []}
for barrier in barriers:
    law = samplers.InverseTransform.from_energy(lambda x, b=barrier: 4 * b * features(x)[:, 0], (-5, 5))
    sets = law.sample(repeats * COUNT, random).reshape(repeats, COUNT)
    bound = estimators.cramer_rao(features, sets.ravel(), COUNT)[1, 1]
    fits = [
        (estimators.score_matching(features, x), estimators.maximum_likelihood(features, x, support=(-5, 5)))
        for x in sets
    ]
    for name, column in zip(ratios, zip(*fits, strict=True), strict=True):
        variance = np.var([fit.theta[1] for fit in column], ddof=1)
        show(f"barrier {barrier}, {name}: variance, and bound", variance, bound)
        ratios[name].append(variance / bound)
figure = Figure(layout="constrained")
axis = figure.subplots(subplot_kw={"xlabel": "barrier (nats)", "ylabel": "variance of the step / Cramér-Rao bound"})
axis.semilogy(barriers, np.transpose(list(ratios.values())), "o-", label=list(ratios))
axis.legend()
figure.savefig(arguments.out / "score_efficiency.png")
