"""How long a scale's chains run: measured, by the time that they take to forget their state."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from multiscale.data.edges import centre
from multiscale.models.cascade import Cascade
from multiscale.models.local.dynamics import Dynamics
from multiscale.models.local.scale import Refinement, Scale
from multiscale.wavelets import split
from samplers import HMC, MALA, DivergenceError, Kernel, KineticLangevin, Langevin
from samplers.driving import run_kernel, unwhitened
from samplers.energy import Whitened
from samplers.mixing import steps_to_forget
from samplers.runtime.noise import Noise
from samplers.runtime.subsets import evenly
from samplers.runtime.threads import thread_map
from samplers.scaling import Scaling
from samplers.warmup import warm_up

KERNELS = {"langevin": Langevin, "mala": MALA, "hmc": HMC}


def _pilot_rows(coarse: Tensor, values: int) -> Tensor:
    """Rows from all through a batch of coarse fields, repeated if need be, with about `values` pixels when refined."""
    refined = coarse[0].numel() << coarse.ndim - 1
    count = max(1, values // max(refined, 64))
    return torch.from_numpy(evenly(len(coarse), count)).repeat(-(-count // len(coarse)))[:count]


def default_steps(dynamics: Dynamics, coarse: Tensor, noise: Noise) -> int | None:
    """The length of the default chain, or None if it does not mix."""
    settings = dynamics.settings
    coarse = coarse[_pilot_rows(coarse, settings.pilot_values)]
    twins = [dynamics.chains(dynamics.guess(coarse), coarse, stream) for stream in noise.spawn(2)]

    def run(steps: int) -> Tensor:
        for twin in twins:
            twin.momentum = None  # As at the start of a chain that samples.
        list(thread_map(lambda twin: twin.advance(dynamics.kernel(steps)), twins))
        return torch.cat([twin.z for twin in twins])

    shortest = min(math.ceil(settings.shortest_time / (dynamics.rate * dynamics.step_size)), settings.most_steps)
    return steps_to_forget(run, run(2 * shortest), shortest, settings.most_steps, settings.forgotten)


def as_kernel(kernel: str | Kernel) -> Kernel:
    """A kernel from its name."""
    if isinstance(kernel, Kernel):
        return kernel
    if kernel not in KERNELS:
        raise ValueError(f"unknown kernel {kernel!r}: use one of {list(KERNELS)}, or a samplers.Kernel")
    return KERNELS[kernel]()


def retuned(
    cascade: Cascade[Scale], kernel: Kernel, shape: tuple[int, ...], periodic: bool, noise: Noise
) -> Cascade[Scale]:
    """The cascade with a run of `kernel`, tuned on fields of this shape, after each scale's default chain."""
    *shapes, top = cascade.shapes(shape, periodic)
    field = cascade.sample(max(1, 2**16 // math.prod(shape)), top, periodic, noise, level=len(shapes))
    scales = list(cascade.scales)
    for scale in reversed(cascade.scales):
        field = scale.refine(field, noise)
        coarse, details = split(field, scale.filters, len(shape))
        scales[scale.level] = replace(scale, afterwards=_tuned_run(scale.dynamics, kernel, coarse, details, noise))
        field = centre(field, shapes[scale.level]).contiguous()
    return replace(cascade, scales=scales)


def _tuned_run(dynamics: Dynamics, kernel: Kernel, coarse: Tensor, details: Tensor, noise: Noise) -> Refinement:
    """Tune `kernel` on details that are in equilibrium, and return a run of it that forgets its start."""
    settings = dynamics.settings

    def whitened(details: Tensor, coarse: Tensor, noise: Noise) -> tuple[Whitened, Tensor]:
        chains = dynamics.chains(details, coarse, noise)
        unit = Scaling(torch.full_like(chains.z[0], 1 / dynamics.rate))
        return Whitened(chains.target, chains.z, unit), torch.zeros_like(chains.z)

    twins = _pilot_rows(coarse, settings.pilot_values // 16).repeat(2)
    pilot, x = whitened(details[twins], coarse[twins], noise)
    x, _ = KineticLangevin(step_size=dynamics.step_size * dynamics.rate / 2, steps=100).advance(pilot, x, None, noise)
    if kernel.step_size is None:
        tuned, kernel = warm_up(pilot, x, kernel, settings.tuning_steps, noise, precondition=False)
        x, kernel = tuned.origin, replace(kernel, step_size=float(torch.as_tensor(kernel.size).median()))
    state = kernel.start(pilot, x)

    def advance(steps: int) -> Tensor:
        nonlocal state
        state = run_kernel(kernel, pilot, state, steps, noise)
        return state.position

    steps = steps_to_forget(advance, x, 4, settings.most_steps, settings.mostly_forgotten)
    if steps is None:
        raise DivergenceError(
            f"{type(kernel).__name__} did not mix within {settings.most_steps} steps: "
            "leave out its step_size, or use another kernel"
        )

    def run(details: Tensor, coarse: Tensor, noise: Noise) -> Tensor:
        target, x = whitened(details, coarse, noise)
        end = run_kernel(kernel, target, kernel.start(target, x), steps, noise)
        return unwhitened(target.energy, target.position(end.position))

    return run
