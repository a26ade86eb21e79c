"""Serial pieces of work, spread over a pool of threads."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, TypeVar

import torch
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

MOST_SERIAL_PRODUCTS = 2**18  # In a matrix product. On more, NumPy's threads would wake, and spin against torch's.

_thread = threading.local()
_SOFT_PAUSE = 1  # OpenMP's `omp_pause_soft`.


@cache
def _openmp() -> Any:
    return ThreadpoolController().select(user_api="openmp")


def _rest_openmp() -> None:
    """A forked child would hang on its parent's OpenMP threads, which MKL uses too. New ones start when needed."""
    for library in _openmp().lib_controllers:
        with suppress(AttributeError):  # Before OpenMP 5.
            library.dynlib.omp_pause_resource_all(_SOFT_PAUSE)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_rest_openmp)


def workers() -> int:
    """How many threads `thread_map` would use here."""
    return getattr(_thread, "workers", None) or torch.get_num_threads()


@contextmanager
def serial_torch(spare_cores: bool = True) -> Iterator[None]:
    """Keep this thread's torch operations on one core, and leave any `spare_cores` to `thread_map`.

    OpenMP's threads would spin against the pool's. The limit is local to the calling thread.
    """
    outer = getattr(_thread, "workers", None)
    _thread.workers = workers() if spare_cores else 1
    try:
        with _openmp().limit(limits=1):
            yield
    finally:
        _thread.workers = outer


@contextmanager
def threaded_torch() -> Iterator[None]:
    """Give torch's own threads the cores, for one large network."""
    with _openmp().limit(limits=workers()):
        yield


def _start_worker() -> None:
    torch.get_num_threads()  # Torch sets a thread's count at first use, which would undo the limit.
    _openmp().limit(limits=1)
    torch.set_grad_enabled(False)  # As in the callers; the mode belongs to a thread.
    _thread.workers = 1


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """One pool for each process, because threads do not survive a fork."""
    return ThreadPoolExecutor(threads, initializer=_start_worker)


def thread_map(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Like `map`, in order, on as many threads as `torch.get_num_threads()`. Nested calls run in place."""
    items, threads = list(items), workers()
    if threads == 1 or len(items) == 1:
        return map(function, items)
    return _pool(threads, os.getpid()).map(function, items)
