"""The penalty Σ l1·|w| + Σ l2·w²/2 on raw coefficients w, with bounds on them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np


@dataclass(frozen=True, eq=False)
class Penalty:
    """One entry for each coefficient."""

    l1: np.ndarray
    l2: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @staticmethod
    def none(size: int) -> Penalty:
        return Penalty(
            np.zeros(size), np.zeros(size), np.full(size, -np.inf), np.full(size, np.inf)
        )

    def __getitem__(self, terms: np.ndarray | slice) -> Penalty:
        return Penalty(self.l1[terms], self.l2[terms], self.low[terms], self.high[terms])

    def scaled(self, l1: float | np.ndarray, l2: float | np.ndarray) -> Penalty:
        return replace(self, l1=self.l1 * l1, l2=self.l2 * l2)

    def holding_l1_at_zero(self) -> Penalty:
        """The limit of an ever stronger L1 part, with no L2 part."""
        held, nearest = self.l1 > 0, np.clip(0.0, self.low, self.high)
        low, high = np.where(held, nearest, self.low), np.where(held, nearest, self.high)
        return replace(self.scaled(0, 0), low=low, high=high)

    def largest_useful_l1(self, slope: np.ndarray) -> float:
        """The multiple of `l1` that outweighs the slope at the optimum of `holding_l1_at_zero`.

        A slope that pushes a coefficient against its bound needs no penalty to hold it.
        """
        held, rest = self.l1 > 0, np.clip(0.0, self.low, self.high)
        rising = np.where((rest < self.high) & (rest >= 0), -slope, 0.0)
        falling = np.where((rest > self.low) & (rest <= 0), slope, 0.0)
        return float((np.maximum(rising, falling)[held] / self.l1[held]).max(initial=0))

    @property
    def bounded(self) -> np.ndarray:
        return np.isfinite(self.low) | np.isfinite(self.high)

    @property
    def smooth(self) -> np.ndarray:
        """Coefficients with no kink and no bound."""
        return (self.l1 == 0) & ~self.bounded

    @cached_property
    def is_smooth(self) -> bool:
        return bool(self.smooth.all())

    @cached_property
    def weightless(self) -> np.ndarray:
        return (self.l1 == 0) & (self.l2 == 0)

    @property
    def absent(self) -> np.ndarray:
        """Coefficients that the data alone decides."""
        return self.weightless & ~self.bounded

    def steepest(self, point: np.ndarray, slope: np.ndarray) -> np.ndarray:
        """The smallest subgradient, given the smooth part's `slope`. It is zero at the optimum."""
        upwards = slope + np.where(point >= 0, self.l1, -self.l1)
        downwards = slope + np.where(point > 0, self.l1, -self.l1)
        rising = np.where((upwards < 0) & (point < self.high), upwards, 0.0)
        return np.where((downwards > 0) & (point > self.low), downwards, rising)
