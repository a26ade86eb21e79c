import numpy as np
import pytest

import multiscale as ms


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
        assert (np.abs(real[name].value - exact) < 4 * real[name].error).all()
    assert real["power"].value.sum() == pytest.approx(x.var((1, 2)).mean(), rel=1e-6)


@pytest.mark.parametrize("count", [1, 30])
def test_error_bars_describe_the_scatter_between_two_draws_of_one_law(count):
    def gaps(seed):
        pair = ms.fields.gaussian(2 * count, 64, 1.0, seed=seed).reshape(2, count, 64, 64)[..., :48, :48]
        return [row.gap for row in ms.compare(*pair).rows if row.name.endswith((" 2 px", " 4 px"))]

    assert 0.75 < np.std([gaps(seed) for seed in range(25)]) < 1.35


def test_a_gaussian_copy_of_sparse_fields_is_told_apart(lognormal_maps):
    report = ms.compare(ms.fields.gaussian_like(lognormal_maps, 20, seed=0), lognormal_maps)
    rows = {row.name: row for row in report.rows}
    assert abs(rows["power at 4 px"].gap) < 3
    assert rows["sparsity at 4 px"].gap < -5
    assert report.total_variation > 0.1
    assert "sparsity at 4 px" in str(report)
    assert len(report.plot().axes) == 6


def test_the_set_that_holds_nan_is_named():
    with pytest.raises(ValueError, match="synthetic fields hold 64 NaN"):
        ms.compare(np.full((8, 8), np.nan), np.eye(8))
