"""A block's working columns U, and the three products that every method needs: Uw, U'v, U'WU."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from glr_dask.errors import ChangingRowsError
from glr_dask.kernels.by_level import add_gathered, add_scattered
from glr_dask.kernels.by_row import add_sums_and_squares, add_two_products
from glr_dask.matrix.block import DesignBlock
from glr_dask.matrix.gram import Gram
from glr_dask.matrix.indicators import LevelSums
from glr_dask.matrix.layout import WorkingLayout
from glr_dask.matrix.levels import Coded, Levels

_TILE_CELLS = 1 << 18
_ONES = np.empty(0)  # As the compiled loops take them.


@dataclass(frozen=True, eq=False)
class WorkingMatrix:
    """`dense` is (monomials, rows). `cells` holds each row's cell in each factor."""

    layout: WorkingLayout
    dense: np.ndarray
    sparse: sp.csr_array | None
    cells: tuple[np.ndarray, ...]

    @staticmethod
    def of(
        block: DesignBlock,
        layout: WorkingLayout,
        centre: np.ndarray | None = None,
        room: np.ndarray | None = None,
    ) -> WorkingMatrix:
        """The working columns. `centre`, of shape (variables, rows), replaces the layout's.

        The dense ones are written into the flat array `room`, if there is one.
        """
        shape = layout.shape
        centre = layout.centre[:, None] if centre is None else centre
        strips = block.numbers if shape.variables else ()
        # Keeping the input's memory order saves a transposition.
        by_row = bool(strips) and len(strips[0]) > 8 and strips[0].strides[0] < strips[0].strides[1]
        order = "F" if by_row and not (shape.products or shape.factors) else "C"
        size = shape.n_dense * block.n_rows
        room = np.empty(size) if room is None else room[:size]
        dense = room.reshape((shape.n_dense, block.n_rows), order=order)  # type: ignore[call-overload]
        dense[0] = 1.0
        start = 0
        for strip in strips:
            stop = start + len(strip)
            np.subtract(strip, centre[start:stop], out=dense[1 + start : 1 + stop])
            start = stop
        for column, left, right in shape.product_steps:
            np.multiply(dense[left], dense[right], out=dense[column])

        cells = []
        for factor in shape.factors:
            codes = [_codes(block.categories[c], layout.levels[c]) for c in factor.categoricals]
            single = len(codes) == 1
            joint = codes[0] if single else np.ravel_multi_index(codes, layout.grid(factor))
            cells.append(np.ascontiguousarray(joint, np.int32))
        return WorkingMatrix(layout, dense, block.sparse if shape.sparse else None, tuple(cells))

    def _slots(self) -> Iterator[tuple[slice, np.ndarray, np.ndarray | None]]:
        """Each monomial of each factor: its columns, each row's cell, and values other than 1."""
        shape = self.layout.shape
        for factor, span, cells in zip(shape.factors, self.layout.spans, self.cells, strict=True):
            for slot, column in enumerate(shape.columns_of(factor)):
                columns = slice(span.start + slot, span.stop, len(factor.monomials))
                yield columns, cells, self.dense[column] if column else None

    @staticmethod
    def predictor(block: DesignBlock, layout: WorkingLayout, weights: np.ndarray) -> np.ndarray:
        """`of(...).times(weights)`, with no centred copy if no large mean cancels digits."""
        strips, slopes = block.numbers, weights[:, 1:]
        by_column = len(weights) == 1 and len(strips) == len(layout.centre) > 0
        if layout.width == 1 + len(layout.centre) and (len(strips) == 1 or by_column):
            eta = slopes @ strips[0] if len(strips) == 1 else _combination(slopes[0], strips)
            eta += (weights[:, 0] - slopes @ layout.centre)[:, None]
            spread = np.ptp(eta[:, :1000], axis=1) if block.n_rows else 0.0
            if (np.abs(slopes) @ np.abs(layout.centre) < 100 * spread).all():
                return eta
        return WorkingMatrix.of(block, layout).times(weights)

    def times(self, weights: np.ndarray) -> np.ndarray:
        """Uw for each row w of `weights`: (k, columns) to (k, rows)."""
        shape = self.layout.shape
        dense = weights[:, : shape.n_dense]  # BLAS is slow to multiply by the constant alone.
        result = dense * self.dense if shape.n_dense == 1 else dense @ self.dense
        if self.sparse is not None:
            tables = weights[:, shape.n_dense : shape.n_numeric].T
            if len(weights) == 2:  # As in each sweep of conjugate gradients.
                add_two_products(result, np.ascontiguousarray(tables), *_entries(self.sparse))
            else:
                result += (self.sparse @ tables).T
        for columns, cells, values in self._slots():
            for sums, table in zip(result, np.ascontiguousarray(weights[:, columns]), strict=True):
                add_gathered(sums, table, cells, _ONES if values is None else values)
        return result

    def times_by_row(self, weights: np.ndarray, choice: np.ndarray) -> np.ndarray:
        """Uw, where row i takes the weights `weights[choice[i]]`."""
        n_dense, others = len(self.dense), self.other_columns().tocoo()
        products = others.data * weights[choice[others.row], n_dense + others.col]
        result = np.einsum("jn,nj->n", self.dense, weights[choice, :n_dense])
        return result + np.bincount(others.row, products, len(choice))

    def quadratic_forms(self, square: np.ndarray) -> np.ndarray:
        """u'Mu for each row u."""
        n_dense, others = len(self.dense), self.other_columns()
        forms, step = np.empty(self.dense.shape[1]), max(1, (1 << 21) // len(square))
        for rows in (slice(start, start + step) for start in range(0, len(forms), step)):
            dense, rest = self.dense[:, rows].T, others[rows]
            half = dense @ square[:n_dense] + rest @ square[n_dense:]
            forms[rows] = np.vecdot(half[:, :n_dense], dense) + (rest * half[:, n_dense:]).sum(
                axis=1
            )
        return forms

    def transposed_times(self, vectors: np.ndarray) -> np.ndarray:
        """U'v for each row v of `vectors`: (k, rows) to (k, columns)."""
        shape = self.layout.shape
        result = np.empty((len(vectors), self.layout.width))
        result[:, : shape.n_dense] = vectors @ self.dense.T
        if self.sparse is not None:
            result[:, shape.n_dense : shape.n_numeric] = (self.sparse.T @ vectors.T).T
        for columns, cells, values in self._slots():
            for sums, vector in zip(result[:, columns], vectors, strict=True):
                scaled = vector if values is None else vector * values
                sums[:] = _sum_by_cell(cells, scaled, len(sums))
        return result

    def sums_and_squares(self, weights: np.ndarray) -> np.ndarray:
        """U'w and (U²)'w for each row w of `weights`: (k, rows) to (2, k, columns)."""
        shape, weights = self.layout.shape, np.ascontiguousarray(weights, float)
        result = np.empty((2, len(weights), self.layout.width))
        result[0, :, : shape.n_dense] = weights @ self.dense.T
        result[1, :, : shape.n_dense] = weights @ np.square(self.dense).T
        for weight, both in zip(weights, result.swapaxes(0, 1), strict=True):
            if self.sparse is not None:
                table = np.zeros((len(shape.sparse), 2))
                add_sums_and_squares(table, weight, *_entries(self.sparse))
                both[:, shape.n_dense : shape.n_numeric] = table.T
            for columns, cells, values in self._slots():
                size = len(both[0, columns])
                if values is None:  # An indicator is its own square.
                    both[:, columns] = _sum_by_cell(cells, weight, size)
                else:
                    both[:, columns] = [
                        _sum_by_cell(cells, weight * values**n, size) for n in (1, 2)
                    ]
        return result

    def other_columns(self) -> sp.csr_array:
        """The columns after the dense ones, as a sparse matrix (rows, columns)."""
        if self.sparse is not None:
            return self.sparse
        n_dense, n_rows = self.dense.shape
        slots = list(self._slots())
        indices, data = np.empty((n_rows, len(slots)), np.int32), np.ones((n_rows, len(slots)))
        for slot, (columns, cells, values) in enumerate(slots):
            indices[:, slot] = cells * columns.step + (columns.start - n_dense)
            if values is not None:
                data[:, slot] = values
        starts = np.arange(n_rows + 1, dtype=np.int32) * len(slots)
        size = (n_rows, self.layout.width - n_dense)
        return sp.csr_array((data.ravel(), indices.ravel(), starts), shape=size)

    def gram(self, weight: np.ndarray | None = None, rough: bool = False) -> Gram:
        """U'WU for weights that are not negative. `rough` allows float32 in the dense part."""
        return gram_of(self.layout, [(self, weight)], rough)

    @cached_property
    def _rough_dense(self) -> np.ndarray:
        return self.dense.astype(np.float32)

    def _square(self, weight: np.ndarray | None, rough: bool) -> np.ndarray:
        dense = self.dense
        if weight is None:
            square = dense @ dense.T
        else:
            square = _weighted_square(self._rough_dense if rough else dense, weight)
        if self.sparse is None:
            return square
        weighted = self.sparse if weight is None else self.sparse * weight[:, None]
        cross = weighted.T @ dense.T
        return np.block([[square, cross.T], [cross, (weighted.T @ self.sparse).toarray()]])


def gram_of(
    layout: WorkingLayout,
    tiles: Iterable[tuple[WorkingMatrix, np.ndarray | None]],
    rough: bool = False,
) -> Gram:
    """U'WU of some tiles of rows, each with its weights."""
    levels = LevelSums(layout) if layout.shape.factors else None
    square = np.zeros((layout.shape.n_numeric,) * 2)
    for matrix, weight in tiles:
        square += matrix._square(weight, rough)
        if levels is not None:
            levels.add(matrix.dense, matrix.cells, weight)
            if matrix.sparse is not None:
                levels.add_sparse(matrix.sparse, matrix.cells, weight)
    return Gram(square) if levels is None else Gram(square, levels.cross, levels.pairs)


def matrices_of(
    tiles: Iterable[DesignBlock], layout: WorkingLayout
) -> Iterator[tuple[DesignBlock, WorkingMatrix]]:
    """Each tile with its matrix, which the next overwrites: fresh memory is slow to touch."""
    room = np.empty(0)
    for tile in tiles:
        if len(room) < layout.shape.n_dense * tile.n_rows:
            room = np.empty(layout.shape.n_dense * tile.n_rows)
        yield tile, WorkingMatrix.of(tile, layout, room=room)


def dense_tiles(block: DesignBlock, layout: WorkingLayout, least: int = 0) -> Iterator[DesignBlock]:
    """Pieces whose centred copy stays in the cache, unless cutting costs more than that saves."""
    if layout.shape.n_numeric > 100:
        return iter([block])
    # Each strip costs a call for each tile, so many strips need long tiles.
    n_rows = max(_TILE_CELLS // 2 // layout.shape.n_numeric, 10_240, 256 * len(block.numbers))
    return block.tiles(max(min(n_rows, 1 << 15), least))


def cache_tiles(block: DesignBlock, layout: WorkingLayout) -> Iterator[DesignBlock]:
    """The same, for sums that are made anew for each tile, which its rows must outweigh."""
    widths = [span.stop - span.start for span in layout.spans]
    pairs = (sum(widths) ** 2 - sum(width**2 for width in widths)) // 2
    return dense_tiles(block, layout, least=max(pairs // 6, 4 * layout.width))


def _entries(matrix: sp.csr_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return matrix.indptr, matrix.indices, matrix.data


def _sum_by_cell(cells: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
    sums = np.zeros(size)
    add_scattered(sums, cells, np.ascontiguousarray(values, float))
    return sums


def _combination(slopes: np.ndarray, columns: tuple[np.ndarray, ...]) -> np.ndarray:
    result, product = np.zeros(columns[0].shape), np.empty(columns[0].shape)
    for slope, column in zip(slopes, columns, strict=True):
        result += np.multiply(column, slope, out=product, dtype=float)
    return result


def _weighted_square(dense: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Tile by tile, so that the scaled copy never leaves the cache."""
    step, roots = (
        max(_TILE_CELLS // len(dense), 2048),
        np.sqrt(weight).astype(dense.dtype, copy=False),
    )
    buffer = np.empty_like(dense[:, :step])
    square = np.zeros((len(dense), len(dense)))
    for start in range(0, len(weight), step):
        tile, scaled = slice(start, start + step), buffer[:, : len(weight) - start]
        np.multiply(dense[:, tile], roots[tile], out=scaled)
        square += scaled @ scaled.T
    return square


def with_final_codes(levels: Sequence[Levels], block: DesignBlock) -> DesignBlock:
    """The block with its codes among the levels of all rows, whose names it then does without."""
    pairs = zip(block.categories, levels, strict=True)
    categories = (Coded(range(len(known)), _codes(column, known)) for column, known in pairs)  # type: ignore[arg-type]
    return replace(block, categories=tuple(categories))


def _codes(column: Coded, levels: Levels) -> np.ndarray:
    if isinstance(column.levels, range):
        return column.codes
    codes = column.codes_in(levels)
    if codes is not column.codes and codes.min(initial=0) < 0:
        raise ChangingRowsError  # The first pass did not see this level.
    return codes
