"""A weighted distribution in bounded memory, for the area under the ROC curve."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

_POINTS = 1 << 16  # Each thinning moves any quantile by at most 1 / (2 * _POINTS).


@dataclass(frozen=True, eq=False)
class Sketch:
    """Sorted values with weights. It is exact up to `_POINTS` distinct values, and keeps ties."""

    values: np.ndarray
    weights: np.ndarray

    @staticmethod
    def of(values: np.ndarray, weights: np.ndarray) -> Sketch:
        order = np.argsort(values)
        return _merged(values[order], weights[order])

    def __add__(self, other: Sketch) -> Sketch:
        values, weights = np.r_[self.values, other.values], np.r_[self.weights, other.weights]
        order = np.argsort(values, kind="stable")
        return _merged(values[order], weights[order])

    def chance_above(self, other: Sketch) -> float:
        """The chance that one of our values exceeds one of the other's. Ties count a half."""
        if not len(self.values) or not len(other.values):
            return np.nan
        below = np.r_[0.0, np.cumsum(other.weights)]
        left = below[np.searchsorted(other.values, self.values, "left")]
        right = below[np.searchsorted(other.values, self.values, "right")]
        return float(self.weights @ (left + right) / (2 * below[-1] * self.weights.sum()))


def _merged(values: np.ndarray, weights: np.ndarray) -> Sketch:
    if not len(values):
        return Sketch(values, weights)
    starts = np.flatnonzero(np.r_[True, values[1:] != values[:-1]])
    values, weights = values[starts], np.add.reduceat(weights, starts)
    if len(values) <= _POINTS:
        return Sketch(values, weights)
    running = np.cumsum(weights)
    each = running[-1] / _POINTS
    counts = np.diff(np.round(running / each), prepend=0.0)
    return Sketch(values[counts > 0], counts[counts > 0] * each)
