"""PNG images."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageFile
from numpy.typing import NDArray

from multiscale.data.formats import Entry, unframed
from multiscale.data.frame import Frame
from multiscale.data.gaps import with_gaps


@contextmanager
def contents(path: Path) -> Iterator[dict[str, Entry]]:
    """Transparent pixels are masked, and equal colours are one grey channel."""
    with PIL.Image.open(path) as image:
        yield {"": Entry(lambda: _pixels(image))}


def _pixels(image: PIL.ImageFile.ImageFile) -> tuple[NDArray, Frame]:
    if image.mode not in ("P", "LA", "RGB", "RGBA"):
        grey, transparent = np.array(image), image.info.get("transparency", ())
        return unframed(with_gaps(grey, np.asarray(transparent, grey.dtype)))
    if ";16" in str(image.tile[0].args):
        raise ValueError("16-bit colour would lose its lower byte: save it as TIFF")
    pixels = np.array(image.convert("RGBA"))
    values = np.ma.array(pixels[..., :3], mask=np.repeat(pixels[..., 3:] == 0, 3, -1))
    if (values == values[..., :1]).all():
        return unframed(values[..., 0])
    return values, Frame(values.shape, channel_axis=-1)
