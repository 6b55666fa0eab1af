"""The blocks of U'WU that involve levels, summed by code and never through dummy columns."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations
from math import prod

import numpy as np
import scipy.sparse as sp

from glr_dask.kernels.by_level import add_level_products
from glr_dask.matrix.layout import WorkingLayout


def sum_by_code(codes: np.ndarray, size: int, weight: np.ndarray | None) -> sp.csc_array:
    """The matrix (size, rows) that adds up the weighted rows of each code."""
    weight = np.ones(len(codes)) if weight is None else weight
    return sp.csc_array((weight, codes, np.arange(len(codes) + 1)), shape=(size, len(codes)))


class LevelSums:
    """A `Gram`'s `cross` and `pairs`, which grow in place as tile after tile is added."""

    def __init__(self, layout: WorkingLayout) -> None:
        shape = layout.shape
        sizes = [(prod(layout.grid(factor)), len(factor.monomials)) for factor in shape.factors]
        widths = [cells * monomials for cells, monomials in sizes]
        couples = list(combinations(range(len(sizes)), 2))
        cross_ends = np.cumsum([0, *widths])
        pair_ends = np.cumsum([0, *(widths[f] * widths[g] for f, g in couples)])
        self._cross, self._pairs = (
            np.zeros((cross_ends[-1], shape.n_numeric)),
            np.zeros(pair_ends[-1]),
        )
        self.cross = tuple(
            self._cross[cross_ends[f] : cross_ends[f + 1]].reshape(*size, shape.n_numeric)
            for f, size in enumerate(sizes)
        )
        self.pairs = tuple(
            self._pairs[pair_ends[i] : pair_ends[i + 1]].reshape(*sizes[f], *sizes[g])
            for i, (f, g) in enumerate(couples)
        )
        self._slots = [(f, slot, n) for f, (_, n) in enumerate(sizes) for slot in range(n)]
        owners = [f for f, _, _ in self._slots]
        starts = dict(zip(couples, pair_ends.tolist(), strict=False))
        self._places = (
            np.array([column for f in shape.factors for column in shape.columns_of(f)], np.int64),
            np.array(widths, np.int64)[owners],
            cross_ends[owners],
            np.array([starts.get((f, g), -1) for f in owners for g in owners], np.int64),
        )

    def add(
        self, dense: np.ndarray, cells: Sequence[np.ndarray], weight: np.ndarray | None
    ) -> None:
        columns = np.array(
            [cells[f] if n == 1 else cells[f] * n + slot for f, slot, n in self._slots], np.int32
        )
        weight = dense[0] if weight is None else np.ascontiguousarray(weight, float)
        add_level_products(self._cross, self._pairs, dense, weight, columns, *self._places)

    def add_sparse(
        self, sparse: sp.csr_array, cells: Sequence[np.ndarray], weight: np.ndarray | None
    ) -> None:
        """Beside sparse columns the only factor is a classifier's label, which is plain."""
        for cross, codes in zip(self.cross, cells, strict=True):
            sums = sp.csr_array(sum_by_code(codes, len(cross), weight)) @ sparse
            cross[:, 0, -sparse.shape[1] :] += sums.toarray()
