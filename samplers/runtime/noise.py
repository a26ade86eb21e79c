"""Seeded random numbers that leave the global generators alone."""

import json

import numpy as np
import torch
from numpy import float32, int32, uint64
from numpy.typing import NDArray
from torch import Tensor

from samplers.runtime.compiling import compiled, inlined

Seed = int | np.random.Generator | None

_WORTH_COMPILING = 1024  # A few small chains would spend longer loading the compiled generator than using it.
_BIT_GENERATORS = {name: getattr(np.random, name) for name in ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")}


class Noise:
    """One stream of random numbers, for tensors on any device and for choices made on the host."""

    def __init__(self, seed: Seed = None) -> None:
        self.host = np.random.default_rng(seed)
        self._counter = int(self.host.integers(2**62))
        self._generators: dict[torch.device, torch.Generator] = {}
        self._saved: dict[str, str] = {}  # States of generators, by a device that this machine need not have.

    def state(self) -> dict:
        """Where the stream stands, as JSON."""
        bits = self.host.bit_generator
        generators = {str(device): g.get_state().numpy().tobytes().hex() for device, g in self._generators.items()}
        seeds = bits.seed_seq.state  # type: ignore[attr-defined]
        state = {"host": bits.state, "seeds": seeds, "counter": self._counter, "generators": self._saved | generators}
        return json.loads(json.dumps(state, default=lambda value: value.tolist()))

    def restore(self, state: dict) -> "Noise":
        """Go on from `state`."""
        bits = _BIT_GENERATORS[state["host"]["bit_generator"]](np.random.SeedSequence(**state["seeds"]))
        bits.state, self._counter, self._generators = state["host"], state["counter"], {}
        self.host = np.random.Generator(bits)
        self._saved = dict(state["generators"])
        return self

    def spawn(self, count: int) -> list["Noise"]:
        """Independent streams, one for each job that may run on another thread."""
        return [Noise(child) for child in self.host.spawn(count)]

    def normal(self, like: Tensor) -> Tensor:
        """Standard normal values with the shape, dtype and device of `like`."""
        if like.is_cpu and like.dtype == torch.float32:
            values = np.empty(like.shape, float32)
            if values.size < _WORTH_COMPILING:
                self.host.standard_normal(dtype=float32, out=values)
            else:
                self.fill_normal(values.ravel())
            return torch.from_numpy(values)
        return like.new_empty(like.shape).normal_(generator=self.generator(like.device))

    def fill_normal(self, values: NDArray) -> None:
        """Overwrite a flat array with standard normal values."""
        if values.itemsize == 4:
            self._counter += _fill_normal(values, self._counter)
        else:
            self.host.standard_normal(out=values)

    def uniform(self, like: Tensor) -> Tensor:
        """Uniform values in [0, 1) with the shape, dtype and device of `like`."""
        return like.new_empty(like.shape).uniform_(generator=self.generator(like.device))

    def generator(self, device: torch.device) -> torch.Generator:
        """This stream as a torch generator, for any other law."""
        if device not in self._generators:
            generator = self._generators[device] = torch.Generator(device)
            if saved := self._saved.get(str(device)):
                generator.set_state(torch.frombuffer(bytearray.fromhex(saved), dtype=torch.uint8))
            else:
                generator.manual_seed(int(self.host.integers(2**63)))
        return self._generators[device]


@inlined
def _splitmix(counter: int) -> np.uint64:
    """The output of SplitMix64 at a position (Steele, Lea and Flood, 2014)."""
    bits = uint64(counter) * uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> uint64(27))) * uint64(0x94D049BB133111EB)
    return bits ^ (bits >> uint64(31))


@inlined
def _log(value: float32) -> float32:
    """log(2^e · m) = e · log 2 + 2 · atanh((m − 1) / (m + 1)), with m between 1/√2 and √2."""
    bits = float32(value).view(int32)
    exponent = int32(int32(bits - 0x3F3504F3) >> 23)
    mantissa = int32(bits - (exponent << 23)).view(float32)
    ratio = (mantissa - float32(1)) / (mantissa + float32(1))
    square = ratio * ratio
    series = float32(2) + square * (float32(2 / 3) + square * (float32(2 / 5) + square * float32(2 / 7)))
    return float32(exponent) * float32(0.6931471805599453) + ratio * series


@inlined
def exponential_and_uniform(counter: int) -> tuple[float32, float32]:
    """Independent Exp(1) and uniform(−½, ½) numbers at a position of the stream, for compiled loops."""
    bits = _splitmix(counter)
    upper = (float32(int32(bits >> uint64(33))) + float32(0.5)) * float32(2.0**-31)
    return abs(_log(upper)), float32(int32(bits)) * float32(2.0**-32)


@inlined
def _normal_pair(counter: int) -> tuple[float32, float32]:
    """Box and Muller's pair. Series stand in for log, sin and cos, which would not vectorise."""
    exponential, uniform = exponential_and_uniform(counter)
    radius, angle = np.sqrt(float32(2) * exponential), uniform * float32(np.pi)
    square = angle * angle
    sine = float32(-1 / 5040) + square * (float32(1 / 362880) - square * float32(1 / 39916800))
    sine = angle * (float32(1) + square * (float32(-1 / 6) + square * (float32(1 / 120) + square * sine)))
    cosine = float32(-1 / 720) + square * (float32(1 / 40320) - square * float32(1 / 3628800))
    cosine = float32(1) + square * (float32(-1 / 2) + square * (float32(1 / 24) + square * cosine))
    # The angle spans half a turn, where the series are short, and is doubled here.
    return radius * (cosine * cosine - sine * sine), radius * float32(2) * sine * cosine


@compiled
def _fill_normal(values: NDArray, counter: int) -> int:
    """Fill `values` from consecutive counters, and return how many were used."""
    half = len(values) // 2
    first, second = values[:half], values[half:]
    for i in range(half):
        first[i], second[i] = _normal_pair(counter + i)
    if len(values) % 2:
        values[-1] = _normal_pair(counter + half)[0]
    return half + 1
