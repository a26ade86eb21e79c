"""FITS images, through astropy."""

import gzip
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits
from numpy.typing import NDArray

from multiscale.data.formats import Entry, Output
from multiscale.data.frame import Frame, as_json
from multiscale.data.gaps import with_gaps
from multiscale.data.units import unit_from
from samplers.runtime.memory import require_memory

WIDENS = {"b1": "u1", "f2": "f4"}
KEEPS = {"cards"}

_BLOCK = 2880  # Bytes.
# Cards that describe how an array was stored, what its values were, or the run that made them.
_STALE = re.compile(
    r"SIMPLE|XTENSION|BITPIX|NAXIS\d*|EXTEND|NEXTEND|INHERIT|[PG]COUNT|BSCALE|BZERO|BLANK|BUNIT|DATAMIN|DATAMAX"
    r"|DATAMEAN|CHECKSUM|DATASUM|DATE|LONGSTRN|MSVERS|MSSEED"
)
_OF_OTHER_UNITS = re.compile(r"(D2IM|CPDIS|CPERR|CQDIS|DP\d|DQ\d).*")  # Distortions that are tables in extensions.


@contextmanager
def contents(path: Path) -> Iterator[dict[str, Entry]]:
    """An extension is listed by its name where that is its own, and always answers to its number."""
    with fits.open(path, memmap=False, ignore_blank=True) as units:
        images = {number: unit for number, unit in enumerate(units) if unit.is_image and unit.shape}
        if not images and any(isinstance(unit, fits.BinTableHDU | fits.TableHDU) for unit in units):
            raise ValueError("it holds a table, such as a catalogue or a HEALPix map, and no image")
        names = [unit.name for unit in images.values()]
        entries = {}
        for number, unit in images.items():
            name = unit.name if unit.name and names.count(unit.name) == 1 else str(number)
            entries[name] = Entry(partial(_image, path, units, number), aliases=(str(number), name.lower()))
        yield entries


def _image(path: Path, units: Any, number: int) -> tuple[NDArray, Frame]:
    unit = units[number]
    header = unit.header.copy()  # Reading scaled values rewrites the header.
    require_memory(16 * int(np.prod(unit.shape, dtype=float)), f"reading an image of shape {unit.shape}")
    values = unit.data
    if "BLANK" in header and header["BITPIX"] > 0:  # Astropy misses a BLANK of 0, and makes floats of integers.
        stored = fits.getdata(path, number, memmap=False, do_not_scale_image_data=True)
        values = np.ma.array(values, mask=np.ma.getmask(with_gaps(stored, header["BLANK"])))
    if number and not units[0].shape:  # An empty first unit describes the observation.
        header.extend(units[0].header, unique=True)
    return values, frame_of(header, values.shape)


def frame_of(header: Any, shape: tuple[int, ...]) -> Frame:
    """Of an image that has this header."""
    cards = [card for card in header.copy().cards if not _STALE.fullmatch(card.keyword)]
    for card in cards:
        card.verify("silentfix+ignore")
    return Frame(shape, cards=tuple(card.image for card in cards)).in_unit(unit_from(header.get("BUNIT")))


def write(path: Path, pieces: Iterable[NDArray], output: Output) -> None:
    """As the primary image. Its integers are signed, except for bytes, so the other kind is shifted by BZERO."""
    header = fits.PrimaryHDU(np.broadcast_to(output.dtype.type(0), output.frame.shape)).header
    zero, size = int(header.get("BZERO", 0)), output.dtype.itemsize
    if output.blank is not None:
        header["BLANK"] = int(output.blank) - zero
    _describe(header, output)
    with gzip.open(path, "wb") if path.suffix.lower() == ".gz" else path.open("wb") as file:
        file.write(header.tostring().encode())
        for piece in pieces:
            shifted = piece.view(f"u{size}") ^ abs(zero) if zero else piece  # The shift flips the highest bit.
            file.write(shifted.astype(shifted.dtype.newbyteorder(">")).data)
        file.write(bytes(-file.tell() % _BLOCK))


def _describe(header: Any, output: Output) -> None:
    frame = output.frame
    if frame.unit is not None:
        header["BUNIT"] = _as_text(frame.unit.replace("µ", "u").replace("μ", "u"))
    cards = [card for card in frame.cards if not _OF_OTHER_UNITS.match(card)]
    if len(cards) < len(frame.cards):
        warnings.warn("the tables of distortions in the other extensions of like= are not copied", stacklevel=2)
    header.extend(map(fits.Card.fromstring, cards), strip=False, end=True, useblanks=False)
    if "A_ORDER" in header and len(frame.shape) > 2:
        warnings.warn("SIP distortions are of two axes: open this stack's as WCS(header, naxis=2)", stacklevel=2)
    if "CD1_1" in header or "CD1_2" in header:  # An axis that a matrix leaves out would make it singular.
        for axis in range(3, len(frame.shape) + 1):
            header.setdefault(f"CD{axis}_{axis}", 1.0)
    for name, value in (frame.groups.get("/", {}) | frame.attributes).items():
        if name != "units":
            header.add_comment(_as_text(f"{name} = {as_json(value)}"))
    header["MSVERS"] = output.record["multiscale_version"], "of multiscale-gibbs"
    if "multiscale_seed" in output.record:
        header["MSSEED"] = output.record["multiscale_seed"]
    if "multiscale_history" in output.record:
        header.add_history(_as_text(output.record["multiscale_history"]))


def _as_text(text: str) -> str:
    """A header holds printable ASCII, so any other character is written as Python's escape for it."""
    escaped = re.sub(r"[^ -~]", lambda found: found[0].encode("unicode_escape").decode(), text)
    return re.sub(r"'(?= */)", r"\\x27", escaped)  # Astropy would read what follows as a comment.
