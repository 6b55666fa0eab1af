"""The values of a design's variables, categoricals and roles in the rows of a chunk that count."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from glr_dask.design.categories import to_categories
from glr_dask.design.checking import CheckedChunk, surely_finite
from glr_dask.design.design import MISSING, OTHER
from glr_dask.design.expressions import Expression
from glr_dask.matrix.levels import Coded, positions
from glr_dask.matrix.texts import Texts


class RowValues:
    """Gaps are filled, and expressions computed, in some `rows`, or in all if that is None.

    If `strict`, an expression whose value is not finite is an error.
    """

    def __init__(self, checked: CheckedChunk, rows: np.ndarray | None, strict: bool = True) -> None:
        self.checked, self.design, self.rows, self.strict = checked, checked.design, rows, strict
        self.n_rows = checked.chunk.n_rows if rows is None else len(rows)

    def where(self, wanted: np.ndarray) -> RowValues:
        """Those of our rows that a mask marks."""
        rows = np.flatnonzero(wanted) if self.rows is None else self.rows[wanted]
        return RowValues(self.checked, rows, self.strict)

    def _taken(self, values: np.ndarray) -> np.ndarray:
        if self.rows is None:
            return values
        return (
            values.take(self.rows, axis=-1) if values.flags.c_contiguous else values[..., self.rows]
        )

    def _is_imputed(self, name: str) -> bool:
        return name in self.checked.gaps and name in self.design.imputed

    def number(self, name: str) -> np.ndarray:
        """A column or a role, in float64."""
        is_plain = name not in self.design.computed and not self._is_imputed(name)
        if is_plain and self.rows is None:
            return self.checked.numbers[name].astype(float, copy=False)
        return self._stacked((name,))[0]

    def equals(self, name: str, text: str) -> np.ndarray:
        coded = self.checked.categories[name]
        (place,) = positions(Texts.of([text]), coded.levels)
        return (self._taken(coded.codes) == (place if place >= 0 else -2)).astype(float)

    def is_missing(self, name: str) -> np.ndarray:
        gaps = self.checked.gaps.get(name)
        return np.zeros(self.n_rows) if gaps is None else self._taken(gaps).astype(float)

    def variables(self) -> tuple[np.ndarray, ...]:
        """In strips of shape (variables, rows). They are views, if nothing had to be changed."""
        names, checked = self.design.shape.variables, self.checked
        if checked.strips is not None:
            return tuple(map(self._taken, checked.strips))
        is_plain = self.design.computed.keys().isdisjoint(names) and not checked.gaps
        if is_plain and self.rows is None:
            return tuple(checked.numbers[name][None] for name in names)
        return (self._stacked(names),) if names else ()

    def _stacked(self, names: tuple[str, ...]) -> np.ndarray:
        """The columns of a basis stand together, and are computed when its first one is met."""
        stack = np.empty((len(names), self.n_rows))
        for j, name in enumerate(names):
            key, index = self.design.computed.get(name, (None, 0))
            if key is None:
                self._copy(name, stack[j])
            elif index == 0:
                self._compute(key, stack[j : j + self.design.expressions[key].width])
        return stack

    def _copy(self, name: str, out: np.ndarray) -> None:
        """A gap stays NaN while the column's mean is being learnt, or if only `C()` needs it."""
        values = self.checked.numbers[name]
        if self.rows is not None and values.dtype == out.dtype:
            values.take(self.rows, out=out, mode="clip")  # This mode needs no buffer.
        else:
            out[:] = self._taken(values)
        if self._is_imputed(name):
            out[self._taken(self.checked.gaps[name])] = self.design.fills.get(name, np.nan)

    def _compute(self, key: str, out: np.ndarray) -> None:
        expression = self.design.expressions[key]
        expression.evaluate(self, out)
        if self.strict and not surely_finite(out):
            excused = np.zeros(self.n_rows, bool)
            for name in expression.numbers:
                excused |= np.isnan(self.number(name))
            for values in out:
                allowed = np.isfinite(values) | excused
                self.checked.require(key, values, allowed, "an expression must be finite")

    def sparse(self) -> sp.csr_array | None:
        matrix = self.checked.sparse
        return matrix if matrix is None or self.rows is None else matrix[self.rows]

    def category(self, name: str) -> Coded:
        """A column, with a level for its gaps if they are imputed."""
        coded = self.checked.categories[name]
        coded = Coded(coded.levels, self._taken(coded.codes))
        return coded.filled(MISSING) if self._is_imputed(name) else coded

    def categorical(self, name: str) -> Coded:
        """One of the shape's, with its rare levels pooled."""
        expression = self.design.expression(name)
        coded = self.category(name) if expression is None else self._levels_of(name, expression)
        kept = self.design.pooled.get(name)
        return coded if kept is None else coded.within(kept).filled(OTHER)

    def _levels_of(self, name: str, expression: Expression) -> Coded:
        values = self.number(name)
        if expression.bands is None:
            for column in expression.numbers:
                self.checked.require_exact(column, self.number(column))
            self.checked.require_exact(name, values)
            return to_categories(values).filled(MISSING)
        levels = Texts.of(sorted(expression.bands))
        places = levels.positions(Texts.of(expression.bands)).astype(np.int32)
        return Coded(levels, places.take(values.astype(np.intp)))
