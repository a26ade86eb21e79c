import resource

import astropy.io.fits as fits
import h5py
import netCDF4
import numpy as np
import PIL.Image
import pytest
import scipy.io
import tifffile

import multiscale as ms

STACK = np.random.default_rng(0).integers(1, 60_000, (3, 5, 7)).astype(np.uint16)


def write_hdf5(path, x, name="deep/maps", **attributes):
    with h5py.File(path, "w", userblock_size=512) as file:
        file[name] = x
        file[name].attrs.update(attributes)


def write_matlab73(path, x):
    write_hdf5(path, x.T, "maps")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def write_netcdf(path, x, version="NETCDF4", **attributes):
    with netCDF4.Dataset(path, "w", format=version) as file:
        for name, side in zip("tyx", x.shape, strict=True):
            file.createDimension(name, side)
            file.createVariable(name, "f4", (name,))[:] = np.arange(side)
        variable = file.createVariable("maps", "i4", tuple("tyx"), fill_value=-1)
        variable[:] = x
        variable.setncatts(attributes)


def write_pages(path, x):
    for page in x:
        tifffile.imwrite(path, page, append=True)


WRITERS = {
    "a.npy": np.save,
    "a.npz": np.savez_compressed,
    "a.mat": lambda path, x: scipy.io.savemat(path, {"maps": x, "note": "text"}),
    "v73.mat": lambda path, x: write_matlab73(path, np.moveaxis(x, 0, -1)),
    "a.fits.fz": lambda path, x: fits.HDUList([fits.PrimaryHDU(), fits.CompImageHDU(x)]).writeto(path),
    "lzw.tif": lambda path, x: tifffile.imwrite(path, x, photometric="minisblack", compression="lzw"),
    "a.FITS": fits.writeto,
    "a.fits.gz": lambda path, x: fits.HDUList([fits.PrimaryHDU(), fits.ImageHDU(x)]).writeto(path),
    "a.h5": write_hdf5,
    "a.nc": write_netcdf,
    "v3.nc": lambda path, x: write_netcdf(path, x, "NETCDF3_CLASSIC"),
    "a.tif": lambda path, x: tifffile.imwrite(path, x, photometric="minisblack"),
    "pages [1].tiff": write_pages,
}


@pytest.mark.filterwarnings("ignore:.*either end may count")
@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_array_or_names_its_damage(name, tmp_path):
    WRITERS[name](path := tmp_path / name, STACK)
    fields = ms.read_fields(path)
    assert np.array_equal(fields, STACK)
    assert not np.ma.isMaskedArray(fields)
    assert np.array_equal(ms.read_fields(path, missing=STACK[1, 2, 3]).mask, STACK[1, 2, 3] == STACK)
    (broken := tmp_path / f"broken {name}").write_bytes(b"not fields at all" * 20)
    with pytest.raises(ValueError, match=r"cannot read .*broken"):
        ms.read_fields(broken)


def test_a_folder_or_pattern_is_stacked_in_natural_order_at_full_depth(tmp_path):
    for number, page in zip((1, 2, 10), STACK, strict=True):
        PIL.Image.fromarray(page).save(tmp_path / f"map{number}.png")
    for stray in ("README.txt", "._map1.png"):
        (tmp_path / stray).write_text("not a field")
    for path in (tmp_path, str(tmp_path / "map*")):
        assert np.array_equal(ms.read_fields(path), STACK)
    PIL.Image.fromarray(STACK[0, 1:]).save(tmp_path / "map11.png")
    with pytest.raises(ValueError, match=r"map11\.png has shape"):
        ms.read_fields(tmp_path)


@pytest.mark.parametrize("mode", ["L", "P", "LA", "RGB", "RGBA"])
def test_a_grey_image_is_the_same_however_it_was_saved(mode, tmp_path):
    PIL.Image.fromarray(grey := STACK[0].astype(np.uint8)).convert(mode).save(tmp_path / "a.png")
    assert np.array_equal(ms.read_fields(tmp_path / "a.png"), grey)


