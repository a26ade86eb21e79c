"""What each action of the `multiscale` command does. Each refuses a bad output before it starts work."""

import re
import secrets
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from multiscale import analysis, denoisers
from multiscale.data.containers import Container, Held, bare
from multiscale.data.files import ChoiceError, each_in, files_at, keys_in, read_framed
from multiscale.data.formats import MODULES, Output, suffix_of
from multiscale.data.frame import Frame
from multiscale.data.layout import inspected
from multiscale.data.templates import mask_for
from multiscale.data.units import unit_from
from multiscale.data.writing import record_of, require_output, write_fields, write_pieces
from multiscale.models import fitting
from multiscale.models.model import Model, load
from samplers.runtime.arrays import as_array
from samplers.runtime.atomic import replacing, require_writable
from samplers.runtime.progress import progress_bar

MISTAKES = OSError, ValueError, TypeError, ImportError, MemoryError, RuntimeError

_FIT_OPTIONS = "terms", "values", "wavelet", "method", "periodic", "steps", "checkpoint", "progress"
_BATCH_VALUES = 2**21  # What `sample` holds at a time.
_NUMBER_AND_UNIT = re.compile(r"([-+]?[\d.]+(?:[eE][-+]?\d+)?)(.*)")


def fit(arguments: Namespace) -> None:
    """The model remembers the frame of one field."""
    if suffix_of(arguments.output) in MODULES:
        raise ValueError(f"a model is no {suffix_of(arguments.output)} file: name it, for example, model.safetensors")
    _require_apart(arguments.output, *arguments.files)
    require_writable(arguments.output, arguments.overwrite)
    fields, frame = _read(arguments, arguments.files)
    axes = _axes(arguments, frame)
    options = {name: getattr(arguments, name) for name in _FIT_OPTIONS}
    # A checkpoint remembers its seed, so the same command resumes it.
    seed = arguments.seed if arguments.checkpoint else _seed(arguments)
    model = fitting.fit(fields, **axes, **options, seed=seed, device=_device(arguments))
    model = model.with_frame(_of_one_field(frame, **axes))
    require_writable(arguments.output, arguments.overwrite)
    model.save(arguments.output)
    _print(model, *([] if seed is None else [f"seed {seed}"]))


