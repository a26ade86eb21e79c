"""TIFF, through tifffile, with the tags of ImageJ and GDAL."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from math import prod
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile
from numpy.typing import NDArray
from tifffile import EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG, RESUNIT

from multiscale.data.formats import Entry, Output
from multiscale.data.formats.attributes import attributes_for, described
from multiscale.data.frame import Frame, as_json
from multiscale.data.gaps import with_gaps
from samplers.runtime.memory import require_memory

WIDENS = {"b1": "u1"}
KEEPS = {"tags", "cards"}

_GEOTIFF = {33550: "d", 33922: "d", 34264: "d", 34735: "H", 34736: "d", 34737: "s"}  # Codes of tags, and their types.
_GDAL_NODATA = 42113
_IN_A_CENTIMETRE = {"nm": 1e7, "micron": 1e4, "um": 1e4, "µm": 1e4, "\\u00B5m": 1e4, "mm": 10, "cm": 1}
_CALIBRATION = "unit", "spacing", "finterval", "PhysicalSize", "TimeIncrement"
_MOST_COLOURS = 4  # ImageJ calls any stack's axis "channels" unless it is told otherwise.
_CLASSIC_BYTES = 2**32 - 2**27


@contextmanager
def contents(path: Path) -> Iterator[dict[str, Entry]]:
    """Series of one shape and type are one stack."""
    with tifffile.TiffFile(path) as file:
        if len({(part.shape, part.dtype) for part in file.series}) > 1:
            yield {str(number): Entry(partial(_stack, file, [part])) for number, part in enumerate(file.series)}
        else:
            yield {"": Entry(partial(_stack, file, file.series))}


def _stack(file: Any, parts: list) -> tuple[NDArray, Frame]:
    require_memory(2 * len(parts) * parts[0].nbytes, f"reading {len(parts)} image(s) of shape {parts[0].shape}")
    images, channel_axes = zip(*(_image(file, part) for part in parts), strict=True)
    values = np.ma.stack(images) if len(images) > 1 else images[0]
    frame = Frame(values.shape, tags=_placing_tags(file, parts[0].keyframe), channel_axis=channel_axes[0])
    ours = file.shaped_metadata[0].get("attributes", {}) if file.is_shaped and file.shaped_metadata else {}
    return values, described(frame, _calibration(file) | ours).in_unit(
        _gdal_items(parts[0].keyframe, "unittype").get(0)
    )


def _image(file: Any, part: Any) -> tuple[NDArray, int | None]:
    """Its values as the tags mean them, with any colours last; and their axis."""
    page, values = part.keyframe, part.asarray()
    in_planes = page.samplesperpixel > 1 and page.planarconfig == PLANARCONFIG.SEPARATE
    if (blank := page.tags.valueof(_GDAL_NODATA)) is not None:
        values = with_gaps(values, int(blank) if blank.strip().lstrip("-").isdecimal() else float(blank))
    values = _in_gdal_units(values, page, in_planes)
    # Unless it is told otherwise, tifffile tags booleans as white-is-zero, and three or four maps as colours.
    like_a_photograph = values.dtype == np.uint8 and page.samplesperpixel == 3
    guessed = file.is_shaped and (values.dtype == bool or (in_planes and not like_a_photograph))
    if page.photometric == PHOTOMETRIC.MINISWHITE and values.dtype.kind in "ub" and not guessed:
        values = ~values if values.dtype.kind == "b" else values.dtype.type(2**page.bitspersample - 1) - values
    # To ImageJ a palette is a way to show measurements, and to GDAL a way to show classes.
    if page.photometric == PHOTOMETRIC.PALETTE and not (file.is_imagej or file.is_geotiff):
        return _from_palette(values, page.colormap)
    in_colour = page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR) or any(page.extrasamples)
    if page.samplesperpixel > 1 and not in_planes:
        return _without_alpha(values, page)
    if in_planes and in_colour and not guessed:
        return _without_alpha(np.moveaxis(values, -3, -1), page)
    if "C" in part.axes and values.shape[part.axes.index("C")] <= _MOST_COLOURS and not file.is_shaped:
        return np.moveaxis(values, part.axes.index("C"), -1), -1
    return values, None


def _from_palette(indices: NDArray, palette: NDArray) -> tuple[NDArray, int | None]:
    """A palette has 16 bits, into which 8-bit colours are put by a factor of 256 or 257."""
    if not (palette % 256).any() or not (palette % 257).any():
        palette = (palette >> 8).astype(np.uint8)
    colours = palette.T[np.ma.getdata(indices).astype(int)]
    colours = np.ma.array(colours, mask=np.repeat(np.ma.getmaskarray(indices)[..., None], 3, -1))
    return (colours[..., 0], None) if (colours == colours[..., :1]).all() else (colours, -1)


def _without_alpha(values: NDArray, page: Any) -> tuple[NDArray, int | None]:
    """Transparent pixels are masked. In floats a last channel is data, whatever its tag."""
    if not page.extrasamples or page.extrasamples[-1] == EXTRASAMPLE.UNSPECIFIED or values.dtype.kind != "u":
        return values, -1
    colours = np.ma.array(values[..., :-1], mask=np.repeat(values[..., -1:] == 0, values.shape[-1] - 1, -1))
    return (colours[..., 0], None) if colours.shape[-1] == 1 else (colours, -1)


def _gdal_items(page: Any, role: str) -> dict[int, str]:
    """By band."""
    items = ElementTree.fromstring(page.tags.valueof("GDAL_METADATA") or "<GDALMetadata/>").iter("Item")
    return {int(item.get("sample", 0)): item.text or "" for item in items if item.get("role") == role}


def _in_gdal_units(values: NDArray, page: Any, in_planes: bool) -> NDArray:
    scales, offsets = _gdal_items(page, "scale"), _gdal_items(page, "offset")
    bands = [(float(scales.get(band, 1)), float(offsets.get(band, 0))) for band in range(page.samplesperpixel)]
    if set(bands) == {(1, 0)}:
        return values
    scale, offset = np.transpose(bands).reshape(2, -1, *(1, 1) * in_planes)
    return values * scale + offset


def _calibration(file: Any) -> dict[str, Any]:
    """The sizes of a microscope's steps in space and time, as ImageJ or OME names them."""
    found = dict(file.imagej_metadata or {})
    if file.is_ome and (pixels := ElementTree.fromstring(file.ome_metadata).find(".//{*}Pixels")) is not None:
        found |= pixels.attrib
    return {name: value for name, value in found.items() if name.startswith(_CALIBRATION)}


