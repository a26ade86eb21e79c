"""Smaller work, for tests that do not need the default's precision."""

from functools import partial
from importlib import import_module
from unittest import mock

from multiscale import fit

SMALL_CONDITIONALS = {"width": 32, "batch": 512, "steps": (300, 300)}
SMALL_NETWORK = {"levels": (((16, 1), (16, 1)),) * 3, "batch_values": 2**13, "calibration_values": 2**16}
BARELY_TRAINED_NETWORK = SMALL_NETWORK | {
    "batch_values": 2**12,
    "rounds": (20, 40),
    "validation_values": 2**15,
    "calibration_values": 2**15,
}


def resized(kind, **sizes):
    """A context in which an engine's settings have other defaults."""
    name = f"{kind.title()}Settings"
    settings = getattr(import_module(f"multiscale.models.{kind}.settings"), name)
    smaller = partial(settings, **sizes)
    smaller.from_law = settings.from_law
    return mock.patch(f"multiscale.models.{kind}.engine.{name}", smaller)


def resize(model, **sizes):
    """Change the settings of a model that is fitted already."""
    for name, size in sizes.items():
        object.__setattr__(model.engine.settings, name, size)


def fit_with_a_brief_check(x, **options):
    """For tests that do not depend on the verdict."""
    with (
        mock.patch("multiscale.models.fitting._FEWEST_DRAWN_VALUES", 0),
        mock.patch("multiscale.analysis.check.MOST_VALUES", 2**14),
    ):
        return fit(x, **options)
