"""Statistics that take the place of stored draws, in memory that does not grow with the run."""

from dataclasses import dataclass

import torch
from torch import Tensor

_BATCHES = 16


@dataclass
class Running:
    """For consecutive batches of each chain's draws: `counts` (batch,), `means` and `squares` (batch, chain, ...).

    `squares` sums the squared distances from the batch's mean (Welford, 1962).
    """

    counts: Tensor
    means: Tensor
    squares: Tensor

    @classmethod
    def empty(cls, like: Tensor, draws: int) -> "Running":
        """For `draws` values like `like` (chain, ...)."""
        means = like.new_zeros(min(_BATCHES, draws), *like.shape, dtype=torch.float64)
        return cls(means.new_zeros(len(means), *(1,) * like.ndim), means, means.clone())

    def add(self, x: Tensor, share: float) -> None:
        """Take in a draw that comes after this share of the run."""
        batch = int(share * len(self.counts) + 1e-9)
        self.counts[batch] += 1
        x = x.double()
        offset = x - self.means[batch]
        self.means[batch] += offset / self.counts[batch]
        self.squares[batch] += offset * (x - self.means[batch])

    def _pooled(self, batches: slice) -> tuple[Tensor, Tensor]:
        """Each chain's mean and variance over some batches."""
        counts, means = self.counts[batches], self.means[batches]
        mean = (counts * means).sum(0) / counts.sum()
        return mean, (self.squares[batches] + counts * (means - mean) ** 2).sum(0) / counts.sum()

    def moments(self) -> tuple[Tensor, Tensor]:
        """The mean and the variance over all chains."""
        means, variances = self._pooled(slice(None))
        return means.mean(0), variances.mean(0) + means.var(0, correction=0)

    def ess(self) -> Tensor:
        """From the spread of the batches' means, so it is never much less than their number."""
        moving, batches = (self._pooled(slice(None))[1] > 0).double().mean(0), self.means.flatten(0, 1)
        return torch.where(self.squares.sum((0, 1)) > 0, moving * len(batches) * self.moments()[1] / batches.var(0), 0)

    def r_hat(self) -> Tensor:
        """On chains split in halves."""
        half = len(self.counts) // 2
        means, variances = map(torch.cat, zip(self._pooled(slice(half)), self._pooled(slice(half, None)), strict=True))
        return torch.where(variances.mean(0) > 0, (1 + means.var(0) / variances.mean(0)).sqrt(), torch.inf)
