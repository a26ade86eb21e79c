from concurrent.futures import ThreadPoolExecutor

import astropy.units as u
import dask
import dask.array
import h5py
import netCDF4
import numpy as np
import pint
import pytest
import xarray as xr
from astropy.nddata import CCDData
from astropy.utils.masked import Masked

import multiscale as ms
from multiscale.data.stack import by_channel

X = 280 + 5 * ms.fields.gaussian(12, 32, seed=0)
HOLES = np.zeros(X.shape, bool)
HOLES[7:, 10:14, 20:24] = True
COORDINATES = {"y": 2.0 * np.arange(32), "x": ("x", 10.0 + np.arange(32), {"units": "km"}), "height": 2}
MAP = xr.DataArray(X[0], COORDINATES, ("y", "x"), "air", {"units": "K", "long_name": "temperature"})

pytestmark = [pytest.mark.usefixtures("two_threads"), pytest.mark.filterwarnings("ignore::samplers.ConvergenceWarning")]


@pytest.fixture(scope="module")
def model():
    return ms.fit(X * u.K, terms="local", method="score", seed=0)


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    """Compressed integers with a scale and an offset, fill values, and values outside the valid range."""
    with netCDF4.Dataset(path := tmp_path_factory.mktemp("packed") / "air.nc", "w") as file:
        for name, side in zip("tyx", X.shape, strict=True):
            file.createDimension(name, side)
        variable = file.createVariable("air", "i2", tuple("tyx"), zlib=True, fill_value=-9999)
        variable.setncatts({"scale_factor": 0.01, "add_offset": 280.0, "valid_range": np.int16([-9000, 9000])})
        variable[:] = np.ma.array(X, mask=HOLES)
        variable[9, 10, 20] = 400
    return path


def raw_variable(path):
    (variable := netCDF4.Dataset(path)["air"]).set_auto_maskandscale(False)
    return variable


OPENED = {
    "netCDF4": lambda path: netCDF4.Dataset(path)["air"],
    "netCDF4, raw": raw_variable,
    "h5py": lambda path: h5py.File(path)["air"],
    "xarray": lambda path: xr.open_dataarray(path),
    "xarray, raw": lambda path: xr.open_dataarray(path, mask_and_scale=False),
    "xarray on Dask": lambda path: xr.open_dataarray(path, chunks={}),
    "masked Dask": lambda path: dask.array.from_array(ms.read_fields(path), (5, 16, 32), asarray=False),
    "a list of masked maps": lambda path: list(ms.read_fields(path)),
}


@pytest.mark.parametrize("name", OPENED)
def test_every_container_gives_what_read_fields_does(name, packed):
    expected, opened = ms.read_fields(packed), OPENED[name](packed)
    assert np.array_equal(expected.mask, HOLES)
    (fields,) = by_channel(opened, 2, None, masks=True)
    assert fields.masked
    assert np.allclose(fields.read(slice(None)), expected.filled(np.nan), rtol=1e-12, equal_nan=True)
    estimate = np.ma.filled(np.asanyarray(ms.denoise(opened, 1.0)), np.nan)
    assert np.allclose(estimate, ms.denoise(expected, 1.0).filled(np.nan), equal_nan=True)
    with pytest.raises(ValueError, match="masked"):
        ms.decompose(opened)


def test_threads_share_a_compressed_netcdf_variable(tmp_path):
    x = np.random.default_rng(0).random((200, 64, 64), np.float32)
    xr.DataArray(x, name="x").to_netcdf(tmp_path / "x.nc", encoding={"x": {"zlib": True, "chunksizes": (1, 64, 64)}})
    with netCDF4.Dataset(tmp_path / "x.nc") as file, ThreadPoolExecutor(4) as pool:
        means = list(pool.map(lambda variable: by_channel(variable, 2, None)[0].moments.mean, [file["x"]] * 8))
    assert np.allclose(means, x.mean(dtype=float))


def test_a_dask_chunk_is_computed_once():
    calls = []
    chunk = dask.delayed(lambda: calls.append(1) or X)()
    fitted = ms.fit(dask.array.from_delayed(chunk, X.shape, X.dtype), terms="local", method="score", seed=0)
    assert len(calls) == 1
    assert fitted.shape == (32, 32)


def test_a_dataarray_comes_out_of_denoise_as_it_went_in():
    holed = MAP.where(~HOLES[-1])
    estimate = ms.denoise(holed, 1.0)
    xr.testing.assert_identical(
        estimate, holed.copy(data=ms.denoise(np.ma.masked_invalid(holed.values), 1.0).filled(np.nan))
    )


def test_a_map_of_sigma_is_matched_to_a_dataarray_by_name():
    sigma = (1 + MAP.x / 20 + 0 * MAP.y).transpose("x", "y").drop_attrs()
    assert np.array_equal(ms.denoise(MAP, sigma), ms.denoise(X[0], sigma.values.T))
    with pytest.raises(ValueError, match="not on the grid"):
        ms.denoise(MAP, sigma.isel(y=slice(None, None, -1)))


PINT = pint.UnitRegistry()


