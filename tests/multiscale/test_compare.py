import numpy as np
import pytest

import multiscale as ms
from multiscale.analysis.statistics import QUANTILES


def test_gaussian_fields_have_the_known_statistics():
    x = 3 * ms.fields.gaussian(200, 64, 1.0, seed=0) - 1
    real = ms.compare(x, x).real
    for name, exact in (
        ("mean", -1),
        ("deviation", 3),
        ("skewness", 0),
        ("kurtosis", 3),
        ("sparsity", np.pi / 2),
        ("tails", 3),
    ):
        assert (np.abs(real[name].value - exact) < 4 * real[name].stderr).all()
    assert real["power"].value.sum() == pytest.approx(x.var((1, 2)).mean(), rel=1e-6)


@pytest.mark.parametrize("count", [1, 30])
def test_error_bars_describe_the_scatter_between_two_draws_of_one_law(count):
    def gaps(seed):
        pair = ms.fields.gaussian(2 * count, 64, 1.0, seed=seed).reshape(2, count, 64, 64)[..., :48, :48]
        return [row.gap for row in ms.compare(*pair).rows if row.name.endswith((" 2 px", " 4 px", " 0.7"))]

    assert 0.75 < np.std([gaps(seed) for seed in range(25)]) < 1.35


def test_a_gaussian_copy_of_sparse_fields_is_told_apart(lognormal_maps):
    report = ms.compare(ms.fields.gaussian_like(lognormal_maps, 20, seed=0), lognormal_maps)
    rows = {row.name: row for row in report.rows}
    assert abs(rows["power at 4 px"].gap) < 3
    assert rows["sparsity at 4 px"].gap < -5
    assert report.total_variation > 0.1
    assert "sparsity at 4 px" in str(report)
    assert len(report.plot().axes) == 11


def test_the_set_that_holds_nan_is_named():
    with pytest.raises(ValueError, match="synthetic fields hold 64 NaN"):
        ms.compare(np.full((8, 8), np.nan), np.eye(8))


def test_shapes_of_white_noise_have_their_exact_densities():
    x = np.random.default_rng(0).normal(size=(100, 64, 64))
    real, p = ms.compare(x, x).real, 1 - np.array(QUANTILES)
    exact = {"perimeter": 4 * p * (1 - p), "Euler number": p - 2 * p**2 + p**4, "peaks": (1 - (1 - p) ** 9) / 9}
    for name, values in exact.items():
        assert (np.abs(real[name].value - values) < 4 * real[name].stderr).all()


def test_filaments_show_as_alignment_and_clustering():
    x = ms.fields.turbulence(4, 64, seed=0)
    rows = {row.name: row for row in ms.compare(ms.fields.gaussian_like(x, 16, seed=0), x).rows}
    assert rows["alignment at 4 px"].gap < -4
    assert abs(rows["clustering at 4 px"].gap) > 4


def test_a_shifted_turned_and_negated_copy_is_caught():
    x = ms.fields.gaussian(6, 64, seed=0)
    assert ms.compare(-np.roll(np.rot90(x[2]), 9, 0), x[:3]).copy > 0.8
    assert ms.compare(x[3:], x[:3]).copy < 0.15


def test_masked_fields_are_compared_on_a_box_that_is_clear():
    x = ms.fields.gaussian(4, 40, seed=0)
    hidden = np.ones(x.shape, bool)
    hidden[:, 5:, :30] = False
    hidden[0, 8, 14] = True
    report = ms.compare(x, np.ma.array(np.where(hidden, np.nan, x), mask=hidden))
    assert report.rows == ms.compare(x, x[:, 9:, :30]).rows
