"""Chains flow back from a Gaussian to two modes, in the right shares. Langevin dynamics from one mode never do."""

import warnings

import numpy as np
import runs
from matplotlib.figure import Figure

import samplers

TARGET = samplers.GaussianMixture([0.2, 0.8], [-3.0, 3.0], 0.4)
SHOWN = 60


def main() -> None:
    arguments = runs.parse(runs.options("diffusion_modes", __doc__))
    count, random = 200 if arguments.quick else 20_000, np.random.default_rng(arguments.seed)
    times, start = samplers.diffusion_times(80, 300, 0.02), random.standard_normal(count)
    solvers = {
        "probability flow": lambda x, span: samplers.probability_flow(TARGET.score, x, span),
        "reverse SDE": lambda x, span: samplers.reverse_sde(TARGET.score, x, span, seed=random),
        "annealed Langevin": lambda x, span: samplers.annealed_langevin(TARGET.score, x, span, 20, seed=random),
    }
    paths = {}
    for name, solver in solvers.items():
        path = [start]
        for step in range(len(times) - 1):
            path.append(solver(path[-1], times[step : step + 2]))
        paths[name] = np.array(path)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", samplers.ConvergenceWarning)
        chains = samplers.sample(
            TARGET, np.full(count, -3.0), len(times), 0, kernel=samplers.Langevin(step_size=0.02), thin=10, seed=random
        )
    paths["Langevin from one mode"] = chains.draws.T

    figure, grid = Figure(figsize=(15, 5.5), layout="constrained"), np.linspace(-5, 5, 400)
    for (top, bottom), (name, path) in zip(figure.subplots(2, len(paths), sharex=True).T, paths.items(), strict=True):
        result = f"{name}\n{np.mean(path[-1] < 0):.3f} on the left"
        print(result.replace("\n", ": "), f"(exact 0.200 ± {(0.16 / count) ** 0.5:.3f})")
        top.plot(path[:, :SHOWN], np.arange(len(path)), linewidth=0.5)
        top.set(title=result, ylabel="step", ylim=(len(path) - 1, 0))
        bottom.hist(path[-1], grid[::5], density=True)
        bottom.plot(grid, np.exp(TARGET.log_prob(grid)))
    figure.savefig(arguments.out / "diffusion_modes.png")


if __name__ == "__main__":
    main()
