"""Categories: sorted levels, and each row's position among them."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from glr_dask.kernels.encoding import mark_used
from glr_dask.matrix.texts import Texts

Levels: TypeAlias = np.ndarray | Texts
"""Distinct and sorted: numbers, text or, for a key of several columns, tuples.

Dates, bytes and UUIDs are text, spelt as by `label`. Text may also be an array of objects.
"""

EXACT_INTEGERS = 2**53
"""From here on, float64 cannot tell neighbouring integers apart."""


@dataclass(frozen=True)
class Coded:
    """A categorical column. `codes` are int32, so widen them before multiplying."""

    levels: Levels
    codes: np.ndarray

    def __post_init__(self) -> None:
        object.__setattr__(self, "codes", np.ascontiguousarray(self.codes, np.int32))

    def __getitem__(self, rows: Any) -> Coded:
        return Coded(self.levels, self.codes[rows])

    def pruned(self) -> Coded:
        """Without the levels that no row has."""
        used = np.zeros(len(self.levels), bool)
        if mark_used(self.codes, used) == len(used):
            return self
        places = np.cumsum(used, dtype=np.int32) - 1
        return Coded(self.levels[used], gathered(places, self.codes))

    def codes_in(self, levels: Levels) -> np.ndarray:
        """Each row's position among other levels, or -1 where its value is not one of them."""
        if same(self.levels, levels):
            return self.codes
        return gathered(positions(self.levels, levels).astype(np.int32), self.codes)

    def filled(self, level: str) -> Coded:
        """With a level of text for the rows whose code is -1. If there are any, all become text."""
        if self.codes.min(initial=0) >= 0:
            return self
        extra = Texts.of([level])
        levels = union(self.levels, extra)
        places = np.r_[positions(self.levels, levels), positions(extra, levels)]
        return Coded(levels, places.astype(np.int32).take(self.codes))

    def within(self, levels: Levels) -> Coded:
        """With the code -1 for each row whose value is not one of some other levels."""
        is_kept = positions(self.levels, levels) >= 0
        places = np.where(is_kept, np.cumsum(is_kept, dtype=np.int32) - 1, -1)
        return Coded(self.levels[is_kept], gathered(places, self.codes))

    @staticmethod
    def concatenate(parts: Sequence[Coded]) -> Coded:
        levels = reduce(union, (part.levels for part in parts))
        return Coded(levels, np.concatenate([part.codes_in(levels) for part in parts]))

    @staticmethod
    def combine(columns: Sequence[Coded]) -> Coded:
        """One column whose levels are the tuples of several columns' levels."""
        if len(columns) == 1:
            return Coded(np.asarray(columns[0].levels), columns[0].codes)
        codes = np.zeros(len(columns[0].codes), np.int64)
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


