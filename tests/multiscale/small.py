"""Smaller work, for tests that do not need the default's precision."""

from functools import partial
from unittest import mock

from multiscale import fit
from multiscale.models.learned.settings import LearnedSettings


class Resized(partial):
    """Settings with other defaults."""

    def from_law(self, law):
        return self.func.from_law(law)


SMALL_CONDITIONALS = Resized(LearnedSettings, width=32, batch=512, steps=(300, 300))


def fit_with_a_brief_check(x, **options):
    """For tests that do not depend on the verdict."""
    with (
        mock.patch("multiscale.models.fitting._FEWEST_DRAWN_VALUES", 0),
        mock.patch("multiscale.analysis.check.MOST_VALUES", 2**14),
    ):
        return fit(x, **options)
