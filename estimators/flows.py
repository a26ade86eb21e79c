"""Normalizing flows from zuko, fitted by likelihood."""

import copy
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Unpack

import numpy as np
import torch
from torch import Tensor, nn

from estimators.neural import batches
from estimators.repeats import distinct_rows, varies
from estimators.training import Options, Training, train
from samplers.kernels.metropolis import MetropolisHastings
from samplers.runtime.arrays import as_array, as_finite, as_floating, like
from samplers.runtime.noise import Noise, Seed

_HELD_OUT = 10  # One sample in this many.
_MOST_HELD_OUT = 2000
_MOST_COORDINATES = 4096


@dataclass(frozen=True)
class Flow:
    """A density with exact draws and an exact logarithm, in the data's units: a proposal for `samplers`.

    `module` is the zuko flow of the flattened and whitened samples z, where x = mean + z·root.
    """

    module: nn.Module
    mean: Tensor
    root: Tensor
    training: Training
    template: Any  # An empty array or tensor like the data.

    def log_prob(self, x: Any) -> Any:
        """log q(x) for a batch (n, *event). A tensor can be differentiated."""
        points = x if isinstance(x, Tensor) else as_floating(x)
        if points.shape[1:] != self.mean.shape:
            raise ValueError(f"the flow needs shape (n, *{tuple(self.mean.shape)}), not {tuple(points.shape)}")
        inverse, log_volume = self._inverse
        white = (points.to(self.mean.device) - self.mean).reshape(len(points), -1) @ inverse
        return like(self.module().log_prob(white.float()).double() - log_volume, x)

    @cached_property
    def _inverse(self) -> tuple[Tensor, Tensor]:
        return self.root.inverse(), self.root.slogdet().logabsdet

    def sample(self, count: int, seed: Seed = None) -> Any:
        """Draws (count, *event), of the data's type."""
        generator = Noise(seed).generator(self.mean.device)
        z = torch.randn(count, self.mean.numel(), generator=generator, device=self.mean.device)
        x = self.mean + (self.module().transform.inv(z).double() @ self.root).view(count, *self.mean.shape)
        return like(x.to(as_floating(self.template).dtype), self.template)

    def kernel(self) -> MetropolisHastings:
        """Independence Metropolis-Hastings: exact for any target, and as fast as the flow is near it."""
        return MetropolisHastings.independent(self)


def fit_flow(
    data: Any,
    flow: nn.Module | None = None,
    *,
    steps: int = 1000,
    batch: int = 256,
    seed: Seed = None,
    **options: Unpack[Options],
) -> Flow:
    """Fit a flow to samples (n, *event), and keep the weights that do best on a tenth that is held out.

    `flow` is any zuko flow with a standard normal base, and is left as it was. The default is a neural spline flow of
    coupling layers (Durkan et al., arXiv:1906.04032). The options are those of `train`.
    """
    try:
        import zuko
    except ModuleNotFoundError as error:
        raise ImportError('flows need zuko: install the extra with pip install ".[flows]"') from error
    x = torch.from_numpy(as_finite(data, "the data")).to(data.device if isinstance(data, Tensor) else "cpu")
    if not x.ndim or len(x) < _HELD_OUT or not varies(as_array(x)).all():
        raise ValueError(f"a flow needs {_HELD_OUT} samples or more, in which every coordinate varies")
    if x[0].numel() > _MOST_COORDINATES:
        raise ValueError(f"a flow takes at most {_MOST_COORDINATES} coordinates, not {x[0].numel()}")
    mean, noise = x.mean(0), Noise(seed)
    centred = (x - mean).reshape(len(x), -1)
    root = _root(centred)
    # Copies of a row stay together, or the held-out loss would reward learning them by heart.
    firsts, kinds, _ = distinct_rows(as_array(x))
    order = np.argsort(noise.host.permutation(len(x))[firsts[kinds]])
    white = (centred @ root.inverse()).float()[order]
    held_out, kept = white.tensor_split([min(math.ceil(len(x) / _HELD_OUT), _MOST_HELD_OUT)])
    with torch.random.fork_rng([]):  # Zuko draws its first weights from the global generator.
        torch.default_generator.manual_seed(int(noise.host.integers(2**62)))
        module = copy.deepcopy(flow) or zuko.flows.NSF(
            mean.numel(), transforms=4, passes=2, randperm=mean.numel() > 2, hidden_features=(96, 96)
        )
    draw = batches(module.to(x.device), kept, batch)

    def surprise(points: Tensor) -> Tensor:
        return -module().log_prob(points).mean() / points.shape[1]

    options = {"rate": 3e-3, "bfloat16": False, "patience": steps, **options}
    training = train(module, lambda noise: surprise(*draw(noise)), steps, lambda _: surprise(held_out), seed, **options)
    return Flow(module.requires_grad_(False), mean, root, training, like(as_floating(data)[:0].clone(), data))


def _root(centred: Tensor) -> Tensor:
    """A root of the covariance, so that the flow starts from the data's Gaussian, which couplings learn only slowly.

    It is the symmetric root of the correlations, which keeps each coordinate as near itself as can be. They are shrunk
    where samples are few.
    """
    (count, size), scale = centred.shape, centred.std(0)
    values, vectors = torch.linalg.eigh(torch.atleast_2d((centred / scale).T.cov()))
    return vectors * (values.clamp(min=0) + max((size / count) ** 2, 1e-8)).sqrt() @ vectors.T * scale
