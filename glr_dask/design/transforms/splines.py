"""`bs(x)` and `ns(x)`: the bases of R's `splines`, going on as straight lines past the boundary."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import factorial
from typing import TYPE_CHECKING, Self

import numpy as np

from glr_dask.design.transforms.transform import (
    Transform,
    require_distinct,
    require_numbers,
    require_whole,
    sql_number,
)
from glr_dask.errors import DataError
from glr_dask.kernels.encoding import evaluate_pieces
from glr_dask.summaries.histogram import Extremes, Histogram

if TYPE_CHECKING:
    from scipy.interpolate import BSpline

_MAX_DF = 200
_MAX_DEGREE = 10


@dataclass(frozen=True)
class Spline(Transform[Extremes | Histogram]):
    """`knots` are the inner ones, by default quantiles. The `boundary` defaults to the extremes."""

    df: int | None = None
    knots: Sequence[float] | None = None
    boundary: Sequence[float] | None = field(default=None, kw_only=True)

    @property
    def least_df(self) -> int:
        """The number of columns with no inner knot."""
        raise NotImplementedError

    def basis(self) -> BSpline:
        """The columns, between the boundary knots."""
        raise NotImplementedError

    def __post_init__(self) -> None:
        require_numbers("knots", self.knots)
        require_numbers("boundary", self.boundary)
        require_whole("df", self.width if self.df is None else self.df, self.least_df, _MAX_DF)
        if self.df not in (None, self.width):
            raise ValueError(f"these knots make df={self.width}. Give df or knots, not both.")
        if self.boundary is not None:
            if len(self.boundary) != 2:
                raise ValueError(f"boundary must be two numbers, not {self.boundary!r}.")
            require_numbers("the boundary and the knots inside it", self.all_knots)

    @property
    def width(self) -> int:
        if self.knots is None:
            return self.df or self.least_df
        return self.least_df + len(self.knots)

    @property
    def all_knots(self) -> list[float]:
        assert self.boundary is not None
        return [self.boundary[0], *(self.knots or ()), self.boundary[1]]

    @property
    def _lacks_knots(self) -> bool:
        return self.knots is None and self.width > self.least_df

    @property
    def is_frozen(self) -> bool:
        return self.boundary is not None and not self._lacks_knots

    def summarise(self, x: np.ndarray, counts: np.ndarray | None) -> Extremes | Histogram:
        if self.knots is None:
            return Histogram.of(x, counts)
        return Extremes(float(x.min()), float(x.max()))

    def frozen(self, summary: Extremes | Histogram) -> Self:
        knots, (low, high) = self.knots or [], self.boundary or (summary.low, summary.high)
        if isinstance(summary, Histogram):
            inside = (low <= summary.highs) & (summary.lows <= high)
            require_distinct(int(inside.sum()), self.width + 1)
            bins = Histogram(summary.lows[inside], summary.highs[inside], summary.counts[inside])
            knots = _spread_knots(bins, self.width - self.least_df)
        require_distinct(1 + (low < high), 2)
        if knots and not (low < knots[0] and knots[-1] < high):
            raise DataError(
                f"its knots must lie inside the range of the rows, {low:g} to {high:g}. Leave the "
                "others out, or give boundary=[low, high]."
            )
        return replace(self, knots=knots, boundary=[low, high])

    def _b_splines(self, degree: int) -> BSpline:
        """All of them but the first, for which the intercept stands."""
        from scipy.interpolate import BSpline

        knots = np.pad(np.array(self.all_knots, float), degree, mode="edge")
        return BSpline(knots, np.eye(len(knots) - degree - 1)[:, 1:], degree)

    @cached_property
    def _pieces(self) -> _Pieces:
        return _Pieces.of(self.basis(), np.array(self.all_knots, float))

    def apply(self, x: np.ndarray, out: np.ndarray) -> None:
        pieces = self._pieces
        evaluate_pieces(
            np.ascontiguousarray(x), pieces.breaks, pieces.first, pieces.coefficients, out
        )

    def sql(self, x: str) -> list[str]:
        return [self._pieces.sql(x, column) for column in range(self.width)]


@dataclass(frozen=True)
class BasisSpline(Spline):
    """B-splines of some degree."""

    name = "bs"
    degree: int = 3

    def __post_init__(self) -> None:
        require_whole("degree", self.degree, 1, _MAX_DEGREE)
        super().__post_init__()

    @property
    def least_df(self) -> int:
        return self.degree

    def basis(self) -> BSpline:
        return self._b_splines(self.degree)


@dataclass(frozen=True)
class NaturalSpline(Spline):
    """The cubic splines that have no curvature at the boundary."""

    name = "ns"

    @property
    def least_df(self) -> int:
        return 1

    def basis(self) -> BSpline:
        cubic = self._b_splines(3)
        curvatures = cubic(np.array(self.boundary, float), nu=2)
        straight = np.linalg.qr(curvatures.T, mode="complete").Q[:, 2:]
        return type(cubic)(cubic.t, cubic.c @ straight, 3)


def _spread_knots(bins: Histogram, count: int) -> list[float]:
    """Quantiles. If ties make some coincide, the commonest values count for less until none do."""
    while True:
        knots = bins.quantiles(count + 1)
        most = np.ceil(bins.counts.max() / 2)
        if (np.diff([bins.low, *knots, bins.high]) > 0).all() or bins.counts.max() <= 1:
            return knots.tolist()
        bins = replace(bins, counts=np.minimum(bins.counts, most))


@dataclass(frozen=True, eq=False)
class _Pieces:
    """A basis as polynomials between its `breaks`, in the form that `evaluate_pieces` takes."""

    breaks: np.ndarray
    first: np.ndarray
    coefficients: np.ndarray

    @staticmethod
    def of(basis: BSpline, breaks: np.ndarray) -> _Pieces:
        starts = np.r_[breaks[0], breaks]
        powers = range(basis.k, -1, -1)
        table = np.stack([basis(starts, nu=n) / factorial(n) for n in powers], axis=-1)
        table[[0, -1], :, :-2] = 0.0  # The outer pieces keep only their value and slope.
        active = np.count_nonzero(table, axis=2) > 0
        first, last = active.argmax(axis=1), active.shape[1] - active[:, ::-1].argmax(axis=1)
        n_active = (last - first).max()
        first = np.minimum(first, active.shape[1] - n_active).astype(np.int64)
        kept = [piece[start : start + n_active] for piece, start in zip(table, first, strict=True)]
        return _Pieces(breaks, first, np.array(kept))

    def sql(self, x: str, column: int) -> str:
        tests = [f"{x} < {sql_number(end)}" for end in self.breaks]
        tests.append(f"{x} >= {sql_number(self.breaks[-1])}")
        cases = []
        for piece, test in enumerate(tests):
            slot, value = column - self.first[piece], sql_number(0)
            if 0 <= slot < self.coefficients.shape[1]:
                distance = f"({x} - {sql_number(self.breaks[max(piece - 1, 0)])})"
                value, *lower = map(sql_number, self.coefficients[piece, slot])
                for coefficient in lower:
                    value = f"({value} * {distance} + {coefficient})"
            cases.append(f"WHEN {test} THEN {value}")
        return " ".join(["CASE", *cases, "END"])
