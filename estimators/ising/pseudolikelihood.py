"""Besag's pseudo-likelihood (1975): the logistic regressions of all sites at once, with shared couplings.

The parameters are one symmetric matrix θ, with the couplings off its diagonal. Spins are centred, so the diagonal holds
each site's mean local field. One product with the data then serves every site.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from estimators.fit import FitError
from samplers.runtime.noise import Noise

_MOST_NEWTON_STEPS = 40
_MOST_CONJUGATE_STEPS = 200
_MOST_LASSO_STEPS = 400
_BATCH_VALUES = 2**24
_ABSURD_COUPLING = 8.0
_FALSE_BONDS = 0.002  # The expected number that noise leaves in a sparse graph.


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum((-2, -1), keepdim=True)


class PseudoLikelihood:
    """−mean Σ_i log p(s_i | the others), for spins (n, sites) of ±1 in float32, which count as n / `copies`."""

    def __init__(self, spins: Tensor, copies: float = 1.0) -> None:
        self.spins, self.mean, self.copies = spins, spins.mean(0), copies
        self.centred, self.eye = spins - self.mean, torch.eye(spins.shape[1], device=spins.device)
        self.covariance = self.centred.T @ self.centred / len(spins)
        values, self._axes = torch.linalg.eigh(self.covariance)
        self._sums = (values[:, None] + values).clamp(min=0.02)

    def local_fields(self, theta: Tensor) -> Tensor:
        """(..., n, sites), linear in θ."""
        return (self.centred @ (theta * (1 - self.eye))).add_(theta.diagonal(0, -2, -1)[..., None, :])

    def pull_back(self, values: Tensor) -> Tensor:
        """The adjoint of `local_fields`, over n."""
        product = self.centred.T @ values / len(self.spins)
        return (product + product.mT) / 2 * (1 - self.eye) + values.mean(-2).diag_embed()

    def split(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        """The couplings J and the fields h."""
        couplings = theta * (1 - self.eye)
        return couplings, theta.diagonal(0, -2, -1) - couplings @ self.mean

    def solve(self, weights: Tensor, right: Tensor, graph: Tensor, tolerance: float) -> Tensor:
        """Hessian⁻¹·right on the graph, by conjugate gradients.

        With equal weights the Hessian is θ ↦ (Cθ + θC)/2 for the covariance C, which its eigenvectors invert.
        """
        root, dense = weights.mean(0).clamp(min=1e-4).rsqrt(), bool(graph.all())
        scale = root.outer(root)

        def precondition(r: Tensor) -> Tensor:
            if not dense:
                return r * scale
            turned = (
                self._axes
                @ (self._axes.T @ (r * (1 - self.eye) * scale.sqrt()) @ self._axes / self._sums)
                @ self._axes.T
            )
            return (turned + turned.mT) * (1 - self.eye) * scale.sqrt() + r * scale * self.eye

        x, residual = torch.zeros_like(right), right * graph
        direction = precondition(residual)
        size = first = _dot(residual, direction)
        for _ in range(_MOST_CONJUGATE_STEPS):
            if (size <= tolerance**2 * first).all():
                break
            image = self.pull_back(self.local_fields(direction).mul_(weights)) * graph
            length = size / _dot(direction, image).clamp(min=1e-30)
            x, residual = x + length * direction, residual - length * image
            guide = precondition(residual)
            old, size = size, _dot(residual, guide)
            direction = guide + size / old.clamp(min=1e-30) * direction
        return x

    def maximise(self, graph: Tensor, theta: Tensor | None = None) -> tuple[Tensor, bool, int]:
        """Newton's method on the entries of `graph`: θ, whether it settled, and the number of steps.

        With k terms a site, a logistic regression overstates its weights by about k/n. Firth's correction (1993)
        removes that. Each sample's leverage is taken to be in proportion to its weight, which costs nothing.
        """
        theta = self.mean.atanh().diag() if theta is None else theta * graph
        fields = self.local_fields(theta)
        for iteration in range(1, _MOST_NEWTON_STEPS + 1):
            expected = fields.tanh()
            weights = 1 - expected.square()
            target = self.spins - (weights * (self.copies * graph.sum(0) / weights.sum(0).clamp(min=1e-6))).clamp_(
                max=1
            ).mul_(expected)
            slope = self.pull_back(target - expected) * graph
            step = self.solve(weights, slope, graph, 0.2)
            change, gain = self.local_fields(step), float(_dot(step, slope))
            for _ in range(30):  # The loss is convex, so its slope along the step tells of an overshoot.
                if ((target - (fields + change).tanh_()) * change).sum() > -0.5 * gain * len(fields):
                    break
                step, change, gain = step / 2, change / 2, gain / 2
            theta, fields = theta + step, fields + change
            if (largest := (theta * (1 - self.eye)).abs()).max() > _ABSURD_COUPLING:
                raise FitError(
                    f"the coupling of sites {divmod(int(largest.argmax()), len(theta))} grows without bound, because "
                    "the samples can be predicted perfectly: add samples, or pass sparse=True"
                )
            # In units of the parameters' own errors, the step was a few hundredths.
            if gain * len(fields) < 1e-3 * graph.sum():
                return theta, True, iteration
        return theta, False, iteration

    def lasso(self, strength: float | None, on_step: Callable[[], object]) -> Tensor:
        """Add strength·Σ_{i<j}|J_ij|, by accelerated proximal steps (Beck and Teboulle, 2009).

        The default strength is a little under the largest gradient that noise alone would give an absent bond.
        """
        count, sites = len(self.spins) / self.copies, self.spins.shape[1]
        strength = strength or 2 * math.sqrt(math.log(sites) / count * float(self.covariance.diagonal().mean()))
        theta = ahead = self.mean.atanh().diag()
        rate, momentum, threshold = 1.0, 0, strength / 2 * (1 - self.eye)
        last = None
        for _ in range(_MOST_LASSO_STEPS):
            slope = self.pull_back(self.spins - self.local_fields(ahead).tanh_())
            if last is not None and (moved := float(_dot(ahead - last[0], ahead - last[0]))):
                curvature = float((slope - last[1]).norm()) / moved**0.5
                rate = min(1.3 * rate, 0.9 / max(curvature, 1e-6))
            elif last is None:
                rate = 2 / float(self._sums.max())
            last, new = (ahead, slope), ahead + rate * slope
            new = new - new.clamp(-rate * threshold, rate * threshold)
            if (new - ahead).abs().max() < 0.1 * rate * strength / 2:
                return new
            momentum = 0 if _dot(ahead - new, new - theta) > 0 else momentum + 1
            theta, ahead = new, new + momentum / (momentum + 3) * (new - theta)
            on_step()
        return theta

    def significant(self, theta: Tensor) -> Tensor:
        """The bonds of θ that stand out from their errors in the regressions of their two sites."""
        weights, variances = (1 - self.local_fields(theta).tanh().square()).T, torch.zeros_like(theta)
        columns = self.centred.T.contiguous()
        for site, row in enumerate((theta != 0) | (self.eye > 0)):
            design = columns[row]
            design[int(row[:site].sum())] = 1
            information = (design * weights[site] @ design.T).double()
            variances[site, row] = (
                torch.linalg.inv(information + 1e-6 * torch.eye(len(design)).to(design)).diagonal().float()
            )
        bar = -float(torch.special.ndtri(torch.tensor(_FALSE_BONDS / theta.numel(), dtype=torch.float64)))
        return (theta.square() > bar**2 * self.copies * (variances + variances.T) / 2) | (self.eye > 0)

    def errors(self, theta: Tensor, graph: Tensor, noise: Noise) -> tuple[Tensor, Tensor]:
        """Sandwich errors of J and h, from the change that random reweightings of the samples would make."""
        expected, size = self.local_fields(theta).tanh(), self.spins.numel()
        batch, changes = min(max(_BATCH_VALUES // size, 1), 400), []
        for _ in range(-(-max(min(4 * _BATCH_VALUES // size, 400), 24) // batch)):
            signs = noise.normal(self.spins.new_empty(batch, len(self.spins), 1)).sign()
            changes.append(self.solve(1 - expected**2, self.pull_back(signs * (self.spins - expected)), graph, 0.03))
        return tuple((self.copies * part.square().mean(0)).sqrt() for part in self.split(torch.cat(changes)))  # type: ignore[return-value]
