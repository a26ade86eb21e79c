"""The Fourier Wiener filter: the best linear estimate of a stationary field."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.fft import dctn, idctn
from torch import Tensor

from multiscale.denoisers.base import Method, in_noise_units, without

_RINGS_AN_OCTAVE = 4
_FEWEST_MODES = 16


@dataclass(frozen=True)
class Wiener(Method):
    """Multiplies each Fourier mode of the mirrored field by P / (P + σ²). It is not differentiable.

    `spectrum` gives the clean power P at wavenumbers |k| in radians a pixel, scaled so that white noise has P = σ².
    By default P is the noisy field's own power in rings of |k|, less σ².
    """

    spectrum: Callable[[np.ndarray], Any] | None = None

    def remove_noise(self, fields: Tensor, sigma: Tensor) -> Tensor:
        axes = range(2, fields.ndim)
        modes = dctn(in_noise_units(fields, sigma).cpu().numpy(), axes=axes, norm="ortho")
        flat = modes.reshape(len(modes), -1)[:, 1:]
        k = np.sqrt(sum(np.ix_(*((np.pi * np.arange(n) / n) ** 2 for n in fields.shape[2:])))).ravel()[1:]
        if self.spectrum is not None:
            power = np.asarray(self.spectrum(k), float)
            if not (power >= 0).all():
                raise ValueError("the spectrum must give a power that is not negative or NaN at every |k| > 0")
            flat /= 1 + power / sigma.cpu().numpy().astype(float)[:, None] ** 2
        elif len(k):
            lowest = np.partition(k, min(_FEWEST_MODES, len(k) - 1))[min(_FEWEST_MODES, len(k) - 1)]
            rings = np.ceil(_RINGS_AN_OCTAVE * np.log2(np.maximum(k / lowest, 1))).astype(np.intp)
            for row in flat:
                row /= (np.bincount(rings, row**2) / np.bincount(rings).clip(1)).clip(1)[rings]
        return without(torch.from_numpy(idctn(modes, axes=axes, norm="ortho")), fields, sigma)
