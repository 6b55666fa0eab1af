"""The sufficient statistics of least squares with absorbed effects."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from glr_dask.execution.summing import add
from glr_dask.matrix.block import DesignBlock
from glr_dask.matrix.layout import WorkingLayout, WorkingShape, dense
from glr_dask.matrix.working import WorkingMatrix, dense_tiles, gram_of
from glr_dask.stored import stored
from glr_dask.summaries.effect_levels import (
    ByLevel,
    Members,
    demeaned,
    demeaned_tiles,
    densified,
    plain_layout,
    with_own_levels,
)
from glr_dask.summaries.effect_sums import EffectSums, add_by_level, empty_sums
from glr_dask.summaries.moments import (
    Moments,
    common_layout,
    layout_of,
    require_finite,
    require_width,
)
from glr_dask.summaries.questions import Question

_SAMPLE_ROWS = 200


@stored("effect_moments")
@dataclass(frozen=True, eq=False)
class EffectMoments:
    """The `moments` of [X, y], and the `sums` of the same working columns by level.

    Where rows have weights, `counts` has the levels' numbers of rows.
    """

    moments: Moments
    sums: EffectSums
    counts: EffectSums | None = None

    def __add__(self, other: EffectMoments) -> EffectMoments:
        """The heavier side keeps its centre, so that its many sums need not be moved."""
        is_heavier = other.moments.weight > self.moments.weight
        layout = common_layout(self.moments.layout, other.moments.layout, 0.0)
        layout = replace(layout, centre=(other if is_heavier else self).moments.layout.centre)
        require_width(layout)
        return EffectMoments(
            self.moments.moved(layout) + other.moments.moved(layout),
            self._sums_in(layout) + other._sums_in(layout),
            add(self.counts, other.counts),
        )

    def _sums_in(self, layout: WorkingLayout) -> EffectSums:
        own = self.moments.layout
        has_same_columns = np.array_equal(own.columns_in(layout), np.arange(layout.width))
        if has_same_columns and np.array_equal(own.centre, layout.centre):
            return self.sums
        move = np.zeros((own.width, layout.width))
        move[:, own.columns_in(layout)] = dense(own.translation(own.centre - layout.centre))
        return self.sums.times(move)


def row_counts(block: DesignBlock, frequency: bool) -> np.ndarray:
    """For finding singletons, a row counts as 1, or as 2 if it stands for more than itself."""
    if frequency and block.weight is not None:
        return 1.0 + (block.weight > 1)
    return np.ones(block.n_rows)


@dataclass(frozen=True, eq=False)
class SumEffectMoments(Question[EffectMoments]):
    """`shape` is that of [X, y]."""

    shape: WorkingShape
    members: Members
    frequency: bool

    name = "effects"

    @np.errstate(over="ignore", invalid="ignore")
    def answer(self, block: DesignBlock) -> EffectMoments:
        levels, block = with_own_levels(self.members, block)
        block = block.with_targets_as_columns()
        layout = layout_of(block, self.shape)
        require_width(layout)
        layout = replace(layout, centre=_round_centre(block, layout.centre))
        sums = empty_sums(block, layout.width)

        def tiles() -> Iterator[tuple[WorkingMatrix, np.ndarray | None]]:
            for tile in dense_tiles(block, layout):
                rows = WorkingMatrix.of(tile, layout)
                add_by_level(sums, tile, rows, tile.weight)
                yield rows, tile.weight

        moments = Moments(layout, gram_of(layout, tiles()), block.n_rows)
        require_finite(np.diagonal(moments.gram.square), self.shape)
        by_level = replace(EffectSums.of(block, sums, block.weight), levels=levels)
        if block.weight is None:
            return EffectMoments(moments, by_level)
        rows = row_counts(block, self.frequency)
        counts = tuple(np.bincount(effect.codes, rows)[:, None] for effect in block.effects)
        return EffectMoments(
            replace(moments, log_weight=float(np.log(block.weight).sum())),
            by_level,
            replace(EffectSums.of(block, counts, rows), levels=levels),
        )


def _round_centre(block: DesignBlock, centre: np.ndarray) -> np.ndarray:
    """A centre within a few deviations of the true one, on which most blocks will agree."""
    step = 1 + block.n_rows // _SAMPLE_ROWS
    deviations = np.concatenate(
        [strip[:, ::step].std(axis=1, dtype=float) for strip in block.numbers]
    )
    unit = np.exp2(np.frexp(deviations)[1] + 2.0)
    return np.where(deviations > 0, np.round(centre / unit) * unit, centre)


@dataclass(frozen=True, eq=False)
class ColumnSums:
    """The products of some columns, and their sums by level."""

    matrix: np.ndarray
    by_level: EffectSums

    def __add__(self, other: ColumnSums) -> ColumnSums:
        return ColumnSums(self.matrix + other.matrix, self.by_level + other.by_level)


@dataclass(frozen=True, eq=False)
class SumRemainders(Question[ColumnSums]):
    """Of [X, y] less its levels' `means`, and with the `targets` less their `fitted` weights."""

    layout: WorkingLayout
    means: ByLevel
    targets: np.ndarray
    fitted: np.ndarray

    name = "refine"
    reason = "The fit explains nearly all of a column, and its digits need one more pass."

    def answer(self, block: DesignBlock) -> ColumnSums:
        block, plain = block.with_targets_as_columns(), plain_layout(self.layout.width)
        sums, matrix = empty_sums(block, plain.width), np.zeros((plain.width, plain.width))
        for tile in demeaned_tiles(block, self.layout):
            rows = densified(demeaned(tile, self.layout, self.means))
            rows.dense[self.targets] -= self.fitted @ rows.dense
            add_by_level(sums, tile, rows, tile.weight)
            matrix += rows.gram(tile.weight).square
        return ColumnSums(matrix, EffectSums.of(block, sums, block.weight))
