"""One direction with variance 1 + s in white noise: PCA sees it only if s > √(variables / samples)."""

import numpy as np
from answers import show, start
from matplotlib.figure import Figure

import estimators

arguments = start(__file__, __doc__)
random, size = np.random.default_rng(arguments.seed), 30 if arguments.quick else 800
law, spikes, measured = estimators.MarchenkoPastur(1 / 4), np.linspace(0.1, 2, 11), []
for spike in spikes:
    found = estimators.pca(random.standard_normal((4 * size, size)) * np.r_[(1 + spike) ** 0.5, np.ones(size - 1)])
    measured.append((found.eigenvalues[0], found.vectors[0, 0] ** 2))
    show(f"s = {spike:.2f}: top eigenvalue ({found.rank} components found)", measured[-1][0], law.eigenvalue(spike))
    show(f"s = {spike:.2f}: squared overlap", measured[-1][1], law.overlap(spike))
figure, fine = Figure(figsize=(13, 4), layout="constrained"), np.linspace(0, 3.6, 400)
bulk, *panels = figure.subplots(1, 3)
bulk.hist(found.eigenvalues, 60, density=True)
bulk.plot(fine, law.density(fine))
bulk.set(xlabel="eigenvalue, at s = 2", ylabel="density")
for axis, name, values in zip(panels, ("eigenvalue", "overlap"), np.transpose(measured), strict=True):
    axis.plot(spikes, values, "o", fine[:223], getattr(law, name)(fine[:223]))
    axis.axvline(law.ratio**0.5, color="0.6", linestyle=":")
    axis.set(xlabel="s", ylabel=f"top {name}")
figure.savefig(arguments.out / "spiked_covariance.png")
