"""The statistics that a check compares, each with the gap that it tolerates.

Fields are in deviations from the real fields' mean. A tolerance is what a good model may miss by without harm to a
typical use; the sampling error comes on top of it.
"""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from multiscale.analysis.statistics import jackknife
from multiscale.analysis.structure import boundary_and_euler
from multiscale.analysis.tiled import Measure, Tiled, Totals

Measures = Iterator[tuple[str, Measure]]
PROFILE = "in a pattern that all fields have"

_LONGEST_LAG = 256
_QUIET = 0.01  # In deviations. It keeps the logarithm of a flat tile's roughness finite.
_LEAST_SCATTER = 0.03  # Tiles that differ by less are as good as alike.
_RAREST = 1e-3  # Of the pixels.
_FEWEST_FOR_PROFILE = 4


def marginal(fields: Tiled, levels: dict[str, float]) -> Measures:
    """The mean and deviation, and the size and shape of the set above each level."""
    x, axes = fields.values, fields.axes
    moments = fields.totals(x), fields.totals(x * x)
    yield "mean, in deviations", Measure(*fields.estimate(lambda mean, _: mean, *moments), 0.03)
    yield "deviation", Measure(*fields.estimate(lambda mean, square: np.sqrt(square - mean**2), *moments), 0.04, 0)

    cell = [np.array(corner) for corner in np.ndindex((2,) * len(axes))]
    inside, eulers = fields.reaches(*cell), {}
    for name, level in levels.items():
        above = x > level
        share, error = fields.estimate(np.positive, fields.totals(above))
        yield f"share above {name}", Measure(share, error, 0.03 * (share * (1 - share)) ** 0.5)
        boundary, signed = boundary_and_euler(above)
        yield (
            f"perimeter at {name}",
            Measure(*fields.estimate(np.positive, fields.totals(boundary, inside)), 0.1, _RAREST),
        )
        eulers[name] = fields.estimate(np.positive, fields.totals(signed, inside))
    largest = max((abs(value) for value, _ in eulers.values()), default=0)
    for name, euler in eulers.items():
        yield f"Euler number at {name}", Measure(euler.value, euler.stderr, 0.12 * largest)


def increments(fields: Tiled) -> Measures:
    """At each lag: the power of second differences in each direction, and the sparsity of first ones."""
    x = fields.values
    for lag in _lags(fields):
        sizes, squares = [], []
        for name, offset in _directions(fields, lag).items():
            step, valid = fields.shifted(x, offset) - x, fields.reaches(offset, -offset)
            bend = step - fields.shifted(step, -offset)
            power = fields.estimate(np.positive, fields.totals(bend * bend, valid))
            yield f"power at lag {lag}{name}", Measure(*power, 0.1, 0)
            sizes.append(fields.totals(np.abs(step), valid))
            squares.append(fields.totals(step * step, valid))
        pooled = Totals(*np.sum(sizes, 0)), Totals(*np.sum(squares, 0))
        yield f"sparsity at lag {lag}", Measure(*fields.estimate(lambda size, power: power / size**2, *pooled), 0.04, 0)


def amplitude(fields: Tiled) -> Measures:
    """How far rough places reach: the correlation between the sizes of increments, along each axis."""
    axes = fields.axes
    roughness = np.abs(fields.steps()).sum(0)
    inside = fields.reaches(*axes)
    moments = fields.totals(roughness, inside), fields.totals(roughness**2, inside)
    for lag in _lags(fields)[1:]:
        gaps = []
        for offset in (lag * axis for axis in axes if fields.shape @ axis >= 4 * lag):
            gap = fields.shifted(roughness, offset) - roughness
            gaps.append(fields.totals(gap * gap, fields.reaches(*axes, offset, *(offset + axes))))
        correlation = fields.estimate(_correlation_from_gaps, Totals(*np.sum(gaps, 0)), *moments)
        yield f"correlation of roughness at lag {lag}", Measure(*correlation, 0.02 + 0.1 * abs(correlation.value))


