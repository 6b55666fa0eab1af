"""Hashes of rows: for folds that are the same in every pass, and to tell that the rows are."""

from __future__ import annotations

import heapq
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from glr_dask.matrix.block import DesignBlock
from glr_dask.matrix.levels import Coded, label
from glr_dask.sources.source import RawChunk
from glr_dask.summaries.questions import Question


@dataclass(frozen=True)
class RandomFolds:
    """Folds by a hash of each row's place in its file or partition, or of its group.

    `placed` gives the folds of some groups, by their labels, in place of the hash.
    """

    count: int
    seed: int
    placed: Mapping[str, int] | None = None

    def balanced(self, n_rows: Mapping[str, int]) -> RandomFolds:
        """With each group, the largest first, placed in the fold with the fewest rows so far."""
        folds, placed = [(0, fold) for fold in range(self.count)], {}
        groups = sorted(n_rows)
        np.random.default_rng(self.seed).shuffle(groups)
        for group in sorted(groups, key=lambda group: -n_rows[group]):
            filled, placed[group] = folds[0]
            heapq.heapreplace(folds, (filled + n_rows[group], placed[group]))
        return replace(self, placed=placed)

    def assign(self, chunk: RawChunk, groups: Coded | None) -> Coded:
        if groups is None and chunk.separate is not None:  # Each file deals its own rows.
            draws = np.concatenate([self.assign(part, None).codes for part in chunk.parts()])
        elif groups is None:
            stream = zlib.crc32(chunk.stream.encode())
            # Each run of `count` rows is dealt round the folds, so that none stays empty.
            run, place = np.divmod(np.asarray(chunk.positions, np.uint64), np.uint64(self.count))
            draws = self._mix(run + np.uint64(stream << 32)) + place
        elif self.placed is not None:
            places = [self.placed.get(label(level), 0) for level in groups.levels.tolist()]
            draws = np.array([*places, 0], np.uint64)[groups.codes]
        else:
            draws = self._mix(_hash_by_level(groups))
        return Coded(np.arange(self.count), (draws % self.count).astype(np.int32))

    def _mix(self, values: np.ndarray) -> np.ndarray:
        """SplitMix64."""
        values = values + np.uint64((self.seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            values = (values ^ (values >> np.uint64(shift))) * np.uint64(factor)
        return values >> np.uint64(16)


class CountGroupRows(Question[dict[str, int]]):
    name = "groups"

    def answer(self, block: DesignBlock) -> dict[str, int]:
        assert block.key is not None
        counts = np.bincount(block.key.codes, minlength=len(block.key.levels))
        return dict(zip(map(label, block.key.levels.tolist()), counts.tolist(), strict=True))


def row_checksum(block: DesignBlock) -> int:
    """A sum over rows of a hash of each row's values, so pairing them differently changes it."""
    rows = np.zeros(block.n_rows, np.uint64)
    step = 1 + sum(map(len, block.numbers)) // 16  # A spread of the columns is evidence enough.
    columns = [row for strip in block.numbers for row in strip][::step]
    columns += [c for c in (*block.targets, block.weight, block.offset) if c is not None]
    if block.sparse is not None:
        columns.append(np.diff(block.sparse.indptr))
    for coded in filter(None, (*block.categories, block.label, block.key)):
        columns.append(_hash_by_level(coded))
    for column in columns:
        rows += column.astype(float, copy=False).view(np.uint64)
        rows *= np.uint64(0x9E3779B97F4A7C15)
        rows ^= rows >> np.uint64(29)
    return int(rows.sum())


def _hash_by_level(column: Coded) -> np.ndarray:
    hashes = [zlib.crc32(label(level).encode()) for level in column.levels.tolist()]
    return np.array([*hashes, 0], np.uint64)[column.codes]
