"""The attributes of netCDF and HDF5, which also carry a FITS header as text."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from multiscale.data.formats import Output
from multiscale.data.frame import Attributes, Frame, as_json, companions
from multiscale.data.gaps import OF_THE_VALUES

_HEADER = "fits_header"
_OF_THE_FILE = "DIMENSION_LIST", "DIMENSION_LABELS", "REFERENCE_LIST", "_Netcdf4", "_NCProperties", "_nc3_strict"


def own_attributes(found: Mapping[str, Any]) -> Attributes:
    """Without those that the libraries keep for themselves."""
    return {str(name): found[name] for name in found if not str(name).startswith(_OF_THE_FILE)}


def described(frame: Frame, found: Mapping[str, Any]) -> Frame:
    """With those of an array's attributes that hold for new values too."""
    stale = *OF_THE_VALUES, "ancillary_variables", "multiscale_"
    attributes = {name: value for name, value in own_attributes(found).items() if not name.startswith(stale)}
    cards = tuple(as_json(attributes.pop(_HEADER, "")).splitlines())
    return replace(frame, attributes=attributes, cards=cards)


def attributes_for(output: Output) -> Attributes:
    """Of the array that is written. They name no coordinate that it lacks."""
    frame = output.frame
    attributes = {name: value for name, value in frame.attributes.items() if name != "coordinates"}
    if not set(companions(attributes)) <= frame.coordinates.keys():
        attributes.pop("grid_mapping", None)
    bounds = {as_json(each.attributes.get("bounds")) for each in frame.coordinates.values()}
    if others := [name for name in frame.coordinates if name not in {*frame.dims, *bounds, *companions(attributes)}]:
        attributes["coordinates"] = " ".join(others)
    if frame.cards:
        attributes[_HEADER] = "\n".join(frame.cards)
    return storable(attributes | output.record)


def storable(attributes: Mapping[str, Any]) -> Attributes:
    """Numbers, rows of them and text stay as they are. Anything else becomes JSON."""
    return {name: _storable(value) for name, value in attributes.items()}


def _storable(value: Any) -> Any:
    plain = as_json(value)
    if isinstance(plain, list) and len(plain) == 1 and isinstance(plain[0], str):
        plain = plain[0]
    if isinstance(plain, str):
        return plain.replace("\0", "\\x00").encode(errors="backslashreplace").decode()
    members = plain if isinstance(plain, list) else [plain]
    if all(isinstance(member, int | float) for member in members) and np.asarray(value).dtype.kind in "fiu":
        return value.astype(np.promote_types(value.dtype, "f4")) if getattr(value, "dtype", None) == "f2" else value
    return plain if members and all(isinstance(member, str) for member in members) else json.dumps(plain)
