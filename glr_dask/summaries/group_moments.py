"""The moments of very many groups at once, for designs with no levels or sparse columns."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import comb

import numpy as np

from glr_dask.matrix.block import DesignBlock
from glr_dask.matrix.gram import Gram
from glr_dask.matrix.indicators import sum_by_code
from glr_dask.matrix.layout import WorkingLayout, WorkingShape
from glr_dask.matrix.levels import positions, union
from glr_dask.matrix.working import WorkingMatrix
from glr_dask.summaries.moments import Moments, require_cells, require_finite
from glr_dask.summaries.questions import Key, Question

_SLICE_CELLS = 1 << 19  # Groups are worked on in slices, to keep the temporaries small.


@dataclass(frozen=True, eq=False)
class GroupMoments:
    """`Moments` with a leading axis of groups. Each group has its own centre.

    `triangles` holds the upper half of each group's square matrix, row by row, since the several
    stacks that each thread holds are nearly all of a fit's memory.
    """

    shape: WorkingShape
    keys: np.ndarray
    centres: np.ndarray
    triangles: np.ndarray
    n_rows: np.ndarray

    @property
    def weights(self) -> np.ndarray:
        return self.triangles[:, 0]

    def squares(self, groups: slice | int) -> np.ndarray:
        return self.triangles[groups].take(_places(self.shape.n_dense), axis=-1)

    @staticmethod
    @np.errstate(over="ignore", invalid="ignore")
    def of(block: DesignBlock, shape: WorkingShape) -> GroupMoments:
        """Pad each group to whole tiles of rows, so that one batched product serves all."""
        assert block.key is not None
        keys, (order, counts) = block.key.levels, block.key.runs()
        require_cells(len(keys), len(keys) * shape.n_dense**2)
        height = int(np.clip(block.n_rows // len(keys) // 2, 2, 128))
        tiles = -(-counts // height)
        owner = np.repeat(np.arange(len(keys)), tiles)
        rank = (np.arange(len(owner)) - (np.cumsum(tiles) - tiles)[owner])[:, None] * height
        rank = rank + np.arange(height)
        real = rank < counts[owner, None]
        rows = order[(np.cumsum(counts) - counts)[owner, None] + rank * real]
        weight = real * (1.0 if block.weight is None else block.weight[rows])

        values = np.concatenate([strip.take(rows, axis=1) for strip in block.numbers], dtype=float)
        by_group = sum_by_code(owner, len(keys), None)
        centres = by_group @ np.vecdot(values, weight).T / (by_group @ weight.sum(axis=1))[:, None]
        triangles = np.zeros((len(keys), comb(shape.n_dense + 1, 2)))
        layout = WorkingLayout(shape, (), centres[0])
        for part in _slices(len(owner), shape.n_dense * max(shape.n_dense, height)):
            centred = values[:, part] - centres[owner[part]].T[:, :, None]
            padded = DesignBlock(weight[part].size, (centred.reshape(len(values), -1),))
            columns = WorkingMatrix.of(padded, layout, np.zeros((len(values), 1))).dense
            columns *= np.sqrt(weight[part]).ravel()
            tiled = columns.reshape(shape.n_dense, -1, height).swapaxes(0, 1)
            first, last = owner[part][[0, -1]]
            gather = sum_by_code(owner[part] - first, last - first + 1, None)
            sums = gather @ (tiled @ tiled.mT).reshape(len(tiled), -1)
            triangles[first : last + 1] += _upper(sums.reshape(-1, shape.n_dense, shape.n_dense))
        require_finite(triangles.max(axis=0)[np.diagonal(_places(shape.n_dense))], shape)
        return GroupMoments(shape, keys, centres, triangles, counts)

    def __add__(self, other: GroupMoments) -> GroupMoments:
        keys, size = union(self.keys, other.keys), self.shape.n_dense
        require_cells(len(keys), len(keys) * size**2)
        sides = [(side, positions(side.keys, keys)) for side in (self, other)]
        weights, n_rows = np.zeros(len(keys)), np.zeros(len(keys), int)
        centres = np.zeros((len(keys), self.centres.shape[1]))
        for side, places in sides:
            weights[places] += side.weights
            n_rows[places] += side.n_rows
            share = side.weights / weights[places]
            centres[places] += (side.centres - centres[places]) * share[:, None]
        triangles = np.zeros((len(keys), self.triangles.shape[1]))
        for side, places in sides:
            for part in _slices(len(places), size**2):
                shift = side.centres[part] - centres[places[part]]
                moved = Gram(side.squares(part)).shifted(self.shape, shift)
                triangles[places[part]] += _upper(moved.square)
        return GroupMoments(self.shape, keys, centres, triangles, n_rows)


@dataclass(frozen=True, eq=False)
class EachGroup(Mapping[Key, Moments]):
    """A stack as the moments of each group, which are made only when asked for."""

    stack: GroupMoments

    @cached_property
    def _places(self) -> dict[Key, int]:
        return {key: place for place, key in enumerate(self.stack.keys.tolist())}

    def __iter__(self) -> Iterator[Key]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self.stack.keys)

    def __getitem__(self, key: Key) -> Moments:
        group = self._places[key]
        layout = WorkingLayout(self.stack.shape, (), self.stack.centres[group])
        return Moments(layout, Gram(self.stack.squares(group)), int(self.stack.n_rows[group]))


@dataclass(frozen=True, eq=False)
class SumGroupMoments(Question[GroupMoments]):
    """The moments of [X, y], whose shape is given, in each group."""

    shape: WorkingShape
    name = "moments"

    def answer(self, block: DesignBlock) -> GroupMoments:
        return GroupMoments.of(block.with_targets_as_columns(), self.shape)


def _upper(squares: np.ndarray) -> np.ndarray:
    size = squares.shape[1]
    return squares.reshape(len(squares), -1).take(np.flatnonzero(np.tri(size).T), axis=1)


@lru_cache(maxsize=4)
def _places(size: int) -> np.ndarray:
    """Where each cell of a symmetric matrix stands in its triangle."""
    rows, columns = np.triu_indices(size)
    places = np.empty((size, size), np.intp)
    places[rows, columns] = places[columns, rows] = np.arange(len(rows))
    return places


def _slices(count: int, cells_each: int) -> Iterator[slice]:
    step = max(1, _SLICE_CELLS // cells_each)
    return (slice(start, start + step) for start in range(0, count, step))
