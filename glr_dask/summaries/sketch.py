"""How amounts are spread along a ranking, in bounded memory: for the AUC and the Gini index."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from glr_dask.kernels.ranking import merge_neighbours

_POINTS = 1 << 16  # The most that a segment keeps when it is thinned.
_ALL_POINTS = 1 << 20  # Many segments share so many,
_FEWEST_POINTS = 256  # but each keeps at least so many.


@dataclass(frozen=True, eq=False)
class Sketch:
    """Points in order of their segment and value, each with a weight and an amount.

    It is exact up to `_POINTS` distinct values in a segment. Past that, neighbours are merged as
    if they were tied. True ties always stay together.
    """

    segments: np.ndarray
    values: np.ndarray
    weights: np.ndarray
    amounts: np.ndarray

    @staticmethod
    def of(
        segments: np.ndarray, values: np.ndarray, weights: np.ndarray, amounts: np.ndarray
    ) -> Sketch:
        finite = values.astype(float, copy=False).clip(-1e150, 1e150)
        weights, amounts = (np.ascontiguousarray(each, float) for each in (weights, amounts))
        points = Sketch(np.ascontiguousarray(segments, np.int64), finite, weights, amounts)
        return points._sorted(np.argsort(finite))

    @staticmethod
    @np.errstate(over="ignore")
    def roughly(
        segments: np.ndarray, values: np.ndarray, weights: np.ndarray, amounts: np.ndarray
    ) -> Sketch:
        """Like `of`, but many rows are first summed in narrow bins, which spares sorting them.

        A bin has the values whose distances from the median agree in their leading 16 bits. The
        rows of any bin that holds over 1% of the weight stay as they are.
        """
        if len(values) <= _POINTS or segments.any():
            return Sketch.of(segments, values, weights, amounts)
        values = values.clip(-1e150, 1e150)
        median = np.median(values[:: len(values) // 256])
        gaps = values - median
        bins = (gaps.astype(np.float32).view(np.uint32) >> 16).astype(np.intp)
        weight, moment, amount = (np.bincount(bins, x) for x in (weights, gaps * weights, amounts))
        is_heavy = weight > weight.sum() / 100
        light = np.flatnonzero((weight > 0) & ~is_heavy)
        rows = np.flatnonzero(is_heavy[bins]) if is_heavy.any() else light[:0]
        return Sketch.of(
            segments[: len(light) + len(rows)],
            np.r_[median + moment[light] / weight[light], values[rows]],
            np.r_[weight[light], weights[rows]],
            np.r_[amount[light], amounts[rows]],
        )

    def renumbered(self, numbers: np.ndarray) -> Sketch:
        """With segment s as `numbers[s]`. Only `+` puts the points in order again."""
        return replace(self, segments=numbers[self.segments])

    def __add__(self, other: Sketch) -> Sketch:
        pairs = zip(self._columns, other._columns, strict=True)
        both = Sketch(*map(np.concatenate, pairs))
        return both._sorted(np.argsort(both.values, kind="stable"))

    def lean(self, n_segments: int) -> np.ndarray:
        """For each segment, Σ amount × (F - ½), where F is the share of the weight below a point.

        A point counts half of its own weight. This is 0 if the amounts do not follow the ranking.
        """
        weight, amount = (
            np.bincount(self.segments, each, n_segments)[self.segments]
            for each in (self.weights, self.amounts)
        )
        shares = self.weights / weight
        excess = self.amounts - amount * shares  # Takes a large mean out of the sum.
        return np.bincount(self.segments, excess * self._below(shares), n_segments)

    @property
    def _columns(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        return self.segments, self.values, self.weights, self.amounts

    def _below(self, shares: np.ndarray) -> np.ndarray:
        """The share of its segment that lies below the middle of each point."""
        earlier_segments = np.cumsum(np.diff(self.segments, prepend=self.segments[:1]) > 0)
        return np.cumsum(shares) - shares / 2 - earlier_segments

    def _sorted(self, by_value: np.ndarray) -> Sketch:
        if not len(by_value):
            return self
        order, n_segments = by_value, self.segments.max() + 1
        if n_segments > 1:
            narrow = self.segments[by_value].astype(np.min_scalar_type(n_segments))
            order = by_value[np.argsort(narrow, kind="stable")]
        return self._merged(order, limits=np.zeros(n_segments))._thinned()

    def _thinned(self) -> Sketch:
        starts = np.searchsorted(self.segments, np.arange(self.segments[-1] + 1))
        counts = np.diff(starts, append=len(self.segments))
        most = np.clip(_ALL_POINTS // np.count_nonzero(counts), _FEWEST_POINTS, _POINTS)
        if counts.max() <= most:
            return self
        limits = np.where(counts > most, 2 * np.add.reduceat(self.weights, starts) / most, 0.0)
        return self._merged(np.arange(len(self.values)), limits)

    def _merged(self, order: np.ndarray, limits: np.ndarray) -> Sketch:
        segments, points = np.empty(len(order), np.int64), np.empty((3, len(order)))
        count = merge_neighbours(order, *self._columns, limits, segments, points)
        return Sketch(segments[:count].copy(), *points[:, :count].copy())
