"""Arithmetic on pairs (high, low) of float64 arrays, which together hold about 32 digits."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

_SPLITTER = 2.0**27 + 1


@dataclass(frozen=True, eq=False)
class Double:
    high: np.ndarray
    low: np.ndarray

    @staticmethod
    def of(values: Any) -> Double:
        values = np.asarray(values, float)
        return Double(values, np.zeros_like(values))

    def __getitem__(self, index: Any) -> Double:
        return Double(self.high[index], self.low[index])

    def __add__(self, other: Double) -> Double:
        """Knuth's two-sum recovers exactly what the addition of the high parts rounds away."""
        high = self.high + other.high
        taken = high - self.high
        lost = (self.high - (high - taken)) + (other.high - taken)
        return Double(high, lost + (self.low + other.low))

    def __mul__(self, other: Double) -> Double:
        """Dekker's product does the same, by halves whose products are exact."""
        high = self.high * other.high
        (a, b), (c, d) = _halves(self.high), _halves(other.high)
        lost = ((a * c - high) + a * d + b * c) + b * d
        return Double(high, lost + (self.high * other.low + self.low * other.high))

    def normalised(self) -> Double:
        """With `low` far below `high` again, after a cancellation."""
        return Double.of(self.high) + Double.of(self.low)

    def rounded(self) -> np.ndarray:
        return self.high + self.low

    def sum(self, codes: np.ndarray | None = None, size: int = 1) -> Double:
        """The sum of a vector, or of its entries with each code."""
        # Adding and removing a large power of two leaves multiples of one unit: they sum exactly.
        bound = 2 * np.abs(self.high).max(initial=0) * (len(self.high) + 1)
        anchor = np.ldexp(1.0, np.frexp(bound)[1])
        coarse = (self.high + anchor) - anchor
        fine = (self.high - coarse) + self.low
        if codes is None:
            return Double(coarse.sum(keepdims=True), fine.sum(keepdims=True))
        return Double(np.bincount(codes, coarse, size), np.bincount(codes, fine, size))


def _halves(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    scaled = values * _SPLITTER
    high = scaled - (scaled - values)
    return high, values - high
