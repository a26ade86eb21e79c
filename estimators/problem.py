"""Turns what a caller passes to an estimator into a family and a sequence of batches."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from estimators.family import Batch, Family
from estimators.repeats import copies
from samplers.runtime.arrays import as_array, as_tensor, require_double
from samplers.runtime.subsets import evenly

_VALUES_PER_BATCH = 2**22
_SURVEYED_BATCHES, _SURVEYED_VALUES = 16, 2**20


class _FunctionFamily(Family):
    def __init__(self, function: Callable[..., Tensor]) -> None:
        self.function = function

    def features(self, x: Tensor, context: Any) -> Tensor:
        values = self.function(x) if context is None else self.function(x, context)
        if not isinstance(values, Tensor) or values.ndim != 2 or len(values) != len(x):
            found = tuple(values.shape) if isinstance(values, Tensor) else type(values).__name__
            raise ValueError(f"features must map {tuple(x.shape)} to a tensor ({len(x)}, k), not to {found}")
        return values


class _Slices(Sequence[Batch]):
    """Reads an array one batch at a time, so that a memory map is never loaded whole."""

    def __init__(self, data: Any, context: Any, size: int) -> None:
        self._data, self._context, self._starts = data, context, range(0, len(data), size)

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, index: Any) -> Any:
        start = self._starts[index]
        rows = slice(start, start + self._starts.step)
        x = as_tensor(self._data[rows])
        require_double(x.device, "estimation")
        if not x.isfinite().all():
            first = start + int((~x.isfinite()).nonzero()[0, 0])
            raise ValueError(f"the data hold NaN or infinity, first in sample {first}: remove those samples")
        context = None if self._context is None else as_tensor(self._context[rows])
        return Batch(x if x.is_floating_point() else x.double(), context)


def as_family(features: Family | Callable[..., Tensor]) -> Family:
    """Wrap a plain torch function."""
    return features if isinstance(features, Family) else _FunctionFamily(features)


def as_problem(
    features: Family | Callable[..., Tensor], data: Any, context: Any, has_prior: bool = False
) -> tuple[Family, Sequence[Batch]]:
    """`data` is an array (n, *event) with an optional context (n, ...), or a sequence of `Batch`."""
    family = as_family(features)
    if len(data) == 0:
        raise ValueError("the data hold no samples")
    if isinstance(data, Sequence) and isinstance(data[0], Batch):
        if context is not None:
            raise ValueError("batches carry their own context: leave out context=")
        return family, data
    if context is not None and len(context) != len(data):
        raise ValueError(f"there are {len(data)} samples but {len(context)} contexts: give one for each")
    first = _Slices(data, context, 2)[0]
    with torch.no_grad():
        count = family.features(*first).shape[1]
    if len(data) <= (1 if has_prior else count):
        raise ValueError(
            f"{len(data)} samples are too few for {count} features: "
            "use a prior, fewer features, or more samples (large fields can be cut into patches)"
        )
    return family, _Slices(data, context, max(1, _VALUES_PER_BATCH // (count * (count + first.x[0].numel()))))


def surveyed(batches: Sequence[Batch]) -> Batch:
    """Samples from all through the data, about a million values at most."""
    parts: list[Batch] = []
    for index in (chosen := evenly(len(batches), _SURVEYED_BATCHES)):
        batch = batches[index]
        if parts and batch.x.shape[1:] != parts[0].x.shape[1:]:
            continue
        wanted = max(_SURVEYED_VALUES // len(chosen) // batch.x[0].numel(), 2)
        parts.append(batch.rows(torch.from_numpy(evenly(len(batch.x), wanted))))
    return tree_map(lambda *rows: None if rows[0] is None else torch.cat(rows), *parts)


def copies_in(data: Any) -> float:
    """The factor by which repeated samples raise the covariance of an estimate, from the first few million values."""
    if isinstance(data, Sequence) and isinstance(data[0], Batch):
        return 1.0
    return copies(as_array(data[: max(_VALUES_PER_BATCH // max(as_array(data[:1]).size, 1), 2)]))
