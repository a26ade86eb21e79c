"""Naive Bayes on two Gaussian classes: optimal when the features are independent, and not when they are correlated."""

import numpy as np
import torch
from answers import show, start
from scipy.special import ndtr

import estimators

SHIFT = np.array([1.5, 0.5])


def features(x: torch.Tensor) -> torch.Tensor:
    """No term joins two coordinates: that is the naive assumption."""
    return torch.cat([x**2 / 2, -x], 1)


arguments = start(__file__, __doc__)
random, count = np.random.default_rng(arguments.seed), 500 if arguments.quick else 100_000
for correlation in (0, 0.9):
    covariance = np.array([[1, correlation], [correlation, 1]])
    training, test = random.multivariate_normal([0, 0], covariance, (2, 2, count)) + np.outer([0, 1], SHIFT)[:, None]
    surprises = []
    for samples in training:
        precision, pull = estimators.score_matching(features, samples).theta.reshape(2, 2)
        surprises.append((precision * (test - pull / precision) ** 2 - np.log(precision)).sum(-1))
    error = np.mean(np.argmin(surprises, 0) != np.arange(2)[:, None])
    exact = ndtr(-SHIFT @ SHIFT / 2 / np.sqrt(SHIFT @ covariance @ SHIFT))
    show(f"error rate at correlation {correlation}", error, exact, (error * (1 - error) / (2 * count)) ** 0.5)
    print(f"  the best possible is {ndtr(-np.sqrt(SHIFT @ np.linalg.solve(covariance, SHIFT)) / 2):.4f}")
