"""The sampling benchmarks' targets, written once for any array library `xp`, over the last axis."""

import numpy as np


def gaussian(xp):
    """Deviations from 0.1 to 10."""
    precision = xp.asarray(np.geomspace(0.1, 10, 100, dtype=np.float32) ** -2)
    return lambda x: (x * x) @ precision / 2


def logistic(xp):
    """1,000 observations of 25 correlated predictors, under a unit normal prior."""
    random = np.random.default_rng(0)
    design = random.standard_normal((1000, 25)) + 0.5 * random.standard_normal((1000, 1))
    signs = np.sign(design @ random.normal(0, 0.5, 25) + random.logistic(size=1000))
    against, zero = xp.asarray(-(design.T * signs).astype(np.float32)), xp.zeros(())
    return lambda w: xp.logaddexp(w @ against, zero).sum(-1) + (w * w).sum(-1) / 2


def schools(xp):
    """Rubin's eight schools, not centred: (μ, log τ, η), with μ ~ N(0, 5²) and τ half-Cauchy of scale 5."""
    effects = xp.asarray(np.array([28, 8, -3, 7, -1, 1, 18, 12], np.float32))
    errors = xp.asarray(np.array([15, 10, 16, 11, 9, 11, 10, 18], np.float32))

    def energy(x):
        mu, log_tau, eta = x[..., :1], x[..., 1:2], x[..., 2:]
        tau = xp.exp(log_tau)
        misfit = (effects - mu - tau * eta) / errors
        return (misfit * misfit + eta * eta).sum(-1) / 2 + (mu * mu / 50 + xp.log1p(tau * tau / 25) - log_tau).sum(-1)

    return energy


TARGETS = {"100-D Gaussian": (gaussian, 100), "logistic regression": (logistic, 25), "eight schools": (schools, 10)}
