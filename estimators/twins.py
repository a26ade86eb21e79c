"""Whether the chains of a fit forget where they started."""

import torch
from torch import Tensor

from estimators.family import Batch, Family, Move
from samplers.runtime.noise import Noise

_BURN_IN, _LAG = 3, 6  # Moves.
_PAIRS = 32, 1024  # The fewest and the most.
_VALUES = 2**18
_PAIRS_A_FEATURE = 20  # With fewer, each feature is tested alone.
_MOST_RATIO = 4


def have_mixed(family: Family, samples: Batch, move: Move, noise: Noise) -> bool:
    """Twin chains share a context, and start from different samples.

    Once they have mixed, they differ no more than each does from its own past. A combination of features in which they
    differ much more tells the modes apart, and its mean is still that of the start, whatever θ is.
    """
    count = min(max(_VALUES // samples.x[0].numel(), _PAIRS[0]), _PAIRS[1])
    own, other = torch.from_numpy(noise.host.integers(len(samples.x), size=(2, count)))
    allowed = family.features(samples.x[other], samples.rows(own).context).isfinite().all(1)
    other = torch.where(allowed.cpu(), other, own)  # A context may rule out another's sample.
    chains = samples.rows(own.repeat(2))._replace(x=samples.x[torch.cat([own, other])])
    seen = []
    for moves in (_BURN_IN, _LAG):
        for _ in range(moves):
            chains = chains._replace(x=move(chains, noise))
        seen.append(family.features(*chains).double())
    between_twins, over_time = torch.sub(*seen[1].chunk(2)).nan_to_num(0, 0, 0), (seen[1] - seen[0]).nan_to_num(0, 0, 0)
    return _largest_ratio(between_twins, over_time) < _MOST_RATIO


def _largest_ratio(first: Tensor, second: Tensor) -> float:
    """Of the mean squares of two samples (n, k), over all combinations of their columns."""
    unit = (first.square().mean(0) + second.square().mean(0)).sqrt().clamp(min=1e-300)
    first, second = first / unit, second / unit
    if len(first) < _PAIRS_A_FEATURE * first.shape[1]:
        return float((first.square().mean(0) / (second.square().mean(0) + 1e-12)).max())
    values, vectors = torch.linalg.eigh(second.T @ second / len(second))
    whitened = first @ vectors / (values.abs() + 1e-12).sqrt()
    return float(torch.linalg.eigvalsh(whitened.T @ whitened / len(first))[-1])
