"""`cut(x, breaks)` and `qcut(x, q)`: categories of a number, closed on the right."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from glr_dask.design.transforms.transform import (
    Transform,
    require_distinct,
    require_numbers,
    require_whole,
    sql_number,
)
from glr_dask.errors import DataError
from glr_dask.matrix.levels import label
from glr_dask.summaries.histogram import Histogram

_MAX_BANDS = 1_000


class Bands(Transform[Histogram]):
    """A transform whose one column is the position of each row's level among the `labels`."""

    breaks: Sequence[float]

    @cached_property
    def labels(self) -> list[str]:
        ends = ["-inf", *self._spelt_breaks()]
        return [*(f"({low}, {high}]" for low, high in pairwise(ends)), f"({ends[-1]}, inf)"]

    def _spelt_breaks(self) -> list[str]:
        return list(map(label, self.breaks))

    def apply(self, x: np.ndarray, out: np.ndarray) -> None:
        out[0] = np.where(np.isfinite(x), np.searchsorted(np.array(self.breaks, float), x), x)

    def sql(self, x: str) -> list[str]:
        cases = [f"WHEN {x} <= {sql_number(end)} THEN {i}" for i, end in enumerate(self.breaks)]
        last = f"WHEN {x} > {sql_number(self.breaks[-1])} THEN {len(cases)}"
        return [" ".join(["CASE", *cases, last, "END"])]


@dataclass(frozen=True)
class Cut(Bands):
    """The bands between given breaks, and an open one at each end."""

    name = "cut"
    breaks: Sequence[float] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.breaks, list | tuple) or not self.breaks:
            raise ValueError(
                "give the breaks, as in cut(x, [18, 25, 65]). For 5 bands of equal size, write "
                "qcut(x, 5)."
            )
        require_numbers("breaks", self.breaks)


@dataclass(frozen=True)
class QuantileCut(Bands):
    """`q` bands with equal numbers of rows. Ties may leave fewer."""

    name = "qcut"
    q: int = 4
    breaks: Sequence[float] = ()

    def __post_init__(self) -> None:
        require_whole("the number of bands", self.q, 2, _MAX_BANDS)
        require_numbers("breaks", self.breaks)

    @property
    def is_frozen(self) -> bool:
        return bool(self.breaks)

    def summarise(self, x: np.ndarray, counts: np.ndarray | None) -> Histogram:
        return Histogram.of(x, counts)

    def frozen(self, summary: Histogram) -> Self:
        require_distinct(len(summary.counts), self.q)
        breaks = np.unique(summary.quantiles(self.q))
        # A band that no row falls in, as between two tied values, joins the one above it.
        n_below = np.searchsorted(summary.lows, breaks, "right")
        is_whole = summary.highs[n_below - 1] <= breaks
        is_empty = np.r_[False, (np.diff(n_below) == 0) & is_whole[:-1]]
        breaks = breaks[~is_empty & (breaks < summary.high)]
        if not len(breaks):
            raise DataError(
                f"most rows have the value {summary.high:g}, which leaves one band. Give the "
                "breaks, with cut()."
            )
        return replace(self, breaks=breaks.tolist())

    def _spelt_breaks(self) -> list[str]:
        """With six digits, or as many as tell them apart."""
        spellings = ([label(float(f"{end:.{n}g}")) for end in self.breaks] for n in range(6, 18))
        return next(spelt for spelt in spellings if len(set(spelt)) == len(spelt))