def gathered(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """`values[codes]` for codes that are not negative. NumPy would first widen them."""
    return pa.array(values).take(codes).to_numpy()


def same(left: Levels, right: Levels) -> bool:
    if left is right:
        return True
    if len(left) != len(right) or left.dtype != right.dtype:
        return False
    if isinstance(left, Texts) and isinstance(right, Texts):
        return left.array.equals(right.array)
    return np.array_equal(left, right)


def union(left: Levels, right: Levels) -> Levels:
    """In a type that keeps all the levels apart: Python's numbers, if none of NumPy's does."""
    if not len(right) or same(left, right):
        return left
    if not len(left):
        return right
    common = _common_type(left, right)
    if common is not None:
        merged = np.concatenate([left, right], dtype=common, casting="unsafe")
        merged.sort(kind="stable")  # This merges two sorted runs in one sweep.
        return merged[np.r_[True, merged[1:] != merged[:-1]]]
    if not isinstance(left[0], str) and not isinstance(right[0], str):
        return as_levels({*left.tolist(), *right.tolist()})
    joined = _sorted_labels(left).union(_sorted_labels(right))
    return joined if Texts in (type(left), type(right)) else np.asarray(joined)


def _common_type(left: Levels, right: Levels) -> np.dtype | None:
    if object in (left.dtype, right.dtype):
        return None
    for kind in (np.result_type(left.dtype, right.dtype), np.dtype(np.int64), np.dtype(np.uint64)):
        if all(side.dtype == kind or _cast(side, kind)[1].all() for side in (left, right)):
            return kind
    return None


def _cast(numbers: Levels, kind: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """Numbers in another type, and which of them it holds exactly."""
    numbers = np.asarray(numbers)
    with np.errstate(invalid="ignore"):
        cast = numbers.astype(kind)
        exact = (cast.astype(numbers.dtype) == numbers) & ((cast < 0) == (numbers < 0))
    return cast, exact & (np.abs(cast) < EXACT_INTEGERS) if kind.kind == "f" else exact


def searchable(levels: Levels) -> Levels:
    """Levels in which to look up many chunks: text that is an array of objects becomes `Texts`."""
    is_text = isinstance(levels, np.ndarray) and pd.api.types.infer_dtype(levels) == "string"
    return Texts.of(levels) if is_text else levels


def as_levels(values: Iterable[Any]) -> np.ndarray:
    """Distinct Python values, sorted, in an array. `np.array` would merge some long ids."""
    items = list(values)
    try:
        items.sort()
    except TypeError:  # Some files hold a key as a number, and others as text.
        items.sort(key=lambda item: list(map(label, item if isinstance(item, tuple) else [item])))
    if not any(isinstance(item, str | tuple) for item in items):
        for kind in (None, np.int64, np.uint64):
            with suppress(OverflowError, ValueError):
                if (array := np.array(items, kind)).tolist() == items:
                    return array
    return np.fromiter(items, object, len(items))


def positions(values: Levels, levels: Levels) -> np.ndarray:
    """Where each value stands among the levels, or -1. 7 matches "7", and True "true".

    The cost follows the number of values, if the levels are numbers or `Texts` and so are they.
    """
    if not len(values) or not len(levels):
        return np.full(len(values), -1, np.intp)
    if object not in (values.dtype, levels.dtype):
        cast, exact = (
            (values, True) if values.dtype == levels.dtype else _cast(values, levels.dtype)
        )
        found = np.searchsorted(levels, cast).clip(max=len(levels) - 1)
        return np.where((levels[found] == cast) & exact, found, -1)
    if isinstance(levels[0], tuple):
        if len(values) == 1:
            with suppress(TypeError):
                place = bisect_left(levels, values[0], hi=len(levels) - 1)
                if levels[place] == values[0]:
                    return np.array([place])
        index = dict(zip(levels, range(len(levels)), strict=True))
        return np.array([index.get(value, -1) for value in values], np.intp)
    if isinstance(levels, Texts) and values.dtype != bool:
        return levels.positions(labels(values))
    ours, theirs = labels(values).array, labels(levels).array
    if bool in (values.dtype, levels.dtype):
        ours, theirs = pc.ascii_capitalize(ours), pc.ascii_capitalize(theirs)
    return pc.index_in(ours, theirs).fill_null(-1).to_numpy().astype(np.intp)


def labels(levels: Levels) -> Texts:
    """The `label` of each level."""
    if levels.dtype.kind in "iu":
        return Texts(pa.array(levels).cast(pa.large_string()))
    if isinstance(levels, Texts) or pd.api.types.infer_dtype(levels) == "string":
        return Texts.of(levels)
    return Texts.of(list(map(label, levels.tolist())))


def _sorted_labels(levels: Levels) -> Texts:
    return levels if isinstance(levels, Texts) else Texts(labels(levels).array.sort())


def class_key(level: Any) -> str:
    """A class as `class_weight` is looked up: as in a dict, True and 1 are the same."""
    return label(int(level) if isinstance(level, bool | np.bool_) else level)


def label(level: Any) -> str:
    """A level as it is written in a term's name: 4.0 and 4 are both "4"."""
    if isinstance(level, float | np.floating | Decimal):
        return str(int(level)) if level % 1 == 0 else str(float(level))
    if isinstance(level, date | np.datetime64):
        return str(np.datetime_as_string(pd.Timestamp(level).to_datetime64(), "auto"))
    if isinstance(level, bytes):  # An escape that is there already is escaped in its turn.
        return re.sub(rb"\\(?=x[0-9a-f]{2})", rb"\\x5c", level).decode(errors="backslashreplace")
    return str(level)
