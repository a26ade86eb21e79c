from itertools import product

import numpy as np
import pytest
import scipy.special
import torch

import estimators
import multiscale as ms
import samplers

SITES = 12
RANDOM = np.random.default_rng(0)
UPPER, FIELDS = np.triu(RANDOM.normal(0, 0.2, (SITES, SITES)), 1), RANDOM.normal(0, 0.3, SITES)
STATES, BONDS = np.array(list(product([-1.0, 1.0], repeat=SITES))), np.triu_indices(SITES, 1)
LAW = scipy.special.softmax((STATES @ UPPER * STATES).sum(1) + STATES @ FIELDS)
SPINS = STATES[RANDOM.choice(len(STATES), 8000, p=LAW)]


def flat(fit):
    return np.r_[fit.couplings[BONDS], fit.fields], np.r_[fit.coupling_stderr[BONDS], fit.field_stderr]


@pytest.mark.parametrize("method", ["pseudolikelihood", "boltzmann"])
def test_the_truth_is_within_the_errors_and_they_are_not_too_wide(method):
    fit = estimators.inverse_ising(SPINS, method, seed=0)
    values, errors = flat(fit)
    assert fit.converged
    assert np.array_equal(fit.couplings, fit.couplings.T)
    assert np.std((values - np.r_[UPPER[BONDS], FIELDS]) / errors) == pytest.approx(1, abs=0.25)


def test_boltzmann_learning_finds_the_maximum_that_enumeration_does():
    exact = estimators.maximum_likelihood(
        lambda s: -torch.cat([s[:, BONDS[0]] * s[:, BONDS[1]], s], 1), SPINS, support=STATES
    )
    values, errors = flat(estimators.inverse_ising(SPINS, "boltzmann", seed=0))
    assert (np.abs(values - exact.theta) < errors).all()
    assert np.allclose(errors, exact.stderr, rtol=0.25)


def test_mean_field_is_right_for_weak_couplings():
    field = samplers.BinaryField((UPPER + UPPER.T) / 4, FIELDS)
    spins = STATES[RANDOM.choice(len(STATES), 8000, p=(-field(torch.from_numpy(STATES))).softmax(0))]
    values, errors = flat(estimators.inverse_ising(spins, "mean_field"))
    assert np.std((values - np.r_[UPPER[BONDS] / 4, FIELDS]) / errors) == pytest.approx(1, abs=0.3)


def test_any_coding_of_spins_gives_the_same_law():
    expected = estimators.inverse_ising(SPINS).couplings
    for coded in (SPINS > 0, (SPINS > 0).astype(np.uint8), SPINS.reshape(-1, 3, 4), torch.from_numpy(SPINS)):
        assert np.array_equal(estimators.inverse_ising(coded).couplings, expected)


def test_the_lattice_is_recovered_exactly():
    fit = estimators.inverse_ising(ms.fields.ising(3000, 16, 3.0, seed=0), sparse=True)
    lattice = ms.fields.lattice_couplings(16).toarray() > 0
    assert np.array_equal(fit.couplings != 0, lattice)
    assert fit.couplings[lattice].mean() == pytest.approx(1 / 3, rel=0.02)


@pytest.mark.parametrize(
    ("spins", "message"),
    [
        (np.c_[SPINS, SPINS[:, 3]], r"\(3, 12\) always agree"),
        (np.c_[SPINS, np.ones(8000)], "never change"),
        (np.r_[SPINS[:5], -SPINS[:5]], "too few"),
        (2 * SPINS, "must all be"),
    ],
)
def test_hopeless_data_are_named(spins, message):
    with pytest.raises((ValueError, estimators.FitError), match=message):
        estimators.inverse_ising(spins)


@pytest.mark.parametrize("count", [150, 5000])
def test_the_graph_of_a_gaussian_chain(count):
    precision = np.eye(40) - 0.49 * (np.eye(40, k=1) + np.eye(40, k=-1))
    units = np.geomspace(1e-3, 1e3, 40)
    fit = estimators.sparse_precision(
        np.random.default_rng(0).multivariate_normal(np.zeros(40), np.linalg.inv(precision), count) * units
    )
    assert ((fit.precision != 0) != (precision != 0)).sum() <= (0 if count > 1000 else 16)
    assert count < 1000 or (np.abs(fit.precision - precision / np.outer(units, units)) <= 4 * fit.stderr).all()


@pytest.mark.parametrize("units", ["binary", "gaussian"])
def test_an_rbm_learns_and_its_likelihood_is_that_of_enumeration(units):
    machine = estimators.fit_rbm(SPINS, 10, units, steps=600, seed=0)
    logs = scipy.special.log_softmax(-machine.free_energy(STATES))
    exact = logs[(SPINS > 0) @ 2 ** np.arange(SITES)[::-1]].mean()
    value, error = machine.log_likelihood(SPINS, seed=0)
    assert abs(value - exact) < 3 * error < 0.05
    assert estimators.kl_divergence(LAW, np.exp(logs)) < 0.05
    assert np.allclose(machine.sample(4000, 50, 0).mean(0), np.exp(logs) @ STATES, atol=0.06)


def test_a_dense_fit_of_many_sites_is_not_biased():
    couplings = estimators.inverse_ising(ms.fields.ising(3000, 16, 3.0, seed=0)).couplings
    assert couplings[ms.fields.lattice_couplings(16).nonzero()].mean() == pytest.approx(1 / 3, rel=0.02)
