"""Recover φ⁴'s coupling and potential from samples, by score matching and by likelihood: error and time."""

import time

import numpy as np
import runs
from matplotlib.figure import Figure

import multiscale as ms

BETA = 0.68
METHODS = {"score": "score matching", "mle": "likelihood"}


def main() -> None:
    arguments = runs.parse(runs.options("recover_phi4", __doc__))
    size, counts, repeats = (16, (20, 40), 1) if arguments.quick else (32, (20, 100, 500), 6)
    ms.fit(ms.fields.phi4(20, 16, seed=arguments.seed), seed=arguments.seed)  # Compiles the kernels.
    figure, t = Figure(figsize=(13, 4), layout="constrained"), np.linspace(-1.7, 1.7, 101)
    potential, error, cost = figure.subplots(1, 3)
    potential.plot(t, t**4 - t**2, "k:", label="x⁴ − x²")
    print(f"{'method':16}{'fields':>8}{'rms error of β':>16}{'stated error':>14}{'seconds':>9}")
    for method, label in METHODS.items():
        rows = []
        for count in counts:
            estimates, seconds = [], 0.0
            for seed in range(arguments.seed, arguments.seed + repeats):
                fields = ms.fields.phi4(count, size, BETA, seed=seed)
                started = time.perf_counter()
                finest = ms.fit(fields, method=method, seed=seed).scales[0]
                seconds += (time.perf_counter() - started) / repeats
                estimates += [finest.coupling(0, 1), finest.coupling(1, 0)]
            values, stated = np.array(estimates).T
            rows.append((np.sqrt(np.mean((values - BETA) ** 2)), stated.mean(), seconds))
            print(f"{label:16}{count:8}{rows[-1][0]:16.4f}{rows[-1][1]:14.4f}{seconds:9.2f}")
        measured, stated, times = np.array(rows).T
        (line,) = error.loglog(counts, measured, "o-", label=label)
        error.loglog(counts, stated, "--", color=line.get_color(), label="its stated error")
        cost.semilogx(counts, times, "o-", label=label)
        # The linear term is not determined, so it is set to make the curve level at its ends.
        curve = finest.potential(t)
        curve = curve - curve[len(t) // 2] - t * (curve[-1] - curve[0]) / (t[-1] - t[0])
        potential.plot(t, curve, label=label)
    potential.set(xlabel="x", ylabel="finest potential")
    error.set(xlabel=f"fields of {size}²", ylabel="error of the coupling")
    cost.set(xlabel=f"fields of {size}²", ylabel="seconds to fit", ylim=(0, None))
    for axis in (error, cost):
        axis.set_xticks(counts, list(map(str, counts)))
        axis.set_xticks([], minor=True)
    for axis in (potential, error, cost):
        axis.legend()
    figure.savefig(arguments.out / "recover_phi4.png")


if __name__ == "__main__":
    main()
