"""The model file: safetensors, with a JSON header that holds the format version and a checksum."""

import hashlib
import json
import os
import uuid
from dataclasses import asdict, dataclass
from os import PathLike
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from estimators.feedback import Tether
from multiscale.energies.local import LocalTerms, Potential
from multiscale.energies.scattering import ScatteringTerms, Term
from multiscale.models.cascade import Cascade
from multiscale.models.coarsest import Coarsest
from multiscale.models.ladder import Ladder
from multiscale.models.rung import Rung
from multiscale.models.scale import Scale
from multiscale.models.warp import Warp, Warps
from multiscale.wavelets import Filters, orthonormal_filters

FORMAT = 1

_KEY = "multiscale-gibbs"
_SCALE_SETTINGS = "grid", "support", "converged", "steps"
_RUNG_SETTINGS = "steps", "gap", "smallest", "top"
_RUNG_TENSORS = "units", "target", "spread", "theta", "metric"


@dataclass(frozen=True)
class Settings:
    """What a model remembers of how it was fitted, and of the form of the caller's fields."""

    wavelet: str
    shape: tuple[int, ...]
    periodic: bool
    method: str
    double: bool
    tensors: bool
    channel_axis: int | None  # Counted from the end.


class ModelFileError(ValueError):
    """A file is not a model that this version can read."""


def _checksum(header: str, arrays: dict[str, NDArray]) -> str:
    digest = hashlib.sha256(header.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name}{array.shape}".encode() + array.astype("<f8").tobytes())
    return digest.hexdigest()


def write(
    path: str | PathLike, settings: Settings, warps: Warps, cascade: Cascade | None, ladder: Ladder | None
) -> None:
    """Write beside `path`, then rename."""
    arrays = {f"coarsest.{name}": array for name, array in asdict(cascade.coarsest).items()} if cascade else {}
    scales, rungs = [], []
    for scale in cascade.scales if cascade else []:
        parts = {"theta": scale.theta, "covariance": scale.covariance, "occupancy": torch.cat(scale.occupancies)}
        arrays |= {f"scale{scale.level}.{name}": part.numpy() for name, part in parts.items()}
        scales.append({"terms": asdict(scale.terms), **{name: getattr(scale, name) for name in _SCALE_SETTINGS}})
    for level, rung in enumerate(ladder.rungs if ladder else []):
        parts = dict(zip(_RUNG_TENSORS, (rung.terms.units, rung.target, rung.spread, *rung.tether), strict=True))
        arrays |= {f"rung{level}.{name}": part.cpu().numpy() for name, part in parts.items()}
        arrays[f"rung{level}.spectrum"] = rung.spectrum
        rungs.append(
            {
                "oriented": rung.terms.oriented,
                "custom": len(rung.terms.custom),
                **{name: getattr(rung, name) for name in _RUNG_SETTINGS},
            }
        )
    arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    described = {"settings": asdict(settings), "warps": asdict(warps)["channels"], "scales": scales, "rungs": rungs}
    header = json.dumps({"format": FORMAT, **described})
    content = save(arrays, {_KEY: header, "sha256": _checksum(header, arrays)})
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot save {path}: create the folder {target.parent} first")
    temporary = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with temporary.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def read(
    path: str | PathLike, device: torch.device, custom: tuple[Term, ...]
) -> tuple[Settings, Warps, Cascade | None, Ladder | None]:
    """The parts that `write` was given."""

    def damaged(cause: object) -> ModelFileError:
        return ModelFileError(
            f"{path} is damaged, or is not a model file ({cause}): restore a copy, or fit and save it again"
        )

    if Path(path).is_dir():
        raise IsADirectoryError(f"{path} is a folder: give the path of the model file")
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if _KEY not in metadata:
                raise ModelFileError(f"{path} is a safetensors file, but not one that Model.save wrote")
            header = json.loads(metadata[_KEY])
            if header["format"] > FORMAT:
                raise ModelFileError(
                    f"{path} has format {header['format']}, and this version reads up to {FORMAT}: "
                    "upgrade multiscale-gibbs"
                )
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if metadata.get("sha256") != _checksum(metadata[_KEY], arrays):
            raise damaged("its checksum does not match")
        settings = Settings(**header["settings"] | {"shape": tuple(header["settings"]["shape"])})
        if (needed := max((entry["custom"] for entry in header["rungs"]), default=0)) != len(custom):
            raise ModelFileError(
                f"{path} was fitted with {needed} terms of your own: pass the same functions as terms="
            )
        filters, ndim, cascade = orthonormal_filters(settings.wavelet), len(settings.shape), None
        if scales := [_scale(level, entry, arrays, filters) for level, entry in enumerate(header["scales"])]:
            coarsest = Coarsest(*(arrays[f"coarsest.{name}"] for name in ("scores", "values", "spectrum")))
            cascade = Cascade(scales, coarsest, device)
        rungs = [_rung(level, entry, arrays, ndim, custom, device) for level, entry in enumerate(header["rungs"])]
        return (
            settings,
            Warps(tuple(Warp(**warp) for warp in header["warps"])),
            cascade,
            Ladder(rungs) if rungs else None,
        )
    except (SafetensorError, json.JSONDecodeError, KeyError, TypeError) as error:
        raise damaged(error) from error


def _scale(level: int, entry: dict, arrays: dict[str, NDArray], filters: Filters) -> Scale:
    described = entry["terms"]
    potentials = tuple(Potential(p["response"], tuple(p["knots"])) for p in described["potentials"])
    terms = LocalTerms(described["ndim"], tuple(map(tuple, described["offsets"])), potentials)
    theta, covariance, occupancy = (
        torch.tensor(arrays[f"scale{level}.{name}"]) for name in ("theta", "covariance", "occupancy")
    )
    occupancies = list(occupancy.split([len(potential.knots) + 1 for potential in potentials]))
    grid, support, converged, steps = (entry[name] for name in _SCALE_SETTINGS)
    return Scale(level, terms, filters, theta, covariance, occupancies, tuple(grid), tuple(support), converged, steps)


def _rung(
    level: int, entry: dict, arrays: dict[str, NDArray], ndim: int, custom: tuple[Term, ...], device: torch.device
) -> Rung:
    units, target, spread, *tether = (
        torch.tensor(arrays[f"rung{level}.{name}"], device=device) for name in _RUNG_TENSORS
    )
    terms = ScatteringTerms(ndim, units, entry["oriented"], custom)
    return Rung(
        terms,
        arrays[f"rung{level}.spectrum"],
        target,
        spread,
        Tether(*tether),
        *(entry[name] for name in _RUNG_SETTINGS),
    )
