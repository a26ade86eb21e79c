import math
from itertools import product

import numpy as np
import pytest
import scipy.stats
import torch

import multiscale as ms
import samplers
from samplers import InverseTransform, MarkovChain


def normal(z):
    return z**2 / 2 + math.log(2 * math.pi) / 2


def within(estimate, exact, largest):
    return abs(estimate.value - exact) < 3 * estimate.stderr < 3 * largest


@pytest.mark.parametrize(
    ("energy", "support", "law"),
    [
        (lambda x: normal((x - 1e3) / 1e-2), (-np.inf, np.inf), scipy.stats.norm(1e3, 1e-2)),
        (lambda x: (x**2).log1p(), (-np.inf, np.inf), scipy.stats.cauchy()),
        (lambda x: x - 2 * x.log(), (0, np.inf), scipy.stats.gamma(3)),
        (lambda x: (x * (1 - x)).log() / 2, (0, 1), scipy.stats.arcsine()),
    ],
)
def test_the_inverse_transform_has_the_exact_quantiles(energy, support, law):
    levels = np.linspace(0.001, 0.999, 51)
    assert np.allclose(law.cdf(InverseTransform.from_energy(energy, support).quantile(levels)), levels, atol=1e-4)


def test_a_table_is_joined_by_straight_lines_and_its_gaps_stay_empty():
    draws = InverseTransform.from_table([0, 1, 2, 5, 6], [0, 7, 0, 0, 14]).sample(50_000, 0)
    assert not ((draws > 2) & (draws < 5)).any()
    assert scipy.stats.kstest(draws[draws < 2], "triang", (0.5, 0, 2)).pvalue > 0.01
    assert (draws < 2).mean() == pytest.approx(0.5, abs=0.01)
    with pytest.raises(ValueError, match="no density"):
        InverseTransform.from_energy(lambda x: -x.abs().log1p())


@pytest.mark.parametrize("proposal", [scipy.stats.laplace(), torch.distributions.Laplace(0, 1)], ids=["scipy", "torch"])
def test_rejection_is_exact_and_checks_its_envelope(proposal):
    bound, state = math.log(2 * math.e / math.pi) / 2, torch.get_rng_state()
    draws, rate = samplers.rejection(normal, proposal, bound, 20_000, seed=0)
    assert scipy.stats.kstest(np.asarray(draws), "norm").pvalue > 0.01
    assert (len(draws), rate) == (20_000, pytest.approx(math.exp(-bound), abs=0.01))
    assert torch.equal(state, torch.get_rng_state())
    with pytest.raises(ValueError, match="envelope does not hold"):
        samplers.rejection(normal, proposal, 0, 100, seed=0)
    with pytest.raises(ValueError, match="proposals were accepted"):
        samplers.rejection(normal, proposal, 50, 100, seed=0)


def test_importance_sampling_gives_means_integrals_and_the_normaliser():
    result = samplers.importance(lambda x: normal(x - 1) + 700, scipy.stats.t(4, scale=2), 50_000, seed=0)
    assert within(result.log_z, -700, 0.01)
    assert within(result.mean(torch.square), 2, 0.02)
    assert within(samplers.importance(normal, scipy.stats.t(4), 50_000, seed=0).integral(torch.square), 1, 0.01)
    with pytest.warns(samplers.ConvergenceWarning, match="worth only"):
        samplers.importance(lambda x: normal(x - 10), scipy.stats.norm(), 1000, seed=0)


@pytest.mark.parametrize("bar", [20, 50])
def test_a_tilt_finds_the_far_tail_of_the_normal_law(bar):
    tilted = InverseTransform.from_energy(normal).tilted(bar)
    result = samplers.importance(lambda z: torch.where(z > bar, normal(z), torch.inf), tilted, 10**6, seed=0)
    assert within(result.log_z, scipy.stats.norm.logsf(bar), 0.01)
    assert bar != 20 or math.exp(result.log_z.value) == pytest.approx(2.7536e-89, rel=0.01)


def test_scrambled_points_integrate_better_than_random_ones():
    plain, quasi = (
        samplers.integrate(lambda x: x.sum(1).exp(), [0] * 3, [1, 2, 1], 2**14, m, seed=0) for m in ("random", "sobol")
    )
    exact = (math.e - 1) ** 2 * (math.e**2 - 1)
    assert within(plain, exact, 0.2)
    assert within(quasi, exact, plain.stderr / 20)


def test_annealing_gives_log_z_of_a_badly_scaled_gaussian():
    deviations = torch.logspace(-1, 1.5, 100, dtype=torch.float64)
    result = samplers.annealed_importance(
        lambda x: ((x - 3) / deviations).square().sum(1) / 2, np.zeros((4, 100)), 128, 100, seed=0
    )
    assert within(result.log_z, float(deviations.log().sum()) + 50 * math.log(2 * math.pi), 0.05)


def test_annealing_handles_two_modes_and_a_bounded_support():
    modes = samplers.GaussianMixture([0.1, 0.9], [[-8, 0], [8, 0]])
    assert within(samplers.annealed_importance(modes, modes.means, 1000, 100, seed=0).log_z, 0, 0.05)
    assert within(
        samplers.annealed_importance(lambda x: x - 2 * x.log(), np.ones(2), 1000, 30, seed=0).log_z, math.log(2), 0.05
    )


def test_annealing_gives_log_z_of_the_ising_model():
    field = samplers.BinaryField(ms.fields.lattice_couplings(4) / 2.269, 0.1)
    exact = (-field(torch.tensor(list(product([-1, 1], repeat=16))))).logsumexp(0)
    assert within(samplers.annealed_importance(field, np.ones((1, 4, 4)), seed=0).log_z, float(exact), 0.03)


def test_the_ehrenfest_urn():
    leaving = np.arange(1, 101) / 100
    urn = MarkovChain(np.diag(leaving, -1) + np.diag(leaving[::-1], 1))
    assert (urn.irreducible, urn.period, urn.reversible) == (True, 2, True)
    assert np.allclose(urn.invariant, scipy.stats.binom(100, 0.5).pmf(np.arange(101)), rtol=1e-10, atol=0)
    assert urn.return_times[0] == pytest.approx(2.0**100)
    assert MarkovChain((urn.matrix + np.eye(101)) / 2).spectral_gap == pytest.approx(0.01)


def test_a_circulating_chain_reverses_and_a_split_one_is_refused():
    ring = MarkovChain(0.7 * np.roll(np.eye(3), 1, 1) + 0.3 * np.eye(3))
    assert not ring.reversible
    assert np.allclose(ring.reversed().matrix, ring.matrix.T)
    assert MarkovChain([[0.5, 0.5], [0, 1]]).invariant.tolist() == [0, 1]
    with pytest.raises(ValueError, match="2 classes"):
        _ = MarkovChain(np.eye(2)).invariant
    with pytest.raises(ValueError, match="sum to 1"):
        MarkovChain([[0.5, 0.1], [0.5, 0.9]])


def test_the_metropolis_matrix_has_its_target_and_simulates_it():
    chain = MarkovChain.metropolis([1, 2, 3, 4], np.random.default_rng(0).dirichlet(np.ones(4), 4))
    assert chain.reversible
    assert np.allclose(chain.invariant, [0.1, 0.2, 0.3, 0.4])
    assert np.allclose(np.bincount(chain.simulate(0, 200_000, 0)) / 200_000, chain.invariant, atol=0.01)
