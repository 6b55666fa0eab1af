"""Row filters in pyarrow's tuple form: a list of conditions, or a list of such alternatives."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from glr_dask.errors import DataError, require_choice
from glr_dask.sources.columns import Kind, as_integers, kind_of, to_numbers

_COMPARISONS = {
    **{"==": operator.eq, "=": operator.eq, "!=": operator.ne},
    **{"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge},
}
_ARROW = {"eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal"}
_ARROW |= {"gt": "greater", "ge": "greater_equal"}
_VALUES = (str, bytes, Real, Decimal, date, timedelta, np.bool_, np.datetime64)

Number = int | float | Decimal


@dataclass(frozen=True)
class Condition:
    column: str
    operator: str
    value: Any

    def __str__(self) -> str:
        return f"{self.column} {self.operator} {self.value}"

    @property
    def matches_text(self) -> bool:
        """Whether it asks for equality, or inequality, with text."""
        values = self.value if isinstance(self.value, tuple) else (self.value,)
        is_order = self.operator[0] in "<>"
        return not is_order and all(isinstance(value, str) for value in values)

    def holds(self, values: pa.Array) -> np.ndarray:
        """Which rows pass. As in pyarrow, a null passes only `not in`."""
        if values.null_count == len(values):
            return np.full(len(values), self.operator == "not in")
        if pa.types.is_dictionary(values.type):
            passing = np.append(self.holds(values.dictionary), np.bool_(self.operator == "not in"))
            return passing[values.indices.cast(pa.int64()).fill_null(-1).to_numpy()]
        if self.operator in ("in", "not in"):
            return self._is_in(values) != (self.operator == "not in")
        compare, value = _COMPARISONS[self.operator], self._typed(self.value, values.type)
        if isinstance(value, bytes):
            name = _ARROW[compare.__name__]
            found = pc.call_function(name, [values.cast(pa.large_binary()), pa.scalar(value)])
            return found.fill_null(False).to_numpy(zero_copy_only=False)
        numbers, valid = _numbers(values)
        if _are_whole(numbers) and _is_finite(value) and value != int(value):
            if compare in (operator.eq, operator.ne):
                return valid & (compare is operator.ne)
            value = math.ceil(value) if compare in (operator.lt, operator.ge) else math.floor(value)
        return compare(numbers, _as_stored(value, numbers)) & valid

    def _is_in(self, values: pa.Array) -> np.ndarray:
        wanted = [self._typed(value, values.type) for value in self.value]
        if kind_of(values.type) is Kind.TEXT:
            found = pc.is_in(values.cast(pa.large_binary()), pa.array(wanted, pa.large_binary()))
            return found.to_numpy(zero_copy_only=False)
        numbers, valid = _numbers(values)
        if _are_whole(numbers):
            wanted = [value for value in wanted if _is_finite(value) and value == int(value)]
        if numbers.dtype.kind in "iu":
            limits = np.iinfo(numbers.dtype)
            wanted = [value for value in wanted if limits.min <= value <= limits.max]
        stored = np.array([_as_stored(value, numbers) for value in wanted], numbers.dtype)
        return np.isin(numbers, stored) & valid

    def may_hold(self, extremes: pa.Array) -> bool:
        """Whether any value between a minimum and a maximum can pass."""
        if self.operator in ("==", "="):
            sides = (Condition(self.column, side, self.value) for side in ("<=", ">="))
            return all(side.may_hold(extremes) for side in sides)
        return self.operator in ("!=", "in", "not in") or bool(self.holds(extremes).any())

    def _typed(self, value: Any, column_type: pa.DataType) -> Any:
        """The value as the column's kind is compared. Text may spell a number or a date."""
        kind = kind_of(column_type)
        try:
            if kind is Kind.TEXT and isinstance(value, str | bytes):
                return value.encode() if isinstance(value, str) else value
            if kind is Kind.TIME:
                return _days(value)
            if kind is Kind.NUMBER:
                return _number(value)
        except (ValueError, TypeError, ArithmeticError):
            pass
        raise DataError(
            f"The filter compares column {self.column!r}, which holds {kind}, with {value!r}. "
            "Give a value of the column's own type."
        )


