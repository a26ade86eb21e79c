"""Units, which are kept as the text that the caller's container or file gave."""

import re

from multiscale.data.libraries import library

_CELSIUS = re.compile(r"(Δ|delta_)?(°|deg|degrees?)[ _]?C(elsius)?|[Cc]elsius")


def unit_from(text: object) -> str | None:
    """None for a blank."""
    text = text.decode(errors="replace") if isinstance(text, bytes) else text
    return None if text is None else str(text).strip() or None


def conversion(unit: str | None, wanted: str | None, name: str, differences: bool = False) -> float:
    """The factor that takes the values of `name` from one unit to another. Without either, there is nothing to do.

    Between `differences`, such as deviations, a degree Celsius is a kelvin.
    """
    if unit is None or wanted is None or unit == wanted:
        return 1.0
    texts = [re.sub(r"\b(Beam|BEAM|Pixel|PIXEL)\b", lambda word: word[0].lower(), text) for text in (unit, wanted)]
    texts = [re.sub(r"\b[Kk]elvins?\b", "K", text) for text in texts]
    if differences:
        texts = ["K" if _CELSIUS.fullmatch(text) else text for text in texts]
    if all(text.endswith("_CMB") for text in texts):
        texts = [text.removesuffix("_CMB") for text in texts]
    units = library("astropy.units")
    try:
        own, other = map(units.Unit, texts)
        if isinstance(own, units.UnitBase) and isinstance(other, units.UnitBase):  # Magnitudes differ by a shift.
            return float(own.to(other))
    except ValueError:
        pass
    raise ValueError(f"the unit of {name} is {unit!r}, and no known factor turns that into {wanted!r}: convert it")
