import resource
import signal
import warnings
from importlib.metadata import version

import astropy.units as u
import h5py
import numpy as np
import pytest
import tifffile
import xarray as xr
from astropy.io import fits
from astropy.wcs import WCS
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import multiscale as ms

SUFFIXES = ".npy", ".fits", ".fits.gz", ".nc", ".h5", ".tif"
TYPES = "?", "u1", "i1", "u2", "i2", ">i2", "u4", "i4", "u8", "i8", "f2", "f4", ">f4", "f8"
X = np.random.default_rng(0).random((3, 6, 8))
HOLES = X[0] > 0.8
HOSTILE = "µ' / \nEND     \0<b>$(x)" + "long " * 30


@pytest.mark.parametrize("suffix", SUFFIXES)
@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.data())
def test_reading_gives_back_exactly_what_was_written(suffix, tmp_path_factory, data):
    shape, dtype = data.draw(array_shapes(max_dims=4, max_side=5)), np.dtype(data.draw(st.sampled_from(TYPES)))
    values = data.draw(arrays(dtype, shape))
    x = np.ma.array(values, mask=data.draw(st.just(False) | arrays(bool, shape)) | (values != values))
    path = tmp_path_factory.getbasetemp() / f"exact{suffix}"
    if (
        suffix == ".npy"
        and dtype.kind in "iu"
        and x.mask.any()
        and any(abs(n) > 2**53 for n in x.compressed().tolist())
    ):
        with pytest.raises(ValueError, match="floats cannot hold"):
            ms.write_fields(path, x, overwrite=True)
        return
    ms.write_fields(path, x, overwrite=True)
    back = ms.read_fields(path)
    assert back.shape == shape
    assert np.ma.array(back).tolist() == x.tolist()
    if dtype.char not in "?e" and not (suffix == ".npy" and x.mask.any()):
        assert back.dtype.str[1:] == dtype.str[1:]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_bytes_that_use_every_value_can_still_be_masked(suffix, tmp_path):
    x = np.ma.masked_greater(np.arange(272), 255).astype(np.uint8).reshape(16, 17)
    ms.write_fields(path := tmp_path / f"a{suffix}", x)
    assert ms.read_fields(path).tolist() == x.tolist()


def sky(path, values):
    header = fits.Header({"OBJECT": "l000", "BUNIT": "Jy/beam", "DATAMAX": 1.0, "CTYPE1": "GLON-TAN"})
    header.update(CTYPE2="GLAT-TAN", CRVAL1=12.5, CRVAL2=-3.0, CRPIX1=4.0, CRPIX2=3.5, CD1_1=-0.002, CD2_2=0.002)
    if values.ndim == 3:
        header.update(CTYPE3="FREQ", CRVAL3=1e9, CRPIX3=1.0, CD3_3=1e6)
    header.add_history("made by hand")
    fits.writeto(path, values, header, checksum=True)
    return path


def test_fits_keeps_the_header_and_the_mask_and_drops_what_no_longer_holds(tmp_path):
    like = sky(tmp_path / "in.fits", np.where(HOLES, np.nan, X))
    ms.write_fields(tmp_path / "same.fits", 2 * X, like, seed=2**70)
    header = fits.getheader(tmp_path / "same.fits")
    assert WCS(header).wcs.compare(WCS(fits.getheader(like)).wcs)
    assert (header["OBJECT"], header["BUNIT"], list(header["HISTORY"])) == ("l000", "Jy/beam", ["made by hand"])
    assert (header["MSVERS"], int(header["MSSEED"])) == (version("multiscale-gibbs"), 2**70)
    assert not {"DATAMAX", "CHECKSUM", "DATASUM"} & set(header)
    ms.write_fields(tmp_path / "more.fits", np.ones((5, 6, 8)), like)
    with fits.open(tmp_path / "more.fits") as units:
        units.verify("exception")
        assert "CTYPE3" not in units[0].header
        assert WCS(units[0].header).celestial.wcs.compare(WCS(header).celestial.wcs)
    assert (ms.read_fields(tmp_path / "more.fits").mask == HOLES).all()
    ms.write_fields(tmp_path / "filled.fits", X, like, keep_mask=False)
    assert np.array_equal(ms.read_fields(tmp_path / "filled.fits"), X)
    with pytest.raises(ValueError, match="its grid is not theirs"):
        ms.write_fields(tmp_path / "other.fits", X[:, :4], like)


