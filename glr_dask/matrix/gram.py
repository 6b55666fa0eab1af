"""The symmetric matrix U'WU of the working columns, stored without its structural zeros."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from math import prod

import numpy as np

from glr_dask.matrix.layout import WorkingLayout, WorkingShape
from glr_dask.matrix.levels import positions, same


@dataclass(frozen=True, eq=False)
class Gram:
    """U'WU in blocks.

    `square` is numeric x numeric. `cross[f]` is factor f x numeric, of shape (cells, monomials,
    numeric). `pairs` has a table (cells, monomials, cells, monomials) for every two factors. A
    factor's block with itself is not stored: its cells share no row, and `cross` holds the rest.
    """

    square: np.ndarray
    cross: tuple[np.ndarray, ...] = ()
    pairs: tuple[np.ndarray, ...] = ()

    def __add__(self, other: Gram) -> Gram:
        return Gram(
            self.square + other.square,
            tuple(map(np.add, self.cross, other.cross)),
            tuple(map(np.add, self.pairs, other.pairs)),
        )

    def _numbered_pairs(self) -> Iterator[tuple[tuple[int, int], np.ndarray]]:
        return zip(combinations(range(len(self.cross)), 2), self.pairs, strict=True)

    def matrix(self, layout: WorkingLayout) -> np.ndarray:
        """The whole matrix. Read only: it may be our own `square`."""
        if not self.cross:
            return self.square
        shape, spans, numeric = layout.shape, layout.spans, len(self.square)
        whole = np.zeros((layout.width, layout.width))
        whole[:numeric, :numeric] = self.square
        for factor, span, cross in zip(shape.factors, spans, self.cross, strict=True):
            whole[span, :numeric] = cross.reshape(-1, numeric)
            whole[:numeric, span] = whole[span, :numeric].T
            own = np.arange(span.start, span.stop).reshape(len(cross), -1)
            whole[own[:, :, None], own[:, None, :]] = cross[:, :, shape.columns_of(factor)]
        for (f, g), table in self._numbered_pairs():
            block = table.reshape(prod(table.shape[:2]), -1)
            whole[spans[f], spans[g]], whole[spans[g], spans[f]] = block, block.T
        return whole

    @staticmethod
    def from_matrix(whole: np.ndarray, layout: WorkingLayout) -> Gram:
        numeric = slice(layout.shape.n_numeric)
        blocks = [
            (span, (prod(layout.grid(factor)), len(factor.monomials)))
            for factor, span in zip(layout.shape.factors, layout.spans, strict=True)
        ]
        return Gram(
            whole[numeric, numeric].copy(),
            tuple(whole[span, numeric].reshape(*size, -1).copy() for span, size in blocks),
            tuple(
                whole[rows, columns].reshape(*left, *right).copy()
                for (rows, left), (columns, right) in combinations(blocks, 2)
            ),
        )

    def shifted(self, shape: WorkingShape, shift: np.ndarray) -> Gram:
        """The matrix after `shift` is added to the variables. `square` may be a stack of them."""
        if not shift.any():
            return self
        spill = shape.spill_matrix(shift)
        lower = spill.shape[-2]
        # With S = I + spill, S'GS = G + spill' half + half' spill.
        half = self.square[..., :lower, :] + self.square[..., :lower, :lower] @ spill / 2
        square = np.concatenate([spill, half], -2).mT @ np.concatenate([half, spill], -2)
        square += self.square
        local = [shape.factor_translation(factor, spill) for factor in shape.factors]
        cross = (
            _along(block + block[..., :lower] @ spill, 1, own)
            for block, own in zip(self.cross, local, strict=True)
        )
        pairs = (
            _along(_along(table, 1, local[f]), 3, local[g])
            for (f, g), table in self._numbered_pairs()
        )
        return Gram(square, tuple(cross), tuple(pairs))

    def widened(self, old: WorkingLayout, new: WorkingLayout) -> Gram:
        """The matrix with zeros for the levels that `new` has and `old` lacks."""
        if all(map(same, old.levels, new.levels)):
            return self
        moves = list(map(positions, old.levels, new.levels))
        places = [
            (np.ravel_multi_index(np.ix_(*(moves[c] for c in f.categoricals)), grid), prod(grid))
            for f, grid in ((f, new.grid(f)) for f in new.shape.factors)
        ]
        cross = (_spread(block, 0, *place) for block, place in zip(self.cross, places, strict=True))
        pairs = (
            _spread(_spread(table, 0, *places[f]), 2, *places[g])
            for (f, g), table in self._numbered_pairs()
        )
        return Gram(self.square, tuple(cross), tuple(pairs))


def _along(array: np.ndarray, axis: int, translation: np.ndarray) -> np.ndarray:
    if len(translation) == 1:
        return array
    return np.moveaxis(np.moveaxis(array, axis, -1) @ translation, -1, axis)


def _spread(array: np.ndarray, axis: int, places: np.ndarray, size: int) -> np.ndarray:
    if array.shape[axis] == size:
        return array
    wider = np.zeros((*array.shape[:axis], size, *array.shape[axis + 1 :]))
    wider.swapaxes(0, axis)[places.ravel()] = array.swapaxes(0, axis)
    return wider
