"""`compare`: synthetic against real fields, as a verdict, a table and a figure."""

from dataclasses import dataclass
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from multiscale.analysis.check import Check, check, values_in, window_for, windows
from multiscale.analysis.statistics import BY_LEVEL, BY_OCTAVE, QUANTILES, SHAPE_VALUES, Gauge, measure
from multiscale.analysis.structure import copy_score
from multiscale.data.containers import held
from multiscale.data.masks import unmasked
from multiscale.data.stack import Fields, by_channel
from samplers import Estimate

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

_BINS = 60


class Row(NamedTuple):
    """One statistic of both sets of fields."""

    name: str
    synthetic: float
    synthetic_error: float
    real: float
    real_error: float

    @property
    def gap(self) -> float:
        """The difference, in its standard errors."""
        error = float(np.hypot(self.synthetic_error, self.real_error))
        return (self.synthetic - self.real) / error if error else float("nan")


@dataclass(frozen=True, repr=False)
class Table:
    """One channel's statistics by name, as `statistics.measure` gives them, and one example of each set."""

    synthetic: dict[str, Estimate]
    real: dict[str, Estimate]
    gauge: Gauge
    examples: tuple[NDArray, NDArray]
    copy: float  # See `structure.copy_score`.

    @property
    def total_variation(self) -> float:
        """Half the L1 distance between the two histograms."""
        return float(np.abs(self.synthetic["histogram"].value - self.real["histogram"].value).sum() / 2)

    @property
    def rows(self) -> list[Row]:
        """The lines of the table."""
        rows = []
        for name, estimate in self.synthetic.items():
            numbers = np.array([*estimate, *self.real[name]])
            if name in BY_OCTAVE + BY_LEVEL:
                places = (
                    [f"at {w:g} px" for w in self.gauge.wavelengths]
                    if name in BY_OCTAVE
                    else [f"above {q}" for q in QUANTILES]
                )
                rows += [Row(f"{name} {place}", *line) for place, line in zip(places, numbers.T.tolist(), strict=False)]
            elif numbers.ndim == 1:
                rows.append(Row(name, *numbers.tolist()))
        return rows

    def __repr__(self) -> str:
        lines = [f"{'':26}{'synthetic':>11}{'':12}{'real':>11}{'':12}{'gap / error':>11}"]
        lines += [
            f"{row.name:26}{row.synthetic:11.4g} ± {row.synthetic_error:<9.2g}"
            f"{row.real:11.4g} ± {row.real_error:<9.2g}{row.gap:+11.1f}"
            for row in self.rows
        ]
        return "\n".join(
            [
                *lines,
                f"total variation between the histograms: {self.total_variation:.4f}",
                f"largest correlation with a real field (1 for a copy): {self.copy:.3f}",
            ]
        )

    def plot(self) -> "Figure":
        """An example of each set, and the statistics with bars of one standard error."""
        from multiscale.analysis.plots import plot_report

        return plot_report(self.synthetic, self.real, self.gauge, self.examples)


@dataclass(frozen=True, repr=False)
class Report:
    """The `check` of synthetic against real fields, and a `Table` for each of their `channels`.

    Printing it gives the verdict, and then the tables. Of fields with one channel, it has that table's attributes too.
    A mask that leaves no clear box leaves no tables.
    """

    check: Check
    channels: tuple[Table, ...]

    synthetic = property(attrgetter("_only.synthetic"))
    real = property(attrgetter("_only.real"))
    gauge = property(attrgetter("_only.gauge"))
    examples = property(attrgetter("_only.examples"))
    copy = property(attrgetter("_only.copy"))
    total_variation = property(attrgetter("_only.total_variation"))

    @property
    def _only(self) -> Table:
        if len(self.channels) > 1:
            raise ValueError(f"the fields have {len(self.channels)} channels: ask report.channels[0], and so on")
        if not self.channels:
            raise ValueError("the mask leaves no box large enough for the table: see report.check")
        return self.channels[0]

    @property
    def passed(self) -> bool:
        """Whether the check found nothing off."""
        return self.check.passed

    @property
    def rows(self) -> list[Row]:
        """The lines of the tables."""
        return [
            row._replace(name=f"channel {channel}: " * (len(self.channels) > 1) + row.name)
            for channel, table in enumerate(self.channels)
            for row in table.rows
        ]

    def to_pandas(self) -> "DataFrame":
        """A row for each statistic of the check, worst first and with its severity, and then of the tables."""
        from pandas import DataFrame

        checked = [{"part": "check"} | finding._asdict() for finding in self.check.findings]
        listed = [
            {"part": "table", "error": np.hypot(row.synthetic_error, row.real_error)} | row._asdict()
            for row in self.rows
        ]
        return DataFrame(checked + listed)

    def plot(self) -> "Figure":
        """See `Table.plot`."""
        return self._only.plot()

    def __repr__(self) -> str:
        headings = [f"channel {channel}\n" * (len(self.channels) > 1) for channel in range(len(self.channels))]
        tables = (heading + repr(table) for heading, table in zip(headings, self.channels, strict=True))
        return "\n\n".join([repr(self.check), *tables])


def compare(
    synthetic: Any, real: Any, ndim: int = 2, periodic: bool | None = None, *, channel_axis: int | None = None
) -> Report:
    """Compare two sets of fields: the check that a fit makes, then marginals, spectra, shapes, and a search for copies.

    The sets may differ in number and size. By default they count as periodic only if both wrap around. Count
    `channel_axis` from the end if one set has more leading axes. The check skips masked pixels, and the tables are of a
    box that holds none.
    """
    real = held(real, "real fields")
    synthetic = held(synthetic, "synthetic fields").converted(real.container.unit, "the synthetic fields")
    made = by_channel(synthetic, ndim, channel_axis, "synthetic fields", masks=True)
    seen = by_channel(real, ndim, channel_axis, "real fields", masks=True)
    if len(made) != len(seen):
        raise ValueError(f"the synthetic fields have {len(made)} channels, and the real ones {len(seen)}")
    for fields in made + seen:
        _ = fields.moments  # Measuring them refuses NaN, and fields that are constant.
    shape = tuple(map(min, made[0].shape, seen[0].shape))
    if min(shape) < 2:
        raise ValueError("the fields have an axis of length 1: drop it, and set ndim to the number that remain")
    verdict = check(*(values_in(windows(fields, window_for(shape))) for fields in (made, seen)))
    boxes = [(unmasked(first), unmasked(second)) for first, second in zip(made, seen, strict=True)]
    clear = [(first, second) for first, second in boxes if first and second]
    return Report(verdict, tuple(_table(sets, periodic) for sets in clear) if len(clear) == len(boxes) else ())


def _table(sets: tuple[Fields, Fields], periodic: bool | None) -> Table:
    mean, deviation, least, most = sets[1].moments
    if periodic is None:
        periodic = all(fields.wraps_around() for fields in sets)
    octaves = min(min(fields.shape) for fields in sets).bit_length() - 1
    edges = (np.linspace(least, most, _BINS + 1) - mean) / deviation
    samples = [fields.spread(SHAPE_VALUES) for fields in sets]
    gauge = Gauge(mean, deviation, edges, octaves, (np.quantile(samples[1], QUANTILES) - mean) / deviation)
    made, seen = (measure(fields, gauge, periodic) for fields in sets)
    return Table(made, seen, gauge, (samples[0][0].copy(), samples[1][0].copy()), copy_score(*samples))
