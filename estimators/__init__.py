"""Parameters of unnormalised and latent models from data, with their errors and whether the fit converged."""

from estimators.bounds import Bounds, functional_bounds
from estimators.dictionary import Dictionary, learn_basis, learn_dictionary, sparse_autoencoder
from estimators.distances import (
    entropy,
    entropy_of_samples,
    fisher_divergence,
    kl_divergence,
    mutual_information,
    mutual_information_of_samples,
    total_variation,
)
from estimators.family import Batch, Family
from estimators.fit import Fit, FitError
from estimators.flows import Flow, fit_flow
from estimators.graph import GaussianGraph, sparse_precision
from estimators.ising.inverse import IsingFit, inverse_ising
from estimators.likelihood import maximum_likelihood
from estimators.markov.emissions import Categorical, Gaussian
from estimators.markov.hidden import HiddenMarkov, HiddenMarkovFit, fit_hidden_markov
from estimators.markov.kalman import StateSpace
from estimators.markov.sequences import Transitions, transition_matrix
from estimators.maxent import cramer_rao, fisher_information, maximum_entropy
from estimators.neural import denoising_score_matching, sliced_score_matching
from estimators.priors import L1, L2
from estimators.rbm import RBM, fit_rbm
from estimators.score import score_matching
from estimators.spikes import Components, MarchenkoPastur, pca
from estimators.support import ExactFit
from estimators.training import Training, train

__all__ = [
    "L1",
    "L2",
    "RBM",
    "Batch",
    "Bounds",
    "Categorical",
    "Components",
    "Dictionary",
    "ExactFit",
    "Family",
    "Fit",
    "FitError",
    "Flow",
    "Gaussian",
    "GaussianGraph",
    "HiddenMarkov",
    "HiddenMarkovFit",
    "IsingFit",
    "MarchenkoPastur",
    "StateSpace",
    "Training",
    "Transitions",
    "cramer_rao",
    "denoising_score_matching",
    "entropy",
    "entropy_of_samples",
    "fisher_divergence",
    "fisher_information",
    "fit_flow",
    "fit_hidden_markov",
    "fit_rbm",
    "functional_bounds",
    "inverse_ising",
    "kl_divergence",
    "learn_basis",
    "learn_dictionary",
    "maximum_entropy",
    "maximum_likelihood",
    "mutual_information",
    "mutual_information_of_samples",
    "pca",
    "score_matching",
    "sliced_score_matching",
    "sparse_autoencoder",
    "sparse_precision",
    "total_variation",
    "train",
    "transition_matrix",
]
