"""Alternating between the sparse codes of samples and the atoms that they use (Mairal et al., 2010)."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from estimators.lasso import lasso_rows
from samplers.runtime.threads import thread_map, workers

_SAMPLES_AN_ATOM = 16  # In the first stage.
_GROWTH = 4
_MOST_CODES = 2**24  # Values. Further samples would change the atoms little.
_ROUNDS, _MOST_LAST_ROUNDS = 80, 400
_SETTLED = 1e-5  # The relative gain of a round.
_CODE_TOLERANCE = 1e-4
_MOMENTUM = 0.8
_MOST_OVERLAP = 0.99
_ROUNDS_BETWEEN_REVIVALS = 10


def learn_atoms(x: Tensor, count: int, strength: float, random: np.random.Generator) -> tuple[Tensor, float, bool]:
    """Unit atoms for samples (n, size), the share of the energy that their codes leave out, and whether they settled.

    The early stages use few samples, where rounds are cheap and the atoms move far.
    """
    x = x[random.permutation(len(x))[: max(_MOST_CODES // count, _SAMPLES_AN_ATOM * count)]]
    atoms = x[random.integers(len(x), size=count)]
    atoms = normalize(atoms + 0.1 * torch.from_numpy(random.standard_normal(atoms.shape)), dim=1)
    used = _SAMPLES_AN_ATOM * count
    while used < len(x):
        # Fresh samples at each third of a stage keep the atoms from fitting any of them.
        for _ in range(3):
            atoms, *_ = _alternate(x[random.choice(len(x), used, replace=False)], atoms, strength, _ROUNDS // 3)
        used *= _GROWTH
    return _alternate(x, atoms, strength, _MOST_LAST_ROUNDS)


def _alternate(x: Tensor, atoms: Tensor, strength: float, rounds: int) -> tuple[Tensor, float, bool]:
    codes, previous, cost = x.new_zeros(len(x), len(atoms)), atoms, np.inf
    for turn in range(rounds):
        # Atoms creep, since each half of a round holds the other back, so they are coded a little ahead of themselves.
        ahead = normalize(atoms + _MOMENTUM * (atoms - previous), dim=1)
        _encode(x, ahead, strength, codes)
        previous, atoms = atoms, _best_atoms(x, codes, ahead)
        left = torch.addmm(x, codes, atoms, alpha=-1)
        misfit = float(left.square().sum())
        before, cost = cost, misfit / 2 + strength * float(codes.abs().sum())
        if settled := 0 <= before - cost <= _SETTLED * cost:
            break
        if turn % _ROUNDS_BETWEEN_REVIVALS == 0 and turn < rounds - _ROUNDS_BETWEEN_REVIVALS:
            _revive(atoms, codes, left)
        if cost > before or turn % _ROUNDS_BETWEEN_REVIVALS == 0:
            previous = atoms
    return atoms, misfit / float(x.square().sum()), settled


def _encode(x: Tensor, atoms: Tensor, strength: float, codes: Tensor) -> None:
    """Improve the codes in place."""
    gram, pulls = atoms @ atoms.T, x @ atoms.T
    slopes = torch.addmm(pulls, codes @ atoms, atoms.T, alpha=-1)
    parts = zip(*(np.array_split(part.numpy(), workers()) for part in (pulls, codes, slopes)), strict=True)
    list(thread_map(lambda part: lasso_rows(gram.numpy(), part[0], strength, _CODE_TOLERANCE, *part[1:]), parts))


def _best_atoms(x: Tensor, codes: Tensor, atoms: Tensor) -> Tensor:
    """Each in turn is the unit vector that best fits what the others leave."""
    together, pulls, fitted = (codes.T @ codes).numpy(), (codes.T @ x).numpy(), atoms.numpy().copy()
    for k in np.flatnonzero(together.diagonal() > 0):
        direction = pulls[k] - together[k] @ fitted + together[k, k] * fitted[k]
        fitted[k] = direction / (np.linalg.norm(direction) or 1)
    return torch.from_numpy(fitted)


def _revive(atoms: Tensor, codes: Tensor, left: Tensor) -> None:
    """Atoms that no code uses, or that repeat another, start again from what the worst fitted samples have left."""
    idle = ((atoms @ atoms.T).abs().triu(1).amax(0) > _MOST_OVERLAP) | ~codes.any(0)
    sizes, worst = left.norm(dim=1).topk(min(int(idle.sum()), len(left)))
    renewed = idle.nonzero().flatten()[: int((sizes > 0).sum())]
    atoms[renewed], codes[:, renewed] = normalize(left[worst[: len(renewed)]], dim=1), 0
