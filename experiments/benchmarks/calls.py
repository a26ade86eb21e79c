"""The public calls that no other job times, each on a small and a large input."""

import tempfile
import warnings
from pathlib import Path

import numpy as np
import scipy.stats
import torch
from timing import duration, table, timed

import estimators as es
import multiscale as ms
import samplers
from multiscale import denoisers, fields


def quartic(x: torch.Tensor) -> torch.Tensor:
    return (x**4).sum(1) / 4


def moments(x: torch.Tensor) -> torch.Tensor:
    return torch.cat([x**2 / 2, x], 1)


def field_calls(random: np.random.Generator, large: bool, folder: Path) -> dict:
    side = 360 if large else 48
    maps = fields.gaussian(6, side, seed=random)
    model, one, hole = ms.fit(maps, method="score", seed=0), maps[0], np.zeros((side, side), bool)
    hole[10:20, 10:20] = True
    np.savez(folder / "maps.npz", maps)
    size = f"{side}²"
    return {
        "read_fields": (f"6 × {size}", lambda: ms.read_fields(folder / "maps.npz")),
        "compare": (f"6 × {size}", lambda: ms.compare(maps, maps[::-1])),
        "save, load": (size, lambda: (model.save(folder / "model"), ms.load(folder / "model"))),
        "model.energy": (size, lambda: model.energy(one)),
        "model.log_prob": (size, lambda: model.log_prob(one)),
        "model.inpaint, 2 draws": (size, lambda: model.inpaint(one, hole, 2)),
        "model.denoise, 2 draws": (size, lambda: model.denoise(one, 0.3, 2)),
        "model.superresolve, 2 draws": (size, lambda: model.superresolve(one[::2, ::2], 1, 2)),
        "model.bounds": (size, model.bounds),
        "estimate_noise": (size, lambda: ms.estimate_noise(one)),
        "train_denoiser, 20 steps": (f"6 × {size}", lambda: ms.train_denoiser(maps, steps=20)),
        "adaptive_basis, 4 vectors": (
            f"{side // 6}²",
            lambda: denoisers.adaptive_basis("neural", one[::6, ::6], 0.3, 4),
        ),
        "sample_posterior, 2 draws": (f"{side // 3}²", lambda: denoisers.sample_posterior(one[::3, ::3], 0.3, count=2)),
        "fields.gaussian_like": (f"6 × {size}", lambda: fields.gaussian_like(maps, 6)),
        "fields.ising": (f"6 × {size}", lambda: fields.ising(6, side)),
        "fields.c_alpha": (f"6 × {size}", lambda: fields.c_alpha(6, side)),
        "fields.turbulence": (f"{32 if side < 99 else 96}²", lambda: fields.turbulence(1, 96 if large else 32)),
    }


def sampler_calls(random: np.random.Generator, large: bool, folder: Path) -> dict:
    count, size = (2_000_000, 60) if large else (3000, 3)
    start = random.normal(size=(8, size))
    states = 20 * size
    draws = random.normal(size=(8, 50 * size, size))
    chain = samplers.MarkovChain(random.dirichlet(np.ones(states), states))
    mixture = samplers.GaussianMixture([1, 2], [-2, 2])
    lattice = samplers.BinaryField(fields.lattice_couplings(2 * size) / 3)
    law = samplers.InverseTransform.from_energy(mixture)
    spins, many = np.ones((8, 2 * size, 2 * size)), f"{count:,}"
    return {
        "Tempering, 200 steps": (
            f"8 × {size}",
            lambda: samplers.sample(quartic, start, 100, 100, kernel=samplers.Tempering()),
        ),
        "Gibbs, 200 sweeps": (f"8 × {2 * size}²", lambda: samplers.sample(lattice, spins, 1, 199)),
        "annealed_importance": (f"{size}-D", lambda: samplers.annealed_importance(quartic, start)),
        "effective_sample_size": (f"{draws.size:,}", lambda: samplers.effective_sample_size(draws)),
        "r_hat": (f"{draws.size:,}", lambda: samplers.r_hat(draws)),
        "InverseTransform.sample": (many, lambda: law.sample(count)),
        "rejection": (many, lambda: samplers.rejection(mixture, scipy.stats.norm(0, 3), 1, count)),
        "importance": (many, lambda: samplers.importance(mixture, scipy.stats.norm(0, 3), count)),
        "integrate, 5-D": (many, lambda: samplers.integrate(quartic, [0] * 5, 1, count)),
        "reverse_sde": (
            f"{count // 100:,}",
            lambda: samplers.reverse_sde(mixture.score, random.normal(size=count // 100)),
        ),
        "MarkovChain.invariant": (f"{states} states", lambda: samplers.MarkovChain(chain.matrix).invariant),
        "MarkovChain.simulate": (many, lambda: chain.simulate(0, count)),
    }


def estimator_calls(random: np.random.Generator, large: bool, folder: Path) -> dict:
    count, size = (20_000, 12) if large else (500, 2)
    x = random.normal(size=(count, size))
    wide = random.normal(size=(count, 16 * size))
    eye = np.eye(size)
    narrow = f"{count:,} × {size}"
    wider = f"{count:,} × {16 * size}"
    space = es.StateSpace(eye / 2, eye, eye, eye, x[0], eye)
    return {
        "score_matching": (narrow, lambda: es.score_matching(moments, x)),
        "score_matching, L1": (narrow, lambda: es.score_matching(moments, x, prior=es.L1())),
        "maximum_likelihood": (narrow, lambda: es.maximum_likelihood(moments, x)),
        "maximum_entropy": (f"{count:,} points", lambda: es.maximum_entropy(moments, [0.4, 0.1], x[:, :1])),
        "functional_bounds": (wider, lambda: es.functional_bounds(quartic, wide)),
        "entropy_of_samples": (f"{count:,} × 2", lambda: es.entropy_of_samples(x[:, :2])),
        "pca": (wider, lambda: es.pca(wide)),
        "sparse_precision": (wider, lambda: es.sparse_precision(wide)),
        "StateSpace.smooth": (narrow, lambda: space.smooth(x)),
        "transition_matrix": (f"{wide.size:,}", lambda: es.transition_matrix(wide.ravel() > 0)),
        "fit_rbm, 100 steps": (wider, lambda: es.fit_rbm(wide > 0, 8 * size, steps=100)),
        "fit_flow, 20 steps": (narrow, lambda: es.fit_flow(x, steps=20)),
        "learn_dictionary": (narrow, lambda: es.learn_dictionary(x, 2 * size)),
        "sparse_autoencoder, 100 steps": (wider, lambda: es.sparse_autoencoder(wide, 16 * size, 4, steps=100)),
        "learn_basis": (wider, lambda: es.learn_basis(wide, 2)),
    }


def run(seed: int) -> str:
    warnings.simplefilter("ignore", samplers.ConvergenceWarning)
    rows, random = [], np.random.default_rng(seed)
    with tempfile.TemporaryDirectory() as folder:
        for group in (field_calls, sampler_calls, estimator_calls):
            small = group(random, False, Path(folder))
            # The first call compiles and imports.
            cells = {name: [size, duration((job(), timed(job))[1][1])] for name, (size, job) in small.items()}
            for name, (size, job) in group(random, True, Path(folder)).items():
                rows.append([name, *cells[name], size, duration(timed(job)[1])])
    return table("Small and large inputs", ["call", "small", "time", "large", "time"], rows)
