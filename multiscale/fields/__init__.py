"""Simulators with known answers."""

from multiscale.fields.spectral import fit_spectrum, gaussian, gaussian_like, power_law
from multiscale.fields.lattice import phi4

__all__ = ["fit_spectrum", "gaussian", "gaussian_like", "phi4", "power_law"]