def _numbers(values: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Values and which are not null. Integers stay exact, and floats keep their width."""
    valid = values.is_valid().to_numpy(zero_copy_only=False)
    values = as_integers(values)
    kind = values.type
    if pa.types.is_integer(kind) or (pa.types.is_decimal(kind) and kind.scale == 0):
        return values.fill_null(0).to_numpy(zero_copy_only=False), valid
    if pa.types.is_floating(kind):
        return values.to_numpy(zero_copy_only=False), valid
    return to_numbers(values).astype(float, copy=False), valid


def _are_whole(numbers: np.ndarray) -> bool:
    return numbers.dtype.kind != "f"


def _is_finite(value: Number) -> bool:
    return isinstance(value, int) or math.isfinite(value)


def _as_stored(value: Number, numbers: np.ndarray) -> Number | np.floating:
    """The value that a writer would have stored in this column: 0.7 as a float32 is not 0.7."""
    if _are_whole(numbers):
        return int(value) if _is_finite(value) else float(value)
    with np.errstate(over="ignore"):
        return numbers.dtype.type(float(Decimal(value)))


def _number(value: Any) -> Number:
    if isinstance(value, np.timedelta64):
        return float(value / np.timedelta64(1, "D"))
    if isinstance(value, timedelta):
        return float(to_numbers(pa.array([value]))[0])
    if isinstance(value, str):
        if value.lower() in ("true", "false"):
            return int(value.lower() == "true")
        value = Decimal(value)
    if isinstance(value, Decimal):
        return value if math.isfinite(value) else float(value)
    if not isinstance(value, Real | np.bool_):
        raise TypeError
    return int(value) if isinstance(value, int | np.integer) else float(value)


def _days(value: Any) -> float:
    if isinstance(value, str | np.datetime64):
        value = datetime.fromisoformat(str(value))
    if not isinstance(value, date):
        raise TypeError
    if isinstance(value, datetime) and value.tzinfo:
        value = value.astimezone(UTC).replace(tzinfo=None)
    return float(to_numbers(pa.array([value]))[0])


Filter = tuple[tuple[Condition, ...], ...]
"""A row passes if it meets every condition of some alternative."""

EVERYTHING: Filter = ((),)


def parse_filters(filters: Any) -> Filter:
    if filters is None or (isinstance(filters, list | tuple) and not filters):
        return EVERYTHING
    if _is_condition(filters):
        filters = [filters]
    if isinstance(filters, list | tuple) and all(map(_is_condition, filters)):
        filters = [filters]
    if not isinstance(filters, list | tuple) or not all(
        isinstance(each, list | tuple) and all(map(_is_condition, each)) for each in filters
    ):
        raise ValueError(
            "filters must be a list of (column, operator, value) tuples, such as "
            f"[('year', '>=', 2026)], or a list of such lists, not {filters!r}."
        )
    return tuple(tuple(_condition(*parts) for parts in each) for each in filters)


def _is_condition(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) == 3 and isinstance(value[0], str)


def _condition(column: str, comparison: str, value: Any) -> Condition:
    require_choice("A filter's operator", comparison, [*_COMPARISONS, "in", "not in"])
    if comparison in ("in", "not in"):
        if isinstance(value, str | bytes) or not isinstance(value, Iterable):
            raise ValueError(f"The filter {comparison!r} on {column!r} needs a list of values.")
        value = tuple(sorted(value, key=repr))
    for one in value if comparison in ("in", "not in") else [value]:
        if not isinstance(one, _VALUES):
            raise ValueError(
                f"The filter {comparison!r} on {column!r} needs a number, text or date, "
                f"not {one!r}."
            )
    return Condition(column, comparison, value)


def passing(rule: Filter, column: Callable[[str], pa.Array]) -> np.ndarray:
    """Which rows pass a filter whose alternatives each have a condition."""
    masks = [np.all([c.holds(column(c.column)) for c in each], axis=0) for each in rule]
    return np.any(masks, axis=0)
