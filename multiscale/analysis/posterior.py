"""Draws from a conditional law, and what is read from them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor

from multiscale.data.containers import bare, held
from multiscale.data.layout import Layout
from samplers.runtime.arrays import as_array, like

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False)
class Posterior:
    """Independent draws (count, ...) from a conditional law, each shaped like the whole field.

    `doubts` holds what a model's check of them found, and warned of. The draws of a DataArray or a Quantity are one
    too, as is all that is read from them.
    """

    draws: Any
    ndim: int = 2
    channel_axis: int | None = None
    doubts: tuple[str, ...] = ()

    @classmethod
    def of(cls, draws: Tensor, layout: Layout, doubts: tuple[str, ...] = ()) -> "Posterior":
        """From draws (count, fields, channels, *space) of fields that the caller holds in this way."""
        return cls(layout.container.wrap(layout.restore(draws)), len(layout.shape), layout.channel_axis, doubts)

    @property
    def mean(self) -> Any:
        """The mean at each pixel."""
        return self._at_each_pixel(lambda draws: draws.mean(0))

    @property
    def std(self) -> Any:
        """The standard deviation at each pixel: 0 from a single draw."""
        return self._at_each_pixel(
            lambda draws: (((draws - draws.mean(0)) ** 2).sum(0) / max(len(draws) - 1, 1)) ** 0.5
        )

    def quantile(self, q: Any) -> Any:
        """The value at each pixel that the truth lies below with chance q; for several q, along a first axis.

        The k-th least of n draws has chance k / (n + 1), so that a 90% interval holds 90% from 19 draws on.
        """

        def quantiles(draws: Any) -> Any:
            values = as_array(draws)
            return like(np.quantile(values, q, 0, method="weibull").astype(values.dtype), draws)

        return self._at_each_pixel(quantiles)

    def _at_each_pixel(self, statistic: Callable[[Any], Any]) -> Any:
        draws, container = held(self.draws).in_memory()
        if container.labels is not None:
            container = replace(container, labels=container.labels[0].drop_vars(self.draws.dims[0], errors="ignore"))
        return container.wrap(statistic(draws), "quantile")

    def plot(self) -> "Figure":
        """Two draws, the mean and the deviation, of the first field and channel."""
        from multiscale.analysis.plots import plot_posterior

        draws = as_array(bare(self.draws))
        draws = draws if self.channel_axis is None else draws.take(0, self.channel_axis)
        return plot_posterior(draws.reshape(len(draws), -1, *draws.shape[-self.ndim :])[:, 0])

    def __repr__(self) -> str:
        heading = f"Posterior of {len(self.draws)} draws of shape {tuple(self.draws.shape[1:])}"
        return "\n  ".join([heading, *self.doubts])
