import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import multiscale as ms


@pytest.fixture
def saved(lognormal_model, tmp_path):
    lognormal_model.save(tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


def test_a_loaded_or_pickled_model_is_the_same_model(lognormal_model, saved):
    expected = lognormal_model.sample(2, seed=0)
    for copy in (ms.load(saved), pickle.loads(pickle.dumps(lognormal_model))):
        assert np.array_equal(copy.sample(2, seed=0), expected)
        assert np.array_equal(copy.scales[0].coupling_errors, lognormal_model.scales[0].coupling_errors)
        assert repr(copy) == repr(lognormal_model)


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:-9],
        lambda data: b"",
        lambda data: data[:-3] + bytes([data[-3] ^ 1]) + data[-2:],
        lambda data: data.replace(b"sym4", b"sym5"),
        lambda data: (2**60).to_bytes(8, "little") + data[8:],
    ],
    ids=["truncated", "empty", "flipped bit", "edited header", "absurd size"],
)
def test_a_damaged_file_is_refused(saved, damage):
    saved.write_bytes(damage(saved.read_bytes()))
    with pytest.raises(ms.ModelFileError, match="damaged"):
        ms.load(saved)


@pytest.mark.parametrize(
    ("metadata", "message"),
    [(None, "not one that"), ({"multiscale-gibbs": json.dumps({"format": 99})}, "upgrade")],
)
def test_a_foreign_or_newer_file_is_refused(tmp_path, metadata, message):
    save_file({"weights": np.ones(3)}, tmp_path / "other", metadata)
    with pytest.raises(ms.ModelFileError, match=message):
        ms.load(tmp_path / "other")


def test_a_failed_save_leaves_the_old_file_whole(phi4_model, saved, monkeypatch):
    def full_disk(*_):
        raise OSError("no space left")

    before = saved.read_bytes()
    monkeypatch.setattr(Path, "replace", full_disk)
    with pytest.raises(OSError, match="no space"):
        phi4_model.save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]
