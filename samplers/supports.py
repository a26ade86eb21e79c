"""Constrained variables, as smooth functions of free ones (Stan Reference Manual, "Constraint Transforms")."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.distributions import Transform, biject_to, constraints
from torch.distributions.constraints import Constraint

from samplers.energy import Energy
from samplers.names import Names

Support = Constraint | Mapping[str, Constraint] | None


class Change(Protocol):
    """A change of variables, from free y to x."""

    def __call__(self, y: Tensor) -> Tensor: ...

    def with_volume(self, y: Tensor) -> tuple[Tensor, Tensor]:
        """x, and log |det ∂x/∂y| for each chain, up to a constant."""


class Changed(Energy):
    """The energy of y, if x has the `energy`: U(x(y)) − log |det ∂x/∂y|."""

    def __init__(self, energy: Energy, change: Change) -> None:
        self.energy, self.change = energy, change

    @property
    def uses_autograd(self) -> bool:
        return self.energy.uses_autograd

    def __call__(self, y: Tensor) -> Tensor:
        x, log_volume = self.change.with_volume(y)
        return self.energy(x) - log_volume

    def value_and_gradient(self, y: Tensor) -> tuple[Tensor, Tensor]:
        with torch.enable_grad():
            y = y.detach().requires_grad_()
            x, log_volume = self.change.with_volume(y)
            value, slope = self.energy.value_and_gradient(x.detach())
            (gradient,) = torch.autograd.grad((x * slope).sum() - log_volume.sum(), y)
        return value - log_volume.detach(), gradient


@dataclass(frozen=True)
class Supports:
    """The `Change` that keeps each of the variables that have these `names` to its constraint."""

    names: Names
    constraints: list[Constraint]

    @classmethod
    def of(cls, support: Support, names: Names) -> "Supports":
        """From one constraint for all the variables, or a dict with some of their names."""
        if not isinstance(support, Mapping):
            return cls(names, [support] * len(names.shapes or [None]))  # type: ignore[list-item]
        if unknown := [name for name in support if name not in (names.shapes or ())]:
            raise ValueError(f"support names {unknown}, but the start has the variables {list(names.shapes or ())}")
        return cls(names, [support.get(name, constraints.real) for name in names.shapes or ()])

    @cached_property
    def _transforms(self) -> list[Transform]:
        try:
            return [biject_to(constraint) for constraint in self.constraints]
        except NotImplementedError as error:
            raise ValueError(
                f"no smooth map leads onto each of {self.constraints}: use constraints of torch.distributions "
                "such as positive, interval(low, high), simplex or corr_cholesky"
            ) from error

    @cached_property
    def _free_names(self) -> Names:
        """A simplex, for one, has fewer free coordinates than entries."""
        if (shapes := self.names.shapes) is None:
            return self.names
        pairs = zip(shapes.items(), self._transforms, strict=True)
        return Names({name: tuple(transform.inverse_shape(torch.Size(shape))) for (name, shape), transform in pairs})

    def _parts(self, columns: Tensor, names: Names) -> list[tuple[Transform, Tensor]]:
        parts = [columns] if names.shapes is None else names.split(columns).values()
        return list(zip(self._transforms, parts, strict=True))

    def _joined(self, parts: list[Tensor]) -> Tensor:
        return parts[0] if self.names.shapes is None else torch.cat([part.reshape(len(part), -1) for part in parts], 1)

    def __call__(self, y: Tensor) -> Tensor:
        return self._joined([transform(part) for transform, part in self._parts(y, self._free_names)]).to(y.dtype)

    def with_volume(self, y: Tensor) -> tuple[Tensor, Tensor]:
        parts, log_slopes = [], []
        for transform, free in self._parts(y, self._free_names):
            parts.append(transform(free))
            log_slopes.append(transform.log_abs_det_jacobian(free, parts[-1]).reshape(len(y), -1))
        return self._joined(parts).to(y.dtype), torch.cat(log_slopes, 1).sum(1)

    def inverse(self, start: Tensor) -> Tensor:
        """The free coordinates of a start, which must lie strictly inside."""
        free: list[Any] = []
        labels = self.names.shapes or ["the start"]
        for label, constraint, (transform, x) in zip(
            labels, self.constraints, self._parts(start, self.names), strict=True
        ):
            if x.ndim <= constraint.event_dim:
                raise ValueError(f"{label} needs an axis of chains in front of each point of {constraint}")
            free.append(transform.inv(x).to(x.dtype))
            if not (constraint.check(x).all() and free[-1].isfinite().all()):
                raise ValueError(f"{label} must lie strictly inside its support, {constraint}, for every chain")
        return self._joined(free)
