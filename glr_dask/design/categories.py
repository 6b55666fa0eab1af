"""From a column to levels and codes, and from levels back to values of the column's type."""

from __future__ import annotations

import re
from contextlib import suppress
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from glr_dask.matrix.levels import EXACT_INTEGERS, Coded, Levels, label
from glr_dask.matrix.texts import Texts, is_ascending
from glr_dask.sources.columns import Column, Kind, decoded, kind_of, to_numbers, type_of, unwrapped

_FEW_INTEGERS = 32
_SLOTS_A_ROW = 16  # Integers that lie no wider apart are looked up in a table, and never sorted.
_HEX = np.frombuffer(bytes(range(256)).hex().encode(), np.uint8).reshape(256, 2)


def to_categories(column: Column) -> Coded:
    """Some of the levels may be unused. A missing value has the code -1."""
    if isinstance(column, np.ndarray):
        column = pa.array(column)
    if column.null_count == len(column):
        return Coded(np.empty(0), np.full(len(column), -1))
    if types.is_dictionary(column.type) and len(column.dictionary) > 2 * len(column):
        column = column.dictionary_decode()  # The cost must follow the rows.
    is_uuid, column = isinstance(decoded(column.type), pa.UuidType), unwrapped(column)
    is_whole = types.is_integer(column.type) and not column.null_count
    if is_whole and (coded := _close_integers(column.to_numpy())):
        return coded
    if types.is_float16(column.type):
        column = column.cast(pa.float64())
    if not types.is_dictionary(column.type):
        column = column.dictionary_encode()

    values, codes = unwrapped(column.dictionary), column.indices
    values = _uuid_texts(values) if is_uuid else _level_values(values)
    if values.null_count or not is_ascending(values):
        values, places = _sorted(values)
        codes = places.take(codes)
    codes = codes.cast(pa.int32())
    levels = Texts(values) if kind_of(values.type) is Kind.TEXT else values.to_numpy(False)
    return Coded(levels, (codes.fill_null(-1) if codes.null_count else codes).to_numpy())


def _close_integers(integers: np.ndarray) -> Coded | None:
    low, high = int(integers.min()), int(integers.max())
    if high - low > max(_FEW_INTEGERS, min(_SLOTS_A_ROW * len(integers), 2**23)) or high >= 2**62:
        return None
    if high - low < _FEW_INTEGERS:
        codes = np.subtract(integers, np.int64(low), dtype=np.int32, casting="unsafe")
        return Coded(np.arange(low, high + 1), codes)
    slots = np.subtract(integers, low, dtype=np.intp, casting="unsafe")
    used, places = np.zeros(high - low + 1, bool), np.empty(high - low + 1, np.int32)
    used[slots] = True
    taken = np.flatnonzero(used)
    places[taken] = np.arange(len(taken), dtype=np.int32)
    return Coded(taken + low, places.take(slots))


def _sorted(values: pa.Array) -> tuple[pa.Array, pa.Array]:
    """The distinct values in order, and the place of each value among them. Nulls have none."""
    order = Texts(values).quick_order() if types.is_large_string(values.type) else None
    if order is not None:
        places = np.empty(len(order), np.int32)
        places[order] = np.arange(len(order), dtype=np.int32)
        return values.take(order), pa.array(places)
    ranks = pc.rank(values, tiebreaker="dense").to_numpy().astype(np.int32) - 1
    examples = np.empty(ranks.max(initial=-1) + 1, np.intp)
    examples[ranks] = np.arange(len(ranks))
    nulls = values.is_null().to_numpy(False) if values.null_count else None
    return values.take(examples).drop_null(), pa.array(ranks, mask=nulls)


