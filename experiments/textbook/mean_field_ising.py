"""Mean-field theory on the square lattice: its magnetisation and its couplings, beside the exact ones."""

import numpy as np
from answers import show, start
from scipy.optimize import brentq

import estimators
import multiscale as ms

arguments = start(__file__, __doc__)
size, count = (4, 2000) if arguments.quick else (16, 20_000)
for temperature in (1.5, 2.0):
    onsager = (1 - np.sinh(2 / temperature) ** -4) ** (1 / 8)
    mean_field = brentq(lambda m, t=temperature: m - np.tanh(4 * m / t), 0.1, 1)
    simulated = np.abs(ms.fields.ising(count // 100, 4 * size, temperature, seed=arguments.seed).mean((1, 2)))
    show(f"T = {temperature}: magnetisation, mean field", mean_field, onsager)
    show(
        f"T = {temperature}: magnetisation, simulated",
        simulated.mean(),
        onsager,
        simulated.std() / len(simulated) ** 0.5,
    )
bonds = ms.fields.lattice_couplings(size).nonzero()
for temperature in (10, 5, 3):
    spins = ms.fields.ising(count, size, temperature, seed=arguments.seed)
    for method in ("mean_field", "pseudolikelihood"):
        show(
            f"T = {temperature}: coupling, {method}",
            estimators.inverse_ising(spins, method).couplings[bonds].mean(),
            1 / temperature,
        )
