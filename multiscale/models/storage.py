"""The model file."""

from dataclasses import asdict, dataclass
from os import PathLike
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from multiscale.data.frame import Frame
from multiscale.models.conditioning import Conditioning, Contexts
from multiscale.models.engine import Conditional, Engine, Term
from multiscale.models.engines import ENGINES
from multiscale.models.migration import upgraded_model
from multiscale.models.record import Record, as_tuples
from multiscale.models.warp import Warp, Warps
from samplers.runtime.files import FileError, FileFormat

ModelFileError = FileError

_FILE = FileFormat("model", 2)


@dataclass(frozen=True)
class Form:
    """What a model remembers of the caller's fields, and the wavelet that its scales refer to."""

    wavelet: str
    shape: tuple[int, ...]
    periodic: bool
    double: bool
    tensors: bool
    channel_axis: int | None  # Counted from the end.
    unit: str | None = None
    quantities: bool = False  # Whether the data were astropy's.


class Warped(NamedTuple):
    """An engine, the warps between its values and the caller's, and what turns the caller's knowledge into context."""

    engine: Engine
    warps: Warps
    conditioning: Conditioning | None = None

    def given(self, contexts: Contexts | None, rows: Tensor) -> Any:
        """The engine, for the fields in these rows."""
        return self.engine if contexts is None else cast(Conditional, self.engine).given(contexts.at(rows))


class Verdict(NamedTuple):
    """Whether the samples of some terms passed the check against the data, and in words."""

    terms: str
    passed: bool
    text: str


class Parts(NamedTuple):
    """All that a model consists of. `reading` is a second engine that answers nothing, but has couplings to read."""

    form: Form
    sampling: Warped
    reading: Warped | None
    own_terms: int  # How many functions of the caller's the engine was fitted with.
    verdicts: tuple[Verdict, ...]  # Of all the terms that were tried.
    automatic: bool  # Whether those verdicts chose the terms.
    frame: Frame | None = None  # What the file of the training data said of one field.


def write(path: str | PathLike, parts: Parts) -> None:
    """Store a model. Each engine's state goes beside its kind and its warps."""
    entries = {name: getattr(parts, name) for name in ("own_terms", "verdicts", "automatic")}
    model = Record({"form": asdict(parts.form)} | entries)
    for role, warped in (("engine", parts.sampling), ("reading", parts.reading)):
        if warped is not None:
            state, own = warped.engine.state(), {"kind": warped.engine.kind, "warps": asdict(warped.warps)["channels"]}
            if warped.conditioning:
                state = state.with_parts({"conditioning": warped.conditioning.state()})
            model = model.with_parts({role: Record(own | state.entries, state.arrays)})
    if parts.frame is not None:
        model = model.with_parts({"frame": Record(*parts.frame.packed())})
    _FILE.write(path, {"model": model.entries}, model.arrays)


def read(path: str | PathLike, device: torch.device, own_terms: tuple[Term, ...]) -> Parts:
    """The parts that `write` was given."""

    def warped(state: Record) -> Warped:
        if (kind := state.entries["kind"]) not in ENGINES:
            raise ModelFileError(f"{path} holds a model of {kind!r} terms, unknown here: upgrade multiscale-gibbs")
        warps = Warps(tuple(map(Warp.from_entries, state.entries["warps"])))
        conditioned = "conditioning" in state.entries
        conditioning = Conditioning.from_state(state.part("conditioning"), device) if conditioned else None
        return Warped(ENGINES[kind].from_state(state, device, own_terms), warps, conditioning)

    with _FILE.read(path) as (header, arrays):
        model = upgraded_model(header, arrays)
        if (needed := model.entries["own_terms"]) != len(own_terms):
            raise ModelFileError(
                f"{path} was fitted with {needed} terms of your own: pass the same functions as terms="
            )
        form = Form(**{name: as_tuples(value) for name, value in model.entries["form"].items()})
        reading = warped(model.part("reading")) if "reading" in model.entries else None
        verdicts = tuple(map(Verdict._make, model.entries["verdicts"]))
        frame = (
            Frame.from_packed(model.entries["frame"], model.part("frame").arrays) if "frame" in model.entries else None
        )
        return Parts(form, warped(model.part("engine")), reading, needed, verdicts, model.entries["automatic"], frame)
