"""Refusing work that cannot fit, before the system starts to swap or kills the process."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_ALWAYS_FITS = 2**27
_MEMBERSHIP, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By the controller's name, which is empty in version 2 of cgroups: the limit, the use, and the cache within that use.
_ACCOUNTS = {
    "": ("memory.max", "memory.current", ("active_file", "inactive_file")),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")),
}


def require_memory(size: float, purpose: str) -> None:
    """Raise `MemoryError` unless `size` bytes are free."""
    if size > _ALWAYS_FITS and size > (free := min([psutil.virtual_memory().available, *_room_in_groups()])):
        raise MemoryError(
            f"{purpose} needs about {size / 2**30:,.1f} GiB of memory, and {free / 2**30:,.1f} GiB are free: "
            "ask for less at a time"
        )


def _room_in_groups() -> Iterator[int]:
    """Under each limit that a container or a batch system has set on this process."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controller, path = line.split(":", 2)
        if controller in _ACCOUNTS:
            for group in (Path(path.lstrip("/")), *Path(path.lstrip("/")).parents):
                with suppress(OSError, ValueError):  # The group is hidden, or its limit is "max".
                    yield _room(_GROUPS / controller / group, *_ACCOUNTS[controller])


def _room(group: Path, limit: str, use: str, caches: tuple[str, ...]) -> int:
    room = int((group / limit).read_text()) - int((group / use).read_text())
    statistics = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
    return room + sum(int(statistics.get(name, 0)) for name in caches)
