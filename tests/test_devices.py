"""Code that is meant for any device, on a GPU if there is one, or else on a pretended one that enforces its rules.

There, tensors stay in the CPU's memory, and their storage carries a tag. A mode sees every torch call, moves the tags,
and refuses what CUDA would.
"""

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

import estimators
import multiscale as ms
import samplers
from multiscale.models.engines import ENGINES
from tests.multiscale.small import fit_with_a_brief_check, resize

ON_A_GPU = torch.cuda.is_available()
OTHER = torch.device("cuda:0" if ON_A_GPU else "xla")
CROSS_DEVICES = {"copy_", "view_as", "expand_as", "new_tensor", "_has_compatible_shallow_copy_type"}
JOINS = {"cat", "stack", "column_stack", "clamp", "lerp"}  # These take no scalar tensor from the CPU either.

pytestmark = pytest.mark.filterwarnings("ignore::samplers.ConvergenceWarning")


class DeviceError(Exception):
    pass


def tagged(value):
    return isinstance(value, torch.Tensor) and getattr(value.untyped_storage(), "elsewhere", False)


def placed(tensor, elsewhere):
    tensor.untyped_storage().elsewhere = elsewhere
    return tensor


def is_other(device):
    return device is not None and torch.device(device).type == OTHER.type


class Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        generator = super().__new__(cls)
        generator.elsewhere = is_other(device)
        return generator

    def __init__(self, device="cpu"):
        pass


class OtherDevice(TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), options=None):
        options, name = dict(options or {}), function.__name__
        if name == "__get__":
            attribute = function.__self__.__name__ if hasattr(function.__self__, "__name__") else ""
            pretended = {"device": OTHER, "is_cpu": False}
            return pretended[attribute] if attribute in pretended and tagged(arguments[0]) else function(*arguments)
        if name in ("to", "cpu"):
            return self.move(*arguments, **(options if name == "to" else {"device": "cpu"}))
        if name in ("numpy", "__array__") and tagged(arguments[0]):
            if not options.get("force"):
                raise DeviceError("a tensor on the device was read as an array")
            return function(*arguments, **options).copy()
        tensors = [leaf for leaf in tree_leaves((arguments, options)) if isinstance(leaf, torch.Tensor)]
        elsewhere = any(map(tagged, tensors))
        if (device := options.get("device")) is not None:
            elsewhere = is_other(device)
            options["device"] = "cpu" if elsewhere else device
        elif elsewhere:
            self.refuse_a_mixture(name, arguments, tensors)
        if (generator := options.get("generator")) is not None and generator.elsewhere != elsewhere:
            raise DeviceError(f"{name} was given a generator of another device")
        result = function(*arguments, **options)
        if device is not None and name == "as_tensor" and tagged(result) != elsewhere:
            result = result.clone()
        inputs = {tensor.untyped_storage()._cdata for tensor in tensors}
        for leaf in tree_leaves(result) if elsewhere else ():
            if isinstance(leaf, torch.Tensor) and leaf.untyped_storage()._cdata not in inputs:
                placed(leaf, True)
        return result

    def move(self, tensor, *arguments, **options):
        if arguments and isinstance(arguments[0], torch.Tensor):
            elsewhere, dtype = tagged(arguments[0]), arguments[0].dtype
        else:
            device, dtype, *_ = torch._C._nn._parse_to(*arguments, **options)
            elsewhere = tagged(tensor) if device is None else is_other(device)
        return placed(tensor.to(dtype or tensor.dtype, copy=elsewhere != tagged(tensor)), elsewhere)

    def refuse_a_mixture(self, name, arguments, tensors):
        if name in CROSS_DEVICES or name == "__set__":
            return
        if name in ("__getitem__", "__setitem__"):  # Indices may come from the CPU, and so may what fills a slice.
            indices = [leaf for leaf in tree_leaves(arguments[1]) if isinstance(leaf, torch.Tensor | np.ndarray)]
            tensors = [arguments[0], *filter(tagged, indices)]
            tensors += [value for value in arguments[2:] if indices and isinstance(value, torch.Tensor)]
        in_place = name.endswith("_") and not name.endswith("__")
        strays = [t for t in tensors if not tagged(t) and (t.ndim or name in JOINS or (in_place and t is tensors[0]))]
        if strays and any(map(tagged, tensors)):
            raise DeviceError(f"{name} mixes devices")


