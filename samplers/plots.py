"""The figure of a run of chains."""

import numpy as np
import torch
from matplotlib.figure import Figure
from numpy.typing import NDArray

from samplers.diagnostics import autocovariance

_MOST_TRACES = 6


def plot_chains(draws: NDArray, ess: NDArray, shapes: dict[str, tuple[int, ...]], coordinates: int) -> Figure:
    """See `Chains.plot`."""
    worst, flat = np.argsort(ess, axis=None)[:coordinates], draws.reshape(*draws.shape[:2], -1)
    figure = Figure(figsize=(11, 0.6 + 1.8 * len(worst)), layout="constrained")
    rows = figure.subplots(len(worst), 2, squeeze=False, sharex="col", width_ratios=(3, 1))
    labels = [f"{name}{list(place) or ''}" for name, shape in shapes.items() for place in np.ndindex(shape)]
    lags = int(min(max(10 * flat[..., 0].size / max(ess.min(), 1), 20), flat.shape[1] / 2))
    for (trace, memory), index in zip(rows, worst, strict=True):
        trace.plot(flat[:_MOST_TRACES, :, index].T, linewidth=0.5)
        trace.set_ylabel(labels[index], parse_math=False)
        covariance = autocovariance(torch.tensor(flat[..., index], dtype=torch.float64))[:lags]
        memory.plot(covariance / covariance[0], ".-")
        memory.axhline(0, color="0.6", linewidth=0.6)
        memory.set_title(f"effective size {ess.flat[index]:.0f}", fontsize=9)
    rows[-1, 0].set_xlabel("draw")
    rows[-1, 1].set_xlabel("lag of the autocorrelation")
    return figure
