import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

import estimators
import samplers

DATA = 2 * np.random.default_rng(0).standard_normal((20_000, 2))


class Quadratic(nn.Module):
    def __init__(self, output):
        super().__init__()
        self.precision, self.output = nn.Parameter(torch.ones(())), output

    def forward(self, x):
        forms = {"energy": (x**2).sum(1) * self.precision / 2, "score": -x * self.precision}
        return forms.get(self.output, x - 1.5**2 * x * self.precision)


@pytest.mark.parametrize("output", ["energy", "score", "denoised"])
def test_denoising_score_matching_finds_the_precision_of_the_noisy_data(output):
    network = Quadratic(output)
    training = estimators.denoising_score_matching(network, DATA, 1.5, output, steps=400, validation=DATA, seed=0)
    assert network.precision.item() == pytest.approx(1 / (4 + 1.5**2), rel=0.04)
    assert training.validation[-1] < training.validation[0]


@pytest.mark.parametrize("output", ["energy", "score"])
def test_sliced_score_matching_finds_the_precision_of_the_data(output):
    estimators.sliced_score_matching(network := Quadratic(output), DATA, output, steps=400, validation=DATA, seed=0)
    assert network.precision.item() == pytest.approx(1 / 4, rel=0.04)


def perceptron():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return nn.Sequential(nn.Linear(2, 16), nn.SiLU(), nn.Linear(16, 16), nn.SiLU(), nn.Linear(16, 2))


@pytest.mark.parametrize("bfloat16", [False, True])
def test_interrupted_training_resumes_to_the_same_weights(bfloat16, tmp_path):
    def run(calls, scale=1, **options):
        network, budget = perceptron(), iter(range(calls))

        def draw(noise):
            next(budget)
            return scale * noise.normal(torch.empty(32, 2))

        estimators.denoising_score_matching(
            network, draw, 1.0, **{"steps": 80, "seed": 0, "bfloat16": bfloat16} | options
        )
        return nn.utils.parameters_to_vector(network.parameters())

    with pytest.raises((StopIteration, RuntimeError)):
        run(70, checkpoint=tmp_path / "run")
    assert torch.equal(run(60, checkpoint=tmp_path / "run"), run(80))
    for change, cause in (({"steps": 90}, "steps"), ({"seed": 1}, "seed"), ({"scale": 5}, "data")):
        with pytest.raises(samplers.FileError, match=cause):
            run(99, checkpoint=tmp_path / "run", **change)


def test_a_loss_that_breaks_down_is_named():
    with pytest.raises(estimators.FitError, match="NaN"):
        estimators.train(network := Quadratic("score"), lambda noise: (network.precision - 2).log(), 10)


def test_two_processes_train_one_network_on_different_batches_and_resume_together(tmp_path):
    (tmp_path / "job.py").write_text("""
import contextlib, weakref, torch, estimators
torch.distributed.init_process_group("gloo")
rank, seen, steps = torch.distributed.get_rank(), [], []
network = torch.nn.Linear(1, 1, bias=False)
def loss(noise):
    seen.append(noise.host.random())
    return (network.weight - 2 * rank).square().sum()
estimators.train(network, loss, 200, seed=0, rate=0.05, checkpoint="checkpoint")
# Each has a disk of its own here, so only the first finds a checkpoint.
def interrupted(noise):
    steps.append(network.training)
    if sum(steps) > 102:
        raise KeyboardInterrupt
    return loss(noise)
for attempt in (interrupted, loss):
    network.weight.data.zero_()
    with contextlib.suppress(KeyboardInterrupt):
        estimators.train(network, attempt, 200, seed=0, rate=0.05, checkpoint=f"own{rank}")
open(f"result{rank}", "w").write(f"{network.weight.item()} {seen[-1]}")
group = weakref.ref(torch.distributed.group.WORLD)
torch.distributed.destroy_process_group()
assert group() is None, "its threads would run on while Python shuts down"
""")
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    subprocess.run([*launcher, "job.py"], check=True, cwd=tmp_path, timeout=120)
    first, second = (np.loadtxt(tmp_path / f"result{rank}") for rank in range(2))
    assert first[0] == second[0] == pytest.approx(1, abs=0.02)
    assert first[1] != second[1]


def test_a_flow_has_an_exact_density_and_serves_as_a_proposal():
    target, state = samplers.GaussianMixture([0.2, 0.8], [[-30, 5], [30, 0]], [5, 10]), torch.get_rng_state()
    flow = estimators.fit_flow(target.sample(4000, 0), steps=150, seed=0)
    assert torch.equal(state, torch.get_rng_state())
    weighted = samplers.importance(target, flow, 10_000, seed=0)
    assert weighted.ess > 6000
    assert abs(weighted.log_z.value) < 3 * weighted.log_z.stderr
    chains = samplers.sample(target, flow.sample(200, 0), 20, 5, kernel=flow.kernel(), seed=0)
    assert chains.acceptance.mean() > 0.6
    assert (chains.draws[..., 0] < 0).mean() == pytest.approx(0.2, abs=0.03)


def test_patience_stops_training_and_keeps_the_best_weights_also_across_a_checkpoint(tmp_path):
    def run():
        network = torch.nn.Linear(1, 1, bias=False)
        torch.nn.init.zeros_(network.weight)
        history = estimators.train(
            network,
            lambda _: (network.weight - 10).square().sum(),
            400,
            lambda _: (network.weight - 1).square().sum(),
            seed=0,
            rate=0.02,
            patience=3,
            checkpoint=tmp_path / "run",
        )
        return float(network.weight.detach()), history

    (weight, history), (resumed, _) = run(), run()
    assert weight == resumed == pytest.approx(1, abs=0.1)
    assert len(history.steps) == history.validation.argmin() + 4 < 20
