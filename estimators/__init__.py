"""Parameters of unnormalised models from data, with their errors."""

from estimators.family import Batch, Family
from estimators.fit import Fit, FitError
from estimators.likelihood import maximum_likelihood
from estimators.score import score_matching

__all__ = ["Batch", "Family", "Fit", "FitError", "maximum_likelihood", "score_matching"]
