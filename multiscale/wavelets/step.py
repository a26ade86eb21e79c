"""One wavelet step and its adjoint, for arrays and for tensors on any device."""

from collections.abc import Callable
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from multiscale.data.edges import Array
from multiscale.wavelets import polyphase, tiles
from multiscale.wavelets.filters import Filters
from samplers.runtime.compiling import has_kernel
from samplers.runtime.threads import thread_map, workers

_VALUES_PER_JOB = 2**17  # Less work than this does not repay waking a thread.


def split(field: Array, filters: Filters, ndim: int) -> tuple[Array, Array]:
    """(..., *space) to coarse (..., *space/2) and details (..., 2^ndim − 1, *space/2)."""
    if isinstance(field, np.ndarray):
        return _split_array(field, filters, ndim)
    if has_kernel(field):
        return _Split.apply(field, filters, ndim)
    return split_by_definition(field, filters, ndim)


def merge(coarse: Array, details: Array, filters: Filters, ndim: int) -> Array:
    """The adjoint of `split`, and its inverse."""
    if isinstance(coarse, np.ndarray):
        return _merge_arrays(coarse, details, filters, ndim)
    if has_kernel(coarse):
        return _Merge.apply(coarse, details, filters, ndim)
    return merge_by_definition(coarse, details, filters, ndim)


def split_by_definition(field: Tensor, filters: Filters, ndim: int) -> tuple[Tensor, Tensor]:
    """`split` in torch operations."""
    stages = polyphase.analysis_stages(filters, ndim)
    coarse, *details = polyphase.apply_stages(polyphase.to_phases(field, ndim), stages)
    return coarse, torch.stack(details, -ndim - 1)


def merge_by_definition(coarse: Tensor, details: Tensor, filters: Filters, ndim: int) -> Tensor:
    """`merge` in torch operations."""
    stages = polyphase.synthesis_stages(filters, ndim)
    return polyphase.from_phases(polyphase.apply_stages([coarse, *details.unbind(-ndim - 1)], stages), ndim)


@lru_cache(maxsize=256)
def _plan(stages: Callable, filters: Filters, count: int, shape: tuple[int, ...], dtype: Any) -> tiles.Plan:
    return tiles.plan_tiles(stages(filters, len(shape)), count, shape, dtype)


def _run(filters: Filters, ndim: int, *arrays: NDArray, merging: bool) -> None:
    field, coarse, _ = arrays
    if not field.size:
        return
    shape = coarse.shape[-ndim:]
    stages = polyphase.synthesis_stages if merging else polyphase.analysis_stages
    plan = _plan(stages, filters, prod(coarse.shape[:-ndim]), shape, field.dtype)
    # The kernel runs either way, so it is compiled for arrays that it could all write to.
    places, flat = tiles.layouts(shape), [a.ravel() if a.flags.behaved else a.flatten() for a in arrays]
    jobs = min(field.size // _VALUES_PER_JOB, workers())
    if jobs < 2:
        tiles.step_tiles(plan, places, 0, len(plan.corners), merging, *flat)
    else:
        cuts = [len(plan.corners) * job // jobs for job in range(jobs + 1)]
        list(
            thread_map(
                lambda job: tiles.step_tiles(plan, places, cuts[job], cuts[job + 1], merging, *flat), range(jobs)
            )
        )


def _split_array(field: NDArray, filters: Filters, ndim: int) -> tuple[NDArray, NDArray]:
    batch, shape = field.shape[:-ndim], [side // 2 for side in field.shape[-ndim:]]
    coarse = np.empty((*batch, *shape), field.dtype)
    details = np.empty((*batch, 2**ndim - 1, *shape), field.dtype)
    _run(filters, ndim, field, coarse, details, merging=False)
    return coarse, details


def _merge_arrays(coarse: NDArray, details: NDArray, filters: Filters, ndim: int) -> NDArray:
    field = np.empty((*coarse.shape[:-ndim], *(2 * side for side in coarse.shape[-ndim:])), coarse.dtype)
    _run(filters, ndim, field, coarse, details, merging=True)
    return field


class _Linear(torch.autograd.Function):
    """A compiled linear map: its derivative is itself and its gradient is its adjoint, to any order."""

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple, output: Any) -> None:
        ctx.settings = inputs[-2:]


class _Split(_Linear):
    @staticmethod
    def forward(field: Tensor, filters: Filters, ndim: int) -> tuple[Tensor, Tensor]:
        coarse, details = _split_array(field.numpy(force=True), filters, ndim)
        return torch.from_numpy(coarse), torch.from_numpy(details)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return _Merge.apply(*gradients, *ctx.settings), None, None

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor) -> tuple[Tensor, Tensor]:
        return _Split.apply(tangents[0], *ctx.settings)

    @staticmethod
    def vmap(info: Any, axes: tuple, *inputs: Any) -> tuple:
        return _Split.apply(inputs[0].movedim(axes[0], 0), *inputs[1:]), (0, 0)


class _Merge(_Linear):
    @staticmethod
    def forward(coarse: Tensor, details: Tensor, filters: Filters, ndim: int) -> Tensor:
        arrays = coarse.numpy(force=True), details.numpy(force=True)
        return torch.from_numpy(_merge_arrays(*arrays, filters, ndim))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return *_Split.apply(gradients[0], *ctx.settings), None, None

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor) -> Tensor:
        return _Merge.apply(*tangents[:2], *ctx.settings)

    @staticmethod
    def vmap(info: Any, axes: tuple, *inputs: Any) -> tuple:
        batched = [
            part.expand(info.batch_size, *part.shape) if axis is None else part.movedim(axis, 0)
            for part, axis in zip(inputs[:2], axes[:2], strict=True)
        ]
        return _Merge.apply(*batched, *inputs[2:]), 0