def sample(arguments: Namespace) -> None:
    """Each batch is written before the next is drawn."""
    _require_output(arguments, arguments.model, arguments.like)
    model, seed = load(arguments.model, _device(arguments)), _seed(arguments)
    sides, frame, hidden = _grid(arguments, model)
    count, batch, random = arguments.count, max(1, _BATCH_VALUES // prod(frame.shape)), np.random.default_rng(seed)

    def batches() -> Iterator[NDArray]:
        with progress_bar(count, "drawing", arguments.progress) as bar:
            for done in range(0, count, batch):
                size = min(batch, count - done)
                drawn = model.sample(size, shape=sides, parameters=arguments.parameters, seed=random, progress=False)
                yield np.where(hidden, np.nan, as_array(bare(drawn)))
                bar.update(size)

    dtype = np.dtype(np.float64 if model.form.double else np.float32)
    output = Output(frame.stacked((count,), "sample"), dtype, None, record_of(seed, arguments.history))
    write_pieces(arguments.output, batches(), output, arguments.overwrite)


def denoise(arguments: Namespace) -> None:
    """The estimate has the frame and the mask of the noisy fields."""
    _require_output(arguments, *arguments.files, arguments.sigma, arguments.method)
    noisy, frame = _read(arguments, arguments.files)
    from_file = Path(arguments.method).is_file() and arguments.method not in ("wavelet", "neural")
    method = denoisers.NeuralDenoiser.load(arguments.method) if from_file else arguments.method
    with progress_bar(None, "denoising", arguments.progress, bar_format="{desc}{postfix}", delay=0):
        estimate = denoisers.denoise(noisy, _sigma(arguments, frame), method, **_axes(arguments, frame))
    write_fields(arguments.output, estimate, frame, history=arguments.history, overwrite=arguments.overwrite)


def inpaint(arguments: Namespace) -> None:
    """The draws have the frame of the field, and no mask."""
    _require_output(arguments, arguments.model, arguments.file, arguments.mask)
    model, seed = load(arguments.model, _device(arguments)), _seed(arguments)
    field, frame = _read(arguments, [arguments.file])
    mask = None if arguments.mask is None else _beside(frame, arguments.mask, arguments.mask_key, "--mask").values
    if mask is not None and mask.dtype == np.uint8 and np.isin(mask, (0, 255)).all():  # As an image editor saves one.
        mask = mask == 255
    draws = model.inpaint(field, mask, arguments.count or 1, seed=seed, progress=arguments.progress).draws
    draws, frame = (draws, frame.stacked((len(draws),), "draw")) if arguments.count else (draws[0], frame)
    write_fields(arguments.output, draws, frame, seed=seed, history=arguments.history, overwrite=arguments.overwrite)


def compare(arguments: Namespace) -> None:
    """The figure is of the first channel."""
    if arguments.output:
        _require_apart(arguments.output, arguments.synthetic, arguments.real)
        require_writable(arguments.output, arguments.overwrite)
    real, frame = _read(arguments, [arguments.real])
    several = len(keys_in(files_at(arguments.synthetic)[0])) > 1
    synthetic = _with_unit(*read_framed(arguments.synthetic, arguments.key if several else None))
    axes = _axes(arguments, frame)
    if axes["channel_axis"] in range(len(frame.shape)):  # The two may have different leading axes.
        axes["channel_axis"] -= len(frame.shape)
    report = analysis.compare(synthetic, real, **axes)
    _print(report)
    if arguments.output:
        if not report.channels:
            raise ValueError("the mask leaves no box to draw the report of")
        with replacing(arguments.output, arguments.overwrite) as temporary:
            report.channels[0].plot().savefig(temporary, format=arguments.output.suffix[1:] or "png")


def info(arguments: Namespace) -> None:
    """Any file that is of no format of fields is taken for a model."""
    if not arguments.file.is_file():
        raise FileNotFoundError(f"there is no file {arguments.file}")
    if suffix_of(arguments.file) not in MODULES:
        model = load(arguments.file)
        _print(model, *([] if model.frame is None else _placement(model.frame)))
        return
    for key, values, frame in each_in(arguments.file):
        unit = "" if frame.unit is None else f", in {frame.unit}"
        heading = f"{key or arguments.file.name}: {values.dtype} of shape {values.shape}{unit}"
        span = [f"from {values.min():.6g} to {values.max():.6g}"] if np.ma.count(values) else []
        masked = [f"{np.ma.getmask(values).mean():.1%} masked"] if np.ma.is_masked(values) else []
        _print("\n  ".join([heading, *span, *masked, *_placement(frame)]))


def _placement(frame: Frame) -> list[str]:
    parts = {
        f"dimensions {', '.join(frame.dims)}": frame.dims,
        f"coordinates {', '.join(frame.coordinates)}": frame.coordinates,
        f"{len(frame.cards)} FITS cards": frame.cards,
        "TIFF tags that place its pixels": frame.tags,
    }
    return [words for words, part in parts.items() if part]


def _print(*things: object) -> None:
    encoding = sys.stdout.encoding or "utf-8"  # A terminal may lack Greek letters.
    sys.stdout.write("".join(f"{thing}\n" for thing in things).encode(encoding, "replace").decode(encoding))


def _require_output(arguments: Namespace, *inputs: str | Path | None) -> None:
    _require_apart(arguments.output, *inputs)
    require_output(arguments.output, arguments.overwrite)


def _require_apart(output: Path, *inputs: str | Path | None) -> None:
    """Not even --overwrite replaces an input."""
    if output.exists():
        for path in filter(None, inputs):
            with suppress(FileNotFoundError):  # It is no path, or is reported when it is read.
                if any(map(output.samefile, files_at(path))):
                    raise ValueError(f"{output} is also an input: write to another file")


def _read(arguments: Namespace, paths: list[str]) -> tuple[Held, Frame]:
    values, frame = read_framed(paths[0] if len(paths) == 1 else paths, arguments.key, arguments.missing)
    return _with_unit(values, frame), frame


def _with_unit(values: NDArray, frame: Frame) -> Held:
    return Held(values, Container(frame.unit))


def _axes(arguments: Namespace, frame: Frame) -> dict[str, Any]:
    channel_axis = frame.channel_axis if arguments.channel_axis is None else arguments.channel_axis
    ndim = arguments.ndim or min(2, max(1, len(frame.shape) - (channel_axis is not None)))
    return {"ndim": ndim, "channel_axis": channel_axis}


def _of_one_field(frame: Frame, ndim: int, channel_axis: int | None) -> Frame:
    """Without the axes that count fields."""
    axes = list(range(len(frame.shape)))
    channel = [] if channel_axis is None else [axes.pop(channel_axis)]
    return frame.of_axes(sorted(channel + axes[-ndim:]))


def _grid(arguments: Namespace, model: Model) -> tuple[tuple[int, ...], Frame, Any]:
    """The sides of the fields to draw, the frame of one, and its mask."""
    ndim, channel_axis = len(model.shape), model.form.channel_axis
    if arguments.like is not None:
        values, frame = read_framed(arguments.like, arguments.key, arguments.missing)
        sides = inspected(values, ndim, channel_axis, "fields of --like")[1].shape
        frame = _of_one_field(frame, ndim, channel_axis).in_unit(model.unit)
        return sides, frame, mask_for(values, frame.shape)
    sides = tuple(arguments.shape or model.shape)
    if model.frame is not None and sides == model.shape:
        return sides, model.frame, False
    shape = list(sides)
    if channel_axis is not None:
        shape.insert(len(sides) + 1 + channel_axis, len(model.warps.channels))
    return sides, (model.frame or Frame(())).without_grid(tuple(shape)).in_unit(model.unit), False


def _beside(frame: Frame, path: str, key: str | None, option: str) -> Held:
    """A map that an option names, which must be on the grid of the fields."""
    try:
        values, own = read_framed(path, key)
    except ChoiceError as error:
        raise ValueError(re.sub(r"\b(as|no) key", rf"\1 {option}-key", str(error))) from error
    frame.require_same_grid(own, option)
    return _with_unit(values, own)


def _sigma(arguments: Namespace, frame: Frame) -> Held | None:
    if (text := arguments.sigma) is None:
        return None
    if suffix_of(Path(text)) not in MODULES and (found := _NUMBER_AND_UNIT.fullmatch(text.strip())):
        return Held(np.array(float(found[1])), Container(unit_from(found[2])))
    return _beside(frame, text, arguments.sigma_key, "--sigma")


def _seed(arguments: Namespace) -> int:
    return secrets.randbits(32) if arguments.seed is None else arguments.seed


def _device(arguments: Namespace) -> torch.device:
    try:
        return torch.zeros(1, device=arguments.device).device
    except (RuntimeError, AssertionError, NotImplementedError) as error:
        raise ValueError(f"cannot use the device {arguments.device!r}: {str(error).splitlines()[0]}") from error
