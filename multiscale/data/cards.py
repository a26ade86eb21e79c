"""The cards of a FITS header that tie an array's axes to the sky (Greisen and Calabretta, 2002), as 80-column text."""

import re
from collections.abc import Mapping, Sequence

_OF_AN_AXIS = re.compile(r"(CTYPE|CUNIT|CRVAL|CRPIX|CDELT|CROTA|CNAME|CRDER|CSYER|PV|PS)(\d+)(_\d+)?([A-Z]?)")
_OF_TWO_AXES = re.compile(r"(PC|CD)(?:(\d+)_(\d+)|0*(\d)0+(\d))([A-Z]?)")
_OF_ALL_AXES = re.compile(r"WCSAXES[A-Z]?")
_OF_DISTORTION = re.compile(r"[AB]P?_(ORDER|DMAX|\d+_\d+)")


def keyword(card: str) -> str:
    """Its first eight columns."""
    return card[:8].strip()


def places_pixels(card: str) -> bool:
    """Whether it is part of a world coordinate system."""
    kinds = _OF_AN_AXIS, _OF_TWO_AXES, _OF_ALL_AXES, _OF_DISTORTION
    return any(kind.fullmatch(keyword(card)) for kind in kinds)


def renumbered(cards: Sequence[str], numbers: Mapping[int, int]) -> tuple[str, ...]:
    """With new `numbers` for some axes, and without the cards of the others."""

    def new_keyword(old: str) -> str | None:
        if found := _OF_AN_AXIS.fullmatch(old):
            stem, axis, parameter, system = found.groups("")
            return f"{stem}{numbers[int(axis)]}{parameter}{system}" if int(axis) in numbers else None
        if found := _OF_TWO_AXES.fullmatch(old):
            stem, *axes, system = (group for group in found.groups() if group is not None)
            row, column = (numbers.get(int(axis)) for axis in axes)
            return f"{stem}{row}_{column}{system}" if row and column else None
        return None if _OF_ALL_AXES.fullmatch(old) else old

    return tuple(new.ljust(8) + card[8:] for card in cards if (new := new_keyword(keyword(card))) is not None)
