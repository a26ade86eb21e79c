"""Haar coefficients of a random walk: their variance grows fourfold with each level, and neighbours are independent."""

import numpy as np
from answers import show, start

import multiscale as ms

arguments = start(__file__, __doc__)
walks = np.random.default_rng(arguments.seed).standard_normal((50 if arguments.quick else 5000, 1024)).cumsum(1)
details = [band[:, 0] for band in ms.decompose(walks, "haar", 6, ndim=1).details]
for level, band in enumerate(details, 1):
    show(f"variance at level {level}", np.mean(band**2), (4**level + 2) / 12, np.std(band**2) / band.size**0.5)
show(
    "correlation of neighbours at level 3",
    np.corrcoef(details[2][:, ::2].ravel(), details[2][:, 1::2].ravel())[0, 1],
    0,
)
show(
    "correlation of a level-1 coefficient with its parent",
    np.corrcoef(details[0][:, ::2].ravel(), details[1].ravel())[0, 1],
    6**-0.5,
)
