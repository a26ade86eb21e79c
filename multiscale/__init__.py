"""Wavelet-conditional Gibbs models of fields: fit them to a few examples, and sample coarse to fine."""

from multiscale import fields
from multiscale.analysis import Report, compare
from multiscale.models.fitting import fit
from multiscale.models.model import LogProb, Model, load
from multiscale.models.posterior import Posterior
from multiscale.models.storage import ModelFileError
from multiscale.wavelets import Pyramid, decompose, reconstruct

__all__ = [
    "LogProb",
    "Model",
    "ModelFileError",
    "Posterior",
    "Pyramid",
    "Report",
    "compare",
    "decompose",
    "fields",
    "fit",
    "load",
    "reconstruct",
]
