"""Files in each format, and what the code that wrote them computed from them. Neither may ever be regenerated."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import xarray

import multiscale as ms
import samplers
from multiscale.denoisers import Condition, NeuralDenoiser

FOLDER = Path(__file__).parent
FIELDS = np.random.default_rng(0).uniform(0.5, 1.5, (2, 2, 16, 16)).astype(np.float32)


@pytest.mark.parametrize(
    ("name", "energies", "coupling"),
    [
        ("local", [-219.06457, -226.16859], (0.6936265540, 0.0434498792)),
        ("scattering", [1503.0781, 1117.1588], (3.1654693459, 0.1829968380)),
        ("channels", [591.86410, 535.69504], None),
    ],
)
def test_a_gibbs_model_gives_the_same_energies(name, energies, coupling):
    model = ms.load(FOLDER / f"{name}.safetensors")
    assert np.allclose(model.energy(FIELDS[:, 0] if coupling else FIELDS), energies, rtol=1e-3)
    assert coupling is None or np.allclose(model.scales[0].coupling(0, 1), coupling)
    assert np.isfinite(model.sample(1, seed=0)).all()


def test_a_neural_model_gives_the_same_score():
    model, x = ms.load(FOLDER / "neural.safetensors"), torch.from_numpy(FIELDS)
    scale = model.scales[0]
    denoised = scale.network(x[:, [0, 1, 0]], 0.5, Condition(scale.linear.read(x[:, 0], True)[1], (0, 8), True))
    assert np.allclose([denoised.square().mean(), scale.linear.spread.sum()], [0.6577138, 1.0551317], rtol=1e-4)
    assert np.isfinite(model.sample(1, seed=0)).all()


@pytest.mark.parametrize(
    ("name", "terms", "power"),
    [
        ("local", "local", 0.846228),
        ("scattering", "scattering", 1.47414),
        ("channels", "scattering", 1.67505),
        ("neural", "neural", 1.16398),
    ],
)
def test_a_model_draws_the_same_fields_before_and_after_it_is_saved_again(name, terms, power, tmp_path):
    model = ms.load(FOLDER / f"{name}.safetensors")
    model.save(tmp_path / "model")
    again, fields = ms.load(tmp_path / "model"), model.sample(3, seed=0)
    assert model.terms == terms
    assert np.square(fields).mean() == pytest.approx(power, rel=2e-3)
    assert np.array_equal(again.sample(3, seed=0), fields)
    assert repr(again) == repr(model)


@pytest.mark.parametrize("folder", [FOLDER, FOLDER / "format2"], ids=["format 1", "format 2"])
def test_an_interrupted_fit_goes_on_from_its_checkpoint(folder, tmp_path):
    white = np.random.default_rng(0).standard_normal((10, 256)).astype(np.float32)
    path = shutil.copy(folder / "checkpoint.safetensors", tmp_path)
    model = ms.fit(white + np.roll(white, 1, 1) / 2, ndim=1, terms="scattering", periodic=True, checkpoint=path)
    assert np.allclose(model.scales[0].coupling(1), (0.9711587600, 0.1916912008))
    assert [resolution.steps for resolution in model.engine.resolutions] == [4, 5]
    assert model.converged


@pytest.mark.parametrize("name", ["local", "scattering", "neural"])
def test_a_model_in_format_2_is_the_one_that_it_was_saved_from(name):
    first, second = (ms.load(folder / f"{name}.safetensors") for folder in (FOLDER, FOLDER / "format2"))
    assert repr(second) == repr(first)
    assert np.array_equal(second.sample(1, seed=0), first.sample(1, seed=0))


@pytest.mark.parametrize(
    ("name", "energies", "power"),
    [("learned", [145.51458, 139.46510], 1.20970), ("diffusion", [315.67464, 227.42585], 1.79311)],
)
def test_a_network_model_gives_the_same_energies_and_fields(name, energies, power):
    model = ms.load(FOLDER / f"format2/{name}.safetensors")
    assert np.allclose(model.energy(FIELDS[:, 0]), energies, rtol=1e-3)
    assert np.square(model.sample(3, seed=0)).mean() == pytest.approx(power, rel=0.02)
    assert "differ from the data" in model.verdict


@pytest.mark.parametrize(("terms", "energy", "mean"), [("learned", 122.4512, 0.4775), ("neural", -81.5377, 0.4744)])
def test_a_conditioned_model_of_ranks_and_labels_gives_the_same_energy_and_fields(terms, energy, mean):
    model = ms.load(FOLDER / f"format2/conditioned_{terms}.safetensors")
    known = {"parameters": 0.3, "given": np.linspace(-1, 1, 64)}
    field = np.stack([np.linspace(0.1, 0.9, 64), np.arange(64) // 8 % 3])
    assert model.energy(field, **known) == pytest.approx(energy, rel=1e-3)
    assert model.sample(50, seed=0, **known)[:, 0].mean() == pytest.approx(mean, abs=0.005)


def test_a_denoiser_gives_the_same_estimate():
    assert NeuralDenoiser.load(FOLDER / "denoiser.safetensors")(FIELDS, 0.3).std() == pytest.approx(0.1991776, rel=1e-4)


def test_chains_hold_their_draws_and_go_on():
    chains = samplers.load(FOLDER / "chains.safetensors")
    assert chains.draws.sum() == pytest.approx(1.97258579)
    assert samplers.resume(lambda x: (x**4).sum(1), chains, 5).draws.shape == (2, 5, 3)


def test_chains_of_format_2_hold_their_names_supports_and_walls():
    def energy(variables):
        level = variables["level"]
        return variables["rate"].sum(1) + torch.where(level > 1, level, torch.inf)

    chains = samplers.load(FOLDER / "format2" / "chains.safetensors")
    assert chains.draws["rate"].sum() == pytest.approx(43.07264574)
    more = samplers.resume(energy, chains, 20).draws
    assert more["rate"].shape == (2, 20, 2)
    assert more["rate"].min() > 0
    assert more["level"].min() > 1


def test_a_model_that_the_command_fitted_keeps_its_unit_header_and_coordinates(tmp_path):
    model = ms.load(FOLDER / "format2" / "framed.safetensors")
    ms.write_fields(tmp_path / "a.nc", model.sample(2, seed=0), like=model)
    written = xarray.load_dataarray(tmp_path / "a.nc")
    assert (model.unit, written.name, written.dims) == ("K", "air", ("field", "y", "x"))
    assert written.y.values.tolist() == list(range(0, 32, 2))
    assert written.row.values[-1] == "15"
    assert written.fits_header.startswith("OBJECT  = 'a test")
