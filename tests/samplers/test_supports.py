"""Walls, constraints and named variables."""

import numpy as np
import pytest
import torch
from torch.distributions import constraints

import samplers
from samplers import sample

pytestmark = pytest.mark.filterwarnings("error::samplers.ConvergenceWarning")


def assert_mean(chains, exact):
    assert (np.abs(chains.mean - exact) < 4 * chains.stderr).all()


class Counted(samplers.Energy):
    """With a gradient of its own, so that every evaluation is seen."""

    def __init__(self, function, slope):
        self.function, self.slope, self.gradients = function, slope, 0

    def __call__(self, x):
        return self.function(x).double()

    def value_and_gradient(self, x):
        self.gradients += 1
        return self(x), self.slope(x)


def exponential(x):
    return torch.where((x > 0).all(1), x.sum(1), torch.inf)


def test_walls_cost_little_more_than_a_gaussian():
    walled, free = Counted(exponential, torch.ones_like), Counted(lambda x: (x**2).sum(1) / 2, torch.clone)
    chains, usual = (sample(energy, np.ones((4, 3)), seed=0) for energy in (walled, free))
    assert_mean(chains, 1)
    assert walled.gradients / chains.ess.min() < 10 * free.gradients / usual.ess.min()


def test_walls_are_found_on_either_side_and_at_any_place():
    low, high = torch.tensor([5.3, -torch.inf, -1, -torch.inf]), torch.tensor([5.301, -7.7, torch.inf, torch.inf])

    def energy(x):
        inside = ((x > low) & (x < high)).all(1)
        return torch.where(inside, -x[:, 1] + x[:, 2] / 100 + x[:, 3] ** 2 / 2, torch.nan)

    chains = sample(energy, np.tile([5.3005, -8, 0, 0], (8, 1)), seed=0)
    assert_mean(chains, [5.3005, -8.7, 99, 0])
    assert chains.ess.min() > 1000


def test_a_slanted_wall_keeps_trajectories_short():
    def energy(x):
        return torch.where(x[:, 0] > x[:, 1], (x**2).sum(1) / 2, torch.inf)

    chains = sample(energy, np.tile([1.0, 0], (8, 1)), 2000, seed=0)
    assert_mean(chains, [np.pi**-0.5, -(np.pi**-0.5)])
    assert chains.kernel.steps < 5


def test_a_support_that_turns_a_corner_is_not_cut_off():
    def energy(x):  # The wall at x₀ = 0 ends where x₁ passes 2.2.
        return torch.where((x[:, 0] > 0) | (x[:, 1] > 2.2), (x**2).sum(1) / 2, torch.inf)

    assert (sample(energy, np.tile([1.0, 0], (2, 1)), 3000, seed=0).draws[..., 0] < 0).any()


def model(variables):
    """A gamma law, a Dirichlet law, a beta law on (2, 4), and Gaussians."""
    rate, shares, level = variables["rate"], variables["shares"], variables["level"]
    dirichlet = -shares.log() @ shares.new_tensor([1.0, 2, 3])
    return rate - 2 * rate.log() + dirichlet - (level - 2).log() + (variables["free"] ** 2).sum((1, 2)) / 2


START = {"rate": np.ones(16), "shares": np.full((16, 3), 1 / 3), "level": np.full(16, 3), "free": np.zeros((16, 2, 2))}
SUPPORT = {"rate": constraints.positive, "shares": constraints.simplex, "level": constraints.interval(2, 4)}


def test_named_variables_keep_to_their_supports_and_keep_their_names():
    chains = sample(model, START, 400, 200, support=SUPPORT, seed=0)
    for name, exact in {"rate": 3, "shares": np.array([2, 3, 4]) / 9, "level": 10 / 3, "free": 0}.items():
        assert (np.abs(chains.mean[name] - exact) < 4 * chains.stderr[name]).all()
        assert chains.draws[name].shape == (16, 400, *START[name].shape[1:])
        assert np.array_equal(chains.to_arviz().posterior[name], chains.draws[name])
    assert np.allclose(chains.draws["shares"].sum(-1), 1)
    assert chains.plot(1).axes[0].get_ylabel().partition("[")[0] in START


@pytest.mark.parametrize(
    ("energy", "start", "support"),
    [(model, START, SUPPORT), (exponential, np.ones((4, 3)), None)],
    ids=["named", "box"],
)
def test_such_runs_are_stored_and_resumed(energy, start, support, tmp_path):
    whole, first = (sample(energy, start, draws, 100, support=support, seed=0) for draws in (20, 8))
    first.save(tmp_path / "run")
    assert torch.equal(samplers.resume(energy, samplers.load(tmp_path / "run"), 12).columns, whole.columns[:, 8:])


@pytest.mark.parametrize("kernel", [samplers.RandomWalk(), samplers.NUTS(depth=3), samplers.Tempering(hottest=2)])
def test_every_kernel_takes_a_support(kernel):
    start = np.ones((32, 1))
    assert_mean(
        sample(lambda x: x.sum(1), start, 90, 200, thin=3, kernel=kernel, support=constraints.positive, seed=0), 1
    )


@pytest.mark.parametrize(
    ("start", "support", "message"),
    [
        (np.zeros((2, 3)), constraints.positive, "strictly inside"),
        (np.ones((2, 3)), constraints.simplex, "strictly inside"),
        (np.ones((2, 3)), constraints.nonnegative_integer, "no smooth map"),
        (START, {"rates": constraints.positive}, r"names \['rates'\]"),
        ({"a": np.ones(2), "b": np.ones(3)}, None, "a row for every chain"),
    ],
)
def test_bad_starts_and_supports_are_named(start, support, message):
    with pytest.raises(ValueError, match=message):
        sample(lambda x: x.sum(1), start, support=support)


def test_a_set_number_of_steps_is_kept_off_walls_too():
    assert_mean(sample(exponential, np.ones((16, 2)), kernel=samplers.HMC(steps=4), seed=0), 1)


def test_a_gradient_of_nan_off_the_support_is_no_divergence():
    kernel = samplers.HMC(step_size=0.3, steps=4)
    chains = sample(lambda x: ((x - 2) ** 2 / 2 + x.sqrt()).sum(1), np.ones((8, 1)), 90, 0, kernel=kernel, seed=0)
    assert chains.invalid.sum() > 20
    assert not chains.divergences.any()


def test_an_entry_that_the_support_fixes_is_no_lack_of_precision():
    start = torch.eye(2).repeat(16, 1, 1)
    chains = sample(lambda x: 0 * x.sum((1, 2)), start, 90, 100, support=constraints.corr_cholesky, seed=0)
    assert chains.std[1, 0] == pytest.approx(3**-0.5, rel=0.1)
