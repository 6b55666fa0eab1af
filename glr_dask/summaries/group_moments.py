"""The moments of very many groups at once, for designs with few levels or none."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from math import comb

import numpy as np

from glr_dask.matrix.block import DesignBlock
from glr_dask.matrix.gram import Gram
from glr_dask.matrix.grouped import (
    GroupedMatrix,
    Runs,
    sorted_by_group,
    squares_of,
    triangle_places,
    triangles_of,
)
from glr_dask.matrix.layout import WorkingLayout, WorkingShape
from glr_dask.matrix.levels import Levels, positions, union
from glr_dask.summaries.moments import MAX_CELLS, Moments, require_cells, require_finite
from glr_dask.summaries.questions import Answer, Key, Question

_MAX_LEVELS = 48  # Every group has a dense column for each level of all groups.
_SLICE_CELLS = 1 << 19


class ManyLevelsError(Exception):
    """The groups need moments of their own, each on the levels that it has."""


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
    levels: tuple[Levels, ...] = ()

    @cached_property
    def layout(self) -> WorkingLayout:
        """With the first group's centre."""
        return WorkingLayout(self.shape, self.levels, self.centres[0])

    @property
    def weights(self) -> np.ndarray:
        return self.triangles[:, 0]

    def squares(self, groups: slice | int | np.ndarray) -> np.ndarray:
        return squares_of(self.triangles[groups], self.layout.width)

    @staticmethod
    @np.errstate(over="ignore", invalid="ignore")
    def of(block: DesignBlock, shape: WorkingShape) -> GroupMoments:
        """Of a block whose variables and categoricals are those of the shape."""
        block = sorted_by_group(block)
        assert block.key is not None
        keys, groups = np.asarray(block.key.levels), block.key.codes
        levels = tuple(column.levels for column in block.categories)
        centres = np.zeros((len(keys), len(shape.variables)))
        layout = WorkingLayout(shape, levels, centres[0])
        _require_room(len(keys), layout)
        runs, weight = Runs.of(groups), block.weighted(np.ones(block.n_rows))
        for values in block.numbers:
            runs.add_sums(centres, values, weight)
        centres /= np.add.reduceat(weight, runs.starts[:-1])[:, None]
        triangles = np.zeros((len(keys), comb(layout.width + 1, 2)))
        for tile, matrix in GroupedMatrix.tiles(block, groups, layout, centres):
            matrix.add_squares(triangles, tile.weight)
        require_finite(triangles[:, np.diagonal(triangle_places(layout.width))].max(axis=0), shape)
        return GroupMoments(shape, keys, centres, triangles, np.diff(runs.starts), levels)

    def __add__(self, other: GroupMoments) -> GroupMoments:
        keys = np.asarray(union(self.keys, other.keys))
        layout = replace(self.layout, levels=tuple(map(union, self.levels, other.levels)))
        _require_room(len(keys), layout)
        sides = [(side, positions(side.keys, keys)) for side in (self, other)]
        weights, n_rows = np.zeros(len(keys)), np.zeros(len(keys), int)
        centres = np.zeros((len(keys), self.centres.shape[1]))
        for side, places in sides:
            weights[places] += side.weights
            n_rows[places] += side.n_rows
            share = side.weights / weights[places]
            centres[places] += (side.centres - centres[places]) * share[:, None]
        triangles = np.zeros((len(keys), comb(layout.width + 1, 2)))
        for side, places in sides:
            for part in slices(len(places), layout.width):
                triangles[places[part]] += side._moved(part, centres[places[part]], layout)
        return GroupMoments(self.shape, keys, centres, triangles, n_rows, layout.levels)

    def _moved(self, groups: slice, centres: np.ndarray, layout: WorkingLayout) -> np.ndarray:
        """Some groups' triangles about other centres, in a layout with more levels."""
        squares, n_dense = self.squares(groups), self.shape.n_dense
        spill = self.shape.spill_matrix(self.centres[groups] - centres)
        lower = spill.shape[1]
        squares[:, :, :n_dense] += squares[:, :, :lower] @ spill
        squares[:, :n_dense] += spill.mT @ squares[:, :lower]
        if layout.width == self.layout.width:
            return triangles_of(squares)
        columns = self.layout.columns_in(layout)
        wider = np.zeros((len(squares), layout.width, layout.width))
        wider[:, columns[:, None], columns] = squares
        return triangles_of(wider)


def _require_room(count: int, layout: WorkingLayout) -> None:
    n_levels, n_cells = layout.width - layout.shape.n_dense, count * layout.width**2
    if n_levels > _MAX_LEVELS or (n_levels and n_cells > MAX_CELLS):
        raise ManyLevelsError
    require_cells(count, n_cells)


def slices(count: int, width: int) -> Iterator[slice]:
    """Groups are worked on in slices, to keep the temporary square matrices small."""
    step = max(1, _SLICE_CELLS // width**2)
    return (slice(start, start + step) for start in range(0, count, step))


class SharingLevels(Mapping[Key, Answer]):
    """Summaries by group, each of which has the levels of all groups."""


@dataclass(frozen=True, eq=False)
class EachGroup(SharingLevels[Moments]):
    """A stack as the moments of each group, which are made only when asked for."""

    stack: GroupMoments

    @cached_property
    def places(self) -> dict[Key, int]:
        return {key: place for place, key in enumerate(self.stack.keys.tolist())}

    def __iter__(self) -> Iterator[Key]:
        return iter(self.places)

    def __len__(self) -> int:
        return len(self.stack.keys)

    def __getitem__(self, key: Key) -> Moments:
        stack, group = self.stack, self.places[key]
        layout = replace(stack.layout, centre=stack.centres[group])
        gram = Gram.from_matrix(stack.squares(group), layout)
        return Moments(layout, gram, int(stack.n_rows[group]))


@dataclass(frozen=True, eq=False)
class SumGroupMoments(Question[GroupMoments]):
    """The moments of [X, y] in each group.

    If the offset is kept `apart`, it is a last variable, and is not subtracted from the target.
    """

    shape: WorkingShape
    offset_apart: bool = False
    name = "moments"

    def answer(self, block: DesignBlock) -> GroupMoments:
        shape = self.shape
        if self.offset_apart and block.offset is not None:
            block = replace(block, targets=(*block.targets, block.offset), offset=None)
            shape = shape.with_variables(["<offset>"])
        joint = block.with_targets_as_columns()
        return GroupMoments.of(replace(joint, targets=(), label=None, offset=None), shape)
