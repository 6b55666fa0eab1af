"""Categories: a sorted array of levels, and each row's position in it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Coded:
    """A categorical column. `levels` are sorted numbers, or strings in an object array."""

    levels: np.ndarray
    codes: np.ndarray

    def __getitem__(self, rows: Any) -> Coded:
        return Coded(self.levels, self.codes[rows])

    def pruned(self) -> Coded:
        """Without the levels that no row has."""
        used = np.bincount(self.codes, minlength=len(self.levels)) > 0
        if used.all():
            return self
        return Coded(self.levels[used], (np.cumsum(used) - 1)[self.codes])

    def codes_in(self, levels: np.ndarray) -> np.ndarray:
        """Each row's position among other levels, or -1 where its value is not one of them."""
        if same(self.levels, levels):
            return self.codes
        return positions(self.levels, levels).take(self.codes)

    @staticmethod
    def concatenate(parts: Sequence[Coded]) -> Coded:
        levels = parts[0].levels
        for part in parts[1:]:
            levels = union(levels, part.levels)
        return Coded(levels, np.concatenate([part.codes_in(levels) for part in parts]))

    @staticmethod
    def combine(columns: Sequence[Coded]) -> Coded:
        """One column whose levels are the tuples of several columns' levels."""
        if len(columns) == 1:
            return columns[0]
        codes = np.zeros_like(columns[0].codes)
        for column in columns:
            joint = codes * len(column.levels) + column.codes
            _, rows, codes = np.unique(joint, return_index=True, return_inverse=True)
        values = [column.levels[column.codes[rows]].tolist() for column in columns]
        return Coded(np.fromiter(zip(*values, strict=True), object, len(rows)), codes)

    def runs(self) -> tuple[np.ndarray, np.ndarray]:
        """An order of the rows that groups them by level, and the row count of each level."""
        # NumPy sorts integers of up to 16 bits in linear time.
        narrow = self.codes.astype(np.min_scalar_type(len(self.levels)))
        counts = np.bincount(self.codes, minlength=len(self.levels))
        return np.argsort(narrow, kind="stable"), counts


def same(left: np.ndarray, right: np.ndarray) -> bool:
    return left is right or (left.dtype == right.dtype and np.array_equal(left, right))


def union(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    if same(left, right):
        return left
    if (left.dtype == object) != (right.dtype == object):
        left, right = _labels(left), _labels(right)
    merged = np.sort(np.concatenate([left, right]), kind="stable")
    return merged[np.r_[True, merged[1:] != merged[:-1]]]


def positions(values: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Where each value stands among the levels, or -1. 7 matches "7", and True "true"."""
    if values.dtype != object and levels.dtype != object:
        found = np.searchsorted(levels, values).clip(max=len(levels) - 1)
        return np.where(levels[found] == values, found, -1)
    if values.dtype != levels.dtype:
        spell = str.capitalize if bool in (values.dtype, levels.dtype) else str
        values, levels = _labels(values, spell), _labels(levels, spell)
    index = dict(zip(levels, range(len(levels)), strict=True))
    return np.array([index.get(value, -1) for value in values], np.intp)


def _labels(levels: np.ndarray, spell: Callable[[str], str] = str) -> np.ndarray:
    return np.array([spell(label(level)) for level in levels], object)


def class_key(level: Any) -> str:
    """A class as `class_weight` is looked up: as in a dict, True and 1 are the same."""
    return label(int(level) if isinstance(level, bool | np.bool_) else level)


def label(level: Any) -> str:
    """A level as it is written in a term's name: 4.0 and 4 are both "4"."""
    if isinstance(level, float | np.floating) and float(level).is_integer():
        return str(int(level))
    return str(level)
