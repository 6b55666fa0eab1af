"""Reading one Parquet file: streamed, by its own schema, under the names that were asked for."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from glr_dask.errors import DataError, listing
from glr_dask.sources.columns import Kind, Names, index_columns, kind_of, loose
from glr_dask.sources.filesystem import StorageError
from glr_dask.sources.filters import EVERYTHING, Condition, Filter, passing
from glr_dask.sources.hive import KeyType
from glr_dask.sources.listing import File, other_format_advice
from glr_dask.sources.source import Chunk, Request

_OPTIONS = {"pre_buffer": False, "coerce_int96_timestamp_unit": "us"}


@contextmanager
def _reading(file: File) -> Iterator[None]:
    try:
        yield
    except (StorageError, PermissionError, MemoryError):
        raise
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        file.require_unchanged()
        advice = other_format_advice(file.url) or (
            "It is empty, truncated, corrupt or in another format. Write it again, or move it away."
        )
        reason = file.files.scrub(str(error).strip())
        raise DataError(f"{file.url} cannot be read as Parquet. {advice} ({reason})") from None


class Footer:
    """What a file says of itself."""

    def __init__(self, file: File) -> None:
        self.file = file
        with _reading(file), pq.ParquetFile(file.reader(), **_OPTIONS) as opened:
            self.metadata, self.schema = opened.metadata, opened.schema_arrow
            self.stored = self.schema.names
        self._stored = Names(self.stored, file.url)
        keys = [key for key in file.keys if loose(key) not in map(loose, self.stored)]
        self.names = Names([*self.stored, *keys], file.url) if keys else self._stored

    def default_columns(self) -> list[str]:
        hidden = index_columns(self.schema)
        return [name for name in self.names.all if name not in hidden]

    def is_stored(self, name: str) -> bool:
        return self.names.position(name) < len(self.stored)

    @cached_property
    def _leaves(self) -> dict[str, int]:
        if self.metadata.num_columns == len(self.stored):
            return {name: leaf for leaf, name in enumerate(self.stored)}
        schema = self.metadata.schema
        return {schema.column(leaf).path: leaf for leaf in range(self.metadata.num_columns)}

    def _statistics(self, group: int, name: str) -> pq.Statistics | None:
        if name not in self._leaves:
            return None
        return self.metadata.row_group(group).column(self._leaves[name]).statistics

    def has_values(self, name: str) -> bool:
        """Writers give a column of nulls any type, so only a column with values has a say."""
        for group in range(self.metadata.num_row_groups):
            statistics, n_rows = (
                self._statistics(group, name),
                self.metadata.row_group(group).num_rows,
            )
            if n_rows and (statistics is None or statistics.null_count != n_rows):
                return kind_of(self.schema.field(name).type) is not Kind.EMPTY
        return False

    def may_hold(self, group: int, condition: Condition) -> bool:
        """Whether a row group's minimum and maximum leave room for a row that passes."""
        name = self._stored.find(condition.column)
        statistics = None if name is None else self._statistics(group, name)
        if statistics is None or not statistics.has_min_max:
            return True
        kind = self.schema.field(name).type
        exact = pa.types.is_timestamp(kind) and kind.unit != "ns"  # Python has no nanoseconds.
        if not (exact or pa.types.is_integer(kind) or kind in (pa.float64(), pa.date32())):
            return True
        extremes = pa.array([statistics.min, statistics.max], from_pandas=True)
        return bool(extremes.null_count) or condition.may_hold(extremes)


@dataclass(frozen=True, eq=False)
class Piece:
    """A file, or the `index`th of `count` runs of its row groups. `rule` is left for its rows."""

    file: File
    rule: Filter
    share: float
    index: int = 0
    count: int = 1


