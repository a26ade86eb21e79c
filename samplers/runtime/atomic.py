"""Writing a file so that it is whole or absent, and nothing else is left behind."""

import glob
import os
import socket
import threading
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import BinaryIO

import psutil


def write_atomically(path: str | PathLike, content: bytes) -> None:
    """Write beside `path`, then rename, so that an older file stays whole until the new one is."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot save {path}: create the folder {target.parent} first")
    prefix = f".multiscale.{socket.gethostname()}."
    _remove_orphans(target.parent, prefix)
    temporary = target.with_name(f"{prefix}{os.getpid()}.{threading.get_native_id()}.tmp")
    try:
        if not _written_nameless(temporary, content):
            with temporary.open("wb") as file:
                _write_through(file, content)
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def _written_nameless(path: Path, content: bytes) -> bool:
    """On Linux's local disks a file can get its name last, so that it vanishes if its writer is killed."""
    with suppress(AttributeError, OSError):
        descriptor = os.open(path.parent, os.O_TMPFILE | os.O_WRONLY, 0o666)
        with os.fdopen(descriptor, "wb") as file:
            _write_through(file, content)
            # Only with a `src_dir_fd` does Python follow the link, though an absolute path makes no other use of it.
            os.link(f"/proc/self/fd/{descriptor}", path, src_dir_fd=descriptor)
        return True
    return False


def _write_through(file: BinaryIO, content: bytes) -> None:
    file.write(content)
    file.flush()
    os.fsync(file.fileno())


def _remove_orphans(folder: Path, prefix: str) -> None:
    """Elsewhere a killed writer leaves its temporary file, whose name says which process it was."""
    for temporary in folder.glob(f"{glob.escape(prefix)}*.*.tmp"):
        with suppress(OSError, ValueError):  # It is another user's, or not one of these files.
            if not psutil.pid_exists(int(temporary.name.removeprefix(prefix).partition(".")[0])):
                temporary.unlink()
