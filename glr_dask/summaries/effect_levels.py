"""The levels of the absorbed effects, and how each pass after the first finds its rows in them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np

from glr_dask.errors import ChangingRowsError
from glr_dask.kernels.effects import order_by_code, subtract_levels
from glr_dask.matrix.block import DesignBlock
from glr_dask.matrix.joint_levels import JointLevels
from glr_dask.matrix.layout import WorkingLayout, WorkingShape
from glr_dask.matrix.levels import Coded, gathered
from glr_dask.matrix.working import WorkingMatrix, dense_tiles
from glr_dask.summaries.questions import (
    Answer,
    Question,
    Questions,
    Result,
    Scoped,
    Solver,
    answer_questions,
)

Members: TypeAlias = tuple[tuple[int, ...], ...]
"""The columns of each effect, as positions among a block's `effects` and then its `categories`."""

ByLevel: TypeAlias = tuple[np.ndarray, ...]
"""An array for each effect, with a row for each of its levels."""

_TILE_CELLS = 1 << 18
_CACHED_LEVELS = 20_000  # The sums of so few levels stay in the processor's cache in any order.


def sorted_by_effect(block: DesignBlock) -> DesignBlock:
    """In the order of the effect with the most levels, whose sums a pass then visits in turn."""
    largest = max(block.effects, key=lambda effect: len(effect.levels))
    if len(largest.levels) <= _CACHED_LEVELS:
        return block
    counts, order = np.bincount(largest.codes), np.empty(block.n_rows, np.int64)
    order_by_code(largest.codes, np.cumsum(counts) - counts, order)
    return block.gathered(order)


def _own_levels(members: Members, block: DesignBlock) -> list[tuple[JointLevels, np.ndarray]]:
    """Each effect's levels in one block, and the rows' codes among them."""
    columns = (*block.effects, *block.categories)
    return [JointLevels.of([columns[c] for c in own]) for own in members]


def with_own_levels(
    members: Members, block: DesignBlock
) -> tuple[tuple[JointLevels, ...], DesignBlock]:
    """For the first pass: the block's own levels, and the block placed among those."""
    found = _own_levels(members, block)
    effects = tuple(Coded(np.arange(len(levels)), codes) for levels, codes in found)
    return tuple(levels for levels, _ in found), replace(block, effects=effects)


@dataclass(frozen=True, eq=False)
class EffectLevels:
    """All the levels of each effect. The rows of those that are `excluded` are left out."""

    members: Members
    levels: tuple[JointLevels, ...]
    excluded: ByLevel = ()

    def without(self, excluded: ByLevel) -> EffectLevels:
        return replace(self, excluded=excluded) if any(map(np.any, excluded)) else self

    def placed(self, block: DesignBlock) -> DesignBlock:
        """The block with a column for each effect, whose levels are ascending places among ours."""
        effects = []
        for (own, codes), whole in zip(_own_levels(self.members, block), self.levels, strict=True):
            places = own.places_in(whole).astype(np.int64)
            if places.min() < 0:
                raise ChangingRowsError
            is_ascending = (places[1:] > places[:-1]).all()
            everywhere = None if is_ascending else Coded(np.arange(len(whole)), places[codes])
            effects.append(everywhere or Coded(places, codes))
        block = replace(block, effects=tuple(effects))
        marks = [
            (excluded[e.levels], e) for excluded, e in zip(self.excluded, effects, strict=False)
        ]
        hits = [gathered(own.view(np.uint8), e.codes) for own, e in marks if own.any()]
        return block.take(np.flatnonzero(~np.any(hits, axis=0))) if hits else block

    def answering(self, solver: Solver[Result]) -> Solver[Result]:
        """The solver, with its questions answered by `placed` blocks."""
        try:
            questions = next(solver)
            while True:
                questions = solver.send((yield [_Placed(each, self) for each in questions]))
        except StopIteration as end:
            return end.value


@dataclass(frozen=True, eq=False)
class _Placed(Scoped[Answer | None]):
    question: Question[Answer]
    levels: EffectLevels

    @classmethod
    def answer_all(cls, questions: Sequence[Self], block: DesignBlock) -> list[Answer | None]:
        asked: dict[EffectLevels, Questions] = {}
        for each in questions:
            asked.setdefault(each.levels, []).append(each.question)
        found = {}
        for levels, own in asked.items():
            rows = levels.placed(block)
            found[levels] = iter(answer_questions(own, rows) if rows.n_rows else [None] * len(own))
        return [next(found[each.levels]) for each in questions]

    def condensed(self, answer: Answer | None) -> Answer | None:
        return None if answer is None else self.question.condensed(answer)


def less_levels(columns: np.ndarray, block: DesignBlock, tables: ByLevel) -> np.ndarray:
    """Subtract in place, from (columns, rows) of a placed block, what each row's levels hold."""
    for effect, table in zip(block.effects, tables, strict=False):
        subtract_levels(columns, effect.codes, np.asarray(effect.levels), table)
    return columns


def plain_layout(width: int) -> WorkingLayout:
    """That of so many dense columns, the constant among them."""
    names = tuple(map(str, range(1, width)))
    return WorkingLayout(WorkingShape(names), (), np.zeros(width - 1))


def densified(rows: WorkingMatrix) -> WorkingMatrix:
    """The same columns, all dense and in C order."""
    if len(rows.dense) == rows.layout.width:
        return replace(rows, dense=np.ascontiguousarray(rows.dense))
    dense = np.empty((rows.layout.width, rows.dense.shape[1]))
    dense[: len(rows.dense)], dense[len(rows.dense) :] = (
        rows.dense,
        rows.other_columns().toarray().T,
    )
    return WorkingMatrix(plain_layout(len(dense)), dense, None, ())


def demeaned(block: DesignBlock, layout: WorkingLayout, means: ByLevel) -> WorkingMatrix:
    """The working columns less their levels' `means`, if there are any. The constant stays."""
    rows = WorkingMatrix.of(block, layout)
    if means:
        rows = densified(rows)
        less_levels(rows.dense, block, means)
    return rows


def demeaned_tiles(block: DesignBlock, layout: WorkingLayout) -> Iterator[DesignBlock]:
    """Pieces that are small enough for `demeaned`, which makes every column dense."""
    if layout.width == layout.shape.n_dense:
        return dense_tiles(block, layout)
    return block.tiles(max(_TILE_CELLS // layout.width, 2048))
