"""Uniform numbers from the dyadic map 2x mod 1, and from the logistic map 4x(1 − x) by its distribution function."""

import numpy as np
from answers import show, start
from matplotlib.figure import Figure

import samplers

arguments = start(__file__, __doc__)
random, count = np.random.default_rng(arguments.seed), 2000 if arguments.quick else 200_000
x, steps = random.random(), 0
while x:
    x, steps = 2 * x % 1, steps + 1
print(f"in floating point the dyadic map runs out of bits, and reaches 0, after {steps} steps")
# The map drops the first binary digit, so its exact orbit is a window that slides along the digits of the start.
dyadic = np.correlate(random.integers(2, size=count + 52), 0.5 ** np.arange(1, 54))
logistic = np.full(count, random.random())
for step in range(1, count):
    logistic[step] = 4 * logistic[step - 1] * (1 - logistic[step - 1])
arcsine = samplers.InverseTransform.from_energy(lambda x: (x * (1 - x)).log() / 2, (0, 1))
show("logistic map: lower quartile", np.quantile(logistic, 0.25), np.sin(np.pi / 8) ** 2)
show("its invariant density: lower quartile", arcsine.quantile(0.25), np.sin(np.pi / 8) ** 2)
orbits = {"dyadic": (dyadic, 1 / 2), "(2/π) arcsin √logistic": (2 / np.pi * np.arcsin(logistic**0.5), 0)}
figure = Figure(figsize=(9, 7), layout="constrained")
for (histogram, pairs), (name, (u, correlation)) in zip(figure.subplots(2, 2), orbits.items(), strict=True):
    show(f"{name}: mean", u.mean(), 1 / 2, u.std() / samplers.effective_sample_size(u[None], "mean") ** 0.5)
    show(f"{name}: variance", u.var(), 1 / 12)
    show(f"{name}: correlation with the next", np.corrcoef(u[1:], u[:-1])[0, 1], correlation)
    histogram.hist(u, 40, density=True)
    histogram.set_title(f"{name}: uniform")
    pairs.plot(u[:1000], u[1:1001], ".", markersize=2)
    pairs.set(title="but not independent", xlabel="one number", ylabel="the next")
figure.savefig(arguments.out / "chaotic_maps.png")
