"""The result of a run, with all that is needed to go on with it."""

from dataclasses import dataclass, field, fields, is_dataclass
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor
from torch.distributions import constraints

from samplers.diagnostics import effective_sample_size, r_hat
from samplers.energy import Energy
from samplers.kernels import STORABLE
from samplers.kernels.base import Kernel, State
from samplers.names import Names
from samplers.running import Running
from samplers.runtime.arrays import as_array, as_tensor, require_double
from samplers.runtime.files import FileFormat
from samplers.scaling import Scaled, Scaling
from samplers.supports import Supports
from samplers.variables import PLAIN, Variables
from samplers.walls import Box

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FILE = FileFormat("run of chains", 2)


class Checkpoint(NamedTuple):
    """Where a run stopped. If it was tuned, the free `variables` are origin + diag(scale) · mixing · state.position."""

    state: State
    origin: Tensor | None
    scale: Tensor | None
    mixing: Tensor | None
    noise: dict
    thin: int
    variables: Variables = PLAIN

    def target(self, energy: Energy) -> Energy:
        """The energy of the state's position, from that of the free variables."""
        if self.origin is None or self.scale is None:
            return energy
        return Scaled(energy, self.origin, Scaling(self.scale, self.mixing))


@dataclass(frozen=True, repr=False)
class Chains:
    """Draws (chain, draw, *event) and their diagnostics, as arrays or tensors like the start, or dicts of them.

    For each chain after warm-up: `acceptance` is the mean probability of accepting, `invalid` counts the proposals
    rejected for an infinite or NaN energy, and `divergences` those whose energy error passed 1,000. With tempering,
    `swaps` is the rate of swaps between each pair of temperatures. `kernel` holds the settings that were tuned.
    """

    kernel: Kernel
    draws: Any
    acceptance: Any
    invalid: Any
    divergences: Any
    swaps: Any
    checkpoint: Checkpoint
    running: Running | None = field(default=None)

    @cached_property
    def names(self) -> Names:
        """Of the variables in the draws."""
        return Names.of(self.draws, leading=2)

    @cached_property
    def columns(self) -> Tensor:
        """The draws as one tensor, in which named variables lie side by side."""
        return torch.as_tensor(self.draws) if self.names.shapes is None else self.names.joined(self.draws, leading=2)

    def _like_draws(self, values: Tensor) -> Any:
        return self.names.split(values if isinstance(self.acceptance, Tensor) else values.numpy(force=True))

    @cached_property
    def moments(self) -> tuple[Tensor, Tensor]:
        """The mean and the variance of each of the `columns`."""
        if self.running is not None:
            return self.running.moments()
        return torch.var_mean(self.columns.double(), (0, 1), correction=0)[::-1]

    @property
    def mean(self) -> Any:
        """Of each coordinate, over all chains and draws."""
        return self._like_draws(self.moments[0])

    @property
    def std(self) -> Any:
        """The standard deviation of each coordinate."""
        return self._like_draws(self.moments[1].sqrt())

    @cached_property
    def stderr(self) -> Any:
        """The Monte Carlo error of each coordinate's `mean`: infinite if nothing moved."""
        effective = effective_sample_size(self.columns, "mean") if self.running is None else self.running.ess()
        return self._like_draws(torch.where(effective > 0, self.moments[1] / effective, torch.inf).sqrt())

    @cached_property
    def ess(self) -> Any:
        """The bulk effective sample size of each coordinate; without stored draws, that of its mean."""
        return self._like_draws(effective_sample_size(self.columns) if self.running is None else self.running.ess())

    @cached_property
    def ess_tail(self) -> Any:
        """The effective sample size of each coordinate's 5% and 95% quantiles, whichever is less."""
        return self._like_draws(effective_sample_size(self._stored(), "tail"))

    @cached_property
    def r_hat(self) -> Any:
        """The rank-normalised R-hat of each coordinate; without stored draws, the plain split one."""
        return self._like_draws(r_hat(self.columns) if self.running is None else self.running.r_hat())

    def _stored(self) -> Tensor:
        if self.running is not None:
            raise ValueError("this needs all the draws: run the chains with store=True")
        return self.columns

    def plot(self, coordinates: int = 4) -> "Figure":
        """Traces and autocorrelations of the coordinates that mix worst."""
        from samplers.plots import plot_chains

        draws, effective = as_array(self._stored()), as_array(self.names.joined(self.ess, leading=0))
        return plot_chains(draws, effective, self.names.shapes or {"x": draws.shape[2:]}, coordinates)

    def to_arviz(self, name: str = "x") -> Any:
        """The draws as the `posterior` group of an ArviZ data set, under their own names or else under `name`.

        It needs the `arviz` extra.
        """
        import arviz

        draws = self.names.split(as_array(self._stored()))
        groups = {"posterior": draws if self.names.shapes else {name: draws}}
        return arviz.from_dict(**groups) if arviz.__version__.startswith("0.") else arviz.from_dict(groups)

    def save(self, path: str | PathLike) -> None:
        """Write a safetensors file, for `samplers.load` and `samplers.resume`."""
        arrays: dict[str, Any] = {}
        _FILE.write(path, {"chains": _pack(self, "", arrays)}, arrays)

    def __repr__(self) -> str:
        named = f", {list(self.names.shapes)} side by side," if self.names.shapes else ""
        return (
            f"Chains(draws of shape {tuple(self.columns.shape)}{named} by {type(self.kernel).__name__}, acceptance "
            f"{float(self.acceptance.mean()):.2f}, {int(self.divergences.sum())} divergences)"
        )


