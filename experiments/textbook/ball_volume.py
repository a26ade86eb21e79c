"""π, and the volume of the unit ball, from the share of a cube's points that fall inside it."""

import math

from answers import show, start

import samplers

arguments = start(__file__, __doc__)
count = 2**10 if arguments.quick else 2**20
for dimension in (2, 5, 10):
    exact = math.pi ** (dimension / 2) / math.gamma(dimension / 2 + 1)
    for method in ("random", "sobol"):
        volume = samplers.integrate(
            lambda x: x.norm(dim=1) < 1, [-1] * dimension, 1, count, method, seed=arguments.seed
        )
        show(
            f"{'π' if dimension == 2 else f'ball in {dimension} dimensions'}, {method}",
            volume.value,
            exact,
            volume.stderr,
        )
