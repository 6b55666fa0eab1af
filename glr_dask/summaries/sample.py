"""A sample of rows in which the ones that matter are certain, and the rest stand for many."""

from __future__ import annotations

import zlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from glr_dask.execution.summing import total
from glr_dask.matrix.block import DesignBlock
from glr_dask.matrix.layout import WorkingLayout
from glr_dask.matrix.working import WorkingMatrix, cache_tiles
from glr_dask.summaries.questions import Question

N_DIRECTIONS = 6
"""How many random directions stand for a covariance matrix. Lengths need only be rough."""

_MAX_PIECES = 128  # Each has its own levels, so their number must not grow with the rows.
_RARE = 10.0  # A row of this many times the mean leverage is out of the ordinary.


def squared_lengths(rows: WorkingMatrix, directions: np.ndarray) -> np.ndarray:
    """u'D'Du for each row u, from some directions D in the working columns."""
    along = rows.times(directions)
    return np.einsum("kn,kn->n", along, along)


def net_target(block: DesignBlock) -> np.ndarray:
    """The target, less any offset."""
    y = block.targets[0].astype(float, copy=False)
    return y if block.offset is None else y - block.offset


def randomness(block: DesignBlock, seed: int) -> np.random.Generator:
    """The same for the same rows and seed, since a task may run twice."""
    first = [block.targets[0], *(strip[0] for strip in block.numbers[:1])]
    marks = [zlib.crc32(column[:64].astype(float).tobytes()) for column in first]
    return np.random.default_rng([seed, block.n_rows, *marks])


class _Piece(NamedTuple):
    """A row is in the sample while its uniform `draw` is below its chance."""

    block: DesignBlock
    priority: np.ndarray
    draw: np.ndarray

    @staticmethod
    def joined(pieces: tuple[_Piece, ...]) -> _Piece:
        blocks, priorities, draws = zip(*pieces, strict=True)
        return _Piece(DesignBlock.concatenate(blocks), *map(np.concatenate, (priorities, draws)))

    def thinned(self, rate: float) -> _Piece:
        rows = np.flatnonzero(self.draw < rate * self.priority)
        return _Piece(self.block.take(rows), self.priority[rows], self.draw[rows])


@dataclass(frozen=True, eq=False)
class Sample:
    """Each row had the chance min(1, rate x priority). The rate falls to keep within `limit`."""

    pieces: tuple[_Piece, ...]
    n_rows: int
    limit: int
    rate: float = 1.0

    @staticmethod
    def of(
        block: DesignBlock,
        values: tuple[np.ndarray, ...],
        priority: np.ndarray,
        limit: int,
        seed: int,
    ) -> Sample:
        """The chosen rows keep their features and weights, and have the `values` for targets."""
        draw = randomness(block, seed).random(block.n_rows)
        rows = np.flatnonzero(draw < priority)
        bare = DesignBlock(
            block.n_rows, block.numbers, block.sparse, block.categories, values, weight=block.weight
        )
        return Sample((_Piece(bare.gathered(rows), priority[rows], draw[rows]),), len(rows), limit)

    def __add__(self, other: Sample) -> Sample:
        pieces, n_rows = self.pieces + other.pieces, self.n_rows + other.n_rows
        rate = min(self.rate, other.rate)
        if n_rows > self.limit:
            keys = np.concatenate([piece.draw / piece.priority for piece in pieces])
            rate = min(rate, float(np.quantile(keys, 0.75 * self.limit / n_rows)))
        if rate < max(self.rate, other.rate):
            pieces = tuple(piece.thinned(rate) for piece in pieces)
        if len(pieces) > _MAX_PIECES:
            pieces = (_Piece.joined(pieces),)
        return Sample(pieces, sum(piece.block.n_rows for piece in pieces), self.limit, rate)

    @cached_property
    def _whole(self) -> _Piece:
        return _Piece.joined(self.pieces)

    @property
    def block(self) -> DesignBlock:
        return self._whole.block

    @cached_property
    def chance(self) -> np.ndarray:
        return np.minimum(1.0, self.rate * self._whole.priority)

    @cached_property
    def weight(self) -> np.ndarray:
        """With these weights, a sum over the sample estimates that over all rows."""
        return self.block.weighted(1 / self.chance)


@dataclass(frozen=True, eq=False)
class Leverage:
    """A rough u'G⁻¹u for the Gram matrix G. Times the weights, it sums to the `rank`.

    With no `directions`, all rows are taken to have the `mean`.
    """

    layout: WorkingLayout
    directions: np.ndarray | None
    rank: int
    mean: float

    def of(self, rows: WorkingMatrix) -> np.ndarray | float:
        return self.mean if self.directions is None else squared_lengths(rows, self.directions)

    def rarity(self, rows: WorkingMatrix) -> np.ndarray | float:
        """1 for an ordinary row, and more for one such as a row of a rare level."""
        return np.maximum(self.of(rows) / (_RARE * self.mean), 1.0)


@dataclass(frozen=True, eq=False)
class DrawSample(Question[Sample]):
    """About `size` of the `n_rows`, or all if they are few. Rare levels are taken whole.

    `largest` is the size to which memory allows it to grow.
    """

    leverage: Leverage
    size: int
    largest: int
    n_rows: int
    mean_weight: float

    name = "sample"
    reason = "The solver starts from a sample that holds every rare level."

    @property
    def takes_all(self) -> bool:
        return self.n_rows <= self.size

    @property
    def limit(self) -> int:
        return 2 * self.size

    def after(self, sample: Sample) -> DrawSample:
        """A rare row would be in the sample. If none is, later passes need no leverages."""
        if np.max(self.leverage.rarity(WorkingMatrix.of(sample.block, self.leverage.layout))) > 1:
            return self
        return replace(self, leverage=replace(self.leverage, directions=None))

    def grown(self) -> DrawSample:
        return replace(self, size=min(3 * self.size, self.largest))

    def heaviness(self, block: DesignBlock) -> np.ndarray | float:
        """How many rows of the mean weight each row counts for, but at least 1."""
        return 1.0 if block.weight is None else (block.weight / self.mean_weight).clip(1)

    def answer(self, block: DesignBlock) -> Sample:
        return total(map(self._of_tile, cache_tiles(block, self.leverage.layout)))

    def _of_tile(self, block: DesignBlock) -> Sample:
        priority = np.ones(block.n_rows)
        if not self.takes_all:
            leverage = self.leverage.of(WorkingMatrix.of(block, self.leverage.layout))
            shares = block.weighted(priority * leverage) / max(self.leverage.rank, 1)
            priority = self.size * (0.75 * shares + 0.25 / self.n_rows)
        return Sample.of(block, (net_target(block),), priority, self.limit, seed=0)
