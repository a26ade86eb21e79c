"""Every script runs with --quick. They share one process, because importing takes longer than most of them."""

import json
import runpy
import sys
from pathlib import Path

import numpy as np
import PIL.Image
import pytest

import multiscale as ms
from tests.multiscale.small import fit_with_a_brief_check

FOLDER = Path(__file__).parents[2] / "experiments"
NEED_IMAGES = "compare_denoisers", "train_denoiser", "synthesize", "fidelity", "other_fields"
SCRIPTS = sorted(
    path
    for path in [*FOLDER.glob("*.py"), *FOLDER.glob("textbook/*.py")]
    if path.stem not in ("runs", "answers", "calibration")
)


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    def run(script, *arguments):
        monkeypatch.setattr(ms, "fit", fit_with_a_brief_check)
        monkeypatch.syspath_prepend(script.parent)
        monkeypatch.setattr(sys, "argv", [str(part) for part in (script, "--quick", "--out", tmp_path, *arguments)])
        runpy.run_path(str(script), run_name="__main__")
        return capsys.readouterr().out

    return run


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    for number, image in enumerate(ms.fields.gaussian(2, 48, seed=0)):
        PIL.Image.fromarray((128 + 25 * image).astype(np.uint8)).save(folder / f"{number}.png")
    return folder


@pytest.mark.filterwarnings("ignore::samplers.ConvergenceWarning")
@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
def test_a_script_runs_records_its_settings_and_is_listed(script, run, images, tmp_path, small_networks):
    printed = run(script, *[images] * (script.stem in NEED_IMAGES))
    assert printed or list(tmp_path.glob("*.png"))
    assert json.loads((tmp_path / "run.json").read_text())["settings"]["quick"]
    assert f"`{script.name}" in (FOLDER / "README.md").read_text(encoding="utf-8")


def test_denoisers_are_compared_on_real_pairs(run, tmp_path):
    clean = 30 * np.exp(ms.fields.c_alpha(1, 96, 2, seed=0))
    np.savez(pairs := tmp_path / "pairs.npz", clean=clean, noisy=np.random.default_rng(0).poisson(clean))
    printed = run(FOLDER / "compare_denoisers.py", pairs, "--key", "clean", "--noisy", pairs, "--noisy-key", "noisy")
    assert "self-taught" in printed
    assert (tmp_path / "noise.png").exists()


def test_synthesize_saves_its_model_samples_and_figures(run, tmp_path):
    np.savez(tmp_path / "fields.npz", maps=ms.fields.phi4(40, 32, seed=0), other=[1])
    run(FOLDER / "synthesize.py", tmp_path / "fields.npz", "--key", "maps", "--count", "5")
    assert np.load(tmp_path / "samples.npy").shape == (5, 32, 32)
    assert {"model.safetensors", "model.png", "report.png"} <= {path.name for path in tmp_path.iterdir()}
