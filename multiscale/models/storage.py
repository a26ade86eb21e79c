"""The model file: safetensors, with a JSON header that holds the format version and a checksum."""

import hashlib
import json
import os
import uuid
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from multiscale.energies.local import LocalTerms, Potential
from multiscale.models.coarsest import Coarsest
from multiscale.models.scale import Scale
from multiscale.models.warp import Warp
from multiscale.wavelets import Filters, orthonormal_filters

FORMAT = 1
SETTINGS = ("wavelet", "shape", "periodic", "method", "double", "tensors")

_SCALE_SETTINGS = ("grid", "support", "converged", "steps")
_KEY = "multiscale-gibbs"


class ModelFileError(ValueError):
    """A file is not a model that this version can read."""


def _checksum(header: str, arrays: dict[str, NDArray]) -> str:
    digest = hashlib.sha256(header.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name}{array.shape}".encode() + array.astype("<f8").tobytes())
    return digest.hexdigest()


def write(path: str | PathLike, scales: list[Scale], coarsest: Coarsest, warp: Warp, settings: dict) -> None:
    """Write beside `path`, then rename."""
    arrays, described = {f"coarsest.{name}": array for name, array in asdict(coarsest).items()}, []
    for scale in scales:
        parts = {
            "theta": scale.theta,
            "covariance": scale.covariance,
            "occupancy": torch.cat(scale.occupancies),
        }
        arrays |= {f"scale{scale.level}.{name}": part.numpy() for name, part in parts.items()}
        described.append({"terms": asdict(scale.terms), **{name: getattr(scale, name) for name in _SCALE_SETTINGS}})
    arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    header = json.dumps({"format": FORMAT, "settings": settings, "warp": asdict(warp), "scales": described})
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


def read(path: str | PathLike) -> tuple[list[Scale], Coarsest, Warp, dict[str, Any]]:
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
        filters = orthonormal_filters(header["settings"]["wavelet"])
        scales = [_scale(level, entry, arrays, filters) for level, entry in enumerate(header["scales"])]
        coarsest = Coarsest(*(arrays[f"coarsest.{name}"] for name in ("scores", "values", "spectrum")))
        return scales, coarsest, Warp(**header["warp"]), {name: header["settings"][name] for name in SETTINGS}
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
