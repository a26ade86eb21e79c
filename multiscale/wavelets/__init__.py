"""The orthonormal periodic wavelet transform in one, two and three dimensions."""

from multiscale.wavelets.filters import Filters, orthonormal_filters
from multiscale.wavelets.pyramid import Pyramid, decompose, reconstruct
from multiscale.wavelets.step import merge, split

__all__ = ["Filters", "Pyramid", "decompose", "merge", "orthonormal_filters", "reconstruct", "split"]
