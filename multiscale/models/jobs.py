"""Splitting a batch of fields into jobs of bounded size, for all cores."""

from collections.abc import Callable
from itertools import pairwise
from math import prod

import numpy as np
import torch
from torch import Tensor

from samplers.cpu import serial_torch, thread_map
from samplers.noise import Noise
from samplers.progress import progress_bar

JOB_VALUES = 2**20
CHAIN_VALUES = 2**16  # Of a job whose every step passes over whole fields.


def in_jobs(
    device: torch.device,
    job: Callable[[Tensor, Noise], Tensor],
    shape: tuple[int, ...],
    dtype: torch.dtype,
    values: int,
    noise: Noise,
    progress: bool | None,
) -> Tensor:
    """Fill an array with `job(row indices, noise)`, about `values` at a time, on all cores.

    The split depends only on the shape, so the result does not depend on the number of cores.
    """
    count, size = shape[0], prod(shape)
    if device.type == "cpu":
        out = torch.from_numpy(np.empty(shape, np.float64 if dtype == torch.float64 else np.float32))
        jobs = max(-(-size // values), min(4, size // CHAIN_VALUES), 1)
        jobs += jobs % 2 * (jobs > 1)
    else:
        out, jobs = torch.empty(shape, dtype=dtype, device=device), -(-size // (64 * values))
    cuts = np.linspace(0, count, min(jobs, count) + 1).astype(int).tolist()

    def fill(piece: tuple[tuple[int, int], Noise]) -> int:
        (first, last), stream = piece
        out[first:last] = job(torch.arange(first, last), stream)
        return last - first

    with serial_torch(), torch.no_grad(), progress_bar(count, "drawing", progress) as bar:
        for done in thread_map(fill, zip(pairwise(cuts), noise.spawn(len(cuts) - 1), strict=True)):
            bar.update(done)
    return out
