"""Arrow streams, such as a DuckDB relation: read once into temporary files, and then like any."""

from __future__ import annotations

import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from glr_dask.errors import DataError
from glr_dask.execution.plan import Partition, Plan
from glr_dask.sources.columns import Names, index_columns, type_of
from glr_dask.sources.memory import as_columns, require_length
from glr_dask.sources.source import Columns, RawChunk, Request, Source

_FILE_BYTES = 16 << 20


def is_stream(data: Any) -> bool:
    """Tables in memory offer a stream too, but can also say how long they are without running."""
    library = type(data).__module__.lstrip("_").partition(".")[0]
    is_lazy = library == "duckdb" or not (hasattr(data, "__len__") or hasattr(data, "shape"))
    return is_lazy and hasattr(type(data), "__arrow_c_stream__")


@dataclass(frozen=True)
class _Copy:
    path: str
    rows: range


class StreamSource(Source):
    """A stream can be read only once, or gives its rows in another order each time."""

    is_spooled = True

    def __init__(self, data: Any, companions: Mapping[str, Any]) -> None:
        self.stream = pa.RecordBatchReader.from_stream(data)
        self.schema = self.stream.schema
        self.names = Names(self.schema.names, "the stream")
        self.arrays: dict[str, Any] = {}
        for role, values in companions.items():
            self.arrays |= as_columns(values, role)
        self.companions = list(self.arrays)

    def default_columns(self) -> Sequence[str]:
        hidden = index_columns(self.schema)
        return [name for name in self.names.all if name not in hidden]

    def find(self, name: str) -> str:
        return name if name in self.arrays else self.names.require(name)

    def column_type(self, name: str, as_category: bool = False) -> pa.DataType | np.dtype:
        if name in self.arrays:
            return type_of(self.arrays[name])
        return self.schema.field(self.find(name)).type

    def plan(self, request: Request) -> Plan:
        read = partial(self._chunks, request)
        parts = [
            Partition(partial(read, c), size=len(c.rows), n_rows=len(c.rows)) for c in self._copies
        ]
        return Plan(parts, in_memory=True)

    @cached_property
    def _copies(self) -> list[_Copy]:
        folder = tempfile.mkdtemp(prefix="glr-stream-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        copies: list[_Copy] = []
        n_rows = 0
        for table in self._tables():
            path = os.path.join(folder, f"{len(copies)}.arrows")
            with pa.ipc.new_stream(path, self.schema) as writer:
                writer.write_table(table)
            copies.append(_Copy(path, range(n_rows, n_rows := n_rows + table.num_rows)))
        if not n_rows:
            raise DataError(
                "There are no rows in the stream (0 samples). Check its query. If it was read "
                "before, open it again: a RecordBatchReader gives its rows only once."
            )
        for role, column in self.arrays.items():
            require_length(role, len(column), n_rows)
        return copies

    def _tables(self) -> Iterator[pa.Table]:
        batches, held = [], 0
        for batch in self.stream:
            step = max(batch.num_rows * _FILE_BYTES // max(batch.nbytes, 1), 1)
            for start in range(0, batch.num_rows, step):
                batches.append(batch.slice(start, step))
                held += batches[-1].nbytes
                if held >= _FILE_BYTES // 2:
                    yield pa.Table.from_batches(batches)
                    batches, held = [], 0
        if batches:
            yield pa.Table.from_batches(batches)

    def _chunks(self, request: Request, copy: _Copy) -> Iterator[RawChunk]:
        with pa.OSFile(copy.path) as opened:
            table = pa.ipc.open_stream(opened).read_all()
        for start in range(0, len(copy.rows), request.batch_rows):
            rows = copy.rows[start : start + request.batch_rows]
            columns = {}
            for name in request.columns:
                if name in self.arrays:
                    column = self.arrays[name][rows.start : rows.stop]
                else:
                    column = table[self.find(name)].slice(start, len(rows))
                is_chunked = isinstance(column, pa.ChunkedArray)
                columns[name] = column.combine_chunks() if is_chunked else column
            share = len(rows) / self._copies[-1].rows.stop
            yield RawChunk(len(rows), Columns(columns), "the stream", positions=rows, share=share)
