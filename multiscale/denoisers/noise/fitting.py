"""Finding a model of the noise from noisy fields alone."""

import warnings
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from multiscale.data.given import Given
from multiscale.denoisers.noise.blocks import FEWEST_BLOCKS, Blocks
from multiscale.denoisers.noise.correlation import Colour, Spectrum
from multiscale.denoisers.noise.dependence import Bins, Law, find_law
from multiscale.denoisers.noise.level import white_deviation
from multiscale.denoisers.noise.model import Evidence, NoiseModel, NoiseWarning
from multiscale.denoisers.noise.patches import along_a_curve, middle
from samplers.runtime.arrays import as_array

_FEWEST_BANDS = 15
_ALIKE = 1.25  # The ratio of variances within which fields share their noise.
_SHARED_SCENE = 1.4  # Long waves must be this many times as high in frames as in their differences.
_HIGHER, _COPIES = 2, 200  # The frames' white floor over their differences': a fixed pattern, and the same noise again.
_CONVINCING = 0.65  # Noise's share of long waves, below which correlated noise that follows the signal is texture.
_WORST_MISFIT = 6  # χ² a bin.
_LOUD, _LOUD_SHARE = 3, 0.2  # Times the model's variance, in this share of the blocks.
_SEEN_VALUES = 2**16  # In which piles are looked for.

_NO_FLOOR = "the spectrum has no floor, so the noise cannot be told from the signal, and may be much weaker"
_ONLY_NOISE = "the field holds nothing but what looks like correlated noise, which may be a signal"
_TEXTURED = "what grows with the signal is not white, so it may be texture, and the noise much weaker"
_NO_LAW = "the variance changes with the signal in a way that no parabola fits"
_UNEVEN = "the noise is much stronger in some places than in others, whatever the signal"
_FIXED = "the frames share a white pattern, which is kept as signal"
TOO_SMALL = "the fields are too small to show whether the noise depends on the signal, or is correlated"
_UNLIKE = "the fields do not all have the same noise"


class Found(NamedTuple):
    """A `model` of some fields' noise, and whether it is `shared` by all of them."""

    model: NoiseModel
    shared: bool


class Reading(NamedTuple):
    """One account of some blocks: a law for the variance, their spectrum under it, and any colour of the noise."""

    law: Law
    spectrum: Spectrum
    colour: Colour | None = None

    @classmethod
    def under(cls, law: Law, blocks: Blocks) -> "Reading":
        """For white noise."""
        return cls(law, Spectrum(blocks, _variances(law, blocks)))


def with_nans(given: Given) -> NDArray:
    """The fields as (channels, n, *space), with NaN where they are hidden."""
    fields = given.fields.detach()
    return as_array(fields.masked_fill(given.hidden, np.nan) if given.masked else fields).swapaxes(0, 1)


def warn_of_doubts(models: list[NoiseModel], depth: int) -> None:
    """Once for each kind, at the caller who is this many frames up."""
    for doubt in dict.fromkeys(doubt for model in models for doubt in model.doubts):
        warnings.warn(f"{doubt}: if you know the noise, pass it as sigma", NoiseWarning, stacklevel=depth + 1)


