"""Independent jobs on the caller's executor, or on this machine's threads."""

import pickle
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import Any

import cloudpickle
import torch

from samplers.cpu import serial_torch, thread_map

_IN_FLIGHT = 64  # Bounds the memory that jobs hold while they wait.
_executor: ContextVar[Executor | None] = ContextVar("executor", default=None)


@contextmanager
def spread_over(executor: Executor | None) -> Iterator[None]:
    """Send this thread's `job_map` calls to the executor."""
    if executor is not None and not hasattr(executor, "submit"):
        raise TypeError(f"executor must be a concurrent.futures.Executor, not {executor!r}")
    token = _executor.set(executor)
    try:
        yield
    finally:
        _executor.reset(token)


def job_map(function: Callable[..., Any], *sequences: Sequence) -> Iterator:
    """Like `map`, in order. Items are read only when their turn nears, so a sequence may stream them from a file.

    A job must depend only on its arguments, its random stream included. Its result is then the same wherever it runs,
    and an executor that loses a worker can run it again.
    """
    count = len(sequences[0])
    if (executor := _executor.get()) is None:
        yield from thread_map(lambda index: function(*(items[index] for items in sequences)), range(count))
        return
    code, waiting = cloudpickle.dumps(function), deque()  # type: ignore[var-annotated]
    try:
        for index in range(count):
            waiting.append(executor.submit(_run, code, cloudpickle.dumps([items[index] for items in sequences])))
            while len(waiting) > (_IN_FLIGHT if index < count - 1 else 0):
                yield pickle.loads(waiting.popleft().result())
    finally:
        for future in waiting:
            future.cancel()


_unpacked = lru_cache(maxsize=2)(pickle.loads)  # A worker keeps the plans that the function builds.


def _run(code: bytes, arguments: bytes) -> bytes:
    """Results travel as bytes, because torch would pass tensors between processes as open files."""
    with serial_torch(spare_cores=False), torch.no_grad():
        return pickle.dumps(_unpacked(code)(*pickle.loads(arguments)))