def test_gaps_become_a_mask_and_packed_values_are_unpacked(tmp_path):
    hidden = STACK > 50_000
    filled = np.where(hidden, -1, STACK.astype(np.int32))
    np.save(tmp_path / "a.npy", np.where(hidden, np.nan, 0.5 * STACK + 3))
    write_netcdf(tmp_path / "a.nc", filled, scale_factor=0.5, add_offset=3.0)
    write_hdf5(tmp_path / "a.h5", filled, _FillValue=-1, scale_factor=0.5, add_offset=3.0)
    (unit := fits.PrimaryHDU(filled)).header.update(BLANK=-1, BSCALE=0.5, BZERO=3)
    unit.writeto(tmp_path / "a.fits")
    for fields in map(ms.read_fields, tmp_path.iterdir()):
        assert np.array_equal(fields.mask, hidden)
        assert np.allclose(fields.compressed(), 0.5 * STACK[~hidden] + 3)


def test_several_arrays_need_a_key(tmp_path):
    np.savez(tmp_path / "a.npz", u=STACK, v=STACK + 1)
    fits.HDUList([fits.PrimaryHDU(STACK), fits.ImageHDU(STACK + 1, name="v")]).writeto(tmp_path / "a.fits")
    for path, key in ((tmp_path / "a.npz", "v"), (tmp_path / "a.fits", "v"), (tmp_path / "a.fits", 1)):
        assert np.array_equal(ms.read_fields(path, key), STACK + 1)
        for wrong in (None, "w"):
            with pytest.raises(ValueError, match=r"(?i)'v': pass one of them as key"):
                ms.read_fields(path, wrong)


def test_pickles_text_and_absurd_sizes_are_refused(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{}]))
    np.savez(tmp_path / "a.npz", np.array([{}]))
    (tmp_path / "a.csv").write_text("1,2")
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match="cannot read"):
            ms.read_fields(path)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("maps", (10**6,) * 3, "f4", chunks=(1, 8, 8))
    with pytest.raises(MemoryError, match="GiB"):
        ms.read_fields(tmp_path / "a.h5")
    with pytest.raises(FileNotFoundError):
        ms.read_fields(tmp_path / "absent.npy")


def test_more_files_than_may_be_open_at_once_are_read(tmp_path):
    for number in range(300):
        np.save(tmp_path / f"{number}.npy", np.full((2, 2), number))
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, hard))
    try:
        assert np.array_equal(ms.read_fields(tmp_path)[:, 0, 0], np.arange(300))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def test_files_in_different_units_are_not_stacked(tmp_path):
    for name in ("K", "mK"):
        fits.writeto(tmp_path / f"{name}.fits", STACK[0], fits.Header({"BUNIT": name}))
    with pytest.raises(ValueError, match="differ in unit"):
        ms.read_fields(tmp_path)


@pytest.mark.parametrize("save", [lambda path, x: scipy.io.savemat(path, {"maps": x}), write_matlab73])
def test_a_matlab_stack_has_its_count_first(save, tmp_path):
    random = np.random.default_rng(0)
    for count in (3, 20):
        save(tmp_path / "a.mat", pages := random.random((8, 8, count)))
        assert np.array_equal(ms.read_fields(tmp_path / "a.mat"), np.moveaxis(pages, -1, 0))
    save(tmp_path / "a.mat", from_python := random.random((20, 8, 8)))
    assert np.array_equal(ms.read_fields(tmp_path / "a.mat"), from_python)
    save(tmp_path / "a.mat", random.random((8, 10, 30)))
    with pytest.warns(UserWarning, match=r"either end may count the fields, and is read as \(30, 8, 10\)"):
        ms.read_fields(tmp_path / "a.mat")


