"""The model: a coarsest density and one conditional for each scale, sampled coarse to fine."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from math import prod
from operator import index
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from scipy.fft import next_fast_len
from torch import Tensor

from multiscale.models import storage
from multiscale.models.coarsest import Coarsest
from multiscale.models.scale import Refinement, Scale
from multiscale.models.schedule import as_kernel, tuned_refinement
from multiscale.models.warp import Warp
from multiscale.wavelets import split
from samplers import Kernel
from samplers.cpu import serial_torch, thread_map
from samplers.noise import Noise, Seed
from samplers.progress import progress_bar

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_JOB_VALUES = 2**20
_FEWEST_JOBS = 4
_SMALLEST_JOB = 2**16
_RIM = 6  # Pixels beyond a filter's reach that are drawn and cut off on each side of a non-periodic field.


class Model:
    """A probability model of fields of one kind. `fit` and `load` make one."""

    def __init__(
        self,
        scales: Sequence[Scale],
        coarsest: Coarsest,
        warp: Warp,
        wavelet: str,
        shape: Sequence[int],
        periodic: bool,
        method: str,
        double: bool,
        tensors: bool,
        device: torch.device,
    ) -> None:
        self.coarsest, self.warp, self.wavelet, self.shape = coarsest, warp, wavelet, tuple(shape)
        self.periodic, self.method, self.double, self.tensors, self.device = (
            periodic,
            method,
            double,
            tensors,
            device,
        )
        if warp.linear:
            gain = 2 ** (len(self.shape) / 2)
            scales = [replace(s, unit=warp.deviation, origin=warp.mean * gain**s.level) for s in scales]
        self.scales = list(scales)

    @property
    def converged(self) -> bool:
        """Whether every scale's fit settled and its chains mix."""
        return all(scale.converged for scale in self.scales)

    def sample(
        self,
        count: int = 1,
        *,
        shape: Sequence[int] | None = None,
        kernel: str | Kernel | None = None,
        seed: Seed = None,
        progress: bool | None = None,
    ) -> Any:
        """Independent fields (count, *shape), of the training data's type, precision and units.

        Each scale runs unadjusted kinetic Langevin chains. With `kernel`, which is "langevin", "mala",
        "hmc" or any `samplers.Kernel`, that kernel tunes itself and takes each chain on from there
        until it has forgotten that state.
        """
        shape = self.shape if shape is None else tuple(map(index, np.atleast_1d(shape)))
        if index(count) < 0 or len(shape) != len(self.shape) or min(shape) < 1:
            raise ValueError(f"need count ≥ 0 and a shape of {len(self.shape)} positive sides, not {count} and {shape}")
        noise, size = Noise(seed), count * prod(shape)
        out = torch.from_numpy(np.empty((count, *shape), np.float64 if self.double else np.float32)).to(self.device)
        jobs = (
            max(-(-size // _JOB_VALUES), min(_FEWEST_JOBS, size // _SMALLEST_JOB), 1)
            if self.device.type == "cpu"
            else -(-size // (64 * _JOB_VALUES))
        )
        cuts = np.linspace(0, count, min(jobs + jobs % 2 * (jobs > 1), count) + 1).astype(int)
        with serial_torch(), torch.no_grad(), progress_bar(count, "sampling", progress) as bar:
            refinements = self._tune(as_kernel(kernel), shape, noise) if kernel is not None and count else {}

            def fill(job: tuple[tuple[int, int], Noise]) -> int:
                (first, last), stream = job
                out[first:last] = self.warp.inverse(self._cascade(last - first, shape, stream, refinements), out.dtype)
                return last - first

            for done in thread_map(fill, zip(pairwise(cuts.tolist()), noise.spawn(len(cuts) - 1), strict=True)):
                bar.update(done)
        return out if self.tensors else out.cpu().numpy()

    def _shapes(self, shape: tuple[int, ...]) -> list[tuple[int, ...]]:
        """The field that each level must supply, finest first. A scale draws twice the next, and crops."""
        shapes = [shape]
        for scale in self.scales:
            rim = 0 if self.periodic else _RIM + len(scale.filters.low) // 2
            halves = [-(-side // 2) + rim for side in shapes[-1]]
            quick = scale.dynamics.spectral and not self.periodic
            shapes.append(tuple(next_fast_len(half, real=True) if quick else half for half in halves))
        return shapes

    def _cascade(self, count: int, shape: tuple[int, ...], noise: Noise, refinements: dict[int, Refinement]) -> Tensor:
        shapes = self._shapes(shape)
        field = self._coarsest_fields(count, shapes[-1], noise)
        for scale in reversed(self.scales):
            field = _centre(scale.refine(field, noise, refinements.get(scale.level)), shapes[scale.level])
        return field

    def _coarsest_fields(self, count: int, shape: tuple[int, ...], noise: Noise) -> Tensor:
        fields = self.coarsest.sample(count, shape, self.periodic, noise.host)
        return torch.from_numpy(fields).to(self.device, torch.float32)

    def _tune(self, kernel: Kernel, shape: tuple[int, ...], noise: Noise) -> dict[int, Refinement]:
        shapes, refinements = self._shapes(shape), {}
        field = self._coarsest_fields(max(1, 2**16 // prod(shape)), shapes[-1], noise)
        for scale in reversed(self.scales):
            field = scale.refine(field, noise)
            pilot = split(field, scale.filters, len(shape))
            refinements[scale.level] = tuned_refinement(scale.dynamics, kernel, pilot, noise)
            field = _centre(field, shapes[scale.level])
        return refinements

    def plot(self) -> "Figure":
        """Each scale's couplings and potential, with their errors."""
        from multiscale.models.plots import plot_scales

        return plot_scales(self.scales)

    def save(self, path: str | PathLike) -> None:
        """Write a safetensors file. An older file at `path` stays whole until the new one is."""
        settings = {name: getattr(self, name) for name in storage.SETTINGS}
        storage.write(path, self.scales, self.coarsest, self.warp, settings)

    def __reduce__(self) -> tuple:
        settings = (getattr(self, name) for name in storage.SETTINGS)
        return Model, (
            [replace(scale) for scale in self.scales],
            self.coarsest,
            self.warp,
            *settings,
            self.device,
        )

    def __repr__(self) -> str:
        fitted = {"mle": "maximum likelihood", "score": "score matching"}[self.method]
        values = "as given" if self.warp.linear else "compressed by asinh"
        return "\n  ".join(
            [
                f"Model of {'periodic' if self.periodic else 'non-periodic'} fields of shape {self.shape}",
                f"{self.wavelet} wavelet, local terms, {fitted}, values {values}",
                *map(repr, self.scales),
            ]
        )


def _centre(fields: Tensor, shape: tuple[int, ...]) -> Tensor:
    starts = [(drawn - kept) // 2 for drawn, kept in zip(fields.shape[1:], shape, strict=True)]
    return fields[:, *(slice(start, start + kept) for start, kept in zip(starts, shape, strict=True))].contiguous()


def load(path: str | PathLike, device: str | torch.device = "cpu") -> Model:
    """Read a model that `Model.save` wrote. Nothing in the file is executed."""
    scales, coarsest, warp, settings = storage.read(path)
    return Model(scales, coarsest, warp, device=torch.device(device), **settings)
