"""Inverse Ising beside scikit-learn, and hidden Markov EM beside hmmlearn."""

import logging

import numpy as np
from hmmlearn.hmm import CategoricalHMM, GaussianHMM
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits
from timing import best_time, duration, table

import estimators
import multiscale as ms

STEPS = 10


def ising_rows(seed: int, size: int, count: int) -> list[list[str]]:
    spins = ms.fields.ising(count, size, 3.0, seed=seed).reshape(count, -1)
    lattice = ms.fields.lattice_couplings(size).toarray() > 0

    def site_by_site(**settings) -> None:
        with threadpool_limits(1):  # Its threads would only fight over such small products.
            for site in range(size**2):
                LogisticRegression(**settings).fit(np.delete(spins, site, 1), spins[:, site])

    rows = []
    # Ours penalises the mean loss of both sites of a bond, whose weights in scikit-learn are 2J.
    lasso = {"l1_ratio": 1, "solver": "liblinear", "C": 2 / (count * np.log(size**2)) ** 0.5}
    for sparse, settings in ((False, {}), (True, lasso)):
        couplings = estimators.inverse_ising(spins, sparse=sparse).couplings
        wrong = ((couplings != 0 if sparse else couplings > 1 / 6) != lattice).sum() // 2
        ours = best_time(lambda sparse=sparse: estimators.inverse_ising(spins, sparse=sparse))
        theirs = best_time(lambda settings=settings: site_by_site(**settings), 0)
        name = f"inverse Ising, {count:,} × {size}² at T = 3{', L1' * sparse}"
        result = f"{wrong} wrong bonds, coupling {3 * couplings[lattice].mean() - 1:+.1%}"
        rows.append([name, duration(ours), duration(theirs), f"{theirs / ours:.1f}×", result])
    return rows


def markov_row(seed: int, kind: str, count: int, length: int, states: int) -> list[str]:
    random = np.random.default_rng(seed)
    laws = {
        "Gaussian": estimators.Gaussian(np.arange(states), np.full(states, 0.5)),
        "categorical": estimators.Categorical(random.dirichlet(np.ones(12), states)),
    }
    model = estimators.HiddenMarkov(np.full(states, 1 / states), random.dirichlet(np.ones(states), states), laws[kind])
    data = model.sample(count, length, seed)[0]

    def theirs(implementation: str) -> float:
        settings = {"n_iter": STEPS, "tol": -np.inf, "init_params": "", "implementation": implementation}
        if kind == "Gaussian":
            peer = GaussianHMM(states, covars_prior=0, **settings)
            peer.means_, peer.covars_ = model.emissions.means, model.emissions.variances
        else:
            peer = CategoricalHMM(states, **settings)
            peer.emissionprob_ = model.emissions.probabilities
        peer.startprob_, peer.transmat_ = model.initial, model.transitions
        return peer.fit(data.reshape(-1, 1), [length] * count).monitor_.history[-1]

    def ours() -> float:
        return estimators.fit_hidden_markov(data, model, iterations=STEPS, tolerance=0).log_likelihoods[-1]

    mine = best_time(ours)
    best = min(best_time(lambda name=name: theirs(name), 1) for name in ("scaling", "log"))
    result = f"log-likelihoods agree to {max(abs(ours() / theirs('scaling') - 1), 1e-16):.0e}"
    name = f"{STEPS} EM steps, {count} × {length:,}, {states} {kind} states"
    return [name, duration(mine), duration(best), f"{best / mine:.1f}×", result]


def run(seed: int) -> str:
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    rows = ising_rows(seed, 16, 5000) + ising_rows(seed, 6, 3000)
    cases = (
        ("Gaussian", 100, 1000, 8),
        ("categorical", 100, 1000, 8),
        ("Gaussian", 1, 300, 3),
        ("Gaussian", 3, 20_000, 30),
    )
    rows += [markov_row(seed, *case) for case in cases]
    return table("Estimators, beside scikit-learn and hmmlearn", ["job", "ours", "peer", "speed-up", "result"], rows)
