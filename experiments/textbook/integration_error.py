"""A grid, Monte Carlo and quasi-Monte Carlo on ∫ Π (π/2)·sin(πx) = 1, with as many points in every dimension."""

import numpy as np
import torch
from answers import show, start
from matplotlib.figure import Figure

import samplers


def bump(x: torch.Tensor) -> torch.Tensor:
    return (torch.pi / 2 * (torch.pi * x).sin()).prod(1)


arguments = start(__file__, __doc__)
count, dimensions = 2**8 if arguments.quick else 2**18, (1, 2, 3, 6, 9, 18)
errors = {"midpoint grid": [], "random": [], "sobol": []}
for dimension in dimensions:
    side = round(count ** (1 / dimension))
    # The integrand is a product, so the grid's sum is a power of the sum along one axis.
    grid = float(bump((torch.arange(side, dtype=torch.float64)[:, None] + 0.5) / side).mean()) ** dimension
    show(f"dimension {dimension}, midpoint grid", grid, 1)
    errors["midpoint grid"].append(abs(grid - 1))
    for method in ("random", "sobol"):
        value, stderr = samplers.integrate(bump, np.zeros(dimension), 1, count, method, seed=arguments.seed)
        show(f"dimension {dimension}, {method}", value, 1, stderr)
        errors[method].append(stderr)
figure = Figure(layout="constrained")
axis = figure.subplots(subplot_kw={"xlabel": "dimension", "ylabel": f"error with {count:,} points"})
axis.semilogy(dimensions, np.transpose(list(errors.values())), "o-", label=list(errors))
axis.legend()
figure.savefig(arguments.out / "integration_error.png")
