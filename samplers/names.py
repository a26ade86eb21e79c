"""Named variables, as the columns of one tensor."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import torch
from torch import Tensor

from samplers.runtime.arrays import as_tensor


@dataclass(frozen=True)
class Names:
    """The shape of each variable's event, or None for a single tensor, which stays as it is."""

    shapes: dict[str, Any] | None

    @classmethod
    def of(cls, values: Any, leading: int = 1) -> "Names":
        """For one batch or a dict of them, whose `leading` axes count chains and draws."""
        if not isinstance(values, Mapping):
            return cls(None)
        shapes = {name: tuple(as_tensor(part).shape) for name, part in values.items()}
        counts = {shape[:leading] for shape in shapes.values()}
        if len(counts) != 1 or () in counts or not all(isinstance(name, str) for name in shapes):
            raise ValueError(f"need variables named by strings, each with a row for every chain, not shapes {shapes}")
        return cls({name: shape[leading:] for name, shape in shapes.items()})

    def joined(self, values: Any, leading: int = 1) -> Tensor:
        """As (*leading, columns)."""
        if self.shapes is None:
            return as_tensor(values)
        parts = [as_tensor(values[name]) for name in self.shapes]
        return torch.cat([part.reshape(*part.shape[:leading], -1) for part in parts], -1)

    def split(self, columns: Any) -> Any:
        """The inverse of `joined`, for arrays too."""
        if self.shapes is None:
            return columns
        parts, first = {}, 0
        for name, shape in self.shapes.items():
            parts[name] = columns[..., first : first + prod(shape)].reshape((*columns.shape[:-1], *shape))
            first += prod(shape)
        return parts
