from itertools import product

import hmmlearn.hmm
import numpy as np
import pytest
import scipy.integrate
import scipy.stats

import estimators
from estimators import Categorical, Gaussian, HiddenMarkov
from estimators.markov.forest import Forest, HiddenForest

RANDOM = np.random.default_rng(0)
INITIAL, TRANSITIONS = np.array([0.5, 0.2, 0.3]), np.array([[0.8, 0.2, 0], [0.1, 0.7, 0.2], [0.2, 0.1, 0.7]])
GAUSSIAN = Gaussian([[0, 0], [2, 1], [-1, 3]], [[1, 0.5], [0.3, 1], [1, 1]])
SYMBOLS = Categorical(RANDOM.dirichlet(np.ones(4), 3))


@pytest.mark.parametrize("law", [GAUSSIAN, SYMBOLS], ids=["gaussian", "categorical"])
def test_results_equal_hmmlearn(law):
    model, lengths = HiddenMarkov(INITIAL, TRANSITIONS, law), [1, 7, 40, 9000, 300]
    sequences = [model.sample(1, length, length)[0][0] for length in lengths]
    joined = np.concatenate(sequences).reshape(sum(lengths), -1)
    settings = {"n_iter": 5, "tol": -np.inf, "init_params": ""}
    if law is GAUSSIAN:
        peer = hmmlearn.hmm.GaussianHMM(3, covars_prior=0, **settings)
        peer.means_, peer.covars_ = law.means, law.variances
    else:
        peer = hmmlearn.hmm.CategoricalHMM(3, **settings)
        peer.emissionprob_ = law.probabilities
    peer.startprob_, peer.transmat_ = INITIAL, TRANSITIONS
    assert model.log_likelihood(sequences) == pytest.approx(peer.score(joined, lengths), abs=1e-8, rel=0)
    assert np.allclose(np.concatenate(model.posteriors(sequences)), peer.predict_proba(joined, lengths), 0, 1e-8)
    (paths, best), (expected, path) = model.viterbi(sequences), peer.decode(joined, lengths)
    assert best == pytest.approx(expected, abs=1e-8, rel=0)
    assert law is SYMBOLS or np.array_equal(np.concatenate(paths), path)  # Symbols give ties.
    fitted = estimators.fit_hidden_markov(sequences, model, iterations=5, tolerance=0).model
    assert np.allclose(fitted.transitions, peer.fit(joined, lengths).transmat_, 0, 1e-8)
    assert fitted.log_likelihood(sequences) == pytest.approx(peer.score(joined, lengths), rel=1e-10)


def test_a_tree_equals_enumeration():
    forest = Forest(np.array([-1, 0, 0, 1, 1, 1, -1]), np.array([0, 0, 1, 1, 0, 1, 0]))
    matrices, seen = RANDOM.dirichlet(np.ones(3), (2, 3)), RANDOM.integers(4, size=7)
    states = np.array(list(product(range(3), repeat=7)))
    links = np.where(forest.parents < 0, INITIAL[states], matrices[forest.kinds, states[:, forest.parents], states])
    joint, model = (links * SYMBOLS.probabilities[states, seen]).prod(1), HiddenForest(INITIAL, matrices, SYMBOLS)
    assert np.allclose(model.posteriors(forest, seen), np.tensordot(joint / joint.sum(), np.eye(3)[states], 1))
    assert model.improved(forest, seen)[1] == pytest.approx(np.log(joint.sum()))
    assert np.array_equal(model.most_probable(forest, seen)[0], states[joint.argmax()])


@pytest.mark.filterwarnings("ignore::samplers.ConvergenceWarning")
@pytest.mark.parametrize("emissions", ["gaussian", "categorical"])
def test_too_many_states_on_short_two_valued_sequences_stay_valid(emissions):
    sequences = [RANDOM.integers(2, size=length) for length in (1, 7, 40)]
    fit = estimators.fit_hidden_markov(sequences, 5, emissions, seed=0)
    assert (np.diff(fit.log_likelihoods) > -1e-9).all()
    assert np.isfinite(fit.model.log_likelihood(sequences))


