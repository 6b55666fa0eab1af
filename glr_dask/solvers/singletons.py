"""Removing the rows that a level has to itself, until none is left, from the sums alone."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from glr_dask.kernels.effects import peel_singletons
from glr_dask.summaries.effect_levels import ByLevel
from glr_dask.summaries.effect_sums import EffectSums


@dataclass(frozen=True, eq=False)
class Peeled:
    """`removed` marks the levels with no row left. The others have the `sums` of what is left.

    A level that was removed for being a singleton has its row there, as do the `rows`.
    """

    removed: ByLevel
    sums: ByLevel
    rows: np.ndarray

    def weights(self, column: int) -> ByLevel:
        """A column of the sums, with 0 for the removed levels."""
        pairs = zip(self.removed, self.sums, strict=True)
        return tuple(np.where(removed, 0.0, own[:, column]) for removed, own in pairs)


def peel(counts: EffectSums, sums: ByLevel) -> Peeled:
    """`counts` has the rows of each level in its first column, and of each pair in its tables."""
    if not sums:
        return Peeled((), (), np.empty((0, 0)))
    left = np.concatenate([own[:, 0] for own in counts.sums]).astype(np.int64)
    starts = np.cumsum([0, *map(len, sums)])
    rows = np.empty((0, sums[0].shape[1]))
    if (left == 1).any():
        stacked, peeled = np.vstack(sums), np.empty(len(left), np.int64)
        n_peeled = peel_singletons(left, _partners(counts, starts), stacked, peeled)
        sums, rows = tuple(np.split(stacked, starts[1:-1])), stacked[peeled[:n_peeled]]
    return Peeled(tuple(np.split(left == 0, starts[1:-1])), sums, rows)


def _partners(counts: EffectSums, starts: np.ndarray) -> np.ndarray:
    """For each level and effect, the sum over the level's rows of their numbers in that effect."""
    numbers = np.split(np.arange(starts[-1]), starts[1:-1])
    partners = np.empty((starts[-1], len(numbers)), np.int64)
    for f, g in np.ndindex(len(numbers), len(numbers)):
        own = partners[starts[f] : starts[f + 1], g]
        if f == g:
            own[:] = counts.sums[f][:, 0].astype(np.int64) * numbers[f]
        else:
            table = counts.table(f, g)
            whole = (table.data.astype(np.int64), table.indices, table.indptr)
            own[:] = type(table)(whole, shape=table.shape) @ numbers[g]
    return partners