_RECORDS = {
    record.__name__: record
    for record in (Chains, Checkpoint, State, Running, Variables, Names, Supports, Box, *STORABLE)
}


def _pack(value: Any, name: str, arrays: dict) -> Any:
    """JSON for a tree of records, with its arrays set aside. Code, such as a caller's proposal, is left out."""
    if hasattr(value, "shape"):
        arrays[name] = as_array(value)
        return {"tensor" if isinstance(value, Tensor) else "array": name}
    if isinstance(value, Kernel) and type(value) not in STORABLE:
        return {"own kernel": _pack(value.step_size, f"{name}.step_size", arrays)}
    if type(value) in _RECORDS.values():
        names = [entry.name for entry in fields(value) if entry.init] if is_dataclass(value) else value._fields
        return {
            "record": type(value).__name__,
            "of": {n: _pack(getattr(value, n), f"{name}.{n}", arrays) for n in names},
        }
    if type(value).__module__ == constraints.__name__:
        return {"constraint": type(value).__name__, "with": _pack(vars(value), name, arrays)}
    if isinstance(value, dict):
        return {"dict": {key: _pack(part, f"{name}.{i}", arrays) for i, (key, part) in enumerate(value.items())}}
    if isinstance(value, list):
        return {"list": [_pack(part, f"{name}.{i}", arrays) for i, part in enumerate(value)]}
    if isinstance(value, constraints.Constraint):
        raise TypeError(f"a file holds no code, so it cannot hold your own constraint {value}: save the draws instead")
    return {"plain": value}


def _unpack(entry: dict, arrays: dict, device: str | torch.device, kernel: Kernel | None) -> Any:
    if "record" in entry:
        return _RECORDS[entry["record"]](**{n: _unpack(e, arrays, device, kernel) for n, e in entry["of"].items()})
    if "own kernel" in entry:
        if kernel is None:
            raise ValueError("these chains ran with a kernel that holds code of your own: pass it again as kernel=")
        return kernel.with_step(_unpack(entry["own kernel"], arrays, device, None))
    if "constraint" in entry:
        kinds = {kind.__name__: kind for kind in constraints.Constraint.__subclasses__()}
        return kinds[entry["constraint"]](**_unpack(entry["with"], arrays, device, None))
    if "dict" in entry:
        return {key: _unpack(part, arrays, device, None) for key, part in entry["dict"].items()}
    if "list" in entry:
        return [_unpack(part, arrays, device, None) for part in entry["list"]]
    if "tensor" in entry:
        return as_tensor(arrays[entry["tensor"]]).to(device)
    return arrays[entry["array"]] if "array" in entry else entry["plain"]


def load(path: str | PathLike, kernel: Kernel | None = None, device: str | torch.device = "cpu") -> Chains:
    """Read what `Chains.save` wrote. No code is stored, so pass a `kernel` that holds functions of your own again."""
    require_double(torch.device(device), "sampling")
    with _FILE.read(path) as (header, arrays):
        return _unpack(header["chains"], arrays, device, kernel)
