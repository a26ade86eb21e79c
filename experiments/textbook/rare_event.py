"""P(Z > 20) for a standard normal Z: plain Monte Carlo never sees it, and an exponential tilt does."""

import math

import scipy.stats
import torch
from answers import show, start

import samplers


def normal(z: torch.Tensor) -> torch.Tensor:
    return z**2 / 2 + math.log(2 * math.pi) / 2


arguments = start(__file__, __doc__)
count, exact = 10_000 if arguments.quick else 2_000_000, scipy.stats.norm.sf(20)
law = samplers.InverseTransform.from_energy(normal)
show("plain Monte Carlo", (law.sample(count, arguments.seed) > 20).mean(), exact)
tail = samplers.importance(
    lambda z: torch.where(z > 20, normal(z), torch.inf), law.tilted(20), count, seed=arguments.seed
)
probability = math.exp(tail.log_z.value)
show(
    f"tilted to the mean 20 (weights worth {tail.ess:,.0f} draws)", probability, exact, probability * tail.log_z.stderr
)
