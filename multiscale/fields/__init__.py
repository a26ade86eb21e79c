"""Simulators with known answers."""

from multiscale.fields.flow import turbulence
from multiscale.fields.lattice import phi4
from multiscale.fields.spectral import fit_spectrum, gaussian, gaussian_like, power_law

__all__ = ["fit_spectrum", "gaussian", "gaussian_like", "phi4", "power_law", "turbulence"]
