"""What a denoiser does at one image: the basis that it shrinks in, and by how much."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.sparse.linalg import LinearOperator, eigsh
from torch import Tensor

from multiscale.data.containers import held
from multiscale.data.levels import read_levels
from multiscale.denoisers.base import Denoiser, Method
from multiscale.denoisers.front import resolve
from samplers.runtime.arrays import as_finite, like
from samplers.runtime.noise import Noise, Seed


@dataclass(frozen=True)
class AdaptiveBasis:
    """The leading `eigenvalues` and `vectors` (count, *image) of (J + Jᵀ)/2, where J is the denoiser's Jacobian.

    `coefficients` are the image's along the vectors. For the posterior mean, J is symmetric and σ²J is the posterior
    covariance; `asymmetry` estimates |J − Jᵀ| / |J + Jᵀ|, and so says how far a denoiser is from that.
    """

    eigenvalues: Any
    vectors: Any
    coefficients: Any
    asymmetry: float


def adaptive_basis(
    denoiser: str | Denoiser, noisy: Any, sigma: float, count: int = 16, *, seed: Seed = None, **axes: int | None
) -> AdaptiveBasis:
    """Eigenvectors of a differentiable denoiser's Jacobian at one field, by Lanczos' method on products J·v and Jᵀ·v.

    The denoiser gets a tensor. `axes` are `ndim` and `channel_axis`, for the built-in denoisers. See Mohan et al.,
    arXiv:1906.05478, and Kadkhodaie et al., arXiv:2310.02557.
    """
    noisy, container = held(noisy).in_memory()
    sigma = float(read_levels(sigma, container))
    function, values = resolve(denoiser), torch.tensor(as_finite(noisy, "the field"))
    if not 0 < count < values.numel():
        raise ValueError(f"count must be between 1 and {values.numel() - 1}, one less than the pixels, not {count}")
    y = (
        noisy.detach().clone() if isinstance(noisy, Tensor) and noisy.is_floating_point() else values.clone()
    ).requires_grad_()
    with torch.enable_grad():
        estimate = function(y, sigma, **axes) if isinstance(function, Method) else function(y, sigma)
        if not (isinstance(estimate, Tensor) and estimate.requires_grad and estimate.shape == y.shape):
            raise ValueError(
                "the denoiser is not differentiable: use a network, or a torch function that keeps the shape"
            )
        # Jᵀu is linear in u, so its own gradient is J·v: both products reuse one forward pass.
        u = torch.zeros_like(estimate, requires_grad=True)
        (pulled,) = torch.autograd.grad(estimate, y, u, create_graph=True)

    def products(vector: np.ndarray) -> list[np.ndarray]:
        v, pairs = y.new_tensor(vector).view(y.shape), ((pulled, u), (estimate, y))
        return [torch.autograd.grad(a, b, v, retain_graph=True)[0].double().numpy(force=True).ravel() for a, b in pairs]

    start = Noise(seed).host.standard_normal(y.numel())
    symmetric = LinearOperator((y.numel(),) * 2, lambda vector: np.add(*products(vector)) / 2, dtype=float)
    eigenvalues, vectors = eigsh(symmetric, count, which="LA", v0=start, tol=1e-3)
    eigenvalues, vectors, (forward, backward) = eigenvalues[::-1], vectors.T[::-1], products(start)
    parts = eigenvalues, vectors.reshape(count, *y.shape), vectors @ values.numpy().ravel()
    asymmetry = float(np.linalg.norm(forward - backward) / np.linalg.norm(forward + backward))
    return AdaptiveBasis(*(like(part.copy(), noisy) for part in parts), asymmetry=asymmetry)  # type: ignore[misc]
