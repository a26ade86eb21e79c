from dataclasses import dataclass

import numpy as np
import pytest
import torch

import multiscale as ms
from multiscale.models import stand_in
from multiscale.models.neural import engine as neural
from multiscale.models.record import stored
from multiscale.models.scattering import engine as scattering
from multiscale.models.scattering.settings import ScatteringSettings
from tests.multiscale.small import BARELY_TRAINED_NETWORK, SMALL_CONDITIONALS, resized


@pytest.fixture(scope="session")
def phi4_fields():
    return ms.fields.phi4(1500, 32, seed=0)


@pytest.fixture(scope="session")
def phi4_model(phi4_fields):
    return ms.fit(phi4_fields, seed=0)


@pytest.fixture(scope="session")
def lognormal_maps():
    """Heavy-tailed, positive, non-periodic, and of awkward size."""
    return np.exp(0.8 * ms.fields.gaussian(6, 256, 2.0, seed=1)[:, :110, :93]).astype(np.float32)


@pytest.fixture(scope="session")
def lognormal_model(lognormal_maps):
    return ms.fit(lognormal_maps, terms="local", seed=0)


@pytest.fixture
def two_threads():
    """`make test` gives a process one, with which the library would use no pool."""
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.fixture
def rough_scattering(monkeypatch):
    """Scattering fits with very short chains, for tests that do not look at their quality."""

    @dataclass(frozen=True, kw_only=True)
    class Rough(ScatteringSettings):
        duration: int = stored(2)
        chunk_values: int = 2**12

    monkeypatch.setattr(scattering, "ScatteringSettings", Rough)
    monkeypatch.setattr("estimators.feedback._MOST_ROUNDS", 3)


@pytest.fixture
def small_networks(monkeypatch):
    """Fits with little networks and little training."""
    monkeypatch.setattr(neural, "BRIEF", {"rounds": (20, 100)})
    monkeypatch.setattr(stand_in, "_VALUES", 2**18)
    with resized("neural", **BARELY_TRAINED_NETWORK), resized("learned", **SMALL_CONDITIONALS):
        yield
