"""Rows that repeat, added up. With only categorical features, a GLM depends on nothing else.

A family's loss is linear in y, but for a part that no coefficient changes. So the rows of one cell,
a combination of levels, are worth one row with their total weight and mean target.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import prod

import numpy as np

from glr_dask.kernels.by_level import add_scattered
from glr_dask.losses.loss import Loss
from glr_dask.matrix.block import DesignBlock
from glr_dask.matrix.levels import Coded, Levels, positions, same, union
from glr_dask.summaries.moments import MAX_WIDTH
from glr_dask.summaries.questions import Question
from glr_dask.summaries.survey import Surveyor

_MAX_CELLS = 1_000_000
_TELLING_ROWS = 100_000  # If nearly all of so many rows differ, the rest will not repeat either.


class ManyCellsError(Exception):
    """Too few rows repeat for adding them up to pay."""


@dataclass(frozen=True, eq=False)
class Cells:
    """`ids` are the cells' sorted places in the grid of all `levels`, of which a label is the last.

    Offsets are taken into the targets y' and weights w', as `Loss.offset_power` says. `sums` has
    the rows Σw, Σw', Σw'y' and Σw'y'². `loss` is that of the rows at the one predictor `eta`.
    """

    family: Loss
    levels: tuple[Levels, ...]
    ids: np.ndarray
    sums: np.ndarray
    n_rows: int
    likelihood_term: float
    eta: float
    loss: float

    def __add__(self, other: Cells) -> Cells:
        levels = tuple(map(union, self.levels, other.levels))
        ids = np.concatenate([self._ids_among(levels), other._ids_among(levels)])
        ids, sums = _pooled(levels, ids, np.concatenate([self.sums, other.sums], axis=1))
        eta = _predictor(self.family, sums)
        n_rows, term = self.n_rows + other.n_rows, self.likelihood_term + other.likelihood_term
        loss = self._loss_at(eta) + other._loss_at(eta)
        return Cells(self.family, levels, ids, sums, n_rows, term, eta, loss)

    def _codes(self) -> tuple[np.ndarray, ...]:
        return np.unravel_index(self.ids, tuple(map(len, self.levels)))

    def _ids_among(self, levels: tuple[Levels, ...]) -> np.ndarray:
        if all(map(same, self.levels, levels)):
            return self.ids
        moves = map(positions, self.levels, levels)
        return _ids([move[codes] for move, codes in zip(moves, self._codes(), strict=True)], levels)

    def _loss_at(self, eta: float) -> float:
        _, weight, total, _ = self.sums.sum(axis=1, keepdims=True)
        there, here = (_total_loss(self.family, total / weight, weight, e) for e in (eta, self.eta))
        return self.loss + (there - here)

    def block(self, has_label: bool, has_offset: bool) -> DesignBlock:
        """A row for each cell."""
        columns = tuple(map(Coded, self.levels, self._codes()))
        weight, scaled, total, _ = self.sums
        block = DesignBlock(len(self.ids), weight=weight)
        if has_label:
            return replace(block, categories=columns[:-1], label=columns[-1])
        block = replace(block, categories=columns, targets=(total / scaled,))
        if not has_offset or self.family.offset_power == 2:
            return block
        assert self.family.offset_power is not None
        offset = np.log(scaled / weight) / (2 - self.family.offset_power)
        return replace(block, targets=(total / scaled * np.exp(offset),), offset=offset)

    def loss_within(self) -> float:
        """What the rows' loss exceeds that of the cells by, at any coefficients."""
        _, weight, total, _ = self.sums
        return max(self.loss - _total_loss(self.family, total / weight, weight, self.eta), 0.0)

    def pearson_within(self, eta: np.ndarray) -> float:
        """The same for Pearson's χ², given each cell's η without its offset."""
        _, weight, total, squares = self.sums
        precision = self.family.information(eta) / self.family.link.slope(eta) ** 2
        spread = (squares - total**2 / weight).clip(0)
        return float(np.where(spread > 0, spread * precision, 0.0).sum())


@dataclass(frozen=True, eq=False)
class SumCells(Question[Cells]):
    surveyor: Surveyor
    name = "cells"

    @np.errstate(all="ignore")
    def answer(self, block: DesignBlock) -> Cells:
        family = self.surveyor.family
        columns = [c.pruned() for c in (*block.categories, block.label) if c is not None]
        levels = tuple(column.levels for column in columns)
        sums = np.empty((4, block.n_rows))
        weight, scaled, total, squares = sums
        weight[:] = scaled[:] = 1.0 if block.weight is None else block.weight
        y = block.targets[0] if block.targets else np.zeros(block.n_rows)
        if block.offset is not None:
            assert family.offset_power is not None
            exposure = np.exp(block.offset)
            y = y / exposure
            scaled *= exposure ** (2 - family.offset_power)
        np.multiply(np.multiply(scaled, y, out=total), y, out=squares)
        ids, pooled = _pooled(levels, _ids([column.codes for column in columns], levels), sums)
        is_in_range = np.isfinite(pooled).all() and pooled[1].all()  # Offsets may be astronomical.
        if not is_in_range or len(ids) > 0.9 * max(block.n_rows, _TELLING_ROWS):
            raise ManyCellsError
        eta, term = _predictor(family, pooled), self.surveyor.likelihood_term(block)
        loss = _total_loss(family, y, scaled, eta)
        return Cells(family, levels, ids, pooled, block.n_rows, term, eta, loss)


def _ids(codes: list[np.ndarray], levels: tuple[Levels, ...]) -> np.ndarray:
    size = prod(map(len, levels))
    if size >= 2**63 or sum(map(len, levels)) > MAX_WIDTH:
        raise ManyCellsError
    ids: np.ndarray = codes[0].astype(np.int32 if size < 2**31 else np.int64)
    for column, own in zip(codes[1:], levels[1:], strict=True):
        ids *= len(own)
        ids += column
    return ids


def _pooled(
    levels: tuple[Levels, ...], ids: np.ndarray, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The distinct ids, and for each the sums of some rows of values."""
    size = prod(map(len, levels))
    if size <= 16 * len(ids):
        cells = Coded(np.arange(size, dtype=np.int32), ids).pruned()
    else:
        cells = Coded(*np.unique(ids, return_inverse=True))
    count = len(cells.levels)
    if count > _MAX_CELLS:
        raise ManyCellsError
    sums = np.zeros((len(values), count))
    for table, row in zip(sums, values, strict=True):
        add_scattered(table, cells.codes, row)
    return np.asarray(cells.levels), sums


@np.errstate(all="ignore")
def _predictor(family: Loss, sums: np.ndarray) -> float:
    """That of the mean target, near which the losses are small; or 0 if it has none."""
    eta = family.predictor(sums[2].sum() / sums[1].sum())
    return float(eta) if np.isfinite(eta) else 0.0


@np.errstate(all="ignore")
def _total_loss(family: Loss, y: np.ndarray, weight: np.ndarray, eta: float) -> float:
    return float(family.row_loss(y[None], np.full((1, len(y)), eta)).loss[0] @ weight)
