"""Atoms in which samples are sparse: learned by sparse coding, as an orthogonal basis, or by an autoencoder."""

from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
import torch
from scipy.fft import dct
from torch import Tensor, nn

from estimators.neural import minimise
from estimators.sparse_coding import learn_atoms
from estimators.training import Options
from samplers.runtime.arrays import as_finite, as_floating, like
from samplers.runtime.noise import Noise, Seed
from samplers.runtime.threads import serial_torch

_SETTLED = 2e-3  # The relative gain of a last step.


@dataclass(frozen=True)
class Dictionary:
    """Unit `atoms` (count, size). `error` is the share of the samples' energy that their sparse codes left out.

    Atoms can be permuted and negated, so they have no standard errors.
    """

    atoms: Any
    error: float
    converged: bool

    def encode(self, samples: Any, threshold: float) -> Any:
        """Codes (n, count) whose product with the atoms is near the samples (n, size), by matching pursuit.

        It stops where no atom has more than `threshold` in common with what is left (Mallat and Zhang, 1993). In an
        orthogonal basis that is hard thresholding.
        """
        x = as_floating(samples)
        atoms = torch.as_tensor(self.atoms).to(x)
        if x.ndim != 2 or x.shape[1] != atoms.shape[1] or not threshold >= 0:
            raise ValueError(
                f"need samples (n, {atoms.shape[1]}) and threshold ≥ 0, not {tuple(x.shape)} and {threshold}"
            )
        overlaps, gram = x @ atoms.T, atoms @ atoms.T
        if torch.allclose(gram, torch.eye(len(gram)).to(gram), atol=1e-4):
            return like(nn.functional.hardshrink(overlaps, threshold), samples)
        codes, rows = torch.zeros_like(overlaps), torch.arange(len(x), device=x.device)
        for _ in range(4 * x.shape[1]):
            size, best = overlaps.abs().max(1)
            if not (going := size > threshold).any():
                break
            rows, overlaps, best = rows[going], overlaps[going], best[going]
            amount = overlaps.gather(1, best[:, None])
            codes[rows, best] += amount[:, 0]
            overlaps -= amount * gram[best]
        return like(codes, samples)


def _scaled(samples: Any) -> tuple[Tensor, float]:
    x = np.atleast_1d(as_finite(samples, "the samples"))
    if len(x) < 2 or not (unit := float(np.sqrt(np.mean(x**2)))):
        raise ValueError("need two or more samples (n, ...), not all zero")
    return torch.from_numpy(x.reshape(len(x), -1) / unit), unit


def learn_dictionary(samples: Any, count: int, strength: float = 1.0, *, seed: Seed = None) -> Dictionary:
    """Minimise ½|x − c·atoms|² + strength·|c|₁, for samples scaled to unit mean square (Mairal et al., 2010)."""
    if count < 1 or not 0 < strength < np.inf:
        raise ValueError(f"need count ≥ 1 and a positive strength, not {count} and {strength}")
    with serial_torch():
        atoms, error, converged = learn_atoms(_scaled(samples)[0], count, float(strength), Noise(seed).host)
    return Dictionary(like(atoms, samples), error, converged)


def learn_basis(samples: Any, threshold: float, iterations: int = 50) -> Dictionary:
    """The orthogonal basis in which hard thresholding loses least and keeps fewest (Cai et al., 2014).

    It starts from the cosine basis of samples (n, *patch), and alternates thresholding with the best rotation.
    """
    (x, unit), atoms, cost, converged = _scaled(samples), torch.ones(1, 1), np.inf, False
    for side in np.shape(samples)[1:]:
        atoms = torch.kron(atoms, torch.tensor(dct(np.eye(side), axis=0, norm="ortho"), dtype=torch.float32))
    x, cut = x.float(), threshold / unit
    for _ in range(iterations):
        coefficients = x @ atoms.T
        cost, before = float(coefficients.square().clamp_(max=cut**2).sum()), cost
        if converged := before - cost <= _SETTLED / 10 * cost:
            break
        # A pull toward the present atoms fixes those that no sample uses.
        pull = (nn.functional.hardshrink(coefficients, cut).T @ x).double() + (cut**2 + 1e-6) * atoms
        left, _, right = torch.linalg.svd(pull)
        atoms = (left @ right).float()
    dropped = (coefficients := x @ atoms.T) - nn.functional.hardshrink(coefficients, cut)
    return Dictionary(like(atoms.double(), samples), float(dropped.square().mean()), converged)


class _Autoencoder(nn.Module):
    def __init__(self, first: Tensor, active: int) -> None:
        super().__init__()
        self.shape, self.active = first.shape, active
        # Flat, so that Adam moves them: orthogonalised steps would tie the atoms to each other.
        self.encoder = nn.Parameter(first.flatten() / active)
        self.decoder = nn.Parameter(first.flatten().clone())

    @property
    def atoms(self) -> Tensor:
        return nn.functional.normalize(self.decoder.view(self.shape), dim=1)

    def forward(self, x: Tensor) -> Tensor:
        codes = x @ self.encoder.view(self.shape).T
        return (codes * (codes.abs() >= codes.abs().topk(self.active).values[:, -1:])) @ self.atoms


def sparse_autoencoder(
    samples: Any,
    count: int,
    active: int,
    *,
    steps: int = 2000,
    batch: int = 256,
    seed: Seed = None,
    **options: Unpack[Options],
) -> Dictionary:
    """The decoder of an autoencoder that keeps the `active` largest of `count` codes (Makhzani and Frey, 2013)."""
    x, noise = _scaled(samples)[0].float(), Noise(seed)
    if not 0 < active <= count:
        raise ValueError(f"need 1 ≤ active ≤ count, not {active} and {count}")
    first = x[noise.host.integers(len(x), size=count)]
    network = _Autoencoder(nn.functional.normalize(first + 0.1 * noise.normal(first), dim=1), active)
    options = {"bfloat16": False, **options}
    losses = minimise(
        network, lambda _, x: (network(x) - x).square().mean(1), x, None, steps, batch, seed, options
    ).loss
    recent, earlier = losses[-3:].mean(), losses[-8:].mean()
    return Dictionary(
        like(network.atoms.detach().double(), samples), float(recent), bool(earlier - recent < 0.1 * recent + _SETTLED)
    )
