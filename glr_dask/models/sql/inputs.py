"""A table's columns as the model reads them: as numbers, and as positions among levels."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import cache

import numpy as np
from sqlglot import exp

from glr_dask.design.design import Design
from glr_dask.models.sql.query import Query
from glr_dask.models.sql.syntax import Sql, formula
from glr_dask.sources.columns import Kind

FINITE = "CASE WHEN ABS(x) < 1.7e308 THEN x END"
# Some engines hold NaN to be greater than any number, and others unequal to itself.
NOT_NAN = "CASE WHEN x = x AND NOT (x > 1.7e308 AND -x > 1.7e308) THEN x END"


class Inputs:
    def __init__(self, design: Design, query: Query) -> None:
        self.design, self.query = design, query
        self._booleans: set[str] = set()  # Those seen so far. Not every engine can cast one.
        self.raw = cache(self.raw)  # type: ignore[method-assign]
        self.number = cache(self.number)  # type: ignore[method-assign]

    def kind(self, name: str) -> str:
        return self.design.kinds.get(name, Kind.NUMBER)

    def raw(self, name: str) -> Sql:
        """A column as a float, with dates in days. It may be NaN or infinite."""
        if self.kind(name) == Kind.TIME:
            return self.query.named(formula("x / 86400", x=self._seconds(name)))
        return formula("CAST(x AS DOUBLE)", x=self.query.column(name))

    def _seconds(self, name: str) -> Sql:
        column = self.query.column(name)
        if self.query.dialect != "sqlite":
            return formula("CAST(TIME_TO_UNIX(x) AS DOUBLE)", x=column)
        # Its dates are ISO 8601 text, of which its own functions keep only milliseconds.
        rounded_down = "SUBSTR(x, 1, 19) || LTRIM(SUBSTR(x, 20), '.0123456789')"
        whole = exp.Anonymous(
            this="STRFTIME", expressions=[exp.Literal.string("%s"), formula(rounded_down, x=column)]
        )
        fraction = "CASE WHEN SUBSTR(x, 20, 1) = '.' THEN CAST(SUBSTR(x, 20) AS DOUBLE) ELSE 0 END"
        return formula(f"CAST(whole AS DOUBLE) + {fraction}", whole=whole, x=column)

    def number(self, name: str, fill: float | None = None) -> Sql:
        """NULL where the column has no finite value, unless it has none and there is a `fill`."""
        x = self.raw(name)
        if fill is not None:
            x = self.query.named(formula(f"COALESCE({NOT_NAN}, {float(fill)!r})", x=x))
        return self.query.named(formula(FINITE, x=x))

    def text(self, name: str) -> Sql:
        return formula("CAST(x AS TEXT)", x=self.query.column(name))

    def is_missing(self, name: str) -> Sql:
        if self.kind(name) != Kind.NUMBER or name in self._booleans:
            return formula("x IS NULL", x=self.query.column(name))
        return formula(f"{NOT_NAN} IS NULL", x=self.raw(name))

    def comparable(self, name: str, levels: Sequence[object]) -> tuple[Sql, list[object]]:
        """A column and its levels, in a form in which they are equal where the model matches them.

        None stands for a level that no value has, such as `(other)` among numbers.
        """
        if self.kind(name) == Kind.TIME:
            key = formula("ROUND(x * 1000000)", x=self._seconds(name))
            return key, list(map(_microseconds, levels))
        if self.design.types.get(name) == "bytes":
            values = self.design.typed(name, np.array(levels, object)).tolist()
            return self.query.column(name), values
        if self.kind(name) != Kind.NUMBER:
            return self.text(name), list(map(str, levels))
        values = list(map(as_number, levels))
        if any(isinstance(value, bool) for value in values):
            self._booleans.add(name)
        has_fractions = any(isinstance(value, float) for value in values)
        return self.raw(name) if has_fractions else self.query.column(name), values


def as_number(level: object) -> object:
    """The number that a level spells, if it is text."""
    if not isinstance(level, str):
        return level
    for parse in (int, float):
        with suppress(ValueError):
            return parse(level)
    return {"true": True, "false": False}.get(level.lower())


def _microseconds(level: object) -> int | None:
    with suppress(ValueError):
        return int(np.datetime64(str(level), "us").astype(np.int64))
    return None
