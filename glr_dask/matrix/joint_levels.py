"""The levels of an effect or a clustering: one column's, or the combinations that rows have."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
import pyarrow as pa

from glr_dask.errors import DataError
from glr_dask.kernels.effects import add_rows, merge_sorted
from glr_dask.matrix.levels import Coded, Levels, gathered, positions, same, union
from glr_dask.stored import stored

MAX_BYTES = 4_000_000_000
"""The most that the sums by level, or the tables of pairs of levels, may take in one summary."""


def require_bytes(n_bytes: int, what: str) -> None:
    if n_bytes > MAX_BYTES:
        raise DataError(
            f"The sums for {what} would take {n_bytes / 1e9:,.1f} GB or more, past the limit of "
            f"{MAX_BYTES / 1e9:g} GB. Absorb or cluster by coarser columns, or use fewer terms."
        )


def pooled(shape: tuple[int, ...], dtype: type = np.float64) -> np.ndarray:
    """`np.empty` from Arrow's pool, which reuses large blocks and so spares their page faults."""
    n_bytes = prod(shape) * np.dtype(dtype).itemsize
    return np.frombuffer(pa.allocate_buffer(n_bytes), dtype).reshape(shape)


def zero_sums(n_levels: int, n_columns: int) -> np.ndarray:
    require_bytes(8 * n_levels * n_columns, f"{n_levels:,} levels and {n_columns:,} columns")
    sums = pooled((n_levels, n_columns))
    sums.fill(0.0)
    return sums


@stored("joint_levels")
@dataclass(frozen=True, eq=False)
class JointLevels:
    """`levels` has each column's. For several columns, `cells` are the combinations that occur.

    They are ascending positions in the grid of all combinations, whose last column runs fastest.
    """

    levels: tuple[Levels, ...]
    cells: np.ndarray | None = None

    @staticmethod
    def of(columns: Sequence[Coded]) -> tuple[JointLevels, np.ndarray]:
        """Those that some rows have, and each row's code among them."""
        columns = [column.pruned() for column in columns]
        levels = tuple(column.levels for column in columns)
        if len(columns) == 1:
            return JointLevels(levels), columns[0].codes
        cells, size = _cells([column.codes for column in columns], levels), prod(map(len, levels))
        if size <= 4 * len(cells):
            joint = Coded(np.arange(size), cells).pruned()
        else:
            joint = Coded(*np.unique(cells, return_inverse=True))
        return JointLevels(levels, np.asarray(joint.levels)), joint.codes

    def __len__(self) -> int:
        return len(self.levels[0] if self.cells is None else self.cells)

    def codes(self) -> tuple[np.ndarray, ...]:
        """For each column, the position of every joint level's value among its levels."""
        if self.cells is None:
            return (np.arange(len(self)),)
        return np.unravel_index(self.cells, tuple(map(len, self.levels)))

    def merged(self, other: JointLevels) -> Merger:
        columns = list(map(_merged, self.levels, other.levels))
        levels, ours, theirs = zip(*columns, strict=True)
        if self.cells is None:
            return Merger(JointLevels(levels), ours[0], theirs[0])
        left, right = self._cells_in(levels, ours), other._cells_in(levels, theirs)
        if all((side[1:] > side[:-1]).all() for side in (left, right)):
            cells, *places = _merged(left, right)
        else:  # Levels change their order where files hold them as numbers here, and as text there.
            cells, both = np.unique(np.r_[left, right], return_inverse=True)
            places = np.split(both.astype(np.int32), [len(left)])
        return Merger(JointLevels(levels, np.asarray(cells)), *places)

    def _cells_in(self, levels: Sequence[Levels], places: Sequence[np.ndarray]) -> np.ndarray:
        if self.cells is not None and all(map(same, self.levels, levels)):
            return self.cells
        return _cells(list(map(np.take, places, self.codes())), levels)

    def find(self, columns: Sequence[Coded]) -> np.ndarray:
        """Each row's position among these, or -1 where its values are not one of them."""
        codes = list(map(Coded.codes_in, columns, self.levels))
        if self.cells is None:
            return codes[0]
        found = positions(_cells([each.clip(0) for each in codes], self.levels), self.cells)
        return np.where(np.min(codes, axis=0) < 0, -1, found)

    def places_in(self, whole: JointLevels) -> np.ndarray:
        """The position of each of these among more, or -1."""
        places = list(map(_places, self.levels, whole.levels))
        if whole.cells is None:
            return places[0]
        codes = list(map(gathered, places, self.codes()))
        return whole.find(list(map(Coded, whole.levels, codes)))


@dataclass(frozen=True, eq=False)
class Merger:
    """The union of two sets of levels, and the places in it of the `left` and the `right` ones."""

    levels: JointLevels
    left: np.ndarray
    right: np.ndarray

    @property
    def overlaps(self) -> bool:
        return len(self.left) + len(self.right) > len(self.levels)

    def added(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """The sum of two arrays that have a row for each of their own levels."""
        if self.left is self.right:
            return np.add(left, right, out=pooled(left.shape))
        sums = zero_sums(len(self.levels), left.shape[1])
        add_rows(sums, self.left, np.ascontiguousarray(left))
        add_rows(sums, self.right, np.ascontiguousarray(right))
        return sums


def _cells(codes: Sequence[np.ndarray], levels: Sequence[Levels]) -> np.ndarray:
    sizes = tuple(map(len, levels))
    if prod(sizes) >= 2**63:
        raise DataError(
            f"Columns of {' x '.join(f'{size:,}' for size in sizes)} levels have too many "
            "combinations to number. Make one column of their combination, and use that."
        )
    return np.ravel_multi_index(codes, sizes).astype(np.int64, copy=False)


def _merged(left: Levels, right: Levels) -> tuple[Levels, np.ndarray, np.ndarray]:
    """The union, and the places in it of both sides' values."""
    if same(left, right):
        places = np.arange(len(left), dtype=np.int32)
        return left, places, places
    if left.dtype != np.int64 or right.dtype != np.int64:
        joined = union(left, right)
        return joined, positions(left, joined).astype("i4"), positions(right, joined).astype("i4")
    sides = np.ascontiguousarray(left), np.ascontiguousarray(right)
    merged = np.empty(len(left) + len(right), np.int64)
    ours, theirs = np.empty(len(left), np.int32), np.empty(len(right), np.int32)
    return merged[: merge_sorted(*sides, merged, ours, theirs)], ours, theirs


def _places(some: Levels, whole: Levels) -> np.ndarray:
    """Many integers are found sooner by merging than by searching."""
    if some.dtype == whole.dtype == np.int64 and 8 * len(some) > len(whole):
        joined, places, _ = _merged(some, whole)
        if len(joined) == len(whole):
            return places
    return positions(some, whole)