@dataclass(frozen=True, eq=False)
class Reader:
    """`expected` holds the columns that every file must have, and the file that has them."""

    request: Request
    key_types: Mapping[str, KeyType]
    expected: tuple[frozenset[str], str] | None

    def read(self, pieces: Sequence[Piece]) -> Iterator[Chunk]:
        for piece in pieces:
            footer = Footer(piece.file)
            if footer.metadata.num_rows:
                self._require_expected(footer)
                with _reading(piece.file):
                    yield from self._chunks(piece, footer)
            piece.file.require_unchanged()

    def _require_expected(self, footer: Footer) -> None:
        if self.expected is not None:
            columns, model = self.expected
            differing = columns ^ set(map(loose, footer.default_columns()))
            if differing:
                raise DataError(
                    f"{footer.file.url} and {model} differ in their columns: only one has "
                    f"{listing(sorted(differing))}. Name the columns to use in features=[...]."
                )

    def _chunks(self, piece: Piece, footer: Footer) -> Iterator[Chunk]:
        file, request, metadata = piece.file, self.request, footer.metadata
        filtered = [condition.column for each in piece.rule for condition in each]
        actual = {name: footer.names.find(name) for name in (*request.columns, *filtered)}
        stored = list({n: None for n in actual.values() if n is not None and footer.is_stored(n)})
        categories = {actual[name] for name in request.categories}
        texts = [n for n in stored if n in categories and _is_bytes(footer.schema.field(n).type)]

        def column(batch: pa.RecordBatch, name: str) -> pa.Array:
            found = actual[name]
            if found is None:
                return pa.nulls(batch.num_rows)
            if footer.is_stored(found):
                return batch.column(found)
            as_category = name in request.categories
            return self.key_types[found].column(file.keys[found], batch.num_rows, as_category)

        sizes = [metadata.row_group(g).num_rows for g in range(metadata.num_row_groups)]
        starts = np.cumsum([0, *sizes]).tolist()
        stream = f"{sorted(file.keys.items())}/{posixpath.basename(file.path)}"
        with pq.ParquetFile(
            file.reader(),
            metadata=metadata,
            read_dictionary=texts,
            buffer_size=_buffer_size(file, len(stored)),
            page_checksum_verification=True,
            **_OPTIONS,
        ) as opened:
            for run in _runs(_row_groups(piece, footer)):
                start, stop = starts[run[0]], starts[run[-1] + 1]
                batch_rows = -(-(stop - start) // -(-(stop - start) // request.batch_rows))
                for batch in opened.iter_batches(batch_rows, run, stored, use_threads=False):
                    positions: range | np.ndarray = range(start, start + batch.num_rows)
                    share = piece.share * batch.num_rows / metadata.num_rows
                    if piece.rule != EVERYTHING:
                        mask = passing(piece.rule, lambda name: column(batch, name))  # noqa: B023
                        positions = start + np.flatnonzero(mask)
                    start += batch.num_rows
                    if len(positions) < batch.num_rows:
                        batch = batch.filter(mask) if stored else batch.slice(0, len(positions))
                    if len(positions):
                        columns = {name: column(batch, name) for name in request.columns}
                        yield Chunk(
                            len(positions), columns, None, file.url, stream, positions, share
                        )
                if start != stop:
                    raise pa.ArrowInvalid("it holds fewer rows than its footer says")


def _is_bytes(column_type: pa.DataType) -> bool:
    return kind_of(column_type) is Kind.TEXT and not pa.types.is_fixed_size_binary(column_type)


def _buffer_size(file: File, n_columns: int) -> int:
    """Each column has a buffer. Remote ones are larger, because every refill is a request."""
    return (
        1 << 16
        if file.files.is_local
        else int(np.clip((1 << 26) // (n_columns + 1), 1 << 16, 1 << 23))
    )


def _row_groups(piece: Piece, footer: Footer) -> list[int]:
    groups = piece.file.row_groups(footer.metadata.num_row_groups)
    first, last = (len(groups) * i // piece.count for i in (piece.index, piece.index + 1))
    return [
        group
        for group in groups[first:last]
        if footer.metadata.row_group(group).num_rows
        and any(all(footer.may_hold(group, condition) for condition in each) for each in piece.rule)
    ]


def _runs(groups: list[int]) -> list[list[int]]:
    """Consecutive row groups are read together, so that small ones make full batches."""
    runs = np.split(np.array(groups, int), np.flatnonzero(np.diff(groups) > 1) + 1)
    return [run.tolist() for run in runs if len(run)]
