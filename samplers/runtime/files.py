"""Everything that is stored is safetensors, with a JSON header that holds a format version, and a checksum."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from samplers.runtime.atomic import write_atomically

_KEY = "multiscale-gibbs"
_UNLABELLED = "model"  # A header that names no kind is a model's.


class FileError(ValueError):
    """A file is damaged, is of another kind, or is too new for this version."""


def _checksum(header: str, arrays: dict[str, NDArray]) -> str:
    digest = hashlib.sha256(header.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name}{array.shape}".encode() + array.astype("<f8").tobytes())
    return digest.hexdigest()


@dataclass(frozen=True)
class FileFormat:
    """A kind of file, such as "model", and the newest version of it."""

    kind: str
    version: int

    def write(self, path: str | PathLike, header: dict[str, Any], arrays: dict[str, NDArray]) -> None:
        """An older file stays whole until the new one is."""
        arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
        text = json.dumps({"format": self.version, "kind": self.kind, **header})
        write_atomically(path, save(arrays, {_KEY: text, "sha256": _checksum(text, arrays)}))

    @contextmanager
    def read(self, path: str | PathLike) -> Iterator[tuple[dict[str, Any], dict[str, NDArray]]]:
        """The header and the arrays. An entry that the block finds missing or mistyped is reported as damage."""

        def damaged(cause: object) -> FileError:
            return FileError(
                f"{path} is damaged, or is not a {self.kind} file ({cause}): restore a copy, or make it again"
            )

        if Path(path).is_dir():
            raise IsADirectoryError(f"{path} is a folder: give the path of the {self.kind} file")
        try:
            with safe_open(path, "numpy") as file:
                metadata = file.metadata() or {}
                if _KEY not in metadata:
                    raise FileError(f"{path} is a safetensors file, but not one that multiscale-gibbs wrote")
                header = json.loads(metadata[_KEY])
                if (kind := header.get("kind", _UNLABELLED)) != self.kind:
                    raise FileError(f"{path} holds a {kind}, not a {self.kind}")
                if header["format"] > self.version:
                    raise FileError(
                        f"{path} has format {header['format']}, and this version reads up to {self.version}: "
                        "upgrade multiscale-gibbs"
                    )
                arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            if metadata.get("sha256") != _checksum(metadata[_KEY], arrays):
                raise damaged("its checksum does not match")
            yield header, arrays
        except (SafetensorError, json.JSONDecodeError, KeyError, TypeError, AttributeError) as error:
            raise damaged(error) from error
