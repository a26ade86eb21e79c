"""An energy whose gradient is replayed."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from samplers.energy import Energy
from samplers.runtime.compiling import has_kernel
from samplers.tracing.recording import Untraceable, record
from samplers.tracing.replay import steps_of

_MOST_VALUES = 2**16
_TOLERANCE = 0.01  # Of the largest slope. Rounding is far below this, and a wrong trace far above.


class Traced(Energy):
    """For batches shaped like `example`, on one thread, and for kernels with a Metropolis test.

    The value always comes from the energy itself. That test is exact whatever force drives the proposals, so a trace
    that missed something could only lower the acceptance. It is also compared with autograd from time to time, and
    dropped if they differ.
    """

    def __init__(self, energy: Energy, example: Tensor) -> None:
        recording = record(energy.gradient, example)
        self.energy, self._steps = energy, steps_of(recording)
        self._argument, self._result = recording.argument.numpy(), recording.result.numpy()
        self._calls, self._trusted = 0, True

    def __call__(self, x: Tensor) -> Tensor:
        return self.energy(x)

    def _replayed(self, x: NDArray) -> NDArray:
        np.copyto(self._argument, x)
        for step in self._steps:
            step()
        return self._result

    def gradient(self, x: Tensor) -> Tensor:
        if not self._trusted:
            return self.energy.gradient(x)
        with np.errstate(all="ignore"):
            return torch.from_numpy(self._replayed(x.numpy()).copy())

    def gradient_at(self, x: Tensor) -> Callable[[], NDArray]:
        values = x.numpy()
        return (lambda: self._replayed(values).ravel()) if self._trusted else self.energy.gradient_at(x)

    def value_and_gradient(self, x: Tensor) -> tuple[Tensor, Tensor]:
        self._calls += 1
        if self._trusted and self._calls.bit_count() == 1:
            self._trusted = _agree(self.gradient(x), self.energy.gradient(x))
        return (self.energy(x), self.gradient(x)) if self._trusted else self.energy.value_and_gradient(x)


def _agree(replayed: Tensor, exact: Tensor) -> bool:
    gap, size = ((part.abs().nan_to_num(0, 0).max()) for part in (replayed - exact, exact))
    return bool(gap <= _TOLERANCE * size)


def traced(energy: Energy, example: Tensor) -> Energy:
    """The energy with its gradient replayed, if that is safe and pays, and otherwise as it is."""
    if not (energy.uses_autograd and has_kernel(example) and example.numel() <= _MOST_VALUES):
        return energy
    try:
        return Traced(energy, example)
    except (Untraceable, RuntimeError):  # Torch's own error is for a tensor whose memory cannot be read.
        return energy
