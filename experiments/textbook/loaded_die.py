"""Jaynes' die: the law of most entropy on 1 to 6 whose mean is 4."""

import numpy as np
from answers import show, start

import estimators

start(__file__, __doc__)
faces = np.arange(1, 7)
fit = estimators.maximum_entropy(lambda face: face[:, None], [4], faces)
# The probabilities go as r^face, and the mean is 4 at the positive root of Σ (face − 4)·r^face.
ratio = max(root.real for root in np.polynomial.Polynomial(faces - 4).roots() if not root.imag)
exact = ratio**faces / (ratio**faces).sum()
for face in faces:
    show(f"P({face})", fit.probabilities[face - 1], exact[face - 1])
show("entropy", fit.entropy, estimators.entropy(exact))
