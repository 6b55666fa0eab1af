"""Parquet: only the wanted columns and row groups, a batch at a time."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from functools import cached_property, partial
from itertools import accumulate
from math import ceil

import pyarrow as pa
import pyarrow.parquet as pq

from glr_dask.sources.columns import Kind, index_columns, is_all_missing, kind_of
from glr_dask.sources.files.fetching import MOST_HELD, Fetched
from glr_dask.sources.files.file import SMALL_BYTES, Bytes, File
from glr_dask.sources.files.formats.contents import Batch, Contents, Section, Selection
from glr_dask.sources.files.formats.footer import Footer, place_of

_SECTION_BYTES = 16 << 20  # Remote row groups are fetched together up to this size.
_NO_DICTIONARY = {"DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"}  # Arrow cannot read them as one.

# A page header starts with three tagged varints: the type, the size and the compressed size.
# This matches where the last is under 16 KB.
_SMALL_PAGE = re.compile(rb"(\x15[\x80-\xff]*[\0-\x7f]){2}\x15([\x80-\xff]?[\0-\x7f]|..\x01)", re.S)


_OPTIONS = {
    "pre_buffer": False,
    "coerce_int96_timestamp_unit": "us",
    "page_checksum_verification": True,
}


def _open(source: Bytes, **options: object) -> pq.ParquetFile:
    return pq.ParquetFile(source, **_OPTIONS, **options)


class Parquet(Contents):
    name = "Parquet"
    suffixes = (".parquet", ".parq", ".pq")

    def __init__(self, file: File) -> None:
        super().__init__(file)
        self._whole: pq.ParquetFile | None = None
        if file.size <= SMALL_BYTES:
            reader = self._whole = _open(pa.BufferReader(file.read(range(file.size))))
        else:
            with closing(file.open()) as opened:
                reader = _open(opened)
        self.schema: pa.Schema = reader.schema_arrow
        self.footer = Footer(reader.metadata, self.schema, file.size)
        self.columns = self.schema.names
        self.has_rows = any(self.footer.n_rows)

    @classmethod
    def most_parts(cls, file: File) -> int:
        return len(file.view.row_groups or cls(file).footer.n_rows)

    def index_columns(self) -> Collection[str]:
        return index_columns(self.schema)

    def field_ids(self) -> Sequence[int | None]:
        ids = ((field.metadata or {}).get(b"PARQUET:field_id") for field in self.schema)
        return [None if text is None else int(text) for text in ids]

    def type_of(self, column: str, as_category: bool) -> pa.DataType:
        kind = self.schema.field(column).type
        if not self._has_values(column):
            return pa.null()
        leaf = self.footer.metadata.schema.column(self.footer.leaves[column][0])
        if kind == pa.binary(12) and leaf.converted_type == "INTERVAL":
            return pa.month_day_nano_interval()  # Arrow gives only its bytes.
        is_lost = column in self._categoricals and not pa.types.is_dictionary(kind)
        return pa.dictionary(pa.int32(), kind) if is_lost else kind

    @cached_property
    def _categoricals(self) -> set[str]:
        """Parquet keeps only text as a dictionary, but pandas notes its other categoricals."""
        columns = (self.schema.pandas_metadata or {}).get("columns", [])
        return {c.get("field_name") for c in columns if c.get("pandas_type") == "categorical"}

    def _has_values(self, column: str) -> bool:
        """Writers give a column of nulls any type, so only a column with values has a say."""
        kind = kind_of(self.schema.field(column).type)
        if kind in (Kind.EMPTY, Kind.NESTED):
            return kind is Kind.NESTED
        for group, n_rows in enumerate(self.footer.n_rows):
            statistics = self.footer.statistics(group, column) if n_rows else None
            if statistics is not None and statistics.has_min_max:
                return True
            if n_rows and (statistics is None or statistics.null_count != n_rows):
                return self._finds_a_value(column)  # A column of NaN has no extremes either.
        return False

    def _finds_a_value(self, column: str) -> bool:
        with closing(self.file.open()) as opened:
            reader = self._whole or _open(
                opened, metadata=self.footer.metadata, buffer_size=1 << 18
            )
            batches = reader.iter_batches(4096, None, [column], False)
            arrays = (batch.column(0) for batch in batches)
            # Older Arrows cannot look for NaN among half floats.
            arrays = (a.cast("float32") if a.type == pa.float16() else a for a in arrays)
            return not all(map(is_all_missing, arrays))

    def sections(self, wanted: Selection) -> Iterator[Section]:
        """Consecutive row groups are read together, so that small ones make full batches."""
        is_fetched = self._whole is None and not self.file.files.is_local
        run: list[int] = []
        ranges: list[range] = []
        held = 0
        for group in self._row_groups(wanted):
            own = self._places(group, wanted) if is_fetched else []
            size = sum(map(len, own))
            if run and (group != run[-1] + 1 or held + size > _SECTION_BYTES):
                yield Section(partial(self._read, wanted, run), ranges)
                run, ranges, held = [], [], 0
            run.append(group)
            ranges += own
            held += size
        if run:
            yield Section(partial(self._read, wanted, run), ranges)

    def read_alike(self, file: File, wanted: Selection) -> pa.RecordBatch | None:
        if file.size > SMALL_BYTES or not wanted.columns or self._has_extensions:
            return None
        reader = pq.ParquetReader()  # `ParquetFile` would index all the columns again.
        reader.open(pa.BufferReader(file.read(range(file.size))), **_OPTIONS)
        metadata = reader.metadata
        is_small = metadata.num_row_groups == 1 and 0 < metadata.num_rows <= wanted.batch_rows
        if not (is_small and metadata.schema.equals(self.footer.metadata.schema)):
            return None
        batches = list(
            reader.iter_batches(wanted.batch_rows, [0], self._leaves(wanted.columns), False)
        )
        return batches[0] if [len(rows) for rows in batches] == [metadata.num_rows] else None

    @cached_property
    def _has_extensions(self) -> bool:
        """Such as UUIDs, which only `ParquetFile` reads as what they are."""
        return any(isinstance(kind, pa.BaseExtensionType) for kind in self.schema.types)

    def _leaves(self, columns: Sequence[str]) -> list[int]:
        return [leaf for column in columns for leaf in self.footer.leaves[column]]

    def _places(self, group: int, wanted: Selection) -> list[range]:
        return list(map(place_of, self.footer.chunks(group, self._leaves(wanted.columns))))

    def _row_groups(self, wanted: Selection) -> list[int]:
        groups = self.file.view.row_groups
        groups = range(len(self.footer.n_rows)) if groups is None else groups
        first, last = (len(groups) * i // wanted.count for i in (wanted.index, wanted.index + 1))
        return [
            group
            for group in groups[first:last]
            if self.footer.n_rows[group]
            and (
                () in wanted.rule
                or any(all(self.footer.may_hold(group, c) for c in each) for each in wanted.rule)
            )
        ]

    def _read(self, wanted: Selection, run: list[int], fetched: Bytes | None) -> Iterator[Batch]:
        starts = list(accumulate(self.footer.n_rows, initial=0))
        start, stop = starts[run[0]], starts[run[-1] + 1]
        batch_rows = ceil((stop - start) / ceil((stop - start) / wanted.batch_rows))
        if self._whole is None:
            batches = self._stream(wanted, run, batch_rows, fetched)
        else:
            batches = self._whole.iter_batches(batch_rows, run, wanted.columns, False)
        for rows in batches:
            yield Batch(rows, start, rows.num_rows / starts[-1])
            start += rows.num_rows
        if start != stop:
            raise pa.ArrowInvalid("it does not hold the number of rows that its footer says")

    def _stream(
        self,
        wanted: Selection,
        run: list[int],
        n_rows: int,
        fetched: Bytes | None,
    ) -> Iterator[pa.RecordBatch]:
        if fetched is None and self._buffers_would_grow(wanted, run):
            for group in run:
                copy = self.file.fetch(self._places(group, wanted), on_disk=True)
                yield from self._stream(wanted, [group], n_rows, copy)
            return
        with closing(self.file.open() if fetched is None else fetched) as opened:
            reader = _open(
                opened,
                metadata=self.footer.metadata,
                read_dictionary=self._dictionaries(wanted, run),
                buffer_size=1 << 16 if fetched is None else 0,
            )
            for rows in reader.iter_batches(n_rows, run, wanted.columns, False):
                if isinstance(opened, Fetched):
                    opened.release()
                yield rows

    def _dictionaries(self, wanted: Selection, run: list[int]) -> list[int]:
        """The categories that Arrow can read as codes, with no string for each row."""
        types = {name: self.schema.field(name).type for name in wanted.categories}
        leaves = self._leaves([name for name, kind in types.items() if _is_bytes(kind)])
        for group in run if leaves else []:
            chunks = zip(leaves, self.footer.chunks(group, leaves), strict=True)
            leaves = [leaf for leaf, chunk in chunks if _NO_DICTIONARY.isdisjoint(chunk.encodings)]
        return leaves

    def _buffers_would_grow(self, wanted: Selection, run: list[int]) -> bool:
        """Whether the pages are so small, and so many, that they are better read from a copy.

        Arrow looks 16 KB ahead for each page header and reuses a buffer only once it is empty, so
        with smaller pages a buffer grows to the size of the column.
        """
        if self.file.size <= MOST_HELD // 2:
            return False
        largest = max(run, key=self.footer.n_rows.__getitem__)
        chunks = self.footer.chunks(largest, self._leaves(wanted.columns))
        if sum(chunk.total_compressed_size for chunk in chunks) <= MOST_HELD // 2:
            return False
        held = 0
        for chunk in chunks:
            header = self.file.read(range(chunk.data_page_offset, self.file.size)[:18])
            held += chunk.total_compressed_size if _SMALL_PAGE.match(header) else 0
        return held > MOST_HELD // 2


def _is_bytes(column_type: pa.DataType) -> bool:
    stored = getattr(column_type, "storage_type", column_type)
    return kind_of(stored) is Kind.TEXT and not pa.types.is_fixed_size_binary(stored)
