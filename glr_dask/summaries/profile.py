"""A column's mean and spread, and the number of its distinct values, in bounded memory."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

_EXACT_LEVELS = 1 << 16


@dataclass(frozen=True, eq=False)
class Distinct:
    """The smallest hashes of the values. Past `_EXACT_LEVELS` of them, the count is good to 1%."""

    hashes: np.ndarray

    @staticmethod
    def of(hashes: np.ndarray) -> Distinct:
        return Distinct(np.unique(hashes)[: _EXACT_LEVELS + 1].copy())

    def __add__(self, other: Distinct) -> Distinct:
        return Distinct.of(np.concatenate([self.hashes, other.hashes]))

    @property
    def count(self) -> int:
        if len(self.hashes) <= _EXACT_LEVELS:
            return len(self.hashes)
        return round(_EXACT_LEVELS * 2.0**64 / float(self.hashes[-1]))


@dataclass(frozen=True)
class Spread:
    """`squares` is the sum of the squared distances from the mean."""

    count: int
    mean: float
    squares: float

    @staticmethod
    @np.errstate(all="ignore")
    def of(values: np.ndarray) -> Spread:
        mean = values.mean(dtype=float)
        return Spread(len(values), mean, np.square(np.subtract(values, mean, dtype=float)).sum())

    @np.errstate(all="ignore")
    def __add__(self, other: Spread) -> Spread:
        count, gap = self.count + other.count, np.float64(other.mean) - self.mean
        squares = self.squares + other.squares + gap**2 * (self.count * other.count / count)
        is_finite = np.isfinite(gap)
        mean = self.mean + gap * other.count / count if is_finite else self.mean + other.mean
        return Spread(count, mean, squares)

    @property
    def std(self) -> float:
        return float(np.sqrt(self.squares / (self.count - 1))) if self.count > 1 else np.nan