def _level_values(values: pa.Array) -> pa.Array:
    """Distinct values in one type for each kind, so that files agree. NaN becomes null."""
    kind = kind_of(values.type)
    if kind is Kind.TEXT:
        return _byte_texts(values) if _is_binary(values.type) else values.cast(pa.large_string())
    if kind is Kind.TIME:
        instants = values.to_numpy(zero_copy_only=False)
        return pa.array(
            np.datetime_as_string(instants, "auto"), pa.large_string(), np.isnat(instants)
        )
    if types.is_boolean(values.type):
        return values
    if types.is_integer(values.type) or types.is_decimal(values.type) and _are_ids(values):
        for integer in (pa.int64(), pa.uint64()):
            with suppress(pa.ArrowInvalid):
                return values.cast(integer)
    return pa.array(to_numbers(values).astype(float) + 0.0, from_pandas=True)


def _are_ids(decimals: pa.Array) -> bool:
    """Databases export ids as decimals, with or without places after the point."""
    return decimals.type.scale == 0 or bool((np.abs(to_numbers(decimals)) >= EXACT_INTEGERS).any())


def _is_binary(column_type: pa.DataType) -> bool:
    return "binary" in str(column_type)


def _byte_texts(values: pa.Array) -> pa.Array:
    with suppress(pa.ArrowInvalid):
        texts = values.cast(pa.large_binary()).cast(pa.large_string())
        if not pc.match_substring(texts, "\\x").true_count:
            return texts
    return pa.array([v if v is None else label(v) for v in values.to_pylist()], pa.large_string())


def _uuid_texts(values: pa.Array) -> pa.Array:
    raw = np.frombuffer(values.buffers()[1], np.uint8, 16 * len(values), 16 * values.offset)
    spelt = np.insert(_HEX[raw].reshape(-1, 32), [8, 12, 16, 20], ord("-"), axis=1)
    texts = pa.Array.from_buffers(pa.binary(36), len(values), [None, pa.py_buffer(spelt.ravel())])
    return pc.if_else(values.is_valid(), texts.cast(pa.large_binary()), None).cast(
        pa.large_string()
    )


def type_name(column_type: pa.DataType | np.dtype) -> str | None:
    """The name of a type whose levels are text although its values are not."""
    if isinstance(column_type, np.dtype):
        return None
    column_type = decoded(column_type)
    if isinstance(column_type, pa.UuidType):
        return "uuid"
    if types.is_timestamp(column_type):
        return f"timestamp[{', '.join(filter(None, [column_type.unit, column_type.tz]))}]"
    if kind_of(column_type) is Kind.TIME:
        return "date" if types.is_date(column_type) else "timestamp[us]"
    return "bytes" if _is_binary(column_type) else None


def as_fitted(column: Column, name: str | None) -> Column:
    """Writers differ in whether they mark 16 bytes as a UUID. The type first seen holds for all."""
    if name == "uuid" and type_of(column) == pa.binary(16):
        return pa.ExtensionArray.from_storage(pa.uuid(), column)
    return unwrapped(column) if name == "bytes" and isinstance(column, pa.Array) else column


def typed(levels: Levels, name: str | None) -> np.ndarray:
    """Levels as values of the type that `type_name` named."""
    texts = np.asarray(levels)
    if name is None or texts.dtype != object:
        return texts
    if name == "bytes":
        return np.fromiter(map(_bytes_of, texts), object)
    with suppress(ValueError):  # Other files may have held other values in this column.
        return np.fromiter(map(UUID, texts), object) if name == "uuid" else _times(texts, name)
    return texts


def _bytes_of(text: str) -> bytes:
    return re.sub(rb"\\x([0-9a-f]{2})", lambda match: bytes([int(match[1], 16)]), text.encode())


def _times(texts: np.ndarray, name: str) -> np.ndarray:
    exact = np.array(texts, "datetime64")
    unit, _, zone = name.removeprefix("timestamp[").removesuffix("]").partition(", ")
    instants = exact.astype("datetime64[D]" if name == "date" else f"datetime64[{unit}]")
    if (instants != exact).any():  # Another file had a finer unit.
        return exact
    if zone:
        return pd.DatetimeIndex(instants, tz="UTC").tz_convert(zone).to_numpy(object)
    return instants.astype(object) if name == "date" else instants
