"""Hashes of rows: for folds that are the same in every pass, and to tell that the rows are."""

from __future__ import annotations

import zlib
from dataclasses import dataclass

import numpy as np

from glr_dask.matrix.block import DesignBlock
from glr_dask.matrix.levels import Coded, label
from glr_dask.sources.source import RawChunk


@dataclass(frozen=True)
class RandomFolds:
    """Folds by a hash of each row's place in its file or partition, or of its group."""

    count: int
    seed: int

    def assign(self, chunk: RawChunk, groups: Coded | None) -> Coded:
        if groups is None:
            stream = zlib.crc32(chunk.stream.encode())
            # Each run of `count` rows is dealt round the folds, so that none stays empty.
            run, place = np.divmod(np.asarray(chunk.positions, np.uint64), np.uint64(self.count))
            draws = self._mix(run + np.uint64(stream << 32)) + place
        else:
            draws = self._mix(_hash_by_level(groups))
        return Coded(np.arange(self.count), (draws % np.uint64(self.count)).astype(np.intp))

    def _mix(self, values: np.ndarray) -> np.ndarray:
        """SplitMix64."""
        values = values + np.uint64((self.seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            values = (values ^ (values >> np.uint64(shift))) * np.uint64(factor)
        return values >> np.uint64(16)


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
