import numpy as np
import pytest
import torch

import samplers
from samplers import HMC, MALA, KineticLangevin, Langevin, MetropolisHastings, RandomWalk, sample


def normal(x):
    return (x**2).sum(1) / 2


def gamma3(x):
    return (x - 2 * x.log()).sum(1)


def start(chains, dimension=1):
    return torch.ones(chains, dimension, dtype=torch.float64)


def errors_off(values, exact):
    """How many standard errors the mean of (chain, draw, ...) is from the exact one, at worst."""
    means = values.mean(1)
    return float(((means.mean(0) - exact).abs() / means.std(0)).max() * len(means) ** 0.5)


def multiplicative(x, generator):
    return x * torch.randn(x.shape, generator=generator, dtype=x.dtype).exp()


LOG_WALK = MetropolisHastings(multiplicative, lambda y, x: -y.log().sum(1))


@pytest.mark.parametrize("kernel", [RandomWalk(), MALA(), HMC(), LOG_WALK], ids=lambda k: type(k).__name__)
def test_adjusted_kernels_draw_the_gamma_law(kernel):
    draws = sample(gamma3, start(64), 600, 300, kernel=kernel, seed=0).draws
    assert errors_off(draws, 3) < 4
    assert errors_off(draws**2, 12) < 4


def test_an_asymmetric_proposal_without_its_density_fails_that_test():
    draws = sample(gamma3, start(64), 600, 300, kernel=MetropolisHastings(multiplicative), seed=0).draws
    assert errors_off(draws, 3) > 10


def test_unadjusted_langevin_has_its_known_bias_and_mala_has_none():
    def squares(kernel):
        return sample(normal, start(128), 500, 50, kernel=kernel, seed=0).draws ** 2

    assert errors_off(squares(MALA(step_size=0.5)), 1) < 4
    assert errors_off(squares(Langevin(step_size=0.5)), 4 / 3) < 4
    assert errors_off(squares(Langevin(step_size=0.5)), 1) > 10


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("step", [1.5, torch.full((128,), 1.5)], ids=["compiled", "torch"])
def test_kinetic_langevin_is_exact_on_a_gaussian_at_a_large_step(dtype, step):
    draws = sample(normal, start(128).to(dtype), 300, 20, kernel=KineticLangevin(step_size=step), seed=0).draws
    assert errors_off(draws**2, 1) < 4


def test_a_fresh_momentum_does_not_disturb_equilibrium():
    x = torch.randn(400_000, 1, generator=torch.Generator().manual_seed(0))
    kernel = KineticLangevin(step_size=0.3, steps=2, friction=0.1)
    assert sample(normal, x, 1, 0, kernel=kernel, seed=0).draws.var() == pytest.approx(1, abs=0.015)


@pytest.mark.parametrize("kernel", [RandomWalk(), MALA(), HMC(), Langevin(), KineticLangevin()], ids=repr)
def test_scales_a_million_apart_are_tuned_without_help(kernel):
    deviations = torch.tensor([1e-3, 1, 1e3], dtype=torch.float64)
    chains = sample(lambda x: normal(x / deviations), start(32, 3), kernel=kernel, seed=0)
    assert torch.allclose(chains.draws.std((0, 1)), deviations, rtol=0.08)
    assert chains.r_hat.max() < 1.1
    assert chains.ess.min() > 200


def test_strong_correlation_is_preconditioned_away():
    precision = torch.linalg.inv(torch.tensor([[1, 0.999], [0.999, 1]], dtype=torch.float64))
    chains = sample(lambda x: (x @ precision * x).sum(1) / 2, start(16, 2), 400, seed=0)
    assert chains.ess.min() > 2000


def test_proposals_off_the_support_are_rejected_counted_and_shrink_the_step():
    def narrow(x):
        return gamma3(1000 * x)

    bold = sample(narrow, start(8) / 300, 50, 0, kernel=RandomWalk(step_size=0.02), seed=0)
    assert bold.invalid.shape == (8,)
    assert (bold.invalid > 10).all()
    assert (bold.draws > 0).all()
    tuned = sample(narrow, start(32) / 300, 300, kernel=MALA(), seed=0)
    assert tuned.acceptance.mean() > 0.4
    assert errors_off(tuned.draws, 0.003) < 4


def test_a_discrete_proposal_keeps_its_dtype():
    flip = MetropolisHastings(lambda x, generator: torch.randint(2, x.shape, generator=generator))
    draws = sample(
        lambda x: x[:, 0] * np.log(3), torch.zeros(64, 1, dtype=torch.long), 300, 20, kernel=flip, seed=0
    ).draws
    assert draws.dtype == torch.long
    assert errors_off(draws.double(), 0.25) < 4


@pytest.mark.parametrize("kernel", [Langevin(step_size=2.1), KineticLangevin(step_size=2.5)], ids=repr)
def test_a_diverging_chain_raises(kernel):
    with pytest.raises(samplers.DivergenceError, match="lower step_size"):
        sample(normal, start(2), 200, 0, kernel=kernel, seed=0)
