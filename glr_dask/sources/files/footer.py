"""What a Parquet file says of itself: its columns, their types, and their extremes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from json import JSONDecodeError
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from glr_dask.errors import DataError
from glr_dask.sources.columns import Kind, Names, index_columns, is_all_missing, kind_of, loose
from glr_dask.sources.files.filesystem import StorageError
from glr_dask.sources.files.filters import Condition
from glr_dask.sources.files.listing import File, other_format_advice

_SMALL_FILE_BYTES = 1 << 17
OPEN_OPTIONS = {"pre_buffer": False, "coerce_int96_timestamp_unit": "us"}


@contextmanager
def reading(file: File) -> Iterator[None]:
    try:
        yield
    except (StorageError, PermissionError, MemoryError):
        raise
    except (pa.ArrowException, OSError, UnicodeDecodeError, JSONDecodeError) as error:
        file.require_unchanged()
        if isinstance(error, FileNotFoundError):
            raise DataError(
                f"{file.url} does not exist. On a cluster, every worker must see it at this path."
            ) from None
        advice = other_format_advice(file.url) or (
            "It is empty, truncated, corrupt or in another format. Write it again, or move it away."
        )
        reason = file.files.scrub(str(error).strip())
        raise DataError(f"{file.url} cannot be read as Parquet. {advice} ({reason})") from None


class Footer:
    def __init__(self, file: File) -> None:
        self.file = file
        with reading(file):
            self._content = file.content() if file.size <= _SMALL_FILE_BYTES else None
        with reading(file), pq.ParquetFile(self.reader(), **OPEN_OPTIONS) as opened:
            self.metadata, self.schema = opened.metadata, opened.schema_arrow
            self.stored = self.schema.names
        self.types = dict(zip(self.stored, self.schema.types, strict=True))
        self._stored = Names(self.stored, file.url)
        keys = [key for key in file.keys if loose(key) not in map(loose, self.stored)]
        self.names = Names([*self.stored, *keys], file.url) if keys else self._stored

    def reader(self) -> Any:
        """What Arrow opens. A small file was fetched whole, in one request."""
        return self.file.reader() if self._content is None else pa.BufferReader(self._content)

    def default_columns(self) -> list[str]:
        with reading(self.file):
            hidden = index_columns(self.schema)
        return [name for name in self.names.all if name not in hidden]

    def column_counts(self) -> Counter[str]:
        """What files with the same columns have in common."""
        return Counter(map(loose, self.default_columns()))

    def is_stored(self, name: str) -> bool:
        return self.names.position(name) < len(self.stored)

    @cached_property
    def _leaves(self) -> dict[str, int]:
        if self.metadata.num_columns == len(self.stored):
            return {name: leaf for leaf, name in enumerate(self.stored)}
        schema = self.metadata.schema
        return {schema.column(leaf).path: leaf for leaf in range(self.metadata.num_columns)}

    def chunk(self, group: int, name: str) -> pq.ColumnChunkMetaData | None:
        """A flat column's part of a row group."""
        leaf = self._leaves.get(name)
        return None if leaf is None else self.metadata.row_group(group).column(leaf)

    def _statistics(self, group: int, name: str) -> pq.Statistics | None:
        chunk = self.chunk(group, name)
        return None if chunk is None else chunk.statistics

    def has_values(self, name: str) -> bool:
        """Writers give a column of nulls any type, so only a column with values has a say."""
        if kind_of(self.types[name]) in (Kind.EMPTY, Kind.NESTED):
            return kind_of(self.types[name]) is Kind.NESTED
        for group in range(self.metadata.num_row_groups):
            if n_rows := self.metadata.row_group(group).num_rows:
                statistics = self._statistics(group, name)
                if statistics is None or not statistics.has_null_count:
                    return self._finds_a_value(name)
                if statistics.null_count != n_rows:  # Only a column of NaN has no extremes.
                    return statistics.has_min_max or self._finds_a_value(name)
        return False

    def _finds_a_value(self, name: str) -> bool:
        options = {"metadata": self.metadata, "buffer_size": 1 << 16, **OPEN_OPTIONS}
        with reading(self.file), pq.ParquetFile(self.reader(), **options) as opened:
            batches = opened.iter_batches(4096, columns=[name], use_threads=False)
            return not all(is_all_missing(batch.column(name)) for batch in batches)

    def declared_type(self, name: str) -> pa.DataType:
        """Parquet keeps only text as a dictionary, but pandas notes its other categoricals."""
        kind = self.types[name]
        if kind == pa.binary(12) and self._is_interval(name):
            return pa.month_day_nano_interval()  # Arrow gives only its bytes.
        is_lost = name in self._categoricals and not pa.types.is_dictionary(kind)
        return pa.dictionary(pa.int32(), kind) if is_lost else kind

    def _is_interval(self, name: str) -> bool:
        return self.metadata.schema.column(self._leaves[name]).converted_type == "INTERVAL"

    @cached_property
    def _categoricals(self) -> set[str]:
        with reading(self.file):
            columns = (self.schema.pandas_metadata or {}).get("columns", [])
        return {c.get("field_name") for c in columns if c.get("pandas_type") == "categorical"}

    def may_hold(self, group: int, condition: Condition) -> bool:
        """Whether a row group's minimum and maximum leave room for a row that passes."""
        name = self._stored.find(condition.column)
        statistics = None if name is None else self._statistics(group, name)
        if name is None or statistics is None or not statistics.has_min_max:
            return True
        kind = self.types[name]
        exact = pa.types.is_timestamp(kind) and kind.unit != "ns"  # Python has no nanoseconds.
        if not (exact or pa.types.is_integer(kind) or kind in (pa.float64(), pa.date32())):
            return True
        try:
            extremes = pa.array([statistics.min, statistics.max], kind, from_pandas=True)
        except (OverflowError, ValueError):  # Python's dates end with the year 9999.
            return True
        return bool(extremes.null_count) or condition.may_hold(extremes)