def _placing_tags(file: Any, page: Any) -> dict[str, Any]:
    """GeoTIFF's, and the size of a pixel. A microscope's unit of length becomes the standard's centimetre."""
    tags = {str(code): page.tags.valueof(code) for code in _GEOTIFF if code in page.tags}
    steps = _calibration(file)
    if factor := _IN_A_CENTIMETRE.get(steps.get("unit", "")):
        tags["resolution"] = [side * factor for side in page.resolution], int(RESUNIT.CENTIMETER)
    elif "PhysicalSizeX" in steps and (factor := _IN_A_CENTIMETRE.get(steps.get("PhysicalSizeXUnit", "µm"))):
        sizes = (float(steps.get(f"PhysicalSize{axis}", steps["PhysicalSizeX"])) for axis in "XY")
        tags["resolution"] = [factor / size for size in sizes], int(RESUNIT.CENTIMETER)
    elif page.resolution != (1, 1):
        tags["resolution"] = page.resolution, int(page.resolutionunit)
    return as_json(tags)


def write(path: Path, pieces: Iterable[NDArray], output: Output) -> None:
    """A page for each map, uncompressed. The attributes are JSON in the description."""
    frame, tags = output.frame, dict(output.frame.tags)
    resolution, unit = tags.pop("resolution", (None, None))
    extra = [(int(code), _GEOTIFF[int(code)], np.size(value), value, False) for code, value in tags.items()]
    if output.blank is not None or (extra and output.dtype.kind == "f"):
        extra.append((_GDAL_NODATA, "s", 0, "nan" if output.blank is None else str(output.blank), False))
    colours = frame.shape[-1] if frame.channel_axis == -1 and len(frame.shape) > 2 else 1
    attributes = attributes_for(output._replace(frame=replace(frame, coordinates={})))
    tifffile.imwrite(
        path,
        (piece.tobytes() for piece in pieces),
        shape=frame.shape,
        dtype=output.dtype,
        bigtiff=prod(frame.shape) * output.dtype.itemsize > _CLASSIC_BYTES,
        photometric="rgb" if colours == 3 else "minisblack" if len(frame.shape) > 1 else None,
        planarconfig="contig" if colours > 1 else None,
        resolution=resolution and tuple(resolution),
        resolutionunit=unit,
        extratags=extra,
        software=f"multiscale-gibbs {output.record['multiscale_version']}",
        metadata={"attributes": as_json(attributes)},
    )
