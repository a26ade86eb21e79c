"""A replayed gradient equals autograd's, and an energy that cannot be replayed is left as it is."""

import numpy as np
import pytest
import torch
from torch.nn.functional import softplus

import samplers
from samplers.energy import as_energy
from samplers.tracing.traced import Traced, traced

MATRIX = torch.randn(6, 6, generator=torch.Generator().manual_seed(0))
NETWORK = torch.nn.Sequential(torch.nn.Linear(6, 8), torch.nn.LayerNorm(8), torch.nn.GELU(), torch.nn.Linear(8, 1))


def points(seed):
    return torch.randn(5, 6, generator=torch.Generator().manual_seed(seed))


def filled_in_place(x):
    y = torch.zeros(len(x), 7)
    y[:, 1:] += x
    y[:, 2] *= 3
    return y.cumsum(1).square().sum(1)


STRAIGHT = {
    "polynomial": lambda x: (x**4 - 3 * x**3 + (1 - x) ** 2 / 2).sum(1),
    "products": lambda x: (x @ MATRIX * x).sum(1) + x.tanh() @ MATRIX[0] + torch.einsum("ci,cj,ij->c", x, x, MATRIX),
    "slices": lambda x: x[:, 0].exp() * x[:, 1::2].square().sum(-1) + x[:, [5, 5, 1]].sin().prod(1),
    "choices": lambda x: torch.where(x > 0.3, x**2, x.abs()).sum(1) + x.amax(1) + x.clamp(-1, 1).maximum(-x).sum(1),
    "sorted": lambda x: x.sort(1).values @ MATRIX[1] + x.logsumexp(1) + softplus(x).mean(1),
    "double": lambda x: (x.double() * MATRIX[2].double() - torch.tensor(0.1, dtype=torch.float64)).cos().sum(1),
    "lattice": lambda x: (x.view(-1, 2, 3) - x.view(-1, 2, 3).roll(1, 2)).square().sum((1, 2)),
    "in place": filled_in_place,
    "network": lambda x: NETWORK(x)[:, 0],
    "distribution": lambda x: -torch.distributions.StudentT(4.0, x[:, :1], x[:, 1:2].exp()).log_prob(x[:, 2:]).sum(1),
    "linear": lambda x: x.sum(1),
}


@pytest.mark.parametrize("name", STRAIGHT)
@torch.no_grad()
def test_a_replay_gives_the_gradient_at_other_points(name):
    energy = as_energy(STRAIGHT[name])
    quick = traced(energy, points(0))
    assert isinstance(quick, Traced)
    for seed in (1, 2):
        assert torch.allclose(quick.gradient(points(seed)), energy.gradient(points(seed)), 1e-4, 1e-4)


CALLS = torch.zeros(())


def counting(x):
    CALLS.add_(1)
    return x.square().sum(1)


@pytest.mark.parametrize(
    "energy",
    [
        lambda x: x.square().sum(1) if x.sum() > 0 else x.abs().sum(1),
        lambda x: x.square().sum(1) * float(x.detach().max()),
        lambda x: x.square().sum(1) * x.detach().numpy().max(),
        lambda x: x.square().sum(1) + x[x > 0].sum(),
        lambda x: (x + torch.randn_like(x)).square().sum(1),
        counting,
    ],
    ids=["branch", "number", "array", "mask", "random", "side effect"],
)
@torch.no_grad()
def test_what_may_differ_between_calls_is_not_traced(energy):
    assert not isinstance(traced(as_energy(energy), points(0)), Traced)


def test_an_energy_that_branches_on_each_chain_has_its_exact_law():
    def energy(x):  # Halves of Gaussians, of deviations 1 and 3.
        return torch.stack([row[0] ** 2 / (18 if row[0] > 0 else 2) for row in x])

    chains = samplers.sample(energy, -np.ones((4, 1)), 500, 200, seed=0)
    assert abs(chains.mean - 2 * (2 / np.pi) ** 0.5) < 4 * chains.stderr


class HiddenSquare(torch.autograd.Function):
    """Its backward pass leaves torch where no recording can see it."""

    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(context, gradient):
        return torch.from_numpy(2 * context.saved_tensors[0].detach().numpy()) * gradient


def test_a_trace_that_missed_something_is_dropped():
    chains = samplers.sample(lambda x: HiddenSquare.apply(x).sum(1) / 2, np.ones((4, 3)), 500, 200, seed=0)
    assert chains.ess.min() > 1000
    assert np.allclose(chains.std, 1, atol=0.1)
