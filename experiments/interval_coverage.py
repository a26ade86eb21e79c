"""Do the estimators' 95% intervals hold the truth 95% of the time? The law is exp(−x⁴/4 + x²/2 − 0.3x)."""

import numpy as np
import runs
import torch

import estimators
import samplers

THETA, COUNT = np.array([1.0, -1.0, 0.3]), 2000


def features(x: torch.Tensor) -> torch.Tensor:
    square = x * x
    return torch.stack([square * square / 4, square / 2, x], 1)


def main() -> None:
    arguments = runs.parse(runs.options("interval_coverage", __doc__))
    repeats, random = 2 if arguments.quick else 1000, np.random.default_rng(arguments.seed)
    law = samplers.InverseTransform.from_energy(lambda x: features(x) @ torch.from_numpy(THETA))
    estimates = {
        "score matching": lambda x: estimators.score_matching(features, x),
        "likelihood, by sums": lambda x: estimators.maximum_likelihood(features, x, support=(-6, 6)),
        "likelihood, by chains": lambda x: estimators.maximum_likelihood(features, x, seed=random, progress=False),
    }
    for name, estimate in estimates.items():
        fits = [estimate(law.sample(COUNT, random)) for _ in range(repeats)]
        covered = np.mean([np.abs(fit.theta - THETA) < 1.96 * fit.stderr for fit in fits], 0)
        print(f"{name}: {', '.join(f'{share:.1%}' for share in covered)} of {repeats} repeats", flush=True)


if __name__ == "__main__":
    main()
