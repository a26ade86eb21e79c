"""The Ising model's energy, beside a published set of configurations."""

from pathlib import Path

import numpy as np
from scipy.special import ellipk
from timing import duration, table, timed

import multiscale as ms
import samplers


def energy(fields: np.ndarray) -> str:
    """The energy for each site, and its standard error."""
    x = fields.astype(float)
    values = -(x * np.roll(x, 1, 1) + x * np.roll(x, 1, 2)).mean((1, 2))
    return f"{values.mean():.4f} ± {values.std() / len(values) ** 0.5:.4f}"


def onsager(temperature: float) -> float:
    """The exact energy for each site of an infinite lattice."""
    k = 2 / temperature
    return -(1 + 2 / np.pi * (2 * np.tanh(k) ** 2 - 1) * ellipk((2 * np.sinh(k) / np.cosh(k) ** 2) ** 2)) / np.tanh(k)


def run(seed: int, file: Path) -> str:
    temperatures, configurations = (ms.read_fields(file, key) for key in ("temperatures", "configs"))
    size, rows = configurations.shape[-1], []
    for index in (np.abs(temperatures - wanted).argmin() for wanted in (2.02, 2.5, 3.1)):
        temperature = float(temperatures[index])
        field = samplers.BinaryField(ms.fields.lattice_couplings(size) / temperature)
        clusters, seconds = timed(lambda t=temperature: ms.fields.ising(1000, size, t, seed=seed))
        checkerboard = ms.fields.ising(200, size, temperature, "checkerboard", seed=seed)
        graph = samplers.sample(field, np.ones((100, size, size), np.int8), 1, 400, seed=seed).draws[:, 0]
        results = map(energy, (configurations[index], clusters, checkerboard, graph))
        rows.append([f"{temperature:.2f}", f"{onsager(temperature):.4f}", *results, duration(seconds / 1000)])
    header = ["T", "Onsager", "published", "clusters", "checkerboard", "`Gibbs` on the graph", "a field, by clusters"]
    return table(f"Ising energy for each site, {size}²", header, rows)