@pytest.fixture(autouse=True)
def other_device(monkeypatch):
    """A mode belongs to a thread, so everything runs on this one."""
    if ON_A_GPU:
        yield
        return
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    monkeypatch.setattr(torch, "Generator", Generator)
    with OtherDevice():
        yield


def there(values):
    return torch.as_tensor(np.asarray(values), device=OTHER)


def assert_there(*tensors):
    assert all(tensor.device == OTHER and tensor.isfinite().all() for tensor in tensors)


@pytest.mark.skipif(ON_A_GPU, reason="nothing is pretended")
@pytest.mark.parametrize(
    "fault",
    [
        lambda x: x + torch.ones(3),
        lambda x: torch.ones(3)[x > 0],
        lambda x: torch.stack([x.sum(), torch.zeros(())]),
        lambda x: x[:2].numpy(),
        lambda x: np.asarray(2 * x),
        lambda x: x.normal_(generator=torch.Generator()),
    ],
)
def test_the_pretended_device_refuses_what_a_real_one_would(fault):
    with pytest.raises(DeviceError):
        fault(there([1.0, 2.0, 3.0]))


@pytest.mark.parametrize("kind", ENGINES)
def test_every_engine_is_fitted_sampled_and_stored(kind, rough_scattering, small_networks, tmp_path):
    x = there(ms.fields.gaussian(12, (128,), seed=0))
    steps = 3 if "steps=" in ENGINES[kind].takes else None
    model = fit_with_a_brief_check(x, ndim=1, terms=kind, steps=steps, seed=0, checkpoint=tmp_path / "fit")
    model.save(tmp_path / "model")
    assert_there(model.sample(2, seed=0), ms.load(tmp_path / "model", OTHER).sample(2, shape=(50,), seed=0))
    assert 0.5 < model.sample(8, seed=0).std() < 2


def test_the_default_fit_checks_masked_maps_with_edges(small_networks):
    x = np.ma.array(np.exp(ms.fields.gaussian(3, 64, seed=0)[:, :30, :26]), mask=False)
    x[0, 5:9, 5:9] = np.ma.masked
    model = ms.fit(x, wavelet="haar", seed=0, device=OTHER)
    assert np.isfinite(model.sample(2, seed=0)).all()


def test_channels_are_synthesised_and_scored(rough_scattering):
    x = there(ms.fields.gaussian(16, 16, seed=0).reshape(8, 2, 16, 16))
    model = fit_with_a_brief_check(x, terms="scattering", channel_axis=1, seed=0)
    assert_there(model.sample(1, seed=0), model.energy(x))


@pytest.mark.parametrize("warped", [False, True])
def test_a_local_model_answers_every_question(warped):
    x = there(ms.fields.gaussian(40, (64,), 3.0, seed=0))
    x = x.exp() if warped else x
    model = fit_with_a_brief_check(x, ndim=1, terms="local", method="score", wavelet="db2", seed=0)
    resize(model, regression_values=2**13, posterior_time=2, bound_fields=50)
    assert model.warps.linear != warped
    assert_there(
        model.energy(x[:2]),
        *model.log_prob(x[:2], seed=0),
        model.inpaint(x[0], x[0] > x[0].median(), 2, seed=0).std,
        model.denoise(x[0, :50], 0.3, 2, seed=0).mean,
        model.superresolve(ms.decompose(x[0], "db2", 1, 1).coarse, 1, 2, seed=0).draws,
        model.sample(2, kernel="hmc", seed=0),
    )
    assert model.bounds(seed=0)[0].poincare[0] > 0
    assert np.isfinite(model.scales[0].coupling(1)).all()


