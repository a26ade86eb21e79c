"""A network wrapped so that it denoises in any units, about any offset, and at any noise level."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from multiscale.denoisers.networks import Architecture, Network
from samplers.energy import per_chain

_CELLS = 256, 16, 8  # Sides of the cells of local averages, by dimension: a few hundred pixels each.
_AVERAGE = functional.avg_pool1d, functional.avg_pool2d, functional.avg_pool3d
_INTERPOLATION = "linear", "bilinear", "trilinear"
# The noise level that a network is told stays within these multiples of the local contrast.
_LEAST_NOISE, _MOST_NOISE = 1 / 30, 1.2


class ResidualDenoiser(nn.Module):
    """y − network(y − local mean of y, σ), on (n, channels, *space) with sides that are multiples of `stride`.

    Where σ is below the range that training covers, the network runs at the edge σ' of the range, and its correction
    is scaled by (σ/σ')², as Tweedie's formula has it for a fixed score. Above the range σ is lowered to the edge,
    which already treats the whole neighbourhood as noise. A blind network never reads σ.
    """

    def __init__(self, architecture: Architecture, ndim: int, channels: int, blind: bool, seed: int = 0) -> None:
        super().__init__()
        self.ndim, self.channels, self.blind, self.cell = ndim, channels, blind, _CELLS[ndim - 1]
        self.network = Network(architecture, ndim, channels + (not blind), channels, seed)
        self.stride = max(self.cell, architecture.stride)

    def forward(self, noisy: Tensor, sigma: Tensor) -> Tensor:
        return noisy - self.noise(noisy, sigma)

    def noise(self, noisy: Tensor, sigma: Tensor) -> Tensor:
        """The part of `noisy` that is taken for noise."""
        detail = noisy - self._local_mean(noisy)
        if self.blind:
            return self.network(detail)
        # The floor keeps the derivative of the root finite on constant regions.
        power = self._local_mean(detail.square().mean(1, keepdim=True)).clamp(torch.finfo(noisy.dtype).tiny)
        contrast, sigma = power.sqrt(), per_chain(sigma, noisy)
        raised = torch.maximum(sigma, _LEAST_NOISE * contrast)
        told = torch.minimum(raised, _MOST_NOISE * contrast)
        return (sigma / raised).square() * self.network(torch.cat([detail, told], 1))

    def _local_mean(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            means = _AVERAGE[self.ndim - 1](x, self.cell)
            return functional.interpolate(means, scale_factor=self.cell, mode=_INTERPOLATION[self.ndim - 1])
