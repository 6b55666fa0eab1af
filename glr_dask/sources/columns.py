"""What a column is, by its name and type, and its values as numbers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterable
from contextlib import suppress
from enum import StrEnum
from functools import cached_property
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import types

from glr_dask.errors import DataError, listing, suggestion

Column: TypeAlias = pa.Array | np.ndarray
"""NumPy arrays hold numbers only."""

_TICKS_A_DAY = {"s": 86_400, "ms": 86_400 * 10**3, "us": 86_400 * 10**6, "ns": 86_400 * 10**9}

# Until pandas has converted a period, Arrow reads one as a bare count of months or days.
_PERIOD = type(pa.array(pd.PeriodIndex([], freq="D")).type)


class Kind(StrEnum):
    NUMBER = "numbers"
    TIME = "dates"
    TEXT = "text"
    EMPTY = "only nulls"
    NESTED = "nested or unusable values"


def kind_of(column_type: pa.DataType | np.dtype) -> Kind:
    if isinstance(column_type, np.dtype):
        return Kind.NUMBER
    if types.is_dictionary(column_type):
        return kind_of(column_type.value_type)
    if isinstance(column_type, pa.BaseExtensionType):
        return Kind.TIME if isinstance(column_type, _PERIOD) else kind_of(column_type.storage_type)
    for kind, tests in _KINDS.items():
        if any(test(column_type) for test in tests):
            return kind
    return Kind.NESTED


_KINDS = {
    Kind.NUMBER: (
        *(types.is_floating, types.is_integer, types.is_boolean),
        *(types.is_decimal, types.is_duration),
    ),
    Kind.TEXT: (
        *(types.is_string, types.is_large_string, types.is_string_view, types.is_binary),
        *(types.is_large_binary, types.is_binary_view, types.is_fixed_size_binary),
    ),
    Kind.TIME: (types.is_timestamp, types.is_date),
    Kind.EMPTY: (types.is_null,),
}


def decoded(column_type: pa.DataType) -> pa.DataType:
    """The type of a column's values, without any dictionary."""
    return column_type.value_type if types.is_dictionary(column_type) else column_type


def type_of(column: Column) -> pa.DataType | np.dtype:
    return column.dtype if isinstance(column, np.ndarray) else column.type


def is_all_missing(column: Column) -> bool:
    if isinstance(column, np.ndarray):
        return bool(np.isnan(column).all())
    return column.is_null(nan_is_null=True).true_count == len(column)


def unwrapped(column: pa.Array) -> pa.Array:
    """The values of an extension type. A period stands for its first instant."""
    if isinstance(column.type, _PERIOD):
        return pa.array(column.to_pandas().dt.start_time)
    return column.storage if isinstance(column.type, pa.BaseExtensionType) else column


def as_integers(column: pa.Array) -> pa.Array:
    """Whole decimals, as databases export ids, in int64 if they fit. Floats would merge them."""
    if types.is_decimal(column.type) and column.type.scale == 0:
        with suppress(pa.ArrowInvalid):
            return column.cast(pa.int64())
    return column


def to_numbers(column: Column) -> np.ndarray:
    """Values in any NumPy number type, without a copy where possible. Nulls become NaN."""
    if isinstance(column, np.ndarray):
        return column
    kind = column.type
    if not column.null_count and (types.is_floating(kind) or types.is_integer(kind)):
        return column.to_numpy()
    if column.null_count == len(column):
        return np.full(len(column), np.nan)
    if types.is_dictionary(kind):
        return to_numbers(column.dictionary_decode())
    if isinstance(kind, pa.BaseExtensionType):
        return to_numbers(unwrapped(column))
    if types.is_date(kind):
        return to_numbers(column.cast(pa.date32(), safe=False).view(pa.int32()))
    if types.is_timestamp(kind) or types.is_duration(kind):
        # Whole days and the rest apart, so that an instant gives the same bits in every unit.
        ticks = column.view(pa.int64()).fill_null(0).to_numpy()
        days, rest = np.divmod(ticks, _TICKS_A_DAY[kind.unit])
        numbers = days + rest / _TICKS_A_DAY[kind.unit]
        if column.null_count:
            numbers[column.is_null().to_numpy(zero_copy_only=False)] = np.nan
        return numbers
    if types.is_decimal(kind):
        column = column.cast(pa.string())  # The direct cast is not correctly rounded.
    return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def numbers_and_nulls(column: Column) -> tuple[np.ndarray, np.ndarray | None]:
    """As `to_numbers`, but integers and floats with nulls are not copied either.

    They come with a mark for each null, in whose place the values may hold anything.
    """
    if isinstance(column, np.ndarray) or not column.null_count:
        return to_numbers(column), None
    if not (types.is_floating(column.type) or types.is_integer(column.type)):
        return to_numbers(column), None
    (validity, data), rows = column.buffers(), slice(column.offset, column.offset + len(column))
    nulls = np.unpackbits(~np.frombuffer(validity, np.uint8), count=rows.stop, bitorder="little")
    values = np.frombuffer(data, column.type.to_pandas_dtype(), rows.stop)
    return values[rows], nulls[rows].view(bool)


def loose(name: str) -> str:
    """A name without the letter case and stray spaces in which files and people differ."""
    return name.strip().casefold()


class Names:
    """The column names of one table or file."""

    def __init__(self, names: Iterable[str], origin: str) -> None:
        self.all = tuple(names)
        self.origin = origin

    @cached_property
    def _counts(self) -> Counter[str]:
        return Counter(self.all)

    @cached_property
    def _spellings(self) -> dict[str, list[str]]:
        spellings: dict[str, list[str]] = {}
        for name in self.all:
            spellings.setdefault(loose(name), []).append(name)
        return spellings

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.all)}

    @cached_property
    def twins(self) -> frozenset[str]:
        """The names that only their case or spaces tell from another column's."""
        groups = (names for names in self._spellings.values() if len(names) > 1)
        return frozenset(name for names in groups for name in names)

    def position(self, name: str) -> int:
        return self._positions[name]

    def find(self, name: str, twins: Container[str] = ()) -> str | None:
        """The one column that a name can mean, if any. None of the `twins` can mean another."""
        matches = [name] * self._counts[name] or [
            other
            for other in self._spellings.get(loose(name), [])
            if not (name in twins and other in twins)
        ]
        if len(matches) > 1:
            raise DataError(
                f"Column {name!r} is ambiguous in {self.origin}, which has the duplicate names "
                f"{listing(matches)}. Rename them so that each name stands once."
            )
        return matches[0] if matches else None

    def require(self, name: str) -> str:
        found = self.find(name)
        if found is None:
            raise DataError(
                f"There is no column {name!r} in {self.origin}. {suggestion(name, self.all)}"
            )
        return found


def index_columns(schema: pa.Schema) -> set[str]:
    """The columns that only store a pandas index."""
    declared = (schema.pandas_metadata or {}).get("index_columns", [])
    unnamed = (name for name in schema.names if name.startswith(("__index_level_", "__null_dask_")))
    return {*(name for name in declared if isinstance(name, str)), *unnamed}
