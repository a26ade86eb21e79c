"""What holds the caller's values, and what else it knows: a mask, a unit, coordinates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from multiscale.data.gaps import with_gaps
from multiscale.data.labelled import labelled_like, on_grid_of, stored_in
from multiscale.data.libraries import is_a, library
from multiscale.data.stored import Stored
from multiscale.data.units import conversion, unit_from


@dataclass(frozen=True, eq=False)
class Container:
    """The way back to what the caller passed. Times the `factor`, their values are those that the library works on."""

    unit: str | None = None
    quantity: Any = None  # The unit itself, of astropy or Pint.
    labels: Any = None  # A DataArray.
    factor: float = 1.0
    in_blocks: bool = False  # Whether results divide the cells of the labels.

    def wrap(self, values: Any, new_axis: str = "draw") -> Any:
        """Results, which may have one more axis in front, as the caller would hold them."""
        if self.factor != 1:
            values = values / self.factor
        if self.labels is not None:
            labelled = labelled_like(self.labels, values, new_axis, self.in_blocks)
            return labelled if self.quantity is None else labelled.copy(data=labelled.data * self.quantity)
        if self.quantity is None:
            return values
        if is_a(self.quantity, "pint", "Unit"):
            return self.quantity._REGISTRY.Quantity(values, self.quantity)
        quantity = np.ma.getdata(values) << self.quantity
        return library("astropy.utils.masked").Masked(quantity, values.mask) if np.ma.is_masked(values) else quantity

    def read_in(self, unit: str | None, name: str) -> "Container":
        """For work in another unit. Values that have none are taken to be in that one."""
        return replace(self, unit=self.unit or unit, factor=conversion(self.unit, unit, name))

    def alongside(self, other: Any, name: str) -> "Held":
        """Something that goes with these fields, such as a mask, in memory and on their axes."""
        if self.labels is not None and is_a(other, "xarray", "DataArray"):
            other = on_grid_of(self.labels, other, name)
        return held(other, name).in_memory()

    def scale_of(self, unit: str | None, name: str) -> float:
        """The factor that takes a deviation in this unit, or else in the fields' own, to the library's values."""
        if unit is not None and self.unit is None:
            raise ValueError(f"{name} is in {unit!r}, and the fields have no unit: give both a unit, or neither")
        return conversion(unit, self.unit, name, differences=True) * self.factor


PLAIN = Container()


class Held(NamedTuple):
    """The `values` are a tensor, an array, a masked array that hides something, or `Stored`."""

    values: Any
    container: Container = PLAIN

    def in_memory(self) -> "Held":
        """With nothing left to read."""
        return self._replace(values=self.values.whole()) if isinstance(self.values, Stored) else self

    def converted(self, unit: str | None, name: str) -> "Held":
        """In another unit, if both are known."""
        factor = conversion(self.container.unit, unit, name)
        return self if factor == 1 else Held(self.in_memory().values * factor, Container(unit))


def held(values: Any, name: str = "fields") -> Held:
    """The one way in for anything that holds fields. Nothing large is copied or read, except the members of a list."""
    if type(values) is np.ndarray or isinstance(values, Tensor):
        return Held(values)
    if isinstance(values, Held):
        return values
    if isinstance(values, list | tuple):
        return _stacked(values, name)
    if is_a(values, "xarray", "Dataset") or is_a(values, "netCDF4", "Dataset") or is_a(values, "h5py", "Group"):
        raise TypeError(f"the {name} are a whole {type(values).__name__}: pass one of its variables")
    if is_a(values, "astropy.io.fits", "PrimaryHDU") or is_a(values, "astropy.io.fits", "ImageHDU"):
        raise TypeError(f"the {name} are a whole FITS unit: pass its data, or what read_fields gives")
    if is_a(values, "xarray", "DataArray"):
        return _labelled(values)
    if np.ma.isMaskedArray(values):
        return _masked(held(values.data), values.mask)
    if is_a(values, "astropy.utils.masked", "Masked"):
        return _masked(held(values.unmasked), values.mask)
    if is_a(values, "astropy.nddata", "NDData"):
        return _masked(held(values.data if values.unit is None else values.data << values.unit), values.mask)
    if is_a(values, "astropy.units", "Quantity"):
        return Held(values.value, Container(str(values.unit) or "1", values.unit))
    if is_a(values, "pint", "Quantity"):
        return Held(held(values.magnitude).values, Container(f"{values.units:~D}" or "1", values.units))
    if _is_stored(values):
        stored = Stored.of(values)
        return Held(stored, Container(stored.unit))
    return Held(np.asarray(values))


def bare(values: Any, name: str = "fields") -> Any:
    """A tensor, an array or a masked array, for a call that has no use for a unit or for coordinates."""
    return held(values, name).in_memory().values


def _is_stored(values: Any) -> bool:
    """Whether it can be sliced like an array, but is not one in memory."""
    if is_a(values, "netCDF4", "Variable"):  # Even to ask for its shape needs the lock.
        return True
    sliced = hasattr(values, "shape") and hasattr(values, "__getitem__")
    in_memory = isinstance(values, np.ndarray | np.generic) or is_a(values, "pandas", "Series")
    return sliced and isinstance(getattr(values, "dtype", None), np.dtype) and not in_memory


def _masked(fields: Held, mask: Any) -> Held:
    if not np.any(mask):
        return fields
    return fields._replace(values=np.ma.array(fields.values, mask=np.broadcast_to(mask, np.shape(fields.values))))


def _labelled(array: Any) -> Held:
    inner = array.variable._data  # `data` would read a lazy array whole.
    if is_a(inner, "astropy.units", "Quantity") or is_a(inner, "pint", "Quantity"):
        values, container = held(inner).in_memory()
        return Held(with_gaps(values), replace(container, labels=array))
    return Held(stored_in(array), Container(unit_from(array.attrs.get("units")), labels=array))


def _stacked(members: Sequence, name: str) -> Held:
    """In the unit of the first."""
    if all(isinstance(member, int | float) for member in members):
        return Held(np.asarray(members))
    if all(is_a(member, "xarray", "DataArray") and set(member.dims) == set(members[0].dims) for member in members):
        members = [member.transpose(*members[0].dims) for member in members]
    each = [held(member, name).in_memory() for member in members]
    first = each[0].container
    if len({member.container.unit is None for member in each}) > 1:
        raise ValueError(f"only some of the {name} have a unit: give all a unit, or none")
    parts = [member.converted(first.unit, f"one of the {name}").values for member in each]
    if len(shapes := {tuple(np.shape(part)) for part in parts}) > 1:
        raise ValueError(f"the {name} have different shapes, {sorted(shapes)[:3]}: crop them to one")
    if isinstance(parts[0], Tensor):
        return Held(torch.stack(parts))
    return held(np.ma.stack(parts))._replace(container=Container(first.unit, first.quantity))