@pytest.mark.parametrize("suffix", [".nc", ".h5", ".tif"])
def test_a_fits_header_survives_another_format(suffix, tmp_path):
    like = sky(tmp_path / "in.fits", X[0])
    ms.write_fields(tmp_path / f"a{suffix}", X[0], like)
    ms.write_fields(tmp_path / "back.fits", X[0], tmp_path / f"a{suffix}")
    assert WCS(header := fits.getheader(tmp_path / "back.fits")).wcs.compare(WCS(fits.getheader(like)).wcs)
    assert header["BUNIT"] == "Jy/beam"


def climate():
    coordinates = {
        "time": np.array(["2020-01-01", "2020-01-02", "2020-01-04"], "M8[ns]"),
        "member": ("time", ["a", "bb", "c"]),
        "y": ("y", np.arange(6.0), {"units": "km", "bounds": "y_bounds"}),
        "lat": (("y", "x"), X[1]),
        "height": 2,
    }
    attributes = {"units": "K", "grid_mapping": "crs"}
    air = xr.DataArray(np.where(HOLES, np.nan, X), coordinates, ("time", "y", "x"), attrs=attributes)
    bounds = ("y", "side"), np.arange(6.0)[:, None] + [-0.5, 0.5]
    return xr.Dataset({"air": air, "y_bounds": bounds, "crs": ((), 0, {"name": "polar"})}, attrs={"title": "a test"})


@pytest.mark.parametrize("suffix", [".nc", ".h5"])
def test_coordinates_are_kept_and_packing_is_not(suffix, tmp_path):
    packing = {"air": {"dtype": "i2", "scale_factor": 0.1, "_FillValue": -1}}
    climate().to_netcdf(like := tmp_path / f"in{suffix}", encoding=packing, engine="netcdf4")
    ms.write_fields(tmp_path / f"same{suffix}", X, like, seed=3)
    written = xr.load_dataset(tmp_path / f"same{suffix}", engine="netcdf4")
    assert written.air.attrs.pop("multiscale_seed") == "3"
    assert written.air.attrs.pop("multiscale_version") == version("multiscale-gibbs")
    xr.testing.assert_identical(written, climate())
    ms.write_fields(tmp_path / f"more{suffix}", np.ones((5, 6, 8)), like)
    more = xr.load_dataset(tmp_path / f"more{suffix}", engine="netcdf4")
    assert (more.air.dims, set(more.coords)) == (("field", "y", "x"), {"y", "lat", "height"})
    assert ms.read_fields(tmp_path / f"more{suffix}").shape == (5, 6, 8)


def test_a_dataarray_and_a_quantity_describe_themselves(tmp_path):
    air = climate().air.drop_attrs().assign_attrs(units="K")
    ms.write_fields(tmp_path / "a.nc", air)
    xr.testing.assert_equal(xr.load_dataarray(tmp_path / "a.nc"), air)
    ms.write_fields(tmp_path / "a.fits", X * u.mJy, sky(tmp_path / "in.fits", X))
    assert fits.getheader(tmp_path / "a.fits")["BUNIT"] == "mJy"
    with pytest.warns(UserWarning, match="cannot hold its coordinates"):
        ms.write_fields(tmp_path / "b.fits", air)


def test_hdf5_keeps_its_path_and_the_attributes_of_its_groups(tmp_path):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file["image/data"] = X
        file.create_group("place").attrs["projection"] = np.bytes_(b"stereographic")
    ms.write_fields(tmp_path / "a.h5", X, tmp_path / "in.h5")
    with h5py.File(tmp_path / "a.h5") as file:
        assert np.array_equal(file["image/data"], X)
        assert file["place"].attrs["projection"] == "stereographic"


