"""`terms="auto"`: the first engine whose samples pass the check, or a warning that names what is off."""

import numpy as np
import pytest
from scipy import ndimage, stats

import multiscale as ms
import samplers
from multiscale.analysis.check import Check, Finding, check
from multiscale.models import fitting
from tests.multiscale.small import SMALL_CONDITIONALS, resized

pytestmark = [
    pytest.mark.usefixtures("small_networks"),
    pytest.mark.filterwarnings("error::samplers.ConvergenceWarning"),
]

FIELD = ms.fields.gaussian(32, 32, 2.0, seed=0)


def tried(model):
    return [line.split()[1] for line in repr(model).splitlines() if line.startswith("  tried")]


def test_phi4_is_checked_and_stays_local(phi4_model):
    assert tried(phi4_model) == ["local"]
    assert phi4_model.verdict.startswith("the samples match")


def test_fields_that_come_sorted_by_phase_stay_local(phi4_fields):
    x = phi4_fields[:400]
    assert tried(ms.fit(x[np.argsort(x.mean((1, 2)))], seed=0)) == ["local"]


def test_unlucky_samples_send_no_fit_onward(monkeypatch):
    counts = []

    def unlucky_at_first(synthetic, real):
        counts.append(len(synthetic))
        return check(synthetic, real) if counts[1:] else Check((Finding("mean", 0.3, 0, 0.08, 1.1),))

    monkeypatch.setattr(fitting, "check", unlucky_at_first)
    assert tried(ms.fit(FIELD, seed=0)) == ["local"]
    assert counts[1] == 2 * counts[0]


@pytest.mark.parametrize(
    "x",
    [FIELD.swapaxes(1, 2), ms.fields.gaussian(32, 33, 2.0, seed=0), 1e-22 * FIELD],
    ids=["transposed", "odd", "tiny"],
)
def test_gaussian_fields_stay_local(x):
    assert tried(ms.fit(x, seed=0)) == ["local"]


def test_a_histogram_equalised_field_stays_local_and_within_its_range():
    x = stats.rankdata(FIELD).reshape(FIELD.shape) / FIELD.size
    model = ms.fit(x, seed=0)
    y = model.sample(200, seed=0)
    assert tried(model) == ["local"]
    assert x.min() <= y.min() < y.max() <= 1
    assert np.histogram(y, 10, (0, 1))[0] / y.size == pytest.approx(0.1, abs=0.01)
    noisy = x[0] + np.random.default_rng(1).normal(0, 0.2, x[0].shape)
    assert (model.denoise(noisy, 0.2, 8, seed=0).mean - x[0]).std() < 0.16


def test_a_slab_whose_coarse_fields_look_like_channels_is_fitted():
    assert ms.fit(ms.fields.gaussian(1, (64, 64, 12), seed=0), ndim=3, method="score", seed=0).scales


def test_rare_counts_get_learned_terms_and_their_mean():
    x = np.random.default_rng(0).poisson(0.1, FIELD.shape)
    model = ms.fit(x, seed=0)
    y = model.sample(100, seed=0)
    assert tried(model) == ["local", "learned"]
    assert np.array_equal(y, y.round())
    assert y.mean() == pytest.approx(x.mean(), rel=0.06)


def test_a_ceiling_keeps_its_share_and_the_model_keeps_its_scales(tmp_path):
    x = FIELD.clip(max=0.8)
    ms.fit(x, seed=0).save(tmp_path / "model")
    model = ms.load(tmp_path / "model")
    y = model.sample(100, seed=0)
    assert (model.terms, model.converged, y.max()) == ("learned", True, 0.8)
    assert (y == 0.8).mean() == pytest.approx((x == 0.8).mean(), abs=0.02)
    assert model.scales[0].coupling(0, 1)[0] > 0


def test_a_porous_medium_keeps_its_share_and_interface():
    smooth = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=FIELD.shape), (0, 2, 2), mode="wrap")
    x = smooth > np.quantile(smooth, 0.9)
    with resized("learned", **SMALL_CONDITIONALS | {"batch": 2048}):  # Smooth walls take more examples to learn.
        y = ms.fit(x, seed=0).sample(200, seed=0)
    assert y.mean() == pytest.approx(0.1, abs=0.015)
    assert (y[:, 1:] != y[:, :-1]).mean() == pytest.approx((x[:, 1:] != x[:, :-1]).mean(), rel=0.15)


def test_values_that_stop_at_zero_give_none_below_it():
    x = np.abs(FIELD[:8])
    x[0, 0, 0] = 0
    assert ms.fit(x, terms="learned", steps=5, seed=0).sample(20, seed=0).min() >= 0


def test_channels_skip_local_terms():
    model = ms.fit(FIELD.reshape(16, 2, 32, 32), channel_axis=1, seed=0)
    assert tried(model) == ["learned"]
    assert model.scales == []


def test_a_profile_that_is_not_modelled_is_named_and_sends_no_fit_onward(tmp_path):
    with pytest.warns(samplers.ConvergenceWarning, match="a pattern that all fields have is"):
        model = ms.fit(FIELD + np.cos(np.pi * np.arange(32) / 16)[:, None], profile=False, seed=0)
    assert "neural" not in tried(model)
    model.save(tmp_path / "model")
    assert not ms.load(tmp_path / "model").converged


def test_if_none_passes_the_best_is_kept_with_a_warning():
    with pytest.warns(samplers.ConvergenceWarning, match=r"no terms passed.* differ from the data in \d+ of"):
        model = ms.fit(ms.fields.turbulence(12, 32, seed=0), seed=0)
    assert tried(model) == ["local", "learned", "neural"]
    assert not model.converged


def test_named_terms_are_checked_but_kept():
    model = ms.fit(ms.fields.turbulence(12, 32, seed=0), terms="learned", steps=2, seed=0)
    assert model.converged
    assert "differ" in model.verdict


def test_a_damaged_checkpoint_is_an_error_and_no_verdict(tmp_path):
    ms.fit(FIELD, steps=2, seed=0, checkpoint=tmp_path / "fit")
    (tmp_path / "fit.learned.network").write_bytes(b"cut short")
    with pytest.raises(ms.ModelFileError):
        ms.fit(FIELD, steps=2, seed=0, checkpoint=tmp_path / "fit")
