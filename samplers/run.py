"""The driver: warm up, draw, and say how it went."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from samplers.chains import Chains
from samplers.complaints import ConvergenceWarning, complaints
from samplers.drawing import Keeping, draw
from samplers.driving import unwhitened
from samplers.energy import Energy
from samplers.kernels.base import DivergenceError, Kernel, State
from samplers.kernels.hmc import HMC
from samplers.kernels.spins import BinaryField, Gibbs
from samplers.kernels.tempering import Tempering
from samplers.names import Names
from samplers.runtime.arrays import as_array, as_floats, as_tensor, require_double
from samplers.runtime.noise import Noise, Seed
from samplers.runtime.progress import progress_bar
from samplers.supports import Support, Supports
from samplers.tuning import Ready, Tuning, quickened
from samplers.variables import Variables
from samplers.walls import Watch

_FEWEST_TUNING_STEPS = 10


def default_kernel(energy: object) -> Kernel:
    """The kernel that needs no tuning by hand on this energy."""
    return Gibbs() if isinstance(energy, BinaryField) else HMC()


def sample(
    energy: Callable[[Any], Tensor],
    start: Any,
    draws: int = 1000,
    warmup: int = 500,
    *,
    kernel: Kernel | None = None,
    support: Support = None,
    thin: int = 1,
    observe: Callable[[Any], Any] | None = None,
    store: bool = True,
    seed: Seed = None,
    progress: bool | None = None,
) -> Chains:
    """Run one chain on exp(−energy) from each row of `start`, which has shape (chain, *event), or is a dict of such.

    `energy` maps what is like `start` to (chain,). The default kernel is `HMC()`, or `Gibbs()` for a `BinaryField`.
    `support` is a constraint of `torch.distributions.constraints`, or a dict of them by name: the chains then move in
    free coordinates, and the energy and the draws stay in yours.
    After `warmup` steps, one step in `thin` is a draw. With `observe`, a function of the chains, its values stand in
    for them in the draws. With `store=False`, only running statistics and the last draw are kept.

    Chains that stick, disagree or diverge give a `ConvergenceWarning`; an unadjusted chain that blows up raises
    `DivergenceError`.
    """
    ladder, kernel = (kernel, kernel.kernel) if isinstance(kernel, Tempering) else (None, kernel)
    kernel = default_kernel(energy) if kernel is None else kernel
    if not isinstance(kernel, Kernel):
        raise TypeError(f"kernel must be an instance such as samplers.MALA(), not {kernel!r}")
    if draws < 1 or thin < 1 or warmup < 0:
        raise ValueError(f"need draws ≥ 1, thin ≥ 1 and warmup ≥ 0, not {draws}, {thin} and {warmup}")
    # Replicas need half of the warm-up to find their share of each mode.
    tuning = 0 if kernel.step_size is not None else warmup // 2 if ladder else warmup
    if kernel.step_size is None and tuning < _FEWEST_TUNING_STEPS:
        least = _FEWEST_TUNING_STEPS * (2 if ladder else 1)
        raise ValueError(f"tuning needs warmup ≥ {least}: raise it, or give the kernel a step_size")
    noise, keeping = Noise(seed), Keeping(draws, observe, store)
    with torch.no_grad(), progress_bar(warmup + draws * thin, "sampling", progress) as bar:
        variables, x = _free_start(start, support, kernel)
        _check_start(variables.energy(energy), x, kernel.tuner())

        def run(ready: Ready, watch: Callable[[State], object] = lambda _: None) -> Chains:
            def on_step(state: State) -> None:
                watch(state)
                bar.update()

            return draw(*ready, noise, warmup - tuning, keeping, on_step)

        tune = Tuning(energy, kernel, ladder, tuning, thin, noise, bar).run
        ready = tune(variables, x, seek_box=not ladder)
        if (box := ready.checkpoint.variables.box) is None:
            chains = run(ready)
        else:
            watch = Watch(box, variables.energy(energy), ready.target, noise.spawn(1)[0])
            chains = run(ready, watch.look)
            if watch.saw_support:  # The walls were not the whole truth, so the run must do without them.
                chains = run(tune(variables, x, seek_box=False))
    return _judged(chains, keeping, _holds_tensors(start))


def resume(
    energy: Callable[[Any], Tensor],
    chains: Chains,
    draws: int = 1000,
    *,
    observe: Callable[[Any], Any] | None = None,
    store: bool = True,
    progress: bool | None = None,
) -> Chains:
    """The next `draws` of a run, exactly as if it had never stopped. `chains` is left as it was."""
    if draws < 1:
        raise ValueError(f"need draws ≥ 1, not {draws}")
    checkpoint, keeping = chains.checkpoint, Keeping(draws, observe, store)
    free, state = checkpoint.variables.energy(energy), checkpoint.state
    with torch.no_grad(), progress_bar(draws * checkpoint.thin, "sampling", progress) as bar:
        if not torch.allclose(checkpoint.target(free)(state.position), state.value, 1e-4, 1e-3):
            raise ValueError("this is not the energy that the chains ran on: start a new run from their last draws")
        target = checkpoint.target(quickened(free, chains.kernel, unwhitened(checkpoint.target(free), state.position)))
        noise = Noise().restore(checkpoint.noise)
        more = draw(target, chains.kernel, checkpoint, noise, 0, keeping, lambda _: bar.update())
    return _judged(more, keeping, _holds_tensors(chains.draws))


def _holds_tensors(values: Any) -> bool:
    return any(isinstance(part, Tensor) for part in (values.values() if isinstance(values, Mapping) else [values]))


def _free_start(start: Any, support: Support, kernel: Kernel) -> tuple[Variables, Tensor]:
    x = (names := Names.of(start)).joined(start)
    parts = map(as_tensor, start.values()) if names.shapes else ()
    if any(part.is_floating_point() and part.dtype != x.dtype for part in parts):
        raise ValueError("the variables of the start have different precisions: make them all float32, or all float64")
    require_double(x.device, "sampling")
    if x.ndim == 0 or x.numel() == 0:
        raise ValueError(f"start must have shape (chain, *event) and hold values, not {tuple(x.shape)}")
    if support is None:
        return Variables(names), x if kernel.discrete else as_floats(x)
    if kernel.discrete:
        raise ValueError(f"{type(kernel).__name__} moves in your own coordinates, so it cannot take a support")
    supports = Supports.of(support, names)
    return Variables(names, supports), supports.inverse(as_floats(x))


def _check_start(energy: Energy, x: Tensor, kernel: Kernel) -> None:
    def check(name: str, values: Tensor | None) -> None:
        if values is not None and len(bad := (~values.isfinite()).reshape(len(x), -1).any(1).nonzero()):
            raise ValueError(
                f"the {name} is NaN or infinite for {len(bad)} of {len(x)} chains, first chain {int(bad[0])}: "
                "start every chain inside the support"
            )

    check("start", x)
    state = kernel.start(energy, x)
    check("energy at the start", state.value)
    check("gradient", state.gradient)


def _judged(chains: Chains, keeping: Keeping, tensors: bool) -> Chains:
    """The chains in the caller's type, after any complaint about them."""
    if not chains.kernel.adjusted and chains.invalid.any():
        raise DivergenceError(
            f"{int((chains.invalid > 0).sum())} of {len(chains.invalid)} chains diverged or left the support: "
            "lower step_size, or use a kernel with a Metropolis test, such as MALA or HMC"
        )
    if reasons := list(complaints(chains, keeping.draws, observed=keeping.observe is not None)):
        warnings.warn("\n".join(reasons), ConvergenceWarning, stacklevel=3)
    if tensors:
        return chains
    counts = {name: getattr(chains, name) for name in ("acceptance", "invalid", "divergences", "swaps")}
    arrays: dict[str, Any] = {name: as_array(part) for name, part in counts.items() if part is not None}
    return replace(chains, draws=chains.names.split(as_array(chains.columns)), **arrays)
