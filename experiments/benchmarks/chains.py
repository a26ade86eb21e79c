"""Effective samples a second, beside NumPyro's and Pyro's NUTS. Each library runs in a new process."""

import multiprocessing
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from targets import TARGETS
from timing import table, timed

WARMUP, DRAWS = 500, 1000


def ours(target, start: np.ndarray, seed: int, nuts: bool = False) -> tuple:
    import torch

    import samplers

    kernel, energy = samplers.NUTS() if nuts else None, target(torch)
    return timed(lambda: samplers.sample(energy, start, DRAWS, WARMUP, kernel=kernel, seed=seed).draws)


def numpyro_nuts(target, start: np.ndarray, seed: int) -> tuple:
    """Also returns the time of a second call, which is compiled already."""
    import jax
    from numpyro.infer import MCMC, NUTS

    settings = {"num_warmup": WARMUP, "num_samples": DRAWS, "num_chains": len(start), "progress_bar": False}

    @jax.jit
    def draw(key, start):
        mcmc = MCMC(NUTS(potential_fn=target(jax.numpy)), chain_method="vectorized", **settings)
        mcmc.run(key, init_params=start)
        return mcmc.get_samples(group_by_chain=True)

    first, second = (timed(lambda: np.asarray(draw(jax.random.PRNGKey(seed), start))) for _ in range(2))
    return *first, second[1]


def pyro_nuts(target, start: np.ndarray, seed: int) -> tuple:
    """One chain: Pyro runs each in a process of its own, so its rate is counted once for each core."""
    import pyro
    import torch

    torch.set_num_threads(1)
    pyro.set_rng_seed(seed)
    energy, initial = target(torch), {"x": torch.tensor(start[0])}
    kernel = pyro.infer.NUTS(potential_fn=lambda parameters: energy(parameters["x"]))
    mcmc = pyro.infer.MCMC(kernel, DRAWS, WARMUP, initial_params=initial, disable_progbar=True)
    seconds = timed(mcmc.run)[1]
    return mcmc.get_samples(group_by_chain=True)["x"].numpy(), seconds / multiprocessing.cpu_count()


def rates(sampler, *arguments) -> list[float]:
    """The least bulk effective size by ArviZ, over each of the times that the sampler reports."""
    with warnings.catch_warnings(action="ignore"):
        import arviz
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        draws, *times = process.submit(sampler, *arguments).result()
    least = float(arviz.ess(arviz.convert_to_dataset(draws))["x"].min())
    return [least / seconds for seconds in times]


def run(seed: int) -> str:
    rows = []
    for name, (target, dimension) in TARGETS.items():
        starts = np.random.default_rng(seed).uniform(-2, 2, (64, dimension)).astype(np.float32)
        (pyro,) = rates(pyro_nuts, target, starts, seed)
        for chains in (4, 64):
            job = target, starts[:chains], seed
            # A run this short is at the mercy of its seed, and of the machine.
            default = float(np.median([rates(ours, target, starts[:chains], seed + turn) for turn in range(3)]))
            (nuts,) = rates(ours, *job, True)
            cold, warm = rates(numpyro_nuts, *job)
            speeds = (f"{rate:,.0f}" for rate in (default, nuts, cold, pyro))
            rows.append(
                [
                    name,
                    str(chains),
                    *speeds,
                    *(
                        f"{default / rate:.2g}×" if default < 10 * rate else f"{default / rate:.0f}×"
                        for rate in (cold, warm, pyro)
                    ),
                ]
            )
    header = ["target", "chains", "default", "our NUTS", "NumPyro", "Pyro", "over NumPyro", "if compiled", "over Pyro"]
    return table("Least effective samples a second, with warm-up and compiling", header, rows)