@pytest.mark.parametrize(
    ("noisy", "sigma"),
    [
        (X[0] * u.K, 500 * u.mK),
        (X[0] * u.K, np.full((32, 32), 500) * u.mK),
        (X[0] * u.K, 0.5),
        (MAP, 500 * u.mK),
        (MAP, xr.full_like(MAP, 500).assign_attrs(units="mK")),
        (CCDData(X[0], unit="K"), 500 * u.mK),
        (X[0] * PINT.K, 500 * PINT.mK),
    ],
)
def test_sigma_is_converted_to_the_unit_of_the_data(noisy, sigma):
    estimate = ms.denoise(noisy, sigma)
    assert str(getattr(estimate, "unit", None) or estimate.units) in ("K", "kelvin")
    assert np.allclose(np.asarray(getattr(estimate, "magnitude", estimate)), ms.denoise(X[0], 0.5))


def test_units_that_do_not_match_are_refused():
    with pytest.raises(ValueError, match="no known factor"):
        ms.denoise(X[0] * u.K, 1 * u.Jy)
    with pytest.raises(ValueError, match="the fields have no unit"):
        ms.denoise(X[0], 500 * u.mK)
    with pytest.raises(ValueError, match="noise model is of data in 'K'"):
        ms.denoise((X[0] * u.K).to(u.mK), ms.NoiseModel(0.5, unit="K"))
    with pytest.raises(TypeError, match="one of its variables"):
        ms.denoise(MAP.to_dataset())


@pytest.mark.parametrize("masked", [Masked, lambda x, mask: np.ma.array(x, mask=mask)])
def test_a_masked_quantity_keeps_its_mask_and_its_unit(masked):
    estimate = ms.denoise(masked(X[-1] * u.K, HOLES[-1]), 0.5)
    assert estimate.unit == u.K
    assert np.array_equal(estimate.mask, HOLES[-1])


def test_a_list_of_quantities_takes_the_unit_of_the_first():
    estimate = ms.denoise([X[0] * u.K, 1000 * X[1] * u.mK], 0.5)
    assert u.allclose(estimate, ms.denoise(X[:2], 0.5) * u.K)


def test_a_model_remembers_its_unit_and_converts_another(model, tmp_path):
    model.save(tmp_path / "model.safetensors")
    model = ms.load(tmp_path / "model.safetensors")
    assert model.unit == "K"
    assert model.sample(1, seed=0).unit == u.K
    assert np.allclose(model.energy(1000 * X[:2] * u.mK), model.energy(X[:2]))
    bare = model.denoise(X[0], 0.5, 2, seed=0)
    for sigma in (500, 0.5 * u.K):
        posterior = model.denoise(1000 * X[0] * u.mK, sigma, 2, seed=0)
        assert posterior.draws.unit == posterior.std.unit == posterior.quantile(0.5).unit == u.mK
        assert np.allclose(posterior.mean.value, 1000 * bare.mean)
    with pytest.raises(ValueError, match="'Jy'"):
        model.energy(X * u.Jy)
    with pytest.raises(ValueError, match="the operator gets fields in 'K'"):
        model.posterior(1000 * X[0] * u.mK, 1.0, lambda x: x)


def test_sets_in_different_units_are_compared_in_one():
    assert repr(ms.compare(1000 * X[:6] * u.mK, X[6:] * u.K).check) == repr(ms.compare(X[:6], X[6:]).check)


def test_a_posterior_keeps_the_labels_of_a_dataarray(model):
    posterior = model.inpaint(MAP.where(~HOLES[-1]), count=3, seed=0)
    bare = model.inpaint(X[0], HOLES[-1], 3, seed=0)
    assert posterior.draws.dims == ("draw", "y", "x")
    xr.testing.assert_identical(posterior.mean, MAP.copy(data=bare.mean))
    xr.testing.assert_identical(posterior.std, MAP.copy(data=bare.std))
    assert posterior.quantile([0.1, 0.5, 0.9]).dims == ("quantile", "y", "x")
    assert posterior.plot().axes


def test_downscaling_divides_the_cells_of_the_coordinates(model, small_networks):
    fine = model.downscale(MAP.coarsen(y=4, x=4).mean(), 4, 1, seed=0).mean
    xr.testing.assert_allclose(fine.coords.to_dataset(), MAP.coords.to_dataset())
    assert fine.x.units == "km"


def test_limits_that_arithmetic_has_made_stale_mask_nothing(packed):
    with xr.set_options(keep_attrs=True):
        large = 1e4 * xr.load_dataarray(packed)[0]
    assert "valid_range" in large.attrs
    assert np.isfinite(ms.denoise(large, 1.0)).all()


def test_bytes_have_no_default_fill_by_any_route(tmp_path):
    xr.DataArray(np.uint8(255 * HOLES), name="mask").to_netcdf(path := tmp_path / "mask.nc")
    for opened in (ms.read_fields(path), xr.load_dataarray(path), h5py.File(path)["mask"]):
        assert not by_channel(opened, 2, None, masks=True)[0].masked


def test_a_list_of_dataarrays_is_stacked_by_the_names_of_their_axes():
    assert np.array_equal(*ms.denoise([MAP, MAP.T], 1.0))


@pytest.mark.parametrize(
    ("data", "sigma"), [("Jy/Beam", "mJy/beam"), ("kelvin", "mK"), ("degC", "mK"), ("K_CMB", "mK_CMB")]
)
def test_common_spellings_of_units_are_understood(data, sigma):
    estimate = ms.denoise(MAP.assign_attrs(units=data), xr.DataArray(500, attrs={"units": sigma}))
    assert np.allclose(estimate, ms.denoise(X[0], 0.5))
