"""The contract of an engine: whatever it claims to do must give the exact answer for a Gaussian field.

Every engine in `ENGINES` is held to it. Tolerances are four standard errors, plus what a fitted model may miss.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pytest
import torch

import multiscale as ms
import samplers
from multiscale.models import engine as able
from multiscale.models.engines import ENGINES
from multiscale.models.storage import Warped
from samplers import Estimate
from tests.multiscale.exact import DRAWS, MEAN, PERIODIC, SIZE, WINDOW, as_matrix, assert_posterior
from tests.multiscale.small import SMALL_NETWORK, fit_with_a_brief_check, resized

OPTIONS = {"neural": {"steps": 250}, "learned": {"steps": 100}}
# Its penalty holds each field near the mean statistics, which is why it claims to be no density.
TEXTURES = {"scattering"}


@cache
def fitted(kind, exact=PERIODIC):
    with resized("neural", **SMALL_NETWORK):
        model = fit_with_a_brief_check(exact.draw(3000, 0), terms=kind, seed=0, **OPTIONS.get(kind, {}))
    assert (model.terms, model.periodic) == (kind, exact is PERIODIC)
    return model


@cache
def samples(model):
    return model.sample(200 if model.terms in TEXTURES else DRAWS, seed=1)


def octave_powers(x):
    """(fields, octaves)."""
    return np.stack([(details**2).mean((1, 2, 3)) for details in ms.decompose(x, "haar", 3).details], 1)


def check_spectrum(model, exact):
    made, real = (octave_powers(x) for x in (samples(model), exact.draw(20_000, 1)))
    errors = real.std(0) / real.mean(0) / len(made) ** 0.5
    assert (np.abs(made.mean(0) / real.mean(0) - 1) < 0.05 + 4 * errors).all()


def check_mean(model, exact):
    assert abs(samples(model).mean() - MEAN) < 0.05 + 4 * (exact.covariance.mean() / len(samples(model))) ** 0.5


def check_spread(model, exact):
    made, real = (np.log(octave_powers(x)).std(0) for x in (samples(model), exact.draw(20_000, 1)))
    assert (np.abs(made / real - 1) < 0.05 + 4 / (2 * len(samples(model))) ** 0.5).all()


def check_energy(model, exact):
    x = exact.draw(100, 2)
    shuffled = np.random.default_rng(0).permuted(x.reshape(100, -1), axis=1).reshape(x.shape)
    assert (model.energy(x) < model.energy(shuffled)).mean() > 0.95
    if isinstance(model.engine, able.Density) and model.periodic:
        assert np.std(model.energy(x) + exact.log_prob(x)) < 0.15 * exact.log_prob(x).std()


def check_log_prob(model, exact):
    x = exact.draw(20, 3)
    value, error = model.log_prob(x, seed=0)
    assert value.shape == error.shape == (20,)
    assert (np.abs(value - exact.log_prob(x)) < 0.01 * SIZE**2 + 2 * error).all()
    assert error.mean() < (0.01 if model.periodic else 0.1) * SIZE**2


def check_inpaint(model, exact):
    x, mask = exact.draw(1, 4)[0], np.zeros((SIZE, SIZE), bool)
    mask[3:9, 5:12] = mask[13:, :3] = True
    posterior = model.inpaint(np.where(mask, np.nan, x), mask, DRAWS, seed=0)
    assert (posterior.draws[:, ~mask] == x[~mask]).all()
    assert_posterior(posterior, *exact.posterior(np.eye(SIZE**2)[~mask.ravel()], x[~mask]))


def check_denoise(model, exact):
    noisy = exact.draw(1, 5)[0] + 2 * np.random.default_rng(0).normal(size=(SIZE, SIZE))
    assert_posterior(model.denoise(noisy, 2.0, DRAWS, seed=0), *exact.posterior(np.eye(SIZE**2), noisy.ravel(), 2))


def check_superresolve(model, exact):
    def coarse(x):
        return ms.decompose(x, model.wavelet, 2).coarse

    given = coarse(exact.draw(1, 6)[0])
    posterior = model.superresolve(given, 2, DRAWS, seed=0)
    assert np.allclose(coarse(posterior.draws), given, atol=1e-3)
    assert_posterior(posterior, *exact.posterior(as_matrix(coarse), given.ravel()))


def beam(x):
    """A lopsided blur, seen at every second column."""
    return (0.5 * x[..., 1:, 1:] + 0.3 * x[..., :-1, 1:] + 0.2 * x[..., 1:, :-1])[..., ::2]


def check_posterior(model, exact):
    clean = beam(exact.draw(1, 7)[0])
    sigma = np.linspace(0.2, 2, clean.shape[1]) * np.ones_like(clean)
    observed = clean + sigma * np.random.default_rng(0).normal(size=clean.shape)
    posterior = model.posterior(observed, sigma, beam, DRAWS, seed=0)
    assert not posterior.doubts
    assert_posterior(posterior, *exact.posterior(as_matrix(beam), observed.ravel(), sigma.ravel()))


def check_downscale(model, exact):
    def means(x):
        return x.reshape(-1, 4, 4, 4, 4).mean((2, 4))

    given = means(exact.draw(1, 8))[0]
    posterior = model.downscale(given, 4, DRAWS, seed=0)
    assert np.allclose(means(posterior.draws), given, atol=1e-9, rtol=0)
    assert_posterior(posterior, *exact.posterior(as_matrix(means), given.ravel()))


def check_proposal(model, exact):
    """Its weights for the exact density must be near 1, and have mean 1."""
    weighted = samplers.importance(lambda x: -torch.from_numpy(exact.log_prob(x.numpy())), model, DRAWS, seed=0)
    assert weighted.ess > 0.2 * DRAWS
    assert abs(weighted.log_z.value) < 4 * weighted.log_z.stderr


def check_kernel(model, exact):
    made, real = (octave_powers(x).mean(0) for x in (model.sample(300, kernel="hmc", seed=0), exact.draw(20_000, 1)))
    assert made[:2] == pytest.approx(real[:2], rel=0.05)


def check_bounds(model, exact):
    """Both constants of a Gaussian law are its largest variance."""
    pyramid = ms.decompose(np.eye(SIZE**2).reshape(-1, SIZE, SIZE), model.wavelet, 1)
    basis = pyramid.details[0].reshape(SIZE**2, -1)
    largest = 1 / np.linalg.eigvalsh(basis.T @ np.linalg.solve(exact.covariance, basis))[0]
    lower, upper = model.bounds(seed=0)[0].poincare
    assert 0.6 * largest < lower < 1.1 * largest
    assert 0.9 * largest < upper < 1.3 * largest


@dataclass(frozen=True)
class Claim:
    protocol: type
    check: object
    ask: object
    at_edges: bool = True  # Whether there is an exact answer for a window too.


CLAIMS = {
    "energy": Claim(able.Scoring, check_energy, lambda model, x: model.energy(x)),
    "log_prob": Claim(able.Density, check_log_prob, lambda model, x: model.log_prob(x)),
    "exact density": Claim(able.Exact, check_proposal, lambda model, x: samplers.importance(torch.sum, model, 2)),
    "inpaint": Claim(able.Density, check_inpaint, lambda model, x: model.inpaint(x, x > MEAN)),
    "denoise": Claim(able.Density, check_denoise, lambda model, x: model.denoise(x, 1.0)),
    "superresolve": Claim(able.Density, check_superresolve, lambda model, x: model.superresolve(x, 1), False),
    "posterior": Claim(able.Density, check_posterior, lambda model, x: model.posterior(beam(x), 1.0, beam)),
    "downscale": Claim(able.Density, check_downscale, lambda model, x: model.downscale(x, 2)),
    "kernel": Claim(able.Retunable, check_kernel, lambda model, x: model.sample(kernel="hmc"), False),
    "bounds": Claim(able.Bounded, check_bounds, lambda model, x: model.bounds(), False),
}
PAIRS = [(kind, call) for kind in ENGINES for call in CLAIMS]
CLAIMED = [(kind, call) for kind, call in PAIRS if issubclass(ENGINES[kind], CLAIMS[call].protocol)]


def test_every_protocol_that_answers_a_question_has_a_check():
    protocols = {value for value in vars(able).values() if getattr(value, "_is_runtime_protocol", False)}
    posteriors = {able.Inferring, able.Inpainting, able.Denoising, able.Superresolving}  # Every density has them all.
    others = {able.Cascading, able.Interpretable, able.Conditional}
    assert protocols - {claim.protocol for claim in CLAIMS.values()} == posteriors | others


@pytest.mark.parametrize("kind", ENGINES)
def test_samples_have_the_spectrum(kind):
    check_spectrum(fitted(kind), PERIODIC)


SHORT_CHAINS = pytest.mark.xfail(strict=True, reason="its chains are too short to settle the mean of a small field")


@pytest.mark.parametrize("kind", [pytest.param(kind, marks=[SHORT_CHAINS] * (kind in TEXTURES)) for kind in ENGINES])
def test_samples_have_the_mean(kind):
    check_mean(fitted(kind), PERIODIC)


@pytest.mark.parametrize("kind", ENGINES)
def test_samples_vary_as_the_fields_do_unless_they_are_textures(kind):
    if kind not in TEXTURES:
        check_spread(fitted(kind), PERIODIC)
        return
    assert not issubclass(ENGINES[kind], able.Density | able.Inpainting | able.Denoising | able.Superresolving)
    with pytest.raises(AssertionError):
        check_spread(fitted(kind), PERIODIC)


@pytest.mark.parametrize(("kind", "call"), CLAIMED)
def test_a_claimed_answer_is_exact(kind, call):
    CLAIMS[call].check(fitted(kind), PERIODIC)


@pytest.mark.parametrize(
    ("kind", "call"), [(kind, call) for kind, call in CLAIMED if CLAIMS[call].at_edges and kind not in TEXTURES]
)
def test_a_claimed_answer_is_exact_for_fields_with_edges(kind, call):
    CLAIMS[call].check(fitted(kind, WINDOW), WINDOW)


@pytest.mark.parametrize(("kind", "call"), [pair for pair in PAIRS if pair not in CLAIMED])
def test_any_other_question_is_refused_with_the_remedy(kind, call):
    with pytest.raises(ValueError, match=rf"a {kind} model has no {call}.*fit with terms='(local|learned)'"):
        CLAIMS[call].ask(fitted(kind), PERIODIC.draw(1, 0)[0])


@pytest.mark.parametrize("kind", ENGINES)
def test_a_file_holds_the_whole_law(kind, tmp_path):
    model = fitted(kind)
    model.save(tmp_path / "model")
    loaded = ms.load(tmp_path / "model")
    assert loaded.engine.settings.law() == model.engine.settings.law()
    assert repr(loaded) == repr(model)
    assert np.array_equal(*(copy.sample(2, shape=(20, 17), seed=0) for copy in (model, loaded)))


class Wrong:
    """The local engine, with one of its answers spoilt."""

    def __init__(self, engine, method, spoil):
        for name in dir(engine):
            if not name.startswith("_"):
                setattr(self, name, getattr(engine, name))
        setattr(self, method, lambda *arguments: spoil(getattr(engine, method)(*arguments)))


def about_their_mean(factor):
    return lambda draws: draws.mean(0).lerp(draws, factor)


def of_equal_power(fields):
    steps = fields.diff(dim=-1).square().mean((1, 2, 3), keepdim=True)
    return fields * (steps.mean() / steps).sqrt()


@pytest.mark.parametrize(
    ("check", "method", "spoil"),
    [
        (check_spectrum, "sample", lambda fields: 1.06 * fields),
        (check_mean, "sample", lambda fields: fields + 0.1),
        (check_spread, "sample", of_equal_power),
        (check_energy, "energy", lambda energy: 0.8 * energy),
        (check_log_prob, "log_prob", lambda estimate: Estimate(estimate.value + 4, estimate.stderr)),
        (check_inpaint, "inpaint", lambda draws: draws + 0.1),
        (check_denoise, "denoise", about_their_mean(0.94)),
        (check_superresolve, "superresolve", about_their_mean(1.06)),
        (check_kernel, "sampler", lambda sampler: lambda *arguments: 1.05 * sampler(*arguments)),
        (check_bounds, "bounds", lambda bounds: bounds[1:]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_engine_breaks_the_contract(check, method, spoil):
    right = fitted("local")
    wrong = ms.Model(
        right._parts._replace(sampling=Warped(Wrong(right.engine, method, spoil), right.warps)), torch.device("cpu")
    )
    with pytest.raises(AssertionError):
        check(wrong, PERIODIC)