def _correlation_from_gaps(squared_gap: NDArray, mean: NDArray, square: NDArray) -> NDArray:
    return 1 - squared_gap / (2 * (square - mean**2))


def scatter(fields: Tiled) -> Measures:
    """How much tiles differ from each other. Mocks for a covariance matrix need it."""
    x, axes = fields.values, fields.axes
    steps = np.square(fields.steps()).sum(0)
    totals = fields.totals(x), fields.totals(x * x), fields.totals(steps, fields.reaches(*axes))
    mean, square, roughness = (sums / counts for sums, counts in totals)
    for name, of_each_tile in (
        ("mean", mean),
        ("log deviation", np.log(square - mean**2 + _QUIET**2) / 2),
        ("log roughness", np.log(roughness + _QUIET**2) / 2),
    ):
        yield f"scatter of the {name}", Measure(*fields.scatter(of_each_tile), 0.2, _LEAST_SCATTER)


def profile(fields: Tiled) -> Measures:
    """Whether the fields' law is the same everywhere."""
    return shared_patterns(fields.values, fields.known)


def shared_patterns(x: NDArray, known: NDArray) -> Measures:
    """The covariance at one pixel between the first and the second half of the fields: of their values, and sizes.

    Fields that follow each other, as the frames of a film do, may be alike with no pattern behind them.
    """
    if len(x) < _FEWEST_FOR_PROFILE:
        return
    centred = x - x[known].mean()
    sizes = np.abs(centred)
    for name, values, tolerance in ("variance", centred, 0.08), ("amplitude", sizes / sizes[known].mean() - 1, 0.02):
        halves, counts = np.array_split(values * known, 2), np.array_split(known, 2)
        means = [
            half.sum(0) / np.maximum(seen.sum(0, dtype=np.float32), 1)
            for half, seen in zip(halves, counts, strict=True)
        ]
        products = [
            (half * other).reshape(len(half), -1).mean(1) for half, other in zip(halves, means[::-1], strict=True)
        ]
        value, error = jackknife(np.concatenate(products) / known.mean(), np.positive)
        share = np.maximum(value, 0)  # Halves oppose each other when fields come sorted, as by their phase.
        yield f"share of the {name} {PROFILE}", Measure(share, 2 * error, tolerance)  # Each product counts twice.


def between_channels(channels: list[Tiled]) -> Measures:
    """The correlations of their values, and of their sizes."""
    for (a, first), (b, second) in combinations(enumerate(channels), 2):
        both = first.known & second.known
        for name, x, y in ("", first.values, second.values), (" in size", abs(first.values), abs(second.values)):
            totals = (first.totals(part, both) for part in (x, y, x * x, y * y, x * y))
            yield f"correlation of channels {a} and {b}{name}", Measure(*first.estimate(_correlation, *totals), 0.04)


def _correlation(x: NDArray, y: NDArray, xx: NDArray, yy: NDArray, xy: NDArray) -> NDArray:
    return (xy - x * y) / np.sqrt((xx - x**2) * (yy - y**2))


def _lags(fields: Tiled) -> list[int]:
    """Powers of 2, up to a quarter of the longest side."""
    return [2**octave for octave in range(min(max(fields.shape) // 4, _LONGEST_LAG).bit_length())]


def _directions(fields: Tiled, lag: int) -> dict[str, NDArray]:
    """Offsets along each axis that is long enough; and in a map, at short lags, along its diagonals."""
    ndim = len(fields.shape)
    offsets = {f" along axis {axis - ndim}" * (ndim > 1): lag * np.eye(ndim, dtype=int)[axis] for axis in range(ndim)}
    if ndim == 2 and lag in (1, 4):
        offsets |= {" along the diagonal": np.array([lag, lag]), " across the diagonal": np.array([lag, -lag])}
    return {name: offset for name, offset in offsets.items() if (4 * abs(offset) <= fields.shape).all()}
