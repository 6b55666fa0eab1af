"""The extremes and the quantiles of a column, the same to the bit for any order of the rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from glr_dask.stored import stored

MAX_BINS = 1 << 14
_RANK_ERROR = 0.0025


@stored("extremes")
@dataclass(frozen=True)
class Extremes:
    low: float
    high: float

    def __add__(self, other: Extremes) -> Extremes:
        return Extremes(min(self.low, other.low), max(self.high, other.high))


@stored("histogram")
@dataclass(frozen=True, eq=False)
class Histogram:
    """The lowest value, the highest value and the count of each bin that is not empty.

    Values share a bin if they agree in all but their last `ignored_bits`, which are as few as
    `MAX_BINS` allows. That depends on nothing but the set of values, so the sum of histograms is
    the histogram of all their rows. Up to `MAX_BINS` distinct values, it is exact.
    """

    lows: np.ndarray
    highs: np.ndarray
    counts: np.ndarray
    ignored_bits: int = 0

    @staticmethod
    def of(values: np.ndarray, counts: np.ndarray | None = None) -> Histogram:
        values = values + 0.0  # -0.0 has other bits than 0.0.
        if counts is not None:
            return _merged(values, values, counts, 0)
        values.sort()
        starts, bits = _bins(values, 0)
        ends = np.r_[starts[1:], len(values)]
        return Histogram(values[starts], values[ends - 1], (ends - starts).astype(float), bits)

    def __add__(self, other: Histogram) -> Histogram:
        return _merged(
            np.r_[self.lows, other.lows],
            np.r_[self.highs, other.highs],
            np.r_[self.counts, other.counts],
            max(self.ignored_bits, other.ignored_bits),
        )

    @property
    def low(self) -> float:
        return float(self.lows[0])

    @property
    def high(self) -> float:
        return float(self.highs[-1])

    def quantiles(self, n_parts: int) -> np.ndarray:
        """The values that cut the rows into equal parts, interpolated as in R and NumPy."""
        ends = np.cumsum(self.counts)
        firsts = np.r_[0.0, ends[:-1]]
        ranks = np.column_stack([firsts, np.maximum(firsts, ends - 1)]).ravel()
        values = np.column_stack([self.lows, self.highs]).ravel()
        return np.interp(ranks[-1] * np.arange(1, n_parts) / n_parts, ranks, values)

    def crowded(self) -> np.ndarray:
        """The bins within which a quantile could be off by too much of a rank.

        There are some only where a narrow cluster lies among many values that are widely spread.
        """
        return (self.counts > _RANK_ERROR * self.counts.sum()) & (self.lows < self.highs)

    def is_in_crowded(self, values: np.ndarray) -> np.ndarray:
        """For each of the values that it was made of, whether its bin is crowded."""
        return self.crowded()[np.searchsorted(self.lows, values, "right") - 1]

    def refined(self, finer: Histogram) -> Histogram:
        """With the crowded bins replaced by a histogram of their rows alone. It cannot be added."""
        rest = ~self.crowded()
        lows = np.r_[self.lows[rest], finer.lows]
        order = np.argsort(lows)
        highs, counts = np.r_[self.highs[rest], finer.highs], np.r_[self.counts[rest], finer.counts]
        return Histogram(lows[order], highs[order], counts[order], finer.ignored_bits)


def _merged(lows: np.ndarray, highs: np.ndarray, counts: np.ndarray, bits: int) -> Histogram:
    order = np.argsort(lows, kind="stable")
    starts, bits = _bins(lows[order], bits)
    return Histogram(
        lows[order[starts]],
        np.maximum.reduceat(highs[order], starts),
        np.add.reduceat(counts[order], starts),
        bits,
    )


def _bins(ascending: np.ndarray, bits: int) -> tuple[np.ndarray, int]:
    """Where each bin starts, and how many bits it ignores: at least `bits`."""
    patterns = ascending.view(np.uint64)
    changes = patterns[1:] ^ patterns[:-1]
    if len(changes) >= MAX_BINS:
        bits = max(bits, int(np.partition(changes, -MAX_BINS)[-MAX_BINS]).bit_length())
    return np.r_[0, 1 + np.flatnonzero(changes >= 1 << bits)], bits
