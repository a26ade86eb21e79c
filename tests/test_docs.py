import inspect
import re
import shlex
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
import scipy
import tifffile
import torch
from astropy.io import fits

import estimators
import multiscale
import samplers
from multiscale.command import main
from tests.multiscale.small import fit_with_a_brief_check

ROOT = Path(__file__).parents[1]
X = np.exp(multiscale.fields.gaussian(12, 32, seed=0))
# For each page: a name that its last example sets, and whatever its examples take as given.
PAGES = {
    "denoising": ("network", {"fields": X}),
    "noise": ("estimate", {}),
    "diffusion": (
        "flow",
        {
            "image": 50 * X[0],
            "holes": np.eye(32, dtype=bool),
            "data": X[0, :, :2],
            "x": X[1, :, :2],
            "start": X[2, :4, :2],
            "energy": lambda x: (x**2).sum(1),
        },
    ),
    "check": ("report", {}),
    "conditioning": (
        "observe",
        {"theta": np.linspace(0.6, 0.7, 21), "gas": X, "dark_matter": np.log(X), "counts": X[0].round()},
    ),
    "neural": ("value", {}),
    "learned": ("weighted", {}),
    "samplers": ("named", {}),
    "estimators": ("fit", {"spins": multiscale.fields.ising(500, 4, 4.0, seed=0).reshape(500, -1)}),
}


@pytest.fixture
def briefly(monkeypatch, small_networks):
    """Training and chains that an example leaves to their defaults, or makes long, take a few steps."""
    fit, train, flow = multiscale.fit, multiscale.train_denoiser, estimators.fit_flow
    sample = samplers.sample

    def sample_briefly(energy, start, **options):
        return sample(energy, start, **{"draws": 40, "warmup": 160} | options)

    def fit_briefly(x, **options):
        if options.keys() & {"parameters", "given"}:
            return fit_with_a_brief_check(x, **options | {"terms": "learned", "steps": 5})
        return fit(x, **options)

    monkeypatch.setattr(multiscale, "fit", fit_briefly)
    monkeypatch.setattr(multiscale, "train_denoiser", lambda x, **options: train(x, **options | {"steps": 2}))
    monkeypatch.setattr("multiscale.denoisers.posterior._SWEEPS", 1)
    monkeypatch.setattr(estimators, "fit_flow", lambda data: flow(data, steps=5))
    monkeypatch.setattr(samplers, "sample", sample_briefly)


@pytest.mark.filterwarnings("ignore::samplers.ConvergenceWarning")
@pytest.mark.parametrize("page", PAGES)
def test_every_example_of_a_page_runs(page, tmp_path, monkeypatch, briefly):
    monkeypatch.chdir(tmp_path)
    result, given = PAGES[page]
    names = {"ms": multiscale, "estimators": estimators, "torch": torch, "scipy": scipy} | given
    for example in re.findall(
        r"```python\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(encoding="utf-8"), re.DOTALL
    ):
        exec(example, names)
    assert result in names


@pytest.mark.filterwarnings("ignore::samplers.ConvergenceWarning")
def test_every_example_of_the_synthesis_page_runs(tmp_path, monkeypatch, rough_scattering):
    monkeypatch.chdir(tmp_path)
    x = multiscale.fields.gaussian(8, 16, seed=0)
    with h5py.File("maps.h5", "w") as file:
        file["maps"] = x
    text = (ROOT / "docs/synthesis.md").read_text(encoding="utf-8")
    local = multiscale.fit(x, terms="local", seed=0)
    with ThreadPoolExecutor(1) as pool:
        given = {"ms": multiscale, "samplers": samplers, "h5py": h5py, "x": x, "y": x[::-1], "model": local}
        given |= {"pool": pool, "client": SimpleNamespace(get_executor=lambda: pool)}
        for example in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
            exec(example, dict(given))
    assert {"fit.safetensors", "model.safetensors", "report.png"} <= {path.name for path in tmp_path.iterdir()}


@pytest.mark.parametrize("page", ["README.md", "docs/files.md"])
def test_the_examples_that_go_from_file_to_file_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x = multiscale.fields.gaussian(40, 32, seed=0)
    fits.writeto("maps.fits", x)
    fits.writeto("holed.fits", np.where(np.eye(32), np.nan, x[0]))
    tifffile.imwrite("image.tif", x[0])
    text = (ROOT / page).read_text(encoding="utf-8")
    for line in re.findall(r"^multiscale (.*)", text, re.MULTILINE):
        main(shlex.split(line, comments=True) + ["--seed=0"] * line.startswith("fit"))
    exec(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1], {})
    assert fits.getdata("mocks.fits").shape == (16, 32, 32)


@pytest.mark.parametrize("package", [multiscale, multiscale.denoisers, multiscale.fields, samplers, estimators])
def test_every_public_name_has_a_docstring(package):
    assert [name for name in package.__all__ if not inspect.getdoc(getattr(package, name))] == []


def test_links_between_pages_lead_somewhere():
    for page in (ROOT / "README.md", ROOT / "experiments/README.md", *ROOT.glob("docs/*.md")):
        for target in re.findall(r"\]\(([\w./]+)(?:#[\w-]+)?\)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
