"""What a Parquet footer says of each column's part of each row group: its place and extremes."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property

import pyarrow as pa
import pyarrow.parquet as pq

from glr_dask.sources.files.fetching import Fetched
from glr_dask.sources.files.filters import Condition


class _NothingToRead(Exception):
    pass


def _refuse_to_read(places: range) -> bytes:
    raise _NothingToRead


class Footer:
    def __init__(self, metadata: pq.FileMetaData, schema: pa.Schema, file_size: int) -> None:
        self.metadata, self.schema, self.file_size = metadata, schema, file_size
        self._rehearsed: set[int] = set()
        # Some old writers put 0 for the file's own count.
        self.n_rows = [metadata.row_group(g).num_rows for g in range(metadata.num_row_groups)]
        if min(self.n_rows, default=0) < 0 or metadata.num_rows not in (0, sum(self.n_rows)):
            raise pa.ArrowInvalid("its footer miscounts the rows")

    @cached_property
    def leaves(self) -> dict[str, range]:
        """Each column's numbers in the file. A nested column has several."""
        found, start = {}, 0
        for field in self.schema:
            found[field.name] = range(start, start := start + _n_leaves(field.type))
        return found

    def chunks(self, group: int, leaves: list[int]) -> list[pq.ColumnChunkMetaData]:
        """Some columns' parts of a row group.

        If their entries are damaged, pyarrow ends the process when asked for them, but raises an
        error when it prepares to read them. So it is made to prepare first.
        """
        if leaves and group not in self._rehearsed:
            with suppress(_NothingToRead):
                next(self._rehearsal.iter_batches(1, [group], leaves, False), None)
        row_group = self.metadata.row_group(group)
        chunks = [row_group.column(leaf) for leaf in leaves]
        for leaf, chunk in zip(leaves, chunks, strict=True):
            if chunk.physical_type != self.metadata.schema.column(leaf).physical_type:
                raise pa.ArrowInvalid("its footer gives a column two types")
        return chunks

    @cached_property
    def _rehearsal(self) -> pq.ParquetReader:
        reader, nothing = pq.ParquetReader(), Fetched(_refuse_to_read, self.file_size, [], False)
        reader.open(nothing, metadata=self.metadata, buffer_size=64, pre_buffer=False)
        return reader

    def statistics(self, group: int, name: str) -> pq.Statistics | None:
        if self.schema.field(name).type.num_fields:
            return None
        if group == 0 and not self._rehearsed:  # It is asked of column after column.
            self.chunks(0, list(range(self.metadata.num_columns)))
            self._rehearsed = {0}
        (chunk,) = self.chunks(group, [self.leaves[name][0]])
        # If the length of such values is damaged, decoding their extremes ends the process too.
        return None if chunk.physical_type == "FIXED_LEN_BYTE_ARRAY" else chunk.statistics

    def may_hold(self, group: int, condition: Condition) -> bool:
        """Whether a row group's minimum and maximum leave room for a row that passes."""
        kind = self.schema.field(condition.column).type
        exact = pa.types.is_timestamp(kind) and kind.unit != "ns"  # Python has no nanoseconds.
        is_plain = kind in (pa.float32(), pa.float64(), pa.date32())
        if not (exact or is_plain or pa.types.is_integer(kind)):
            return True
        statistics = self.statistics(group, condition.column)
        if statistics is None or not statistics.has_min_max:
            return True
        try:
            extremes = pa.array([statistics.min, statistics.max], kind, from_pandas=True)
        except (OverflowError, ValueError):  # Python's dates end with the year 9999.
            return True
        return bool(extremes.null_count) or condition.may_hold(extremes)


def place_of(chunk: pq.ColumnChunkMetaData) -> range:
    start = min(filter(None, [chunk.data_page_offset, chunk.dictionary_page_offset]), default=0)
    return range(start, start + chunk.total_compressed_size)


def _n_leaves(kind: pa.DataType) -> int:
    kind = getattr(kind, "storage_type", kind)
    return sum(_n_leaves(kind.field(i).type) for i in range(kind.num_fields)) or 1
