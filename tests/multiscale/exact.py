"""Gaussian fields with exact answers, which the engines are held to."""

import numpy as np
import pytest
from scipy.stats import multivariate_normal

import multiscale as ms

SIZE, MEAN, DRAWS = 16, 5.0, 500


class Exact:
    """A k⁻² field that wraps around, or a window on a larger one."""

    def __init__(self, periodic):
        self.side = SIZE if periodic else 3 * SIZE
        self.spectrum = 9 * ms.fields.power_law((self.side, self.side), 2.0)
        lags = np.subtract.outer(np.arange(SIZE), np.arange(SIZE))
        blocks = np.fft.ifft2(self.spectrum).real[lags[:, None, :, None], lags[None, :, None, :]]
        self.covariance = blocks.reshape(SIZE**2, -1)

    def draw(self, count, seed):
        return MEAN + ms.fields.gaussian(count, self.side, self.spectrum, seed=seed)[:, :SIZE, :SIZE]

    def log_prob(self, x):
        return multivariate_normal(np.full(SIZE**2, MEAN), self.covariance).logpdf(x.reshape(len(x), -1))

    def posterior(self, operator, observed, sigma=0.0):
        """The mean and deviation of x given operator @ x + noise = observed."""
        cross = self.covariance @ operator.T
        gain = cross @ np.linalg.inv(operator @ cross + np.square(sigma) * np.eye(len(operator)))
        variance = np.diag(self.covariance - gain @ cross.T)
        return MEAN + gain @ (observed - MEAN * operator.sum(1)), np.sqrt(np.abs(variance))


PERIODIC, WINDOW = Exact(True), Exact(False)


def assert_posterior(posterior, mean, deviation):
    free = deviation > 1e-4
    errors = (posterior.mean.ravel() - mean)[free] / deviation[free]
    assert abs(errors.mean()) < 0.07
    assert np.sqrt(np.mean(errors**2)) < 0.1
    assert np.mean(posterior.std.ravel()[free] / deviation[free]) == pytest.approx(1, abs=0.03)


def as_matrix(operator):
    return operator(np.eye(SIZE**2).reshape(-1, SIZE, SIZE)).reshape(SIZE**2, -1).T
