"""Units, which are kept as the text that the caller's container or file gave."""

from multiscale.data.libraries import library


def unit_from(text: object) -> str | None:
    """None for a blank."""
    text = text.decode(errors="replace") if isinstance(text, bytes) else text
    return None if text is None else str(text).strip() or None


def conversion(unit: str | None, wanted: str | None, name: str) -> float:
    """The factor that takes the values of `name` from one unit to another. Without either, there is nothing to do."""
    if unit is None or wanted is None or unit == wanted:
        return 1.0
    units = library("astropy.units")
    try:
        own, other = units.Unit(unit), units.Unit(wanted)
        if isinstance(own, units.UnitBase) and isinstance(other, units.UnitBase):  # Magnitudes differ by a shift.
            return float(own.to(other))
    except ValueError:
        pass
    raise ValueError(f"the unit of {name} is {unit!r}, and no known factor turns that into {wanted!r}: convert it")