def test_em_finds_the_model_within_its_errors():
    fit = estimators.fit_hidden_markov(HiddenMarkov(INITIAL, TRANSITIONS, GAUSSIAN).sample(10, 300, 0)[0], 3, seed=0)
    order = fit.model.emissions.means[:, 1].argsort()
    assert fit.converged
    assert (np.abs(fit.model.emissions.means[order] - GAUSSIAN.means) < 3.5 * fit.stderr["means"][order]).all()
    assert fit.stderr["means"].max() < 0.07


def test_transitions_are_counted_within_each_sequence():
    fit = estimators.transition_matrix([[0, 0, 1], [0, 1, 1, 0], [1]])
    assert fit.counts.tolist() == [[1, 2], [1, 1]]
    assert np.allclose(fit.chain.invariant, [3 / 7, 4 / 7])
    with pytest.raises(estimators.FitError, match="pseudocount"):
        estimators.transition_matrix([0, 0, 1])


def test_the_kalman_filter_and_smoother_equal_gaussian_conditioning():
    a = np.array([[0.9, 0.3], [0, 0.8]])
    q = np.diag([0.0, 0.5])
    c = RANDOM.normal(size=(2, 2))
    r = np.array([[1, 0.4], [0.4, 0.5]])
    y, model = RANDOM.normal(size=(5, 2)), estimators.StateSpace(a, q, c, r, [1, -1], np.eye(2))
    y[1], y[3, 0] = np.nan, np.nan
    spread = np.block([[np.linalg.matrix_power(a, max(t - s, 0)) * (t >= s) for s in range(5)] for t in range(5)])
    mean, covariance = spread[:, :2] @ [1, -1], spread @ scipy.linalg.block_diag(np.eye(2), *[q] * 4) @ spread.T
    seen = ~np.isnan(y.ravel())
    rows = np.kron(np.eye(5), c)[seen]
    total = rows @ covariance @ rows.T + np.kron(np.eye(5), r)[seen][:, seen]
    gain, smoothed = covariance @ rows.T @ np.linalg.inv(total), model.smooth(np.ma.masked_invalid(y))
    assert np.allclose(smoothed.means.ravel(), mean + gain @ (y.ravel()[seen] - rows @ mean))
    assert np.allclose(smoothed.covariances[2], (covariance - gain @ rows @ covariance)[4:6, 4:6])
    assert smoothed.log_likelihood == pytest.approx(
        scipy.stats.multivariate_normal(rows @ mean, total).logpdf(y.ravel()[seen])
    )
    assert np.allclose(model.filter(y).means[2], model.smooth(y[:3]).means[2])


@pytest.mark.parametrize("shape", [(1000, 400), (300, 900)])
def test_pca_counts_the_real_components_and_corrects_them(shape):
    spikes, noise = np.array([12.0, 5, 0.2]), np.random.default_rng(1).standard_normal(shape)
    found = estimators.pca(7 + 3 * noise * np.r_[(1 + spikes) ** 0.5, np.ones(shape[1] - 3)])
    assert (found.rank, estimators.pca(noise).rank) == (2, 0)
    assert found.noise.variance == pytest.approx(9, rel=0.01)
    assert (np.abs(found.variances - 9 * spikes[:2]) < 3 * found.stderr).all()
    assert np.allclose(found.overlaps, found.vectors.diagonal()[:2] ** 2, atol=0.08)
    assert scipy.integrate.quad(found.noise.density, *found.noise.edges)[0] == pytest.approx(
        min(1, 1 / found.noise.ratio)
    )


@pytest.mark.parametrize(
    "learn",
    [
        lambda x: estimators.learn_dictionary(x, 12, seed=0),
        lambda x: estimators.sparse_autoencoder(x, 12, 2, steps=600, seed=0),
        lambda x: estimators.learn_basis(x, 0.5, 200),
    ],
    ids=["dictionary", "autoencoder", "basis"],
)
def test_planted_atoms_are_found(learn):
    random = np.random.default_rng(0)
    atoms = np.linalg.qr(random.normal(size=(16, 16))).Q[:8]
    x = random.laplace(size=(3000, 8)) * (random.random((3000, 8)) < 0.15) @ atoms + 0.01 * random.normal(
        size=(3000, 16)
    )
    dictionary = learn(x)
    assert np.abs(atoms @ dictionary.atoms.T).max(1).min() > 0.95
    codes = dictionary.encode(x, 0.1)
    assert np.mean((codes @ dictionary.atoms - x) ** 2) < 0.02 * np.mean(x**2)
    assert (codes != 0).sum(1).mean() < 3
