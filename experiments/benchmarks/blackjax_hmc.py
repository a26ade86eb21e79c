"""BlackJAX's HMC on the true φ⁴ energy, tuned: the time of one independent field."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
from timing import timed

import samplers

BETA = 0.68
CHAINS = 2


def log_density(x):
    return -jnp.sum(x * (x**3 - x - BETA * (jnp.roll(x, 1, 0) + jnp.roll(x, 1, 1))))


@partial(jax.jit, static_argnums=(3, 4))
def magnetisations(key, start, step_size, steps, draws):
    kernel = blackjax.hmc(log_density, step_size, jnp.ones(start.size), steps)

    def move(state, key):
        state, _ = kernel.step(key, state)
        return state, jnp.abs(state.position.mean())

    return jax.lax.scan(move, kernel.init(start), jax.random.split(key, draws))[1]


def run_chains(fields, step_size, steps, gradients, seed):
    """|m| along chains that start from exact fields, one a thread, and the time without compiling."""
    keys, draws = jax.random.split(jax.random.key(seed), CHAINS), gradients // steps
    chain = magnetisations.lower(keys[0], fields[0], step_size, steps, draws).compile()
    with ThreadPoolExecutor(CHAINS) as pool:
        return timed(
            lambda: np.array(list(pool.map(lambda i: np.asarray(chain(keys[i], fields[i], step_size)), range(CHAINS))))
        )


def seconds_per_field(fields: np.ndarray, seed: int) -> tuple[float, str]:
    """Tunes for the largest squared jump of |m| a second. A short run overstates the ESS, in BlackJAX's favour."""

    def merit(setting: tuple[float, int]) -> float:
        values, seconds = run_chains(fields, *setting, 20_000, seed)
        return (np.diff(values) ** 2).sum() / seconds

    best = max(((size, steps) for size in (0.025, 0.035, 0.05) for steps in (50, 150, 500)), key=merit)
    values, seconds = run_chains(fields, *best, 600_000, seed)
    effective = float(samplers.effective_sample_size(values, "mean"))
    return seconds / effective, f"{best[1]} steps of {best[0]}, ESS {effective:.0f}"
