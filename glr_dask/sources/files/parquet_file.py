"""Reading one Parquet file: streamed, by its own schema, under the names that were asked for."""

from __future__ import annotations

import posixpath
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, groupby
from math import ceil
from typing import Any

import numpy as np
import pyarrow as pa

from glr_dask.errors import DataError, listing
from glr_dask.sources.columns import Kind, kind_of
from glr_dask.sources.files.buffering import BatchReader
from glr_dask.sources.files.filters import EVERYTHING, Filter, passing
from glr_dask.sources.files.footer import Footer, reading
from glr_dask.sources.files.hive import KeyType
from glr_dask.sources.files.listing import File
from glr_dask.sources.source import RawChunk, Request

_PLAIN = {pa.float64(), pa.float32(), pa.int64(), pa.int32(), pa.int16(), pa.int8()}


@dataclass(frozen=True, eq=False)
class FilePiece:
    """A file, or the `index`th of `count` runs of its row groups. `rule` is left for its rows."""

    file: File
    rule: Filter
    share: float
    index: int = 0
    count: int = 1


@dataclass(frozen=True, eq=False)
class Reader:
    """`expected` holds the columns that every file must have, and the file that has them.

    `twins` are names of different columns that are spelt alike, so neither stands for the other.
    """

    request: Request
    key_types: Mapping[str, KeyType]
    expected: tuple[Counter[str], str] | None
    twins: frozenset[str]

    def read(self, pieces: Sequence[FilePiece]) -> Iterator[RawChunk]:
        for piece in pieces:
            footer = Footer(piece.file)
            if footer.metadata.num_rows:
                self._require_expected(footer)
                with reading(piece.file):
                    yield from self._chunks(piece, footer)
            piece.file.require_unchanged()

    def _require_expected(self, footer: Footer) -> None:
        if self.expected is not None:
            columns, model = self.expected
            own = footer.column_counts()
            if differing := (columns - own) + (own - columns):
                raise DataError(
                    f"{footer.file.url} and {model} differ in their columns: only one has "
                    f"{listing(sorted(differing))}. Name the columns to use in features=[...]."
                )

    def _chunks(self, piece: FilePiece, footer: Footer) -> Iterator[RawChunk]:
        file, metadata = piece.file, footer.metadata
        filtered = [condition.column for each in piece.rule for condition in each]
        columns = _FileColumns(self, footer, [*self.request.columns, *filtered])
        sizes = [metadata.row_group(g).num_rows for g in range(metadata.num_row_groups)]
        starts = list(accumulate(sizes, initial=0))
        stream = f"{sorted(file.keys.items())}/{posixpath.basename(file.path)}"
        with closing(BatchReader(footer, columns.stored, columns.texts)) as opened:
            for run in _runs(_row_groups(piece, footer)):
                start, stop = starts[run[0]], starts[run[-1] + 1]
                batch_rows = ceil((stop - start) / ceil((stop - start) / self.request.batch_rows))
                for batch in opened.batches(batch_rows, run):
                    rows: range | np.ndarray = range(start, start := start + batch.num_rows)
                    share = piece.share * len(rows) / metadata.num_rows
                    if piece.rule != EVERYTHING:
                        mask = columns.passing(piece.rule, batch)
                        rows = np.asarray(rows)[mask]
                        batch = batch.filter(mask) if columns.stored else batch[: len(rows)]
                    if len(rows):
                        table = _Batch(columns, batch)
                        yield RawChunk(len(rows), table, file.url, stream, rows, share)
                if start != stop:
                    raise pa.ArrowInvalid("it holds fewer rows than its footer says")


class _FileColumns:
    """Where one file has each of the wanted columns: in its pages, in its path, or nowhere."""

    def __init__(self, reader: Reader, footer: Footer, names: Sequence[str]) -> None:
        self.reader, self.footer = reader, footer
        self.actual = {name: footer.names.find(name, reader.twins) for name in names}
        found = dict.fromkeys(name for name in self.actual.values() if name is not None)
        self.types = {n: footer.types[n] for n in found if footer.is_stored(n)}
        self.stored = list(self.types)
        categories = {self.actual[name] for name in reader.request.categories}
        self.texts = [n for n, kind in self.types.items() if n in categories and _is_bytes(kind)]
        self._plain: dict[tuple[str, ...], list[Any] | None] = {}

    def get(self, batch: pa.RecordBatch, name: str) -> pa.Array:
        found = self.actual[name]
        if found is None:
            return pa.nulls(batch.num_rows)
        if found in self.types:
            return batch.column(found)
        value, as_category = self.footer.file.keys[found], name in self.reader.request.categories
        return self.reader.key_types[found].column(value, batch.num_rows, as_category)

    def passing(self, rule: Filter, batch: pa.RecordBatch) -> np.ndarray:
        try:
            return passing(rule, partial(self.get, batch))
        except DataError as error:
            raise DataError(f"{self.footer.file.url}: {error}") from None

    def plain_numbers(self, names: tuple[str, ...]) -> list[Any] | None:
        """The stored names of some columns, if NumPy can view them all as they are."""
        if names not in self._plain:
            found = [self.actual[name] for name in names]
            plain = {self.types.get(name or "") for name in found} <= _PLAIN
            self._plain[names] = found if plain else None
        return self._plain[names]


@dataclass(frozen=True, eq=False)
class _Batch:
    columns: _FileColumns
    batch: pa.RecordBatch

    def column(self, name: str) -> pa.Array:
        return self.columns.get(self.batch, name)

    def numbers(self, names: tuple[str, ...]) -> list[np.ndarray] | None:
        found = self.columns.plain_numbers(names)
        arrays = [] if found is None else self.batch.select(found).columns
        if not arrays or any(array.null_count for array in arrays):
            return None
        return [array.to_numpy()[None] for array in arrays]


def _is_bytes(column_type: pa.DataType) -> bool:
    return kind_of(column_type) is Kind.TEXT and not pa.types.is_fixed_size_binary(column_type)


def _row_groups(piece: FilePiece, footer: Footer) -> list[int]:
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
    runs = groupby(enumerate(groups), key=lambda pair: pair[1] - pair[0])
    return [[group for _, group in run] for _, run in runs]
