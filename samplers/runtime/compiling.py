"""Serial numba kernels, and which tensors they can read."""

import gc
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

import numba
import torch
from numba.core import caching, event

from samplers.runtime.progress import announced

# "nnan" and "ninf" are left out: a chain that diverges must still show it.
_OPTIONS = {
    "fastmath": {"contract", "reassoc", "nsz", "arcp", "afn"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}
# An entry from Python, and the counting of references to arrays, take longer to compile than most loops.
_INNER_OPTIONS = _OPTIONS | {"no_cpython_wrapper": True, "_nrt": False}


class _Cache(caching.FunctionCache):
    def save_overload(self, *code: Any) -> None:
        with suppress(OSError):  # On a full disk the kernel still runs, and the next process compiles it again.
            super().save_overload(*code)


class _Notice(event.Listener):
    """Explains and shortens the wait while one of these `kernels` compiles."""

    def __init__(self) -> None:
        self.kernels: set[Any] = set()
        self._open: list[ExitStack] = []

    def on_start(self, compiling: Any) -> None:
        self._open.append(stack := ExitStack())
        if compiling.data["dispatcher"] not in self.kernels:
            return
        stack.enter_context(announced("compiling for this processor, at first use only"))
        if gc.isenabled():  # The compiler makes so many objects that each of torch's would be visited again and again.
            gc.disable()
            stack.callback(gc.enable)

    def on_end(self, compiling: Any) -> None:
        self._open.pop().close()


event.register("numba:compile", _notice := _Notice())


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile with numba at the first call, releasing the GIL and caching the code on disk."""
    kernel = numba.njit(nogil=True, **_OPTIONS)(function)
    with suppress(RuntimeError):  # Raised where no cache folder is writable.
        kernel._cache = _Cache(function)
    _notice.kernels.add(kernel)
    return kernel


def inner(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a helper that only kernels call, and that neither makes nor returns an array."""
    return numba.njit(**_INNER_OPTIONS)(function)


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile such a helper into the body of each kernel that calls it, so that their loops vectorise."""
    return numba.njit(forceinline=True, **_INNER_OPTIONS)(function)


def has_kernel(tensor: torch.Tensor) -> bool:
    """Whether compiled kernels can read this tensor."""
    return tensor.is_cpu and tensor.dtype in (torch.float32, torch.float64)
