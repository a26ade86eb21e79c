import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

FOLDER = Path(__file__).parents[2] / "experiments"


def run(script, *arguments):
    command = [sys.executable, FOLDER / f"{script}.py", "--quick", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("script", ["demo", "critical_slowing_down", "recover_phi4", "side_by_side"])
def test_experiments_draw_their_figures(script, tmp_path):
    result = run(script, "--out", tmp_path)
    assert result.returncode == 0, result.stderr
    assert list(tmp_path.glob("*.png"))


def test_synthesize_holds_fields_out_and_saves_its_samples(phi4_fields, tmp_path):
    np.save(tmp_path / "fields.npy", phi4_fields[:40])
    result = run("synthesize", tmp_path / "fields.npy", "--count", "5", "--out", tmp_path)
    assert "10 that are held out" in result.stdout, result.stderr
    assert np.load(tmp_path / "samples.npy").shape == (5, 32, 32)


def test_synthesize_reports_bad_data_in_one_line(tmp_path):
    np.save(tmp_path / "flat.npy", np.ones((32, 32)))
    assert run("synthesize", tmp_path / "flat.npy", "--out", tmp_path).stderr.startswith(
        "error: the fields are constant"
    )
