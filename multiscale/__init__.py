"""Wavelet-conditional Gibbs models of fields: fit them to a few examples, sample coarse to fine, and denoise."""

import lazy_loader

# The names are listed in __init__.pyi. Each is imported when first used, so that `multiscale --help` needs no torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
