"""Fitting and sampling critical φ⁴, beside the exact cluster sampler and HMC."""

from functools import partial

import blackjax_hmc
import numpy as np
from timing import best_time, duration, table, timed

import multiscale as ms

COUNTS = {64: 1000, 128: 1000, 512: 400, 1024: 16}  # Training fields of each side.


def binder(fields: np.ndarray) -> float:
    m = fields.mean((1, 2), dtype=np.float64)
    return 1 - (m**4).mean() / (3 * (m**2).mean() ** 2)


def quality(samples: np.ndarray, exact: np.ndarray) -> str:
    """Against fresh exact fields: the total variation of |x|, the worst octave, and the Binder cumulant."""
    variation = ms.compare(np.abs(samples[:200]), np.abs(exact[:200])).total_variation
    report = ms.compare(samples, exact)
    worst = max((row for row in report.rows if row.name.startswith("power")), key=lambda row: abs(row.gap))
    power = f"{worst.synthetic / worst.real - 1:+.1%}"
    return f"variation {variation:.3f}; most significant octave {power}; Binder {binder(samples) - binder(exact):+.3f}"


def run(seed: int) -> str:
    ms.fit(ms.fields.phi4(50, 32, seed=seed), seed=seed).sample(2)
    sampling, fitting, scaling = [], [], []
    for size, count in COUNTS.items():
        training, simulating = timed(partial(ms.fields.phi4, count, size, seed=seed))
        model, fitted = timed(partial(ms.fit, training, seed=seed))
        batch = 2**24 // size**2
        ours = best_time(partial(model.sample, batch)) / batch
        scaling.append([f"{size}²", duration(ours / size**2), duration(ours), duration(best_time(model.sample))])
        if size not in (128, 512):
            continue
        exact, cluster = timed(partial(ms.fields.phi4, count, size, seed=seed + 1))
        sampling.append(
            [
                f"{size}²",
                "`model.sample`",
                duration(ours),
                "1",
                quality(model.sample(count, seed=seed), exact),
            ]
        )
        sampling.append(
            [f"{size}²", "`fields.phi4`", duration(cluster / count), f"{cluster / count / ours:.1f}", "exact"]
        )
        if size == 128:
            seconds, setting = blackjax_hmc.seconds_per_field(exact, seed)
            sampling.append(
                [f"{size}²", "BlackJAX HMC", duration(seconds), f"{seconds / ours:.0f}", f"exact; {setting}"]
            )
            score = timed(partial(ms.fit, training, method="score", seed=seed))
            for name, (result, seconds) in (('`method="score"`', score), ("default", (model, fitted))):
                fitting.append([name, duration(seconds), "{:.4f} ± {:.4f}".format(*result.scales[0].coupling(0, 1))])
            fitting.append(["simulating them with `fields.phi4`", duration(simulating), "0.68"])
    return "\n".join(
        [
            table("Independent φ⁴ fields", ["side", "method", "a field", "÷ ours", "quality"], sampling),
            table("Size", ["side", "a pixel", "a field in a batch", "`sample(1)`"], scaling),
            table("Fitting 1,000 fields of 128²", ["method", "time", "nearest coupling"], fitting),
        ]
    )
