"""Kinks and steps in features. Autograd gives a kink no curvature, so score matching would leave its term out."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from estimators.family import Batch

_PIECES, _ZOOMS = 16, 4
_RANDOM_SEGMENTS = 8
_LEAST_JUMP = 1e-3  # Of the feature's deviation.
_ROUNDINGS = 30
_MOST_SHRINKING = 6  # In one zoom. Where only the curvature jumps, the defect shrinks by `_PIECES`.
_MOST_VALUES = 2**22


def kinked(features: Callable[[Tensor, Any], Tensor], batch: Batch) -> list[int]:
    """The features (n, k) whose value or slope jumps somewhere among these samples.

    Along segments, the change of each over a piece is compared with the integral of its derivative, and the search
    zooms in on the worst piece. Only at a jump does that defect stay as the pieces shrink.
    """
    with torch.no_grad():
        values = features(*batch)
    count = values.shape[1]
    random = torch.from_numpy(np.random.default_rng(0).integers(len(values), size=(2, count, _RANDOM_SEGMENTS)))
    starts = torch.cat([values.argmin(0).cpu()[:, None], random[0]], 1)
    ends = torch.cat([values.argmax(0).cpu()[:, None], random[1]], 1)
    owners = torch.arange(count)[:, None].expand_as(starts)
    at_once = max(_MOST_VALUES // (2 * (_PIECES + 1) * (count + batch.x[0].numel())), 1)
    segments = zip(*(part.flatten().split(at_once) for part in (starts, ends, owners)), strict=True)
    spreads = values.double().std(0, correction=0).nan_to_num(0, 0)
    return sorted({owner for part in segments for owner in _jumps(features, batch, spreads, *part)})


def _jumps(
    features: Callable, batch: Batch, spreads: Tensor, starts: Tensor, ends: Tensor, owners: Tensor
) -> list[int]:
    """The owners of the segments along which they jump. The searches in value and in slope go side by side."""
    shape = 2, len(starts), _PIECES + 1
    start, end, owner = (part[:, None].expand(shape).flatten() for part in (starts, ends, owners))
    x, context = batch.rows(start)
    direction = batch.x[end] - x

    def along(t: Tensor) -> Tensor:
        """The value and its first two derivatives in t: (3, *shape)."""
        with torch.enable_grad():
            t = t.flatten().requires_grad_()
            points = x + t.view(-1, *(1,) * (x.ndim - 1)) * direction
            orders = [features(points, context)[torch.arange(len(t)), owner]]
            for _ in range(2):
                total = orders[-1].sum() + 0 * t.square().sum()  # So that even a constant has a derivative.
                orders.append(torch.autograd.grad(total, t, create_graph=True)[0])
        return torch.stack(orders).detach().double().view(3, *shape)

    # The points themselves are rounded, by this much in t.
    eps = torch.finfo(x.dtype).eps
    blur = (eps * _lengths(x) / _lengths(direction)).nan_to_num(0, 0).view(shape)[..., 0]
    first, width, defects, least = x.new_zeros(*shape[:2], 1), 1.0, [], None
    for _ in range(_ZOOMS):
        width /= _PIECES
        orders = along(first + width * torch.arange(_PIECES + 1, device=x.device))
        level, rate = torch.stack([orders[0, 0], orders[1, 1]]), torch.stack([orders[1, 0], orders[2, 1]])
        if least is None:
            sizes, rates = (part.nan_to_num(0, 0, 0).abs().amax(2) for part in (level, rate))
            least = _LEAST_JUMP * spreads[owners] + _ROUNDINGS * (eps * sizes + blur * rates)
        gaps = (level.diff() - width * (rate[..., 1:] + rate[..., :-1]) / 2).abs().nan_to_num(0, 0)
        defect, worst = gaps.max(2)
        defects.append(defect)
        first = first + width * worst[..., None]
    assert least is not None
    jumps = ((defects[-1] > least) & (_MOST_SHRINKING * defects[-1] > defects[-2])).flatten()
    origins, directions = (part.reshape(jumps.numel(), _PIECES + 1, -1)[jumps, 0] for part in (x, direction))
    places = origins + first.view(-1, 1)[jumps] * directions
    return owners.repeat(2)[jumps.cpu()][_among_the_data(places, batch.x).cpu()].tolist()


def _lengths(x: Tensor) -> Tensor:
    return x.reshape(len(x), -1).norm(dim=1)


def _among_the_data(places: Tensor, samples: Tensor) -> Tensor:
    """Where the density is next to nothing, as between two distant modes, so is the term that a kink adds."""
    rows = samples.reshape(len(samples), -1).double()
    places, rows = places - rows.mean(0), rows - rows.mean(0)
    usual_gap = torch.cdist(rows[:_RANDOM_SEGMENTS], rows).topk(min(2, len(rows)), largest=False).values[:, -1].median()
    reach = torch.maximum(2 * usual_gap, _lengths(rows).square().mean().sqrt() / 4)
    return torch.cdist(places, rows).amin(1) < reach
