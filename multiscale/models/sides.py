"""Side fields: how the caller holds or simulates them, and the values that engines take them in."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from multiscale.data.containers import held
from multiscale.data.given import Given
from multiscale.data.layout import Layout
from multiscale.data.stack import Fields, by_channel
from multiscale.models.values import linear_warp, with_asinh
from multiscale.models.warp import Warp, Warps
from samplers.runtime.arrays import as_array

# From some rows of the training fields and a turn of the simulator, to their side fields, with NaN where masked.
Reader = Callable[[slice, int], Tensor]

_UNFAMILIAR = 2.0  # Times the extremes of the training fields.


class Source(NamedTuple):
    """How to `read` the side fields of training. Several lie along an `axis`, counted from the end."""

    read: Reader
    axis: int | None
    masked: bool
    simulated: bool  # Whether each turn gives others.
    unit: str | None

    @classmethod
    def of(cls, given: Any, channels: list[Fields], seed: int) -> "Source":
        """An array, or a simulator. That sees the masked pixels of the fields filled with their mean."""
        layout = channels[0].layout

        def simulate(rows: slice, turn: int) -> list[Fields]:
            filled = [np.nan_to_num(fields.read(rows), nan=fields.moments.mean) for fields in channels]
            batch, random = layout.stacked((len(filled[0]),), layout.device), [seed, turn, rows.start or 0]
            fields = batch.restore(torch.from_numpy(np.stack(filled, 1)))
            return _by_side(given(fields, np.random.default_rng(random)), batch)

        sides = simulate(slice(0, 2), 0) if callable(given) else _by_side(given, layout)

        def read(rows: slice, turn: int) -> Tensor:
            return _stacked(simulate(rows, turn), slice(None)) if callable(given) else _stacked(sides, rows)

        own, masked = sides[0].layout, any(side.masked for side in sides)
        return cls(read, own.channel_axis, masked, callable(given), own.container.unit)


def _stacked(sides: list[Fields], rows: slice) -> Tensor:
    parts = [side.read(rows) for side in sides]
    for side, values in zip(sides, parts, strict=True):
        if bad := (np.isinf(values) if side.masked else ~np.isfinite(values)).sum():
            raise ValueError(f"the {side.name} hold {bad} NaN or infinite values: hide them with a masked array")
    return torch.from_numpy(np.stack(parts, 1))


def _by_side(given: Any, layout: Layout) -> list[Fields]:
    """One side field has the fields' shape. Several have one more axis: where channels are, before space, or last."""
    ndim, wanted = len(layout.shape), layout.leading + layout.shape
    given = held(given, "side fields")
    shape = tuple(given.values.shape)
    if shape == wanted:
        return by_channel(given, ndim, None, "side fields", masks=True)
    for axis in layout.channel_place, len(layout.leading), len(wanted):
        if axis is not None and shape[:axis] + shape[axis + 1 :] == wanted:
            return by_channel(given, ndim, axis, "side fields", masks=True)
    raise ValueError(
        f"given= must have a side field on the grid of each field, so shape {wanted}, or one more axis for several; "
        f"not {shape}. Repeat a map that all fields share, and enlarge a coarser one"
    )


@dataclass(frozen=True)
class Sides:
    """The `warps` of the side fields, which the caller has along `axis`. Those that may be `masked` gain a mask each.

    `extremes` are the greatest rms of any training field's warped values, and of its increments.
    """

    warps: Warps
    axis: int | None
    masked: bool
    extremes: tuple[float, ...] = ()
    unit: str | None = None

    @classmethod
    def fit(cls, values: Tensor, source: Source, compress: bool) -> "Sides":
        """To some values that the source gave."""
        array = as_array(values)
        warps = []
        for fields in by_channel(np.ma.masked_invalid(array), values.ndim - 2, 1, "side fields", masks=True):
            warp = linear_warp(fields.moments, sample := fields.spread(2**19))
            warps.append(with_asinh(warp, sample, 0) if compress else warp)
        sides = cls(Warps(tuple(warps)), source.axis, source.masked or bool(values.isnan().any()), unit=source.unit)
        return replace(sides, extremes=tuple(_sizes(sides.maps(values)).amax(0).tolist()))

    @classmethod
    def from_entries(cls, entries: dict[str, Any]) -> "Sides":
        """From the JSON of its fields."""
        warps = Warps(tuple(map(Warp.from_entries, entries["warps"]["channels"])))
        return cls(warps, entries["axis"], entries["masked"], tuple(entries["extremes"]), entries.get("unit"))

    @property
    def entries(self) -> int:
        """How many `maps` there are."""
        return len(self.warps.channels) * (1 + self.masked)

    def maps(self, values: Tensor) -> Tensor:
        """Of the caller's values (n, sides, *space), in which NaN is masked."""
        warped, hidden = self.warps(values), values.isnan()
        if hidden.any() and not self.masked:
            raise ValueError("the side fields are masked, and those that the model was fitted on were not")
        return torch.cat([warped.nan_to_num(0), hidden.float()], 1) if self.masked else warped

    def read(self, given: Any, ndim: int, device: torch.device) -> tuple[Tensor, Layout]:
        """The `maps` of the side fields of a question, and how the caller holds them."""
        given = held(given, "side fields")
        shape = given.values.shape
        if self.axis is not None and (len(shape) <= ndim or shape[self.axis] != len(self.warps.channels)):
            raise ValueError(
                f"the model has {len(self.warps.channels)} side fields on axis {self.axis}, "
                f"and given= has shape {tuple(shape)}"
            )
        sides = Given.read(given, ndim, self.axis, None, device, "side fields", self.unit)
        return self.maps(sides.fields.detach().masked_fill(sides.hidden, torch.nan)), sides.layout

    def doubt(self, maps: Tensor) -> str | None:
        """Why these are unlike any that the model has seen."""
        ratios = _sizes(maps) / maps.new_tensor(self.extremes)
        if not (ratios > _UNFAMILIAR).any():
            return None
        return (
            f"the side fields are {ratios.max():.2g} times as large or as rough as any that the model was fitted on: "
            "check their units, their offset and their noise"
        )


def _sizes(maps: Tensor) -> Tensor:
    """(n, 2): the rms of the values, and of the increments along the last axis."""
    return torch.stack([part.square().flatten(1).mean(1).sqrt() for part in (maps, maps.diff())], 1)
