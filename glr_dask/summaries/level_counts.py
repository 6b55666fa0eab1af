"""How many rows, or how much weight, each level of a categorical has."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from glr_dask.matrix.levels import Coded, Levels, positions, union
from glr_dask.stored import stored


@stored("level_counts")
@dataclass(frozen=True, eq=False)
class LevelCounts:
    levels: Levels
    counts: np.ndarray

    @staticmethod
    def of(column: Coded, weight: np.ndarray | None = None) -> LevelCounts:
        counts = np.bincount(column.codes, weight, len(column.levels)).astype(float)
        return LevelCounts(column.levels[counts > 0], counts[counts > 0])

    def __add__(self, other: LevelCounts) -> LevelCounts:
        levels = union(self.levels, other.levels)
        counts = np.zeros(len(levels))
        for part in (self, other):
            counts[positions(part.levels, levels)] += part.counts
        return LevelCounts(levels, counts)
