"""Observed against predicted values, in bins of the prediction, from one pass."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from glr_dask.execution.summing import total
from glr_dask.models.prediction import Predictor
from glr_dask.models.scoring import compared
from glr_dask.sources.source import RawChunk

_FINE_BINS = 2_000  # The range of the predictions is unknown beforehand, so bins are merged.


@dataclass(frozen=True, eq=False)
class Bins:
    """Rows of sums, in order of the prediction p, for residuals r: w, wp, wr, w², w²r, w²r²."""

    sums: np.ndarray

    def __add__(self, other: Bins) -> Bins:
        return Bins(np.concatenate([self.sums, other.sums], axis=1)).coarsened(_FINE_BINS)

    @property
    def predicted(self) -> np.ndarray:
        return self.sums[1] / self.sums[0]

    @property
    def residual(self) -> np.ndarray:
        return self.sums[2] / self.sums[0]

    @property
    def std_error(self) -> np.ndarray:
        weight, _, _, squared, first, second = self.sums
        return (
            np.sqrt((second - self.residual * (2 * first - self.residual * squared)).clip(0))
            / weight
        )

    def coarsened(self, count: int) -> Bins:
        """At most `count` bins of about equal weight. Equal predictions stay together."""
        order = np.argsort(self.predicted)
        sums, predicted = self.sums[:, order], self.predicted[order]
        before = np.cumsum(sums[0]) - sums[0]
        tied = np.r_[False, np.isclose(predicted[1:], predicted[:-1], rtol=1e-13, atol=0)]
        place = np.maximum.accumulate(np.where(tied, 0, before * count // sums[0].sum()))
        return Bins(np.add.reduceat(sums, np.flatnonzero(np.diff(place, prepend=-1)), axis=1))


def binned(predictor: Predictor, chunks: Iterable[RawChunk]) -> list[Bins] | None:
    """`Bins` for each target or class. With an exposure they are of rates."""

    def of(y: np.ndarray, mean: np.ndarray, w: np.ndarray) -> Bins:
        wr = w * (y - mean)
        return Bins(np.array([w, w * mean, wr, w * w, w * wr, wr * wr])).coarsened(_FINE_BINS)

    rates = (compared([predictor], chunk).scored[0].as_rates() for chunk in chunks)
    return total(
        [of(*output, weight) for output in zip(y, mean, strict=True)]
        for y, mean, weight in rates
        if len(weight)
    )
