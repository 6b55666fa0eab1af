"""Arrow Datasets, which are also the way in for Delta and Iceberg tables."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
from pyarrow.fs import LocalFileSystem

from glr_dask.execution.plan import Partition, Plan
from glr_dask.sources.columns import Names, decoded, index_columns
from glr_dask.sources.files.filesystem import FileSystem
from glr_dask.sources.files.filters import EVERYTHING
from glr_dask.sources.files.hive import KeyType
from glr_dask.sources.files.listing import File, refuse_table_files
from glr_dask.sources.files.parquet import ParquetSource
from glr_dask.sources.source import Columns, RawChunk, Request, Source


def open_dataset(dataset: ds.Dataset) -> Source:
    """Parquet goes through our own reader: Arrow's casts later files to the first's types."""
    try:
        fragments = list(dataset.get_fragments())
    except ValueError:  # A filtered dataset does not show its fragments.
        return _ScannedSource(dataset)
    if fragments and all(isinstance(fragment, ds.ParquetFileFragment) for fragment in fragments):
        return _FragmentSource(dataset, fragments)
    return _ScannedSource(dataset)


@dataclass(frozen=True, eq=False, repr=False)
class _FragmentFile(File):
    fragment: ds.ParquetFileFragment

    def reader(self) -> Any:
        return self.fragment.open()

    def content(self) -> bytes:
        with self.reader() as opened:
            return opened.read()

    def row_groups(self, count: int) -> list[int]:
        return [group.id for group in self.fragment.row_groups]

    def require_unchanged(self) -> None:
        """Arrow keeps no stamp to compare, so the source is volatile instead."""


class _FragmentSource(ParquetSource):
    volatile = True

    def __init__(self, dataset: ds.Dataset, fragments: list[ds.ParquetFileFragment]) -> None:
        self.schema, local = dataset.schema, FileSystem(".")
        files = []
        for fragment in fragments:
            with fragment.open() as opened:
                size = opened.size()
            known = ds.get_partition_keys(fragment.partition_expression)
            files.append(_FragmentFile(local, fragment.path, size, (), known, fragment))
        if isinstance(getattr(dataset, "filesystem", None), LocalFileSystem):
            refuse_table_files(files)
        keys = {
            name: KeyType(decoded(self.schema.field(name).type)) for f in files for name in f.keys
        }
        super().__init__(files, EVERYTHING, keys, [files[0].url])

    def default_columns(self) -> Sequence[str]:
        hidden = index_columns(self.schema)
        return [name for name in self.schema.names if name not in hidden]


class _ScannedSource(Source):
    """Any other dataset, streamed by Arrow's scanner in one task."""

    volatile = True

    def __init__(self, dataset: ds.Dataset) -> None:
        self.dataset, self.names = dataset, Names(dataset.schema.names, "the dataset")

    def default_columns(self) -> Sequence[str]:
        hidden = index_columns(self.dataset.schema)
        return [name for name in self.names.all if name not in hidden]

    def find(self, name: str) -> str:
        return self.names.require(name)

    def column_type(self, name: str, as_category: bool = False) -> pa.DataType | np.dtype:
        return self.dataset.schema.field(self.find(name)).type

    def locations(self) -> Sequence[str]:
        return getattr(self.dataset, "files", ())

    def plan(self, request: Request) -> Plan:
        actual = {name: self.find(name) for name in request.columns}
        return Plan([Partition(partial(self._chunks, actual, request.batch_rows))], in_memory=True)

    def _chunks(self, actual: dict[str, str], batch_rows: int) -> Iterator[RawChunk]:
        start, n_rows = 0, self.dataset.count_rows()
        wanted = list(dict.fromkeys(actual.values()))
        for batch in self.dataset.to_batches(wanted, batch_size=batch_rows, fragment_readahead=1):
            rows = range(start, start := start + batch.num_rows)
            columns = {name: batch.column(found) for name, found in actual.items()}
            if rows:
                yield RawChunk(
                    len(rows), Columns(columns), positions=rows, share=len(rows) / n_rows
                )
