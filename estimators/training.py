"""The one loop that trains networks: its optimisers, schedule, validation and checkpoints."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TypedDict, TypeVar, Unpack

import numpy as np
import torch

# Optimisers import this when first used, and it keeps any process group that exists by then. The threads of that
# group would outlive `destroy_process_group`, and can abort the process as it exits.
import torch.distributed.nn
from torch import Tensor, distributed, nn

from estimators.fit import FitError
from estimators.muon import Muon
from samplers.runtime.files import FileError, FileFormat
from samplers.runtime.noise import Noise, Seed
from samplers.runtime.progress import progress_bar
from samplers.runtime.threads import threaded_torch

_CHECKPOINT = FileFormat("training checkpoint", 1)
_REPORTS = 40
_LONGEST_REPORT = 500  # Steps.
_LEAST_MATRIX_SIDE = 16
_DECAYING_SHARE = 0.7
_WEIGHT_LIFETIMES = 4  # Weight decay forgets the start this many times over, whatever the length of the run.

Result = TypeVar("Result")


class Options(TypedDict, total=False):
    """What every caller of `train` passes on to it."""

    rate: float
    decay: float
    patience: int
    checkpoint: str | PathLike | None
    bfloat16: bool | None
    progress: bool | None


@dataclass(frozen=True)
class Training:
    """After each number of `steps`: the mean `loss` since the last entry, and the `validation` loss, or NaN."""

    steps: np.ndarray
    loss: np.ndarray
    validation: np.ndarray


class _Best:
    """Measures the validation loss. With a `patience`, it keeps the weights that had the least."""

    def __init__(self, network: nn.Module, validation: Callable[[], Tensor], patience: int | None) -> None:
        self.network, self.validation, self.patience = network, validation, patience
        self.least, self.reports_since = np.inf, 0
        self.weights: dict[str, Tensor] = {}

    def measure(self) -> float:
        self.network.eval()
        with torch.no_grad():
            loss = float(self.validation().detach())
        self.reports_since += 1
        if self.patience and loss < self.least:
            self.least, self.reports_since, self.weights = loss, 0, deepcopy(self.network.state_dict())
        return loss

    @property
    def exhausted(self) -> bool:
        return self.patience is not None and self.reports_since >= self.patience


def train(
    network: nn.Module,
    loss: Callable[[Noise], Tensor],
    steps: int,
    validation: Callable[[Noise], Tensor] | None = None,
    seed: Seed = None,
    **options: Unpack[Options],
) -> Training:
    """Minimise the mean of `loss(noise)` over the parameters of `network`, in place, on their device.

    Hidden weight matrices move by Muon (orthogonalised momentum; Jordan et al., 2024) at `rate`, 0.01 by
    default, with a weight `decay` that suits the length of the run; the other parameters move by Adam. Rates rise
    briefly, hold, then fall linearly to zero.
    `validation` always gets the same noise. `bfloat16=None` uses that precision where the hardware has it.
    With `patience`, training stops once that many reports in a row have not lowered the validation loss, and the
    network is left with the weights that had the least, even if those are its first. A long run has about 40 reports,
    and at least one every 500 steps.

    The `checkpoint` file is rewritten as training goes, and resumed if it exists. Each step's noise depends only on
    the seed and the step, so a resumed run ends with the weights of an unbroken one. Inside a `torch.distributed`
    process group, each process draws its own batches and the gradients are averaged. The first process alone
    reads and writes the checkpoint, and decides when to stop.
    """
    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(f"unknown options {sorted(unknown)}: training takes {sorted(Options.__annotations__)}")
    parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
    if steps < 1 or not parameters:
        raise ValueError(f"training needs steps ≥ 1 and parameters to train, not {steps} and {len(parameters)}")
    device, rate, path = parameters[0].device, options.get("rate", 0.01), options.get("checkpoint")
    optimisers = _optimisers(parameters, rate, options.get("decay", min(0.1, _WEIGHT_LIFETIMES / (rate * steps))))
    rank = distributed.get_rank() if distributed.is_initialized() else 0
    root = int(np.random.default_rng(seed).integers(2**62))
    run = {"steps": steps, "rate": rate, "root": root}
    history: list[list[float]] = []
    best = _Best(network, lambda: validation(Noise(root)), options.get("patience")) if validation else None
    if path is not None and (saved := _from_first_process(lambda: _saved(path, run, seed is not None, network, loss))):
        root, history = _resume(*saved, network, optimisers, best)
    if distributed.is_initialized():
        for parameter in parameters:
            distributed.broadcast(parameter.detach(), 0)
    low = options.get("bfloat16")
    precision = torch.autocast(device.type, torch.bfloat16, has_bfloat16(device) if low is None else low)
    first = int(history[-1][0]) if history else 0
    every = min(max(steps // _REPORTS, 1), _LONGEST_REPORT)
    with threaded_torch(), progress_bar(steps, "training", False if rank else options.get("progress")) as bar:
        bar.update(first)
        if best and best.patience and not history:
            best.measure()
        for start in range(first, steps, every):
            if best and _from_first_process(lambda: best.exhausted):
                break
            stop, total = min(start + every, steps), torch.zeros((), device=device)
            network.train()
            for step in range(start, stop):
                with torch.enable_grad(), precision:
                    value = loss(Noise(np.random.default_rng([root, rank, step + 1])))
                _descend(value, parameters, optimisers, _schedule(step, steps))
                total += value.detach()
                bar.update()
            if not total.isfinite():
                raise FitError(f"the loss became NaN or infinite by step {stop}: check the data, or lower `rate`")
            held_out = best.measure() if best else np.nan
            history.append([stop, float(total) / (stop - start), held_out])
            bar.set_postfix(loss=history[-1][1], validation=held_out, refresh=False)
            if path is not None and not rank:
                _save(
                    path,
                    run | {"root": root, "signature": _signature(network, loss)},
                    history,
                    network,
                    optimisers,
                    best,
                )
    if best and best.weights:
        network.load_state_dict(best.weights)
    network.eval()
    table = np.array(history)
    return Training(table[:, 0].astype(int), table[:, 1], table[:, 2])


def has_bfloat16(device: torch.device) -> bool:
    """Whether its hardware multiplies in that precision."""
    if device.type == "cpu":
        return any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


def _optimisers(parameters: list[nn.Parameter], rate: float, decay: float) -> list[torch.optim.Optimizer]:
    matrices = [p for p in parameters if p.ndim == 2 and min(p.shape) >= _LEAST_MATRIX_SIDE]
    others = [p for p in parameters if not any(p is matrix for matrix in matrices)]
    optimisers: list[torch.optim.Optimizer] = []
    if matrices:
        precision = torch.bfloat16 if has_bfloat16(matrices[0].device) else matrices[0].dtype
        optimisers.append(Muon(matrices, rate, decay, precision))
    if others:
        # Beside Muon, these are the thin first and last layers, whose entries are small.
        optimisers.append(torch.optim.Adam(others, rate / 10 if matrices else rate, betas=(0.9, 0.99)))
    return optimisers


def _schedule(step: int, steps: int) -> float:
    return min((step + 1) / min(100, steps / 10), 1, (steps - step) / (_DECAYING_SHARE * steps))


def _descend(loss: Tensor, parameters: list[nn.Parameter], optimisers: list, share: float) -> None:
    gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
    for parameter, gradient in zip(parameters, gradients, strict=True):
        parameter.grad = gradient.contiguous()
        if distributed.is_initialized():
            distributed.all_reduce(parameter.grad.div_(distributed.get_world_size()))
    for optimiser in optimisers:
        optimiser.param_groups[0]["lr"] = share * optimiser.defaults["lr"]
        optimiser.step()
        optimiser.zero_grad()


def _signature(network: nn.Module, loss: Callable[[Noise], Tensor]) -> float:
    """The loss on fixed noise, which tells whether a checkpoint is resumed with the data that it came from."""
    state = deepcopy(network.eval().state_dict())
    value = float(loss(Noise(0)).detach())
    network.load_state_dict(state)  # A loss may move buffers, such as persistent chains.
    return value


def _save(
    path: str | PathLike, run: dict, history: list, network: nn.Module, optimisers: list, best: _Best | None
) -> None:
    tensors = {f"network/{name}": value for name, value in network.state_dict().items()}
    for number, optimiser in enumerate(optimisers):
        for index, state in optimiser.state_dict()["state"].items():
            tensors |= {f"{number}/{index}/{name}": value for name, value in state.items()}
    if best and best.weights:
        tensors |= {f"best/{name}": value for name, value in best.weights.items()}
        run = run | {"best": [best.least, best.reports_since]}
    arrays = {name: value.numpy(force=True) for name, value in tensors.items()}
    _CHECKPOINT.write(path, run, arrays | {"history": np.array(history)})


def _from_first_process(find: Callable[[], Result]) -> Result:
    """What the first process of a group finds, or its error. The others may see another disk, and other data."""
    if not distributed.is_initialized():
        return find()
    outcome: list = [None]
    if not distributed.get_rank():
        try:
            outcome = [find()]
        except (OSError, FileError) as error:
            outcome = [error]
    distributed.broadcast_object_list(outcome, 0)
    if isinstance(outcome[0], Exception):
        raise outcome[0]
    return outcome[0]


def _weights(arrays: dict, part: str) -> dict[str, Tensor]:
    return {
        name.partition("/")[2]: torch.tensor(array) for name, array in arrays.items() if name.startswith(f"{part}/")
    }


def _saved(
    path: str | PathLike, run: dict, seeded: bool, network: nn.Module, loss: Callable
) -> tuple[dict, dict] | None:
    """The header and arrays of this run's checkpoint, if it has one yet."""
    if not Path(path).resolve().parent.is_dir():
        raise FileNotFoundError(f"cannot keep the checkpoint {path}: create its folder first")
    if not Path(path).exists():
        return None
    with _CHECKPOINT.read(path) as (header, arrays):
        trial, untouched = _weights(arrays, "network"), deepcopy(network.state_dict())
        differences = {
            "number of steps": header["steps"] != run["steps"],
            "rate": header["rate"] != run["rate"],
            "seed": seeded and header["root"] != run["root"],
            "network": {n: w.shape for n, w in trial.items()} != {n: w.shape for n, w in untouched.items()},
        }
        if not any(differences.values()):
            network.load_state_dict(trial)
            differences["loss or data"] = not np.isclose(header["signature"], _signature(network, loss), 1e-4, 1e-6)
            network.load_state_dict(untouched)
        if causes := [name for name, differs in differences.items() if differs]:
            raise FileError(f"{path} is the checkpoint of a run with another {causes[0]}: give a new path")
        return header, arrays


def _resume(header: dict, arrays: dict, network: nn.Module, optimisers: list, best: _Best | None) -> tuple[int, list]:
    """Put all back as it was. Returns the root of the run's seeds, and its history."""
    network.load_state_dict(_weights(arrays, "network"))
    for number, optimiser in enumerate(optimisers):
        saved = optimiser.state_dict()
        for key, value in _weights(arrays, str(number)).items():
            index, name = key.split("/")
            saved["state"].setdefault(int(index), {})[name] = value
        optimiser.load_state_dict(saved)
    if best and "best" in header:
        best.least, best.reports_since = header["best"]
        best.weights = _weights(arrays, "best")
    return header["root"], arrays["history"].tolist()
