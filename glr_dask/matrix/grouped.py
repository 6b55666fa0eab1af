"""The working columns of many groups at once, each about its own centre."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from glr_dask.errors import ChangingRowsError
from glr_dask.kernels.by_group import add_predictors, add_squares, add_sums, subtract_centres
from glr_dask.matrix.block import DesignBlock
from glr_dask.matrix.layout import WorkingLayout, WorkingShape

_TILE_CELLS = 1 << 17


def can_stack(shape: WorkingShape) -> bool:
    """Whether every column is dense, or the indicator of one level."""
    is_plain = (len(f.categoricals) == 1 and f.monomials == ((),) for f in shape.factors)
    return not shape.sparse and all(is_plain)


def sorted_by_group(block: DesignBlock) -> DesignBlock:
    """With each group's rows together, and the variables in one strip."""
    assert block.key is not None
    block = block.gathered(block.key.runs()[0])
    return replace(block, numbers=tuple(np.ascontiguousarray(s, float) for s in block.numbers))


@dataclass(frozen=True, eq=False)
class Runs:
    """The group of each run of rows, and where each run starts and the last one ends."""

    groups: np.ndarray
    starts: np.ndarray

    @staticmethod
    def of(codes: np.ndarray) -> Runs:
        ends = np.flatnonzero(codes[1:] != codes[:-1]) + 1
        starts = np.concatenate([[0], ends, [len(codes)]], dtype=np.int64)
        return Runs(codes[starts[:-1]], starts)

    def add_sums(self, sums: np.ndarray, columns: np.ndarray, weight: np.ndarray) -> None:
        """Add each group's weighted sum of each of some columns to its row of `sums`."""
        add_sums(sums, columns, np.ascontiguousarray(weight), self.groups, self.starts)


@dataclass(frozen=True, eq=False)
class GroupedMatrix:
    """`columns` is (working columns, rows), with the levels' indicators written out."""

    columns: np.ndarray
    runs: Runs

    @staticmethod
    def tiles(
        block: DesignBlock, groups: np.ndarray, layout: WorkingLayout, centres: np.ndarray
    ) -> Iterator[tuple[DesignBlock, GroupedMatrix]]:
        """A sorted block in pieces that stay in the cache. `groups` index the `centres`."""
        shape, step = layout.shape, max(_TILE_CELLS // layout.width, 1024)
        codes = [
            c.codes_in(levels) for c, levels in zip(block.categories, layout.levels, strict=True)
        ]
        if any(each.min() < 0 for each in codes):
            raise ChangingRowsError
        for first in range(0, block.n_rows, step):
            rows = slice(first, first + step)
            tile, runs = block.take(rows), Runs.of(groups[rows])
            columns = np.empty((layout.width, tile.n_rows))
            columns[0] = 1.0
            for values in block.numbers:
                variables = columns[1 : 1 + len(values)]
                subtract_centres(variables, values, first, centres, runs.groups, runs.starts)
            for column, left, right in shape.product_steps:
                np.multiply(columns[left], columns[right], out=columns[column])
            for factor, span in zip(shape.factors, layout.spans, strict=True):
                levels = np.arange(span.stop - span.start, dtype=np.int32)[:, None]
                np.equal(codes[factor.categoricals[0]][rows], levels, out=columns[span])
            yield tile, GroupedMatrix(columns, runs)

    def times(self, coefficients: np.ndarray) -> np.ndarray:
        """Each row's η, by its own group's row of coefficients."""
        eta = np.zeros(self.columns.shape[1])
        add_predictors(eta, self.columns, coefficients, self.runs.groups, self.runs.starts)
        return eta

    def add_squares(self, triangles: np.ndarray, weight: np.ndarray | None) -> None:
        """Add the upper half of each group's U'WU to its row of `triangles`."""
        weight = self.columns[0] if weight is None else np.ascontiguousarray(weight)
        add_squares(triangles, self.columns, weight, self.runs.groups, self.runs.starts)


def triangles_of(squares: np.ndarray) -> np.ndarray:
    """The upper halves of a stack of symmetric matrices, row by row."""
    size = squares.shape[-1]
    return squares.reshape(len(squares), -1).take(np.flatnonzero(np.tri(size).T), axis=1)


def squares_of(triangles: np.ndarray, size: int) -> np.ndarray:
    return triangles.take(triangle_places(size), axis=-1)


@lru_cache(maxsize=4)
def triangle_places(size: int) -> np.ndarray:
    """Where each cell of a symmetric matrix stands in its triangle."""
    rows, columns = np.triu_indices(size)
    places = np.empty((size, size), np.intp)
    places[rows, columns] = places[columns, rows] = np.arange(len(rows))
    return places
