"""Writing predictions as a Parquet dataset that appears whole or not at all."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import Any
from urllib.parse import quote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from glr_dask.errors import DataError
from glr_dask.execution.passes import check_cluster, reduce
from glr_dask.execution.progress import Progress
from glr_dask.execution.summing import total
from glr_dask.sources.source import RawChunk, Request, Source
from glr_dask.storage.atomic import can_rename
from glr_dask.storage.destination import Destination
from glr_dask.storage.staging import Staging

MODEL_KEY = "glr_dask.model"
"""In each part's footer, the key of the checksum of the model that made it."""

_FILE_BYTES = 64 << 20  # A task holds this much before it starts another file.
_NO_KEY = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True, eq=False)
class Scores:
    """What to write: the columns that `compute` makes of each chunk. The last is a prediction."""

    source: Source
    request: Request
    compute: Callable[[RawChunk], list[pa.Array]]
    schema: pa.Schema


@dataclass(frozen=True)
class Written:
    """The rows with a prediction, those with none, and the names of the parts that hold them."""

    n_rows: int = 0
    n_skipped: int = 0
    parts: tuple[str, ...] = ()

    def __add__(self, other: Written) -> Written:
        return Written(
            self.n_rows + other.n_rows, self.n_skipped + other.n_skipped, self.parts + other.parts
        )


def write_predictions(scores: Scores, destination: Destination, progress: bool | str) -> Written:
    destination.refuse_overlap(scores.source.locations())
    staging = Staging.of(destination.files, destination.path)
    staging.recover()
    destination.replacement(scores.schema)  # If it will be refused, better now.
    plan = scores.source.plan(scores.request)
    check_cluster(plan)
    parts = [replace(p, read=partial(_numbered, i, p.read)) for i, p in enumerate(plan.parts)]
    writer = _Writer(scores.compute, scores.schema, destination.keys, staging)
    with staging.opened():
        with Progress("predicting", progress) as shown:
            written = reduce(replace(plan, parts=parts), writer, "predict", shown)
        if written is None:
            raise DataError(
                f"There are no rows to score, so {destination.url} is left as it was. Check the "
                "path and the filter."
            )
        staging.publish(
            written.parts, partial(destination.replacement, scores.schema, written.parts)
        )
    return written


def _numbered(number: int, read: Callable[..., Iterable[RawChunk]], *inputs: Any) -> Iterable[Any]:
    yield number
    yield from read(*inputs)


@dataclass(frozen=True, eq=False)
class _Writer:
    """Turns a task's number and chunks into files. A repeated task rewrites the same ones."""

    compute: Callable[[RawChunk], list[pa.Array]]
    schema: pa.Schema
    keys: Sequence[str]
    staging: Staging

    def __call__(self, items: Iterable[Any]) -> Written | None:
        chunks = iter(items)
        task, run = next(chunks), self.staging.run
        return total(
            self._write(f"{folder}part-{task:06}-{number:03}-glr{run}.parquet", rows)
            for number, table in zip(count(), self._tables(chunks))
            for folder, rows in self._partitions(table)
        )

    def _tables(self, chunks: Iterable[RawChunk]) -> Iterator[pa.Table]:
        batches, size = [], 0
        for chunk in chunks:
            if chunk.n_rows:
                batches.append(self._batch(chunk))
                size += batches[-1].nbytes
            if size > _FILE_BYTES:
                yield pa.Table.from_batches(batches, self.schema)
                batches, size = [], 0
        if batches:
            yield pa.Table.from_batches(batches, self.schema)

    def _batch(self, chunk: RawChunk) -> pa.RecordBatch:
        columns = []
        for column, field in zip(self.compute(chunk), self.schema, strict=True):
            try:
                empty = column.null_count == len(column)
                columns.append(
                    pa.nulls(len(column), field.type) if empty else column.cast(field.type)
                )
            except pa.ArrowException as error:
                raise DataError(
                    f"Column {field.name!r} in {chunk.origin} cannot be kept as {field.type} "
                    f"({error}). Give it one type everywhere."
                ) from None
        return pa.record_batch(columns, schema=self.schema)

    def _partitions(self, table: pa.Table) -> Iterator[tuple[str, pa.Table]]:
        """Each Hive folder with its rows, which keep their order and lose the keys' columns."""
        if not self.keys:
            yield "", table
            return
        names = [f"key {i}" for i in range(len(self.keys))]
        texts = [table[key].cast(pa.string()) for key in self.keys]
        numbered = pa.table([*texts, np.arange(len(table))], [*names, "row"])
        groups = numbered.group_by(names, use_threads=False).aggregate([("row", "list")])
        rest = table.drop_columns(list(self.keys))
        for values, rows in zip(groups.select(names).to_pylist(), groups["row_list"], strict=True):
            yield (
                _folder(dict(zip(self.keys, values.values(), strict=True))),
                rest.take(rows.values),
            )

    def _write(self, name: str, table: pa.Table) -> Written:
        files, path = self.staging.files, self.staging.staged(name)
        texts = [field.name for field in table.schema if not pa.types.is_floating(field.type)]
        sink = pa.BufferOutputStream()
        pq.write_table(table, sink, use_dictionary=texts, write_page_checksum=True)
        content = sink.getvalue()
        if self.keys and can_rename(files):
            files.call("makedirs", posixpath.dirname(path), exist_ok=True)
        # Locally this fails if the folder is gone, so a straggler of a failed run leaves nothing.
        files.call("pipe_file", path, content if files.is_local else content.to_pybytes())
        n_skipped = pc.sum(table.columns[-1].is_null(nan_is_null=True)).as_py()
        return Written(len(table) - n_skipped, n_skipped, (name,))


def _folder(keys: Mapping[str, str | None]) -> str:
    """Values are percent-encoded, as Hive's readers expect, so none can leave the destination."""
    return "".join(
        f"{quote(key, safe='')}={_NO_KEY if value is None else quote(value, safe='')}/"
        for key, value in keys.items()
    )