def test_tiff_keeps_its_place_on_earth_and_its_pixel_size(tmp_path):
    geo = [(33550, "d", 3, (30.0, 30.0, 0.0)), (33922, "d", 6, (0, 0, 0, 5e5, 4e6, 0)), (34737, "s", 0, "UTM|")]
    tifffile.imwrite(tmp_path / "geo.tif", X[0], extratags=geo)
    ms.write_fields(tmp_path / "a.tif", X, tmp_path / "geo.tif")
    with tifffile.TiffFile(tmp_path / "a.tif") as file:
        assert [file.pages.first.tags.valueof(tag[0]) for tag in geo] == [tag[3] for tag in geo]
    tifffile.imwrite(tmp_path / "cell.tif", np.float32(X[0]), imagej=True, resolution=(5, 5), metadata={"unit": "um"})
    ms.write_fields(tmp_path / "b.tif", X[0], tmp_path / "cell.tif")
    with tifffile.TiffFile(tmp_path / "b.tif") as file:
        assert file.pages.first.get_resolution(tifffile.RESUNIT.MICROMETER) == pytest.approx((5, 5))
    steps = {"axes": "ZYX", "PhysicalSizeX": 0.2, "PhysicalSizeY": 0.2, "PhysicalSizeZ": 0.7}
    tifffile.imwrite(tmp_path / "cell.ome.tif", X, photometric="minisblack", metadata=steps)
    ms.write_fields(tmp_path / "c.tif", X, tmp_path / "cell.ome.tif")
    with tifffile.TiffFile(tmp_path / "c.tif") as file:
        assert file.pages.first.get_resolution(tifffile.RESUNIT.MICROMETER) == pytest.approx((5, 5))
        assert file.shaped_metadata[0]["attributes"]["PhysicalSizeZ"] == "0.7"


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_any_text_stays_text(suffix, tmp_path):
    attributes = {"note": HOSTILE, "units": HOSTILE, "flag": True, "nothing": None, "more": {"a": [1, "b"]}}
    ms.write_fields(path := tmp_path / f"a{suffix}", xr.DataArray(X, attrs=attributes), history=HOSTILE)
    with warnings.catch_warnings(action="error"):
        assert np.array_equal(ms.read_fields(path), X)
    if suffix == ".fits":
        assert fits.getheader(path)["BUNIT"].startswith("u\\x27 / \\nEND")
        assert "".join(fits.getheader(path)["HISTORY"]).startswith("\\xb5\\x27 / \\nEND")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_failed_write_leaves_the_old_file_and_nothing_else(suffix, tmp_path):
    ms.write_fields(path := tmp_path / f"a{suffix}", X)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        ms.write_fields(path, 2 * X)
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**21, limits[1]))  # To a writer, this is a full disk.
    try:
        with pytest.raises(OSError):
            ms.write_fields(path, np.random.default_rng(0).random((8, 256, 256)), overwrite=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert list(tmp_path.iterdir()) == [path]
    assert np.array_equal(ms.read_fields(path), X)


def test_what_cannot_be_written_is_refused(tmp_path):
    for name in ("a.png", "a.fits.fz", "a"):
        with pytest.raises(ValueError, match="the formats are"):
            ms.write_fields(tmp_path / name, X)
    with pytest.raises(FileNotFoundError, match="create the folder"):
        ms.write_fields(tmp_path / "absent" / "a.npy", X)
    with pytest.raises(TypeError, match="real numbers"):
        ms.write_fields(tmp_path / "a.npy", X + 1j)
    assert not list(tmp_path.iterdir())


def test_a_dataarray_is_never_written_under_other_coordinates(tmp_path):
    air = climate().air.assign_attrs({"CLASS": "IMAGE", "a/b": 1})
    ms.write_fields(like := tmp_path / "in.nc", air)
    for other in (air.sortby("y", ascending=False), air.rename(x="y", y="x").drop_vars(["x", "lat"])):
        with pytest.raises(ValueError, match=r"other coordinates|transpose it"):
            ms.write_fields(tmp_path / "a.nc", other, like)
    ms.write_fields(tmp_path / "a.nc", air[1:], like)
    xr.testing.assert_equal(xr.load_dataarray(tmp_path / "a.nc"), air[1:])


def test_files_that_are_split_in_time_keep_their_times(tmp_path):
    for day in range(3):
        xr.DataArray(X[day : day + 1], {"time": [day]}, ("time", "y", "x")).to_netcdf(tmp_path / f"day{day}.nc")
    ms.write_fields(tmp_path / "all.nc", X[:, None], tmp_path / "day*.nc")
    assert xr.load_dataarray(tmp_path / "all.nc").time_of_each.values.tolist() == [[0], [1], [2]]
