"""Score matching for networks, where there is no closed form."""

from collections.abc import Callable
from math import log
from typing import Any, Literal, Unpack

import numpy as np
import torch
from torch import Tensor, nn

from estimators.family import Batch
from estimators.kinks import kinked
from estimators.training import Options, Training, train
from samplers.energy import per_chain
from samplers.runtime.arrays import as_tensor
from samplers.runtime.noise import Noise, Seed

# A batch (n, *event), alone or followed by whatever the network is conditioned on.
Draw = Callable[[Noise], Tensor | tuple[Tensor, ...]]
Output = Literal["score", "energy", "denoised"]

_VALIDATION_BATCHES = 8


def batches(network: nn.Module, data: Any, size: int) -> Callable[[Noise], tuple[Tensor, ...]]:
    """Random rows of `data` on the network's device, or the batches that `data` itself draws."""
    if callable(data):
        return lambda noise: drawn if isinstance(drawn := data(noise), tuple) else (drawn,)
    rows = as_tensor(data).to(next(network.parameters(), torch.empty(0)))
    if not rows.ndim or not rows.numel() or not rows.isfinite().all():
        raise ValueError(
            f"the data must be finite samples (n, *event): they have shape {tuple(rows.shape)} and "
            f"{int((~rows.isfinite()).sum())} NaN or infinite values"
        )
    return lambda noise: (rows[noise.host.integers(len(rows), size=size)],)


def minimise(
    network: nn.Module,
    loss: Callable[..., Tensor],
    data: Any,
    validation: Any,
    steps: int,
    batch: int,
    seed: Seed,
    options: Options,
) -> Training:
    """Train on `loss(noise, x, *context)`, a value for each row of a batch."""

    def mean_over(source: Any, repeats: int) -> Callable[[Noise], Tensor]:
        draw = batches(network, source, batch)
        return lambda noise: torch.stack([loss(noise, *draw(noise)).mean() for _ in range(repeats)]).mean()

    held_out = None if validation is None else mean_over(validation, _VALIDATION_BATCHES)
    return train(network, mean_over(data, 1), steps, held_out, seed, **options)


def _evaluate(network: nn.Module, output: Output, x: Tensor, *arguments: Tensor) -> Tensor:
    """The network's output, or minus its gradient if it is an energy."""
    if output not in ("score", "energy", "denoised"):
        raise ValueError(f"output must be 'score', 'energy' or 'denoised', not {output!r}")
    with torch.set_grad_enabled(output == "energy" or torch.is_grad_enabled()):
        value = network(x.requires_grad_() if output == "energy" else x, *arguments)
        if value.shape != (wanted := x.shape[:1] if output == "energy" else x.shape):
            raise ValueError(
                f"with output={output!r} the network must return shape {tuple(wanted)}, not {tuple(value.shape)}"
            )
        return -torch.autograd.grad(value.sum(), x, create_graph=True)[0] if output == "energy" else value


def denoising_score_matching(
    network: nn.Module,
    data: Any | Draw,
    sigma: float | tuple[float, float],
    output: Output = "score",
    *,
    steps: int = 2000,
    batch: int = 256,
    validation: Any | Draw = None,
    penalty: Callable[[Tensor, Tensor], Tensor] = lambda error, sigma: error,
    seed: Seed = None,
    **options: Unpack[Options],
) -> Training:
    """Fit the score s of y = x + σz, by minimising E|σ·s(y) + z|² (Vincent, 2011).

    The network's `output` is s, an energy with s = −∇U, or the denoised y + σ²s. For one `sigma` it is called as
    network(y). For a range (low, high) it is called as network(y, σ) with σ of shape (n,), and log σ has a
    triangular law on the range. `data` and `validation` are samples (n, *event), or functions that draw a batch.
    `penalty` turns each sample's mean squared error, and its σ, into its loss. See `train` for the options.
    """
    low, high = np.broadcast_to(sigma, 2)
    if not 0 < low <= high < np.inf:
        raise ValueError(f"sigma must be a positive number or a range (low, high), not {sigma}")

    def loss(noise: Noise, x: Tensor, *context: Tensor) -> Tensor:
        levels = x.new_tensor(low * np.exp(log(high / low) * noise.host.triangular(0, 0.5, 1, len(x))))
        z, scale = noise.normal(x), per_chain(levels, x)
        value = _evaluate(network, output, x + scale * z, *([levels] if np.ndim(sigma) else []), *context)
        error = (value - x) / scale if output == "denoised" else value * scale + z
        return penalty(error.reshape(len(x), -1).square().mean(1), levels)

    return minimise(network, loss, data, validation, steps, batch, seed, options)


def recorrupted(denoiser: nn.Module, noisy: Tensor, noise: Noise, strength: float = 0.5) -> tuple[Tensor, Tensor]:
    """At each value of y = x + n: a denoiser's squared error, estimated without x, and its estimate of x.

    The noise n must be white and Gaussian, of unit variance. For fresh noise z like it, the errors of y + αz and of
    y − z/α are independent, so the one can be the target for the other (Pang et al., 2021). Using −z too cancels most
    of the estimate's own noise. The denoiser is called as denoiser(y + αz, σ), with σ² = 1 + α² for the `strength` α.
    """
    z = noise.normal(noisy)
    z, y = torch.cat([z, -z]), torch.cat([noisy, noisy])
    change = denoiser(y + strength * z, y.new_full((len(y),), (1 + strength**2) ** 0.5)) - y
    errors, change = (part.unflatten(0, (2, -1)).mean(0) for part in (change * (change + 2 * z / strength), change))
    return errors - 1, noisy + change


def _refuse_kinks(network: nn.Module, x: Tensor, *context: Tensor) -> None:
    network.eval()  # Dropout would look like a step.
    if kinked(lambda x, context: network(x, *context).reshape(len(x), -1), Batch(x, context)):
        raise ValueError(
            "the energy has kinks, as from ReLU, whose curvature this loss cannot see: "
            "use a smooth activation such as SiLU, or denoising_score_matching"
        )


def sliced_score_matching(
    network: nn.Module,
    data: Any | Draw,
    output: Literal["score", "energy"] = "score",
    *,
    steps: int = 2000,
    batch: int = 256,
    validation: Any | Draw = None,
    seed: Seed = None,
    **options: Unpack[Options],
) -> Training:
    """Fit the score s of the data themselves, by minimising E[½|s|² + vᵀ(∇s)v] over random signs v.

    This is Song et al. (2019), with reduced variance. An energy must be smooth: ReLU has no curvature to
    differentiate, and is refused. The arguments are those of `denoising_score_matching`.
    """
    if output not in ("score", "energy"):
        raise ValueError(f"output must be 'score' or 'energy', not {output!r}")
    if output == "energy":
        _refuse_kinks(network, *batches(network, data, batch)(Noise(0)))

    def loss(noise: Noise, x: Tensor, *context: Tensor) -> Tensor:
        x, signs = x.detach().requires_grad_(), noise.normal(x).sign()
        with torch.enable_grad():
            score = _evaluate(network, output, x, *context)
            (slope,) = torch.autograd.grad((score * signs).sum(), x, create_graph=True)
            return (score.square() / 2 + slope * signs).reshape(len(x), -1).mean(1)

    return minimise(network, loss, data, validation, steps, batch, seed, {"bfloat16": False, **options})
