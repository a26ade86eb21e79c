"""The normalising constant of a density that is near a unit Gaussian, by switching between the two."""

import math

import torch
from torch import Tensor

from samplers.energy import Energy, squared_norm
from samplers.kernels.base import DivergenceError
from samplers.kernels.kinetic import KineticLangevin
from samplers.noise import Noise

_STEPS_A_STAGE = 4


class _Blend(Energy):
    def __init__(self, energy: Energy, share: float) -> None:
        self.energy, self.share = energy, share

    def __call__(self, z: Tensor) -> Tensor:
        return torch.lerp(squared_norm(z) / 2, self.energy(z), self.share)

    def gradient(self, z: Tensor) -> Tensor:
        return torch.lerp(z, self.energy.gradient(z), self.share)


def log_normaliser(energy: Energy, like: Tensor, step_size: float, stages: int, noise: Noise) -> tuple[Tensor, Tensor]:
    """log ∫ exp(−U(z)) dz for each member of a batch shaped like `like`, and its error.

    Chains go from ½|z|² to U and back. On average the work done on the way out is above the change
    of free energy, and the work regained on the way back is below it. The estimate is midway. The
    error adds half their gap, which bounds the bias, to the scatter that this much dissipation implies.
    """
    kernel = KineticLangevin(step_size=step_size, steps=_STEPS_A_STAGE)
    shares = [math.sin(math.pi / 2 * stage / stages) ** 2 for stage in range(stages + 1)]
    z, momentum, works = noise.normal(like), None, []
    for path in (shares, shares[::-1]):
        work = like.new_zeros(len(like), dtype=torch.float64)
        for before, share in zip(path, [*path[1:], *[path[-1]] * (stages // 8)], strict=False):
            work += (share - before) * (energy(z) - squared_norm(z) / 2)
            z, momentum = kernel.advance(_Blend(energy, share), z, momentum, noise)
        works.append(work)
    out, back = works
    if not (out + back).isfinite().all():
        raise DivergenceError("the chains that estimate the normalising constant diverged")
    dissipation = (out + back).abs() / 2
    return like[0].numel() / 2 * math.log(2 * math.pi) - (out - back) / 2, (dissipation**2 + dissipation).sqrt()
