"""A first look at a chunk: its columns' types, their infinities, and where their gaps are."""

from __future__ import annotations

from collections import Counter
from typing import Any, NoReturn

import numpy as np
import scipy.sparse as sp

from glr_dask.design.categories import as_fitted, to_categories
from glr_dask.design.design import Design
from glr_dask.errors import DataError
from glr_dask.matrix.levels import EXACT_INTEGERS, Coded
from glr_dask.sources.columns import (
    Column,
    Kind,
    is_all_missing,
    kind_of,
    numbers_and_nulls,
    to_numbers,
    type_of,
)
from glr_dask.sources.source import RawChunk


class CheckedChunk:
    """All of a chunk's rows, copied only where a type demands it.

    `strips` holds the variables, if the table can give them as they are, and `numbers` the other
    columns of numbers. `gaps` marks the missing values of each column that has any: what stands in
    their place means nothing. `dropped` marks the rows that a gap makes unusable, if there are any.
    """

    def __init__(self, chunk: RawChunk, design: Design) -> None:
        self.chunk, self.design = chunk, design
        self.gaps: dict[str, np.ndarray] = {}
        self.n_missing: Counter[str] = Counter()
        self.dropped: np.ndarray | None = None
        self.strips = self._strips(design.shape.variables)
        names = design.uses.numbers if self.strips is None else design.numbers_beside_variables
        self.numbers = {name: self._numbers(name) for name in names}
        self.sparse = self._sparse(design.shape.sparse)
        self.categories = {name: self._categories(name) for name in design.uses.categories}

    def refuse(self, name: str, problem: str) -> NoReturn:
        raise DataError(f"Column {name!r} in {self.chunk.origin} {problem}")

    def require(self, name: str, values: np.ndarray, allowed: np.ndarray, rule: str) -> None:
        if not allowed.all():
            value = values[np.argmin(allowed)]
            sign = "negative " if -np.inf < value < 0 else ""
            self.refuse(
                name, f"has the {sign}value {value:g}, but {rule}. Correct or filter those rows."
            )

    def require_exact(self, name: str, identifiers: np.ndarray) -> None:
        if (np.abs(identifiers) >= EXACT_INTEGERS).any():
            problem = "has numbers too long for float64 to tell apart as categories."
            self.refuse(name, f"{problem} Use it as it is, stored as 64-bit integers or as text.")

    def _note_gaps(self, name: str, gaps: np.ndarray) -> None:
        if self.design.missing == "error":
            self.refuse(
                name,
                "has missing values (null or NaN), or is absent there. Fill them in, or pass "
                'missing="drop" to leave those rows out, or missing="impute".',
            )
        self.gaps[name], self.n_missing[name] = gaps, int(np.count_nonzero(gaps))
        if name not in self.design.imputed:
            self.dropped = gaps if self.dropped is None else self.dropped | gaps

    def _column(self, name: str, as_number: bool) -> Column:
        column = self.chunk.table.column(name)
        kind, expected = kind_of(type_of(column)), self.design.kinds.get(name, Kind.NUMBER)
        agrees = kind == expected or (
            expected == Kind.EMPTY and not (as_number and kind is Kind.TEXT)
        )
        if agrees and kind is not Kind.NESTED:
            return column
        if not is_all_missing(column):  # Writers give a column of nulls any type.
            problem = f"holds {kind}, but elsewhere it holds {expected}."
            self.refuse(name, f"{problem} Give it one type everywhere.")
        return np.full(len(column), np.nan)

    def _numbers(self, name: str) -> np.ndarray:
        values, nulls = numbers_and_nulls(self._column(name, as_number=True))
        self._check(name, values, nulls)
        return values

    def _check(self, name: str, values: np.ndarray, gaps: np.ndarray | None = None) -> None:
        if not surely_finite(values):
            if np.isinf(values).any(where=True if gaps is None else ~gaps):
                self.refuse(name, "has infinite values (inf). Replace them, or filter those rows.")
            gaps = np.isnan(values) if gaps is None else np.isnan(values) | gaps
        if gaps is not None and gaps.any():
            self._note_gaps(name, gaps)

    def _strips(self, names: tuple[str, ...]) -> tuple[np.ndarray, ...] | None:
        found = self.chunk.table.numbers(names) if self.design.has_plain_variables else None
        if found is None:
            return None
        strips = tuple(
            strip if isinstance(strip, np.ndarray) else strip.toarray() for strip in found
        )
        if len(strips) > 1 and self.chunk.n_rows < 2_000:  # One call beats many short ones.
            strips = (np.concatenate(strips, dtype=float),)
        start = 0
        for strip in strips:
            if not surely_finite(strip):
                for j in np.flatnonzero(~np.isfinite(strip).all(axis=1)):
                    self._check(names[start + j], strip[j])
            start += len(strip)
        return strips if self.design.imputed.isdisjoint(self.gaps) else None

    def _sparse(self, names: tuple[str, ...]) -> sp.csr_array | None:
        if not names:
            return None
        table = self.chunk.table
        strips: list[Any] = table.numbers(names) or [
            to_numbers(self._column(name, as_number=True))[None] for name in names
        ]
        matrix = (strips[0] if len(strips) == 1 else np.concatenate(strips)).T
        matrix = matrix if isinstance(matrix, sp.csr_array) else sp.csr_array(matrix, dtype=float)
        if surely_finite(matrix.data) or not (bad := ~np.isfinite(matrix.data)).any():
            return matrix
        entries = matrix.tocoo()
        for first in np.flatnonzero(np.isinf(entries.data))[:1]:
            self._check(names[entries.col[first]], entries.data[[first]])
        counts = Counter(names[j] for j in entries.col[bad])
        self._note_gaps(
            next(iter(counts)), np.bincount(entries.row[bad], minlength=matrix.shape[0]) > 0
        )
        self.n_missing = Counter({**self.n_missing, **counts})
        return matrix

    def _categories(self, name: str) -> Coded:
        column = self._column(name, as_number=False)
        coded = to_categories(as_fitted(column, self.design.types.get(name)))
        if coded.levels.dtype == float:
            self._check(name, np.asarray(coded.levels))
            self.require_exact(name, np.asarray(coded.levels))
        if coded.codes.min(initial=0) < 0:
            self._note_gaps(name, coded.codes < 0)
        return coded


def surely_finite(values: np.ndarray) -> bool:
    """One quick sweep. It may also fail on huge finite values."""
    if values.dtype.kind != "f":
        return True
    if values.itemsize < 4 or not values.flags.forc:
        return bool(np.isfinite(values).all())
    flat = values.ravel("K")
    with np.errstate(over="ignore", invalid="ignore"):
        return bool(np.isfinite(np.dot(flat, flat)))