def find_noise(fields: NDArray) -> Found:
    """Of fields (n, *space), in which NaN is hidden. It is white and constant unless they say otherwise."""
    blocks, scattered = _blocks_of(fields)
    if len(blocks) < FEWEST_BLOCKS or len(blocks.wavenumbers) < _FEWEST_BANDS:
        return Found(NoiseModel(white_deviation(fields)), len(fields) == 1)

    # Frames of one scene show their noise best in their differences.
    differences = None if scattered else _between_frames(fields, blocks)
    repeated = differences is not None
    noisy, measured = differences or (fields, blocks)

    values = fields.reshape(-1)[:: 1 + 2 * (fields.size // _SEEN_VALUES // 2)]
    first = Reading.under(find_law(Bins.of(measured), values), measured)
    coloured = None if scattered else _coloured(first, measured, values, repeated)
    reading = coloured or _white(first, measured, values)

    shared = len(fields) == 1
    if not (shared or scattered):
        shared = _agree(blocks.rows, _short_wave_power(blocks) / _variances(reading.law, blocks))
    doubts = _doubts(reading, repeated) if shared else (_UNLIKE,)
    if repeated and _white_floor(blocks) > _HIGHER * _floor(measured):
        doubts += (_FIXED,)
    return Found(replace(_model(reading, noisy), evidence=_evidence(reading, repeated), doubts=doubts), shared)


def _blocks_of(fields: NDArray) -> tuple[Blocks, bool]:
    """And whether a mask left so few whole ones that they are made of scattered pixels."""
    blocks = Blocks.of(fields)
    if len(blocks) < FEWEST_BLOCKS and np.isnan(fields).any() and (series := along_a_curve(fields)).size:
        return Blocks.of(series), True
    return blocks, False


def _model(reading: Reading, noisy: NDArray) -> NoiseModel:
    law, spectrum, colour = reading
    if colour is not None:
        return _scaled(replace(law.model, kernel=colour.kernel), colour.variance)
    if law.model.constant and not spectrum.is_flat():  # Principal components see between textures.
        return NoiseModel(white_deviation(noisy))
    return law.model


def _evidence(reading: Reading, repeated: bool) -> Evidence:
    law, spectrum, colour = reading
    powers = np.r_[np.nan, spectrum.powers / (colour.variance if colour else 1)]
    return Evidence(*law.bins, powers.reshape(spectrum.blocks.sides), repeated)


def _coloured(first: Reading, blocks: Blocks, values: NDArray, repeated: bool) -> Reading | None:
    """Under correlated noise other bands hold the least signal, so the law is measured again in those."""
    if (colour := first.spectrum.colour(repeated, _counts(first.law))) is None:
        return None
    law, spectrum, _ = Reading.under(find_law(Bins.of(blocks, colour.powers / colour.variance), values), blocks)
    if (colour := spectrum.colour(repeated, _counts(law))) is None:
        return None
    # A lognormal field is itself much like correlated noise that grows with the signal.
    like_texture = (colour.long_share < _CONVINCING and not _counts(law)) or spectrum.is_bare(colour)
    return None if like_texture and not (law.model.constant or repeated) else Reading(law, spectrum, colour)


def _counts(law: Law) -> bool:
    return bool(law.model.gain and not law.model.relative)


def _white(first: Reading, blocks: Blocks, values: NDArray) -> Reading:
    """With no floor, what follows the signal is texture, and the noise is taken to be constant."""
    law, spectrum, _ = first
    if law.model.constant or spectrum.has_floor() or (_counts(law) and not spectrum.is_steep()):
        return first
    return Reading.under(find_law(Bins.of(blocks), values, degree=0), blocks)


def _between_frames(fields: NDArray, blocks: Blocks) -> tuple[NDArray, Blocks] | None:
    """The differences of pairs of frames over √2, and their blocks, if the frames show one scene under fresh noise."""
    if not 1 < len(fields) == len(np.unique(blocks.rows)) or not _agree(blocks.rows, _short_wave_power(blocks)):
        return None
    first, second = fields[: len(fields) // 2 * 2 : 2], fields[1::2]
    differences, means = (first - second) / 2**0.5, (first + second) / 2
    between = Blocks.of(differences, means)
    if len(between) < FEWEST_BLOCKS:
        return None
    longest = np.argsort(blocks.wavenumbers)[: len(blocks.sides)]
    apart, together = (np.mean(part.powers[:, longest] ** 0.5) * part.unit for part in (between, blocks))
    if together < _SHARED_SCENE * apart or _white_floor(blocks) > _COPIES * _floor(between):
        return None
    return differences, between


def _floor(blocks: Blocks) -> float:
    """The power of short waves in the quieter blocks."""
    return float(np.quantile(_short_wave_power(blocks), 0.25)) * blocks.unit**2


def _white_floor(blocks: Blocks) -> float:
    """The same if the spectrum levels off there, and otherwise 0."""
    return _floor(blocks) if Spectrum(blocks, np.ones(len(blocks))).has_floor() else 0.0


def _variances(law: Law, blocks: Blocks) -> NDArray:
    """That the law expects of each block, in the blocks' unit."""
    return law.model.variance(blocks.levels).clip(law.bins.variances.min() / 2) / blocks.unit**2


def _scaled(model: NoiseModel, factor: float) -> NoiseModel:
    """With this many times the variance."""
    root = factor**0.5
    return replace(model, sigma=root * model.sigma, gain=factor * model.gain, relative=root * model.relative)


def _short_wave_power(blocks: Blocks) -> NDArray:
    return blocks.powers @ (short := blocks.wavenumbers >= middle(blocks.wavenumbers)) / short.sum()


def _agree(rows: NDArray, powers: NDArray) -> bool:
    """Whether the quieter blocks of every field have the same power. The `rows` ascend."""
    if rows[0] == rows[-1]:
        return True
    parts = np.split(np.log(powers + 1e-300), np.flatnonzero(np.diff(rows)) + 1)
    quartiles, counts = np.array([(np.sort(part)[len(part) // 4], len(part)) for part in parts]).T
    allowed = np.log(_ALIKE) / 2 + 1.5 / np.sqrt(counts)
    return bool((np.abs(quartiles - np.median(quartiles)) < allowed).all())


def _is_textured_where_loud(law: Law, blocks: Blocks) -> bool:
    """In the third of the blocks that the law expects to be noisiest. The others may show a weak, constant noise."""
    variances = law.model.variance(blocks.levels)
    loud = blocks.only(variances >= np.quantile(variances, 2 / 3))
    return Spectrum(loud, np.ones(len(loud))).is_red()


def _doubts(reading: Reading, repeated: bool) -> tuple[str, ...]:
    law, spectrum, colour = reading
    if colour is not None:
        return (_ONLY_NOISE,) if spectrum.is_bare(colour) and not repeated else ()
    if not spectrum.has_floor():
        return (_NO_FLOOR,)
    if not (law.model.constant or repeated) and _is_textured_where_loud(law, spectrum.blocks):
        return (_TEXTURED,)
    # Texture is loud too, but unlike noise it is louder still in the longer waves.
    short, whole = _short_wave_power(spectrum.blocks), spectrum.blocks.powers.mean(1)
    if np.mean((short > _LOUD) & (whole < 1.3 * short)) > _LOUD_SHARE:
        return (_UNEVEN,)
    return (_NO_LAW,) if law.misfit > _WORST_MISFIT * len(law.bins.levels) else ()
