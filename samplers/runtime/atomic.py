"""Writing a file so that it is whole or absent, and nothing else is left behind."""

import glob
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path

import psutil


def require_writable(path: str | PathLike, overwrite: bool = True) -> None:
    """Refuse a path at which no file can be made, or whose file is to be kept."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot save {path}: create the folder {target.parent} first")
    if target.is_dir():
        raise IsADirectoryError(f"cannot save {path}: it is a folder")
    if target.exists() and not overwrite:
        raise FileExistsError(f"{path} exists: pass overwrite=True to replace it")
    if not os.access(target.parent, os.W_OK | os.X_OK):
        raise PermissionError(f"cannot save {path}: the folder {target.parent} is read-only")


@contextmanager
def replacing(path: str | PathLike, overwrite: bool = True) -> Iterator[Path]:
    """A temporary path with the same suffix, whose file takes the place of `path` if the block ends well."""
    require_writable(path, overwrite)
    target, prefix = Path(path).resolve(), f".multiscale.{socket.gethostname()}."
    _remove_orphans(target.parent, prefix)
    temporary = target.with_name(f"{prefix}{os.getpid()}.{threading.get_native_id()}.tmp{Path(path).suffix[:8]}")
    try:
        yield temporary
        with temporary.open("r+b") as file:
            os.fsync(file.fileno())
        require_writable(path, overwrite)  # The work may have been long.
        temporary.replace(target)
    except OSError as error:
        if error.errno and not error.filename:  # A full disk names no file.
            error.filename = str(path)
        raise
    finally:
        temporary.unlink(missing_ok=True)


def write_atomically(path: str | PathLike, content: bytes) -> None:
    """Write beside `path`, then rename, so that an older file stays whole until the new one is."""
    with replacing(path) as temporary:
        if not _written_nameless(temporary, content):
            temporary.write_bytes(content)


def _written_nameless(path: Path, content: bytes) -> bool:
    """On Linux's local disks a file can get its name last, so that it vanishes if its writer is killed."""
    with suppress(AttributeError, OSError):
        descriptor = os.open(path.parent, os.O_TMPFILE | os.O_WRONLY, 0o666)
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(descriptor)
            # Only with a `src_dir_fd` does Python follow the link, though an absolute path makes no other use of it.
            os.link(f"/proc/self/fd/{descriptor}", path, src_dir_fd=descriptor)
        return True
    return False


def _remove_orphans(folder: Path, prefix: str) -> None:
    """Otherwise a killed writer leaves its temporary file, whose name says which process it was."""
    for temporary in folder.glob(f"{glob.escape(prefix)}*.*.tmp*"):
        with suppress(OSError, ValueError):  # It is another user's, or not one of these files.
            if not psutil.pid_exists(int(temporary.name.removeprefix(prefix).partition(".")[0])):
                temporary.unlink()
