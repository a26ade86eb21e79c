"""Kinks and steps in features. Autograd gives a kink no curvature, so score matching would leave its term out."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from estimators.family import Batch

_PIECES, _ZOOMS = 16, 4
_RANDOM_SEGMENTS = 8
_LEAST_JUMP = 1e-3  # Of the range along the segment.
_MOST_SHRINKING = 6  # In one zoom. Where only the curvature jumps, the defect shrinks by `_PIECES`.
_MOST_VALUES = 2**22


def kinked(features: Callable[[Tensor, Any], Tensor], batch: Batch) -> list[int]:
    """The features (n, k) whose value or slope jumps somewhere between these samples.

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
    jumps = torch.cat([_jumps(features, batch, *part) for part in segments])
    return owners.flatten()[jumps.cpu()].unique().tolist()


def _jumps(features: Callable, batch: Batch, starts: Tensor, ends: Tensor, owners: Tensor) -> Tensor:
    """For each segment, whether the feature that owns it jumps. The searches in value and in slope go side by side."""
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

    first, width, defects, least = x.new_zeros(*shape[:2], 1), 1.0, [], None
    for _ in range(_ZOOMS):
        width /= _PIECES
        orders = along(first + width * torch.arange(_PIECES + 1, device=x.device))
        level, rate = torch.stack([orders[0, 0], orders[1, 1]]), torch.stack([orders[1, 0], orders[2, 1]])
        if least is None:
            finite = level.nan_to_num(0, 0, 0)
            rounding = 100 * torch.finfo(x.dtype).eps * finite.abs().amax(2)
            least = _LEAST_JUMP * (finite.amax(2) - finite.amin(2)) + rounding
        gaps = (level.diff() - width * (rate[..., 1:] + rate[..., :-1]) / 2).abs().nan_to_num(0, 0)
        defect, worst = gaps.max(2)
        defects.append(defect)
        first = first + width * worst[..., None]
    assert least is not None
    return ((defects[-1] > least) & (_MOST_SHRINKING * defects[-1] > defects[-2])).any(0)