def test_a_learned_model_scores_and_refines_every_kind_of_value(small_networks):
    a, b, c = ms.fields.gaussian(12, (12, 10), seed=0).reshape(3, 4, 12, 10)
    x = there(np.stack([np.exp(a), np.digitize(b, [0, 1]), c.clip(0)], 1))
    model = fit_with_a_brief_check(x, terms="learned", channel_axis=1, steps=2, seed=0)
    assert_there(model.log_prob(x).value, model.superresolve(x[..., ::2, ::2], 1, 2, seed=0).draws)


def test_a_neural_model_scores_and_refines_channels(small_networks):
    x = there(np.exp(ms.fields.gaussian(8, 16, seed=0)[:, :12, :10].reshape(4, 2, 12, 10)))
    model = fit_with_a_brief_check(x, terms="neural", channel_axis=1, wavelet="haar", steps=2, seed=0)
    assert_there(*model.log_prob(x[:1]), model.superresolve(ms.decompose(x[0], "haar", 1).coarse, 1, 1, seed=0).draws)


@pytest.mark.parametrize("kind", ["learned", "neural"])
def test_context_and_posteriors(kind, small_networks):
    x = there(np.exp(ms.fields.gaussian(12, (64,), seed=0)[:, :40] + np.linspace(0, 5, 40)))
    model = fit_with_a_brief_check(
        x, ndim=1, terms=kind, parameters=there(np.arange(12)), given=lambda x, _: x.flip(0), steps=2, seed=0
    )
    known = {"parameters": 3, "given": x[0], "seed": 0}
    assert_there(model.sample(2, **known), model.log_prob(x[:2], **known).value)
    assert_there(model.downscale(x[0].view(10, 4).mean(1), 4, 2, **known).quantile(0.5))
    if kind == "neural":
        assert_there(
            model.inpaint(x[0], x[0] > 9, 1, **known).draws, model.posterior(x[0], 1, torch.abs, 1, **known).draws
        )


def quartic(x):
    return (x**4).sum(1) / 4


@pytest.mark.parametrize(
    "kernel",
    [
        None,
        samplers.NUTS(),
        samplers.MALA(),
        samplers.RandomWalk(),
        samplers.KineticLangevin(),
        samplers.Tempering(hottest=3),
    ],
    ids=lambda kernel: type(kernel).__name__,
)
def test_markov_chains(kernel):
    chains = samplers.sample(quartic, there(np.linspace(-1, 1, 12).reshape(4, 3)), 20, 160, kernel=kernel, seed=0)
    assert_there(chains.draws, chains.mean, chains.ess, chains.r_hat, samplers.resume(quartic, chains, 5).draws)


def test_annealing_and_diffusion():
    start = there(np.linspace(-1, 1, 12).reshape(4, 3))
    weighted = samplers.annealed_importance(quartic, start, 16, 10, seed=0)
    score = samplers.tweedie(lambda noisy, sigma: noisy / (1 + sigma**2))
    assert_there(weighted.draws, weighted.mean().value)
    assert_there(samplers.probability_flow(score, start, 10), samplers.reverse_sde(score, start, 10, seed=0))


def test_both_estimators():
    x = there(np.random.default_rng(0).normal(size=(200, 2)))
    for fit in (estimators.score_matching(lambda x: x**2, x), estimators.maximum_likelihood(lambda x: x**2, x, seed=0)):
        assert_there(fit.theta)


@pytest.mark.parametrize("method", ["wavelet", "neural"])
def test_denoisers_and_their_posteriors(method):
    noisy = there(ms.fields.gaussian(1, 24, seed=0)[0])
    assert_there(ms.denoise(noisy, method=method))
    for sigma in ms.NoiseModel(0.3, 0.01, kernel=[1, 1]), noisy.abs() + 0.1, 0.3:
        assert_there(ms.denoise(torch.where(noisy == noisy.max(), 1e4, noisy), sigma, method))
    assert_there(ms.denoisers.sample_posterior(noisy, 0.3, noisy > 2, 1, denoiser=method, seed=0).draws)
