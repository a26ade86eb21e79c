"""From images of bars, PCA and an RBM find mixtures of them, and sparse models the bars themselves (Földiák, 1990)."""

import warnings

import numpy as np
from answers import show, start
from matplotlib.figure import Figure

import estimators
import samplers

SIDE = 6

arguments = start(__file__, __doc__)
if arguments.quick:
    warnings.simplefilter("ignore", samplers.ConvergenceWarning)
seed, (count, steps) = arguments.seed, (100, 10) if arguments.quick else (10_000, 4000)
bars = np.r_[np.repeat(np.eye(SIDE), SIDE, 1), np.tile(np.eye(SIDE), SIDE)]
random = np.random.default_rng(seed)
images = ((random.random((count, len(bars))) < 0.12) @ bars > 0) ^ (random.random((count, SIDE**2)) < 0.01)
found = {
    "PCA": estimators.pca(images).vectors[: len(bars)],
    "sparse dictionary": estimators.learn_dictionary(images, len(bars), seed=seed).atoms,
    "sparse autoencoder": estimators.sparse_autoencoder(images, len(bars), 3, steps=steps, seed=seed).atoms,
    "RBM": estimators.fit_rbm(images, len(bars), steps=steps, seed=seed).weights.T,
}
figure = Figure(figsize=(13, 5), layout="constrained")
for row, (name, atoms) in zip(figure.subplots(len(found), len(bars)), found.items(), strict=True):
    matches = np.abs(np.corrcoef(bars, atoms)[: len(bars), len(bars) :]).max(1)
    show(f"{name}: bars found, with correlation over 0.9", (matches > 0.9).sum(), len(bars))
    for axis, atom in zip(row, atoms, strict=True):
        axis.imshow(atom.reshape(SIDE, SIDE), "RdBu_r", vmin=-np.abs(atom).max(), vmax=np.abs(atom).max())
        axis.set(xticks=[], yticks=[])
    row[0].set_ylabel(name, fontsize=8)
figure.savefig(arguments.out / "learned_features.png")
