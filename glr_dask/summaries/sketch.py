"""How amounts are spread along a ranking, in bounded memory: for the AUC and the Gini index."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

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
        return Sketch(segments, finite, weights, amounts)._sorted(np.argsort(finite))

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
    def _columns(self) -> tuple[np.ndarray, ...]:
        return self.segments, self.values, self.weights, self.amounts

    def _below(self, shares: np.ndarray) -> np.ndarray:
        """The share of its segment that lies below the middle of each point."""
        earlier_segments = np.cumsum(np.diff(self.segments, prepend=self.segments[:1]) > 0)
        return np.cumsum(shares) - shares / 2 - earlier_segments

    def _sorted(self, by_value: np.ndarray) -> Sketch:
        if not len(by_value):
            return self
        order = by_value
        if self.segments.any():
            order = by_value[np.argsort(self.segments[by_value], kind="stable")]
        points = Sketch(*(column[order] for column in self._columns))
        return points._merged(points.values[1:] != points.values[:-1])._thinned()

    def _merged(self, breaks: np.ndarray) -> Sketch:
        """One point for each run of neighbours with no break between them, at their mean value."""
        is_first = np.r_[True, breaks | (self.segments[1:] != self.segments[:-1])]
        if is_first.all():
            return self
        first, run = np.flatnonzero(is_first), np.cumsum(is_first) - 1
        weights, values = np.add.reduceat(self.weights, first), self.values[first]
        shifts = np.add.reduceat((self.values - values[run]) * self.weights, first) / weights
        amounts = np.add.reduceat(self.amounts, first)
        return Sketch(self.segments[first], values + shifts, weights, amounts)

    def _thinned(self) -> Sketch:
        counts = np.bincount(self.segments)
        most = int(np.clip(_ALL_POINTS // np.count_nonzero(counts), _FEWEST_POINTS, _POINTS))
        if counts.max() <= most:
            return self
        shares = self.weights / np.bincount(self.segments, self.weights)[self.segments]
        bins = np.floor(self._below(shares) * (most // 2))
        alone = (shares * most > 2) | (counts[self.segments] <= most)
        return self._merged((bins[1:] != bins[:-1]) | alone[1:] | alone[:-1])
