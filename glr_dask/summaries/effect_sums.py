"""Sums by the levels of absorbed effects, and the sparse tables of their pairs of levels."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from glr_dask.kernels.effects import add_columns, count_entries, join_entries, move_entries
from glr_dask.matrix.block import DesignBlock
from glr_dask.matrix.joint_levels import JointLevels, Merger, pooled, require_bytes, zero_sums
from glr_dask.matrix.layout import Operator
from glr_dask.matrix.levels import Coded
from glr_dask.matrix.working import WorkingMatrix
from glr_dask.stored import stored
from glr_dask.summaries.effect_levels import ByLevel

NO_COLUMNS = np.empty((0, 0))


@stored("effect_sums")
@dataclass(frozen=True, eq=False)
class EffectSums:
    """For each effect, its `levels` and the `sums` of some columns in each, the weight first.

    `tables` has the weight in each pair of levels, for every two effects in turn.
    """

    levels: tuple[JointLevels, ...]
    sums: ByLevel
    tables: tuple[sp.csr_array, ...]

    @staticmethod
    def of(block: DesignBlock, sums: ByLevel, weight: np.ndarray | None) -> EffectSums:
        """From the sums by a placed block's levels, and the weights that go in the tables."""
        pairs = list(combinations(block.effects, 2))
        weight = np.ones(block.n_rows) if weight is None else np.ascontiguousarray(weight)
        tables = tuple(_tabulated(rows, columns, weight) for rows, columns in pairs)
        return EffectSums(tuple(JointLevels((e.levels,)) for e in block.effects), sums, tables)

    def __add__(self, other: EffectSums) -> EffectSums:
        mergers = list(map(JointLevels.merged, self.levels, other.levels))
        pairs = zip(combinations(mergers, 2), self.tables, other.tables, strict=True)
        return EffectSums(
            tuple(merger.levels for merger in mergers),
            tuple(map(Merger.added, mergers, self.sums, other.sums)),
            tuple(_added(*sides, left, right) for sides, left, right in pairs),
        )

    def table(self, rows: int, columns: int) -> sp.csr_array | sp.csc_array:
        pairs = list(combinations(range(len(self.sums)), 2))
        if rows < columns:
            return self.tables[pairs.index((rows, columns))]
        return self.tables[pairs.index((columns, rows))].T

    def without_tables(self) -> EffectSums:
        """For sums that are kept while further passes run. The tables are the larger part."""
        return replace(self, tables=())

    def times(self, matrix: Operator) -> EffectSums:
        """The sums of some combinations of the columns."""
        return replace(self, sums=tuple(np.ascontiguousarray(own @ matrix) for own in self.sums))

    def spread(self, whole: Sequence[JointLevels]) -> EffectSums:
        """The sums of placed blocks, with zeros for those of all the levels that they lack."""
        sizes = list(map(len, whole))
        if sizes == list(map(len, self.levels)):
            return self
        return self + EffectSums(
            tuple(JointLevels((np.arange(size),)) for size in sizes),
            tuple(np.zeros((size, self.sums[0].shape[1])) for size in sizes),
            tuple(map(sp.csr_array, combinations(sizes, 2))),
        )


def empty_sums(block: DesignBlock, n_columns: int) -> ByLevel:
    return tuple(zero_sums(len(effect.levels), n_columns) for effect in block.effects)


def add_by_level(
    sums: ByLevel,
    tile: DesignBlock,
    rows: WorkingMatrix,
    weight: np.ndarray | None,
    plain: np.ndarray = NO_COLUMNS,
) -> None:
    """Add, in place, a tile's weighted working columns and after them some `plain` ones."""
    weight = np.ones(tile.n_rows) if weight is None else np.ascontiguousarray(weight)
    dense = np.ascontiguousarray(rows.dense)
    for own, effect in zip(sums, tile.effects, strict=True):
        add_columns(own, effect.codes, dense, weight, plain)
    if len(dense) < rows.layout.width and sums:
        others = rows.other_columns().tocoo()
        values, columns = others.data * weight[others.row], len(dense) + others.col
        for own, effect in zip(sums, tile.effects, strict=True):
            starts = effect.codes[others.row].astype(np.intp) * own.shape[1]
            np.add.at(own.reshape(-1), starts + columns, values)


class _Entries(NamedTuple):
    """The arrays of a CSR table, and the places of its rows and columns in a larger one."""

    row_places: np.ndarray
    column_places: np.ndarray
    starts: np.ndarray
    columns: np.ndarray
    weights: np.ndarray


def _tabulated(rows: Coded, columns: Coded, weight: np.ndarray) -> sp.csr_array:
    """Each row of the data is a table of one entry."""
    shape = len(rows.levels), len(columns.levels)
    in_place, starts = (np.arange(n, dtype=np.int32) for n in (shape[1], len(weight) + 1))
    return _joined(
        [_Entries(rows.codes, in_place, starts, columns.codes, weight)], shape, may_repeat=True
    )


def _added(rows: Merger, columns: Merger, left: sp.csr_array, right: sp.csr_array) -> sp.csr_array:
    def parts() -> Iterator[_Entries]:
        for table, *at in (left, rows.left, columns.left), (right, rows.right, columns.right):
            starts, indices = (np.asarray(each, np.int32) for each in (table.indptr, table.indices))
            yield _Entries(at[0], at[1], starts, indices, table.data)

    shape = len(rows.levels), len(columns.levels)
    return _joined(list(parts()), shape, rows.overlaps and columns.overlaps)


def _joined(parts: Sequence[_Entries], shape: tuple[int, int], may_repeat: bool) -> sp.csr_array:
    size = sum(len(part.weights) for part in parts)
    require_bytes(12 * size, f"{size:,} pairs of levels")
    starts = np.zeros(shape[0] + 1, np.int32)
    for part in parts:
        count_entries(starts[1:], part.row_places, part.starts)
    np.cumsum(starts, dtype=np.int32, out=starts)
    free, columns, weights = starts[:-1].copy(), pooled((size,), np.int32), pooled((size,))
    for part in parts:
        move_entries(free, columns, weights, *part)
    if may_repeat:
        join_entries(starts, columns, weights, shape[1])
    if starts[-1] < size:
        columns, weights = columns[: starts[-1]].copy(), weights[: starts[-1]].copy()
    return sp.csr_array((weights, columns, starts), shape=shape)
