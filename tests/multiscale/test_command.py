import re
import shlex
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import tifffile
import xarray as xr
from astropy.io import fits
from astropy.wcs import WCS

import multiscale as ms
from multiscale.command import actions, arguments, main

X = 280 + 5 * ms.fields.gaussian(12, 32, seed=0)
HOLES = np.zeros((32, 32), bool)
HOLES[10:14, 20:24] = True
SKY = fits.Header({"BUNIT": "K", "CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CRVAL1": 5.0, "CDELT1": -0.1})
QUICKLY = "--terms local --method score --seed 0"


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    fits.writeto(folder / "maps.fits", X, SKY + [("CTYPE3", "TIME")])  # noqa: RUF005
    fits.writeto(folder / "holed.fits", np.where(HOLES, np.nan, X[0]), SKY)
    main(["fit", str(folder / "maps.fits"), *QUICKLY.split(), "-o", str(folder / "model.safetensors")])
    return folder


@pytest.fixture
def run(inputs, tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder that has the inputs, and gives what it prints."""
    for path in inputs.iterdir():
        (tmp_path / path.name).write_bytes(path.read_bytes())
    monkeypatch.chdir(tmp_path)

    def run(line):
        main(shlex.split(line))
        return capsys.readouterr().out

    return run


def same_sky(path):
    return WCS(fits.getheader(path)).celestial.wcs.compare(WCS(SKY).wcs)


def test_samples_have_the_header_of_the_data_and_a_seed_that_repeats_them(run):
    run("sample model.safetensors -n 12 -o mocks.fits")
    header = fits.getheader("mocks.fits")
    assert same_sky("mocks.fits")
    assert header["BUNIT"] == "K"
    assert "CTYPE3" not in header
    assert np.array_equal(
        fits.getdata("mocks.fits"), ms.load("model.safetensors").sample(12, seed=int(header["MSSEED"]))
    )
    assert "statistic" in run("compare mocks.fits maps.fits -o report.png")
    assert Path("report.png").read_bytes().startswith(b"\x89PNG")


def test_samples_take_another_grid(run):
    run("sample model.safetensors -n 2 --like holed.fits -o masked.fits")
    assert (ms.read_fields("masked.fits").mask == HOLES).all()
    run("sample model.safetensors --shape 40 48 -o wide.fits")
    assert fits.getdata("wide.fits").shape == (1, 40, 48)
    assert "CTYPE1" not in fits.getheader("wide.fits")


def test_coordinates_go_through_a_model(run):
    coordinates = {"t": np.arange(12), "y": np.arange(32.0), "row": ("y", list(map(str, range(32)))), "height": 2}
    air = xr.DataArray(X, coordinates, ("t", "y", "x"), attrs={"units": "K"})
    xr.Dataset({"air": air, "other": -air}, attrs={"title": "a test"}).to_netcdf("air.nc")
    assert "dimensions t, y, x" in run("info air.nc")
    run(f"fit air.nc --key air {QUICKLY} -o air.safetensors")
    air[0].T.to_netcdf("sigma.nc")
    with pytest.raises(SystemExit):
        run("denoise air.nc --key air --sigma sigma.nc -o clean.nc")
    assert "in K" in run("info air.safetensors")
    run("sample air.safetensors -n 12 -o mocks.nc")
    mocks = xr.load_dataset("mocks.nc")
    assert (mocks.air.dims, mocks.air.units, mocks.title) == (("sample", "y", "x"), "K", "a test")
    xr.testing.assert_identical(mocks.air.coords.to_dataset(), air.drop_vars("t").coords.to_dataset())


def test_ten_times_the_samples_take_no_more_memory(run, monkeypatch):
    monkeypatch.setattr(actions, "_BATCH_VALUES", 100 * 32**2)
    peaks = []
    for count in (2, 200, 2000):
        tracemalloc.start()
        run(f"sample model.safetensors -n {count} -o {count}.h5")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.3 * peaks[1]
    assert len(np.unique(ms.read_fields("2000.h5")[:, 0, 0])) == 2000


def test_denoise_converts_sigma_and_keeps_the_mask_and_the_colours(run):
    run("denoise holed.fits --sigma '500 mK' -o clean.fits")
    assert same_sky("clean.fits")
    assert ms.read_fields("clean.fits").tolist() == ms.denoise(ms.read_fields("holed.fits"), 0.5).tolist()
    tifffile.imwrite("photo.tif", photo := np.uint8(np.moveaxis(X[:3], 0, -1) - 150))
    run("denoise photo.tif --sigma 2 -o clean.tif")
    assert np.array_equal(ms.read_fields("clean.tif"), ms.denoise(photo, 2, channel_axis=-1))


def test_inpaint_fills_the_holes_alone(run):
    run("inpaint model.safetensors holed.fits -o filled.fits")
    filled = fits.getdata("filled.fits")
    assert same_sky("filled.fits")
    assert np.array_equal(filled[~HOLES], X[0][~HOLES])
    assert np.abs(filled - X[0]).max() < 20
    np.save("mask.npy", HOLES.T)
    run("inpaint model.safetensors holed.fits --mask mask.npy -n 2 -o draws.fits")
    assert np.array_equal(np.diff(fits.getdata("draws.fits"), axis=0)[0] != 0, HOLES | HOLES.T)


MISTAKES = {
    "fit absent.fits -o new.safetensors": "no file of fields",
    "fit maps.fits -o model.safetensors": "pass --overwrite",
    "fit maps.fits -o new.fits": "a model is no .fits file",
    "fit maps.fits -o absent/new.safetensors": "create the folder",
    "fit maps.fits --key flux -o new.safetensors": "as --key",
    "fit maps.fits --device nothing -o new.safetensors": "cannot use the device",
    "fit maps.fits": "--output",
    "sample maps.fits -o new.fits": "is not a model file",
    "sample absent.safetensors -o new.fits": "absent.safetensors",
    "sample model.safetensors -n 0 -o new.fits": "1 or more",
    "sample model.safetensors -n 1000000000000 -o new.fits": "its disk has",
    "sample model.safetensors -o new.jpg": "the formats are",
    "sample model.safetensors --parameters 1 -o new.nc": "fitted without parameters",
    "denoise holed.fits -o holed.fits --overwrite": "also an input",
    "denoise . -o holed.fits --overwrite": "also an input",
    "denoise holed.fits --sigma '1 Jy' -o new.fits": "no known factor",
    "denoise holed.fits --sigma maps.fits --sigma-key ERR -o new.fits": "as --sigma-key",
    "denoise holed.fits --method magic -o new.fits": "method must be",
    "inpaint model.safetensors maps.fits -o new.fits": "no pixel is hidden",
    "info absent.nc": "no file",
}


def folder_contents():
    return {path: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize("line", MISTAKES)
def test_a_mistake_takes_one_line_and_changes_no_file(line, run, capsys):
    before = folder_contents()
    with pytest.raises(SystemExit) as stop:
        run(line)
    assert stop.value.code in (1, 2)
    assert re.fullmatch(f"multiscale: error: .*{re.escape(MISTAKES[line])}.*\n", capsys.readouterr().err)
    assert folder_contents() == before


@pytest.mark.parametrize("name", ["holed.fits", "new.nc", "new.h5", "new.tif", "new.npy"])
def test_an_interruption_changes_no_file(name, run, monkeypatch):
    sample, calls, before = ms.Model.sample, [], folder_contents()

    def interrupted(*values, **options):
        calls.append(1)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return sample(*values, **options)

    monkeypatch.setattr(actions, "_BATCH_VALUES", 1)
    monkeypatch.setattr(ms.Model, "sample", interrupted)
    with pytest.raises(SystemExit, match="130"):
        run(f"sample model.safetensors -n 3 --overwrite -o {name}")
    assert folder_contents() == before


def test_a_missing_library_is_named(run, monkeypatch, capsys):
    monkeypatch.delitem(sys.modules, "multiscale.data.formats.netcdf", raising=False)
    monkeypatch.setitem(sys.modules, "netCDF4", None)
    with pytest.raises(SystemExit):
        run("sample model.safetensors -o mocks.nc")
    assert "needs netCDF4" in capsys.readouterr().err


def test_help_has_examples_that_parse_and_imports_nothing_slow():
    call = [sys.executable, "-X", "importtime", "-m", "multiscale", "sample", "--help"]
    result = subprocess.run(call, capture_output=True, text=True, check=True)
    assert "multiscale sample model.safetensors -n 16" in result.stdout
    assert not re.search(r"\b(torch|numpy|astropy)\b", result.stderr)
    for action, examples in arguments._EXAMPLES.items():
        assert {arguments.parser().parse_args(shlex.split(line)[1:]).action for line in examples} == {action}