GREY = np.random.default_rng(1).integers(1, 255, (6, 7)).astype(np.uint8)
COLOUR = np.stack([GREY, GREY // 2, GREY // 3], -1)
HOLES = GREY > 200
OPACITY = np.where(HOLES, 0, 255).astype(np.uint8)
GDAL = '<GDALMetadata><Item name="SCALE" sample="0" role="scale">0.5</Item><Item name="OFFSET" sample="0" role="offset">3</Item></GDALMetadata>'  # noqa: E501
TIFFS = {
    "palette": (255 - GREY, {"colormap": np.tile(257 * np.arange(255, -1, -1, np.uint16), (3, 1))}, GREY, False),
    "white is zero": (255 - GREY, {"photometric": "miniswhite"}, GREY, False),
    "grey with alpha": (np.stack([GREY, OPACITY], -1), {"extrasamples": ["unassalpha"]}, GREY, HOLES),
    "colour with alpha": (np.dstack([COLOUR, OPACITY]), {"photometric": "rgb"}, COLOUR, HOLES[..., None]),
    "planar colour": (COLOUR.transpose(2, 0, 1), {"photometric": "rgb", "planarconfig": "separate"}, COLOUR, False),
    "ImageJ channels": (COLOUR.transpose(2, 0, 1), {"imagej": True, "metadata": {"axes": "CYX"}}, COLOUR, False),
    "ImageJ frames": (STACK, {"imagej": True, "metadata": {"axes": "TYX"}}, STACK, False),
    "three maps of floats": (STACK / 2, {"photometric": "rgb", "planarconfig": "separate"}, STACK / 2, False),
    "three maps of 16 bits": (STACK, {"photometric": "rgb", "planarconfig": "separate"}, STACK, False),
    "a mask": (HOLES, {}, HOLES, False),
    "GDAL": (GREY * ~HOLES, {"extratags": [(42112, "s", 0, GDAL), (42113, "s", 0, "0")]}, GREY / 2 + 3, HOLES),
    "no-data out of range": (GREY, {"extratags": [(42113, "s", 0, str(int(GREY[0, 0]) - 256))]}, GREY, False),
}


@pytest.mark.parametrize("case", TIFFS)
def test_a_tiff_is_read_as_its_tags_say(case, tmp_path):
    stored, options, expected, hidden = TIFFS[case]
    tifffile.imwrite(tmp_path / "a.tif", stored, **options)
    fields = ms.read_fields(tmp_path / "a.tif")
    assert fields.shape == expected.shape
    assert np.array_equal(np.ma.getmaskarray(fields), np.broadcast_to(hidden, expected.shape))
    assert np.ma.allequal(fields, expected)


def test_a_transparent_grey_is_masked(tmp_path):
    PIL.Image.fromarray(GREY * ~HOLES).save(tmp_path / "a.png", transparency=0)
    assert np.array_equal(ms.read_fields(tmp_path / "a.png").mask, HOLES)


@pytest.mark.parametrize("kind", [fits.ImageHDU, fits.CompImageHDU])
@pytest.mark.parametrize("dtype", ["u1", "i2", "i4"])
def test_a_fits_blank_of_zero_is_masked(dtype, kind, tmp_path):
    (unit := kind((GREY * ~HOLES).astype(dtype))).header["BLANK"] = 0
    fits.HDUList([fits.PrimaryHDU(), unit]).writeto(tmp_path / "a.fits")
    fields = ms.read_fields(tmp_path / "a.fits")
    assert np.array_equal(fields.mask, HOLES)
    assert np.array_equal(fields.compressed(), GREY[~HOLES])


def test_a_fits_table_is_named(tmp_path):
    fits.BinTableHDU.from_columns([fits.Column("flux", "E", array=[1.0, 2.0])]).writeto(tmp_path / "a.fits")
    with pytest.raises(ValueError, match="holds a table"):
        ms.read_fields(tmp_path / "a.fits")


def test_hdf5_is_read_by_the_rules_of_netcdf(tmp_path):
    write_hdf5(tmp_path / "other.h5", GREY)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("unfinished", (2, 3), "f4", fillvalue=-99)[0] = 1
        file["unsigned"], file["bytes"], file["radar"] = GREY.view(np.int8), [np.uint8(241)], np.uint16([3, 65535])
        file["unsigned"].attrs["_Unsigned"], file["bytes"].attrs["missing_value"] = "true", -9999
        file["soft"], file["external"] = h5py.SoftLink("/unsigned"), h5py.ExternalLink("other.h5", "/deep")
        file["circle"], file["broken"] = h5py.SoftLink("/"), h5py.SoftLink("/nowhere")
    assert ms.read_fields(tmp_path / "a.h5", "unfinished").tolist() == [[1] * 3, [None] * 3]
    assert ms.read_fields(tmp_path / "a.h5", "bytes").tolist() == [241]
    with pytest.warns(UserWarning, match="1 values are 65535, and are masked"):
        assert ms.read_fields(tmp_path / "a.h5", "radar").tolist() == [3, None]
    for key in ("unsigned", "soft", "external/maps"):
        assert np.array_equal(ms.read_fields(tmp_path / "a.h5", key), GREY)
