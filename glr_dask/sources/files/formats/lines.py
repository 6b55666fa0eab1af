"""What text formats share: decompression, encodings, blocks of whole rows, and typed values."""

from __future__ import annotations

import codecs
import lzma
import posixpath
import re
import zipfile
import zlib
from abc import abstractmethod
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing, suppress
from functools import partial
from math import ceil
from typing import IO, NamedTuple, cast

import pyarrow as pa
import pyarrow.compute as pc

from glr_dask.errors import DataError
from glr_dask.sources.columns import Kind, kind_of, loose
from glr_dask.sources.files.file import Bytes, File
from glr_dask.sources.files.formats import spelling
from glr_dask.sources.files.formats.contents import Batch, Contents, Section, Selection

BLOCK_BYTES = 24 << 20
HEAD_BYTES = 256 << 10
WINDOW_BYTES = 64 << 10  # The text in which the end of a block is looked for, at first.
SURVEY_BYTES = 32 << 20  # The text that has a say in whether a category is a number.

CODECS = {".gz": "gzip", ".gzip": "gzip", ".bz2": "bz2", ".zst": "zstd", ".zstd": "zstd"}
CODECS |= {".lz4": "lz4", ".xz": "xz", ".zip": "zip"}
_MARKS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF32_LE: "utf-32", codecs.BOM_UTF32_BE: "utf-32"}
_MARKS |= {codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}


def split_suffix(path: str) -> tuple[str, str]:
    """A path in lower case, before and from its last dot, without any query of a URL."""
    return posixpath.splitext(re.sub(r"\?[^=]*=.*", "", path.lower()))


class Block(NamedTuple):
    """Whole rows in UTF-8, `start` bytes after the first, and roughly their share of the file."""

    text: bytes
    start: int
    share: float
    is_last: bool


class Lines(Contents):
    """A file with a row on each line. Its blocks start at fixed places, whatever the tasks.

    A subclass finds its `columns` in the `head`, and says where the `first_row` starts.
    """

    has_types = False
    first_row = 0

    def __init__(self, file: File) -> None:
        super().__init__(file)
        self.codec = CODECS.get(split_suffix(file.path)[1])
        self.encoding, self.ends_in_returns = file.options.encoding, False
        self._day_orders: dict[str, bool] = {}
        with closing(self._pieces(HEAD_BYTES)) as pieces:
            self.head, self.is_all_in_head = b"", True
            for piece, _ in pieces:
                self.head += piece
                if len(self.head) >= HEAD_BYTES and max(map(self.head.count, b"\r\n")) > 2:
                    self.is_all_in_head = False
                    break
        if b"\n" not in self.head and b"\r" in self.head:
            self.head, self.ends_in_returns = self.head.replace(b"\r", b"\n"), True
        if self.head.startswith(codecs.BOM_UTF8):
            self.first_row = len(codecs.BOM_UTF8)

    @abstractmethod
    def parse(self, block: Block, types: Mapping[str, pa.DataType]) -> Mapping[str, pa.Array]:
        """Some columns of a block. Each is text that is still to be converted, or has its type."""

    @abstractmethod
    def type_in(self, values: pa.Array, as_category: bool) -> pa.DataType:
        """The type of a column that was parsed with none expected."""

    def ungrouped(self, values: pa.Array) -> pa.Array:
        """Numbers as text, without those marks of thousands that only the whole file explains."""
        return values

    def row_end(self, window: bytes) -> int | None:
        """Where some row ends in text that may start anywhere in one."""
        return window.find(b"\n") + 1 or None

    @classmethod
    def most_parts(cls, file: File) -> int:
        return ceil(file.size / BLOCK_BYTES) if cls(file).is_seekable else 1

    @property
    def is_seekable(self) -> bool:
        return self.codec is None and self.encoding == "utf-8" and not self.ends_in_returns

    def first_rows(self) -> Block:
        """The whole rows in the head."""
        end = len(self.head)
        if not self.is_all_in_head:
            middle = max(end // 2, self.first_row)
            end = middle + (self.row_end(self.head[middle:]) or self.first_row - middle)
        return Block(self.head[self.first_row : end], 0, 0.0, self.is_all_in_head)

    def sample(self, column: str) -> pa.Array:
        return self.parse(self.first_rows(), {column: pa.null()})[column]

    def _survey(self, column: str) -> Iterator[tuple[pa.Array, int]]:
        """A column's first values, and then all of them block by block, with the bytes so far."""
        yield self.sample(column), 0
        for block in () if self.is_all_in_head else self._streamed():
            yield self.parse(block, {column: pa.null()})[column], block.start + len(block.text)

    def _is_named_as_text(self, column: str) -> bool:
        return loose(column) in map(loose, self.file.options.text)

    def spells_numbers(self, column: str) -> bool:
        values = self.sample(column).drop_null()
        if not len(values) or values.type != pa.string() or self._is_named_as_text(column):
            return False
        with suppress(spelling.Misspelt):
            spelling.to_numbers(values, self.file.options.decimal)
            return True
        return False

    def type_of(self, column: str, as_category: bool) -> pa.DataType:
        if self._is_named_as_text(column):
            return pa.string()
        found = pa.null()
        for values, n_bytes in self._survey(column):
            own = self.type_in(values, as_category)
            is_wider = kind_of(own) is Kind.TEXT or (found, own) == (pa.int64(), pa.float64())
            found = own if found == pa.null() or is_wider else found
            may_be_code = as_category and kind_of(found) is Kind.NUMBER and n_bytes < SURVEY_BYTES
            if found != pa.null() and not may_be_code:
                break
        return found

    def sections(self, wanted: Selection) -> Iterator[Section]:
        if not self.is_seekable or self.is_all_in_head:
            yield Section(partial(self._read_all, wanted))
            return
        n_blocks = ceil(self.file.size / BLOCK_BYTES)
        first, last = (n_blocks * i // wanted.count for i in (wanted.index, wanted.index + 1))
        for offset in range(first * BLOCK_BYTES, last * BLOCK_BYTES, BLOCK_BYTES):
            near = range(offset, min(offset + BLOCK_BYTES + 2 * WINDOW_BYTES, self.file.size))
            yield Section(partial(self._read_block, wanted, offset), [near])

    def _read_all(self, wanted: Selection, fetched: Bytes | None) -> Iterator[Batch]:
        whole = [self.first_rows()._replace(share=1.0)]
        for block in whole if self.is_all_in_head else self._streamed():
            yield from self._batches(block, wanted)

    def _read_block(self, wanted: Selection, offset: int, fetched: Bytes | None) -> Iterator[Batch]:
        with closing(self.file.open() if fetched is None else fetched) as opened:
            start, stop = (self._row_after(opened, at) for at in (offset, offset + BLOCK_BYTES))
            if stop < start:
                raise OSError(f"a row near byte {offset:,} is too long, or a quote is not closed")
            opened.seek(start)
            text = opened.read(stop - start)
        share, is_last = len(text) / self.file.size, stop == self.file.size
        yield from self._batches(Block(text, start - self.first_row, share, is_last), wanted)

    def _row_after(self, opened: Bytes, offset: int) -> int:
        """The start of a row. The tasks on both sides of an offset find the same one."""
        if offset <= self.first_row:
            return self.first_row
        size = WINDOW_BYTES
        while offset < self.file.size:
            opened.seek(offset)
            if (end := self.row_end(opened.read(size))) is not None:
                return offset + end
            if offset + size >= self.file.size:
                break
            size *= 2
        return self.file.size

    def _streamed(self) -> Iterator[Block]:
        held, start, seen, skip = b"", 0, 0, self.first_row
        for piece, progress in self._pieces(BLOCK_BYTES):
            seen += len(piece)
            held += piece.replace(b"\r", b"\n") if self.ends_in_returns else piece
            held, skip = held[skip:], max(skip - len(held), 0)
            near_end = len(held) - WINDOW_BYTES
            if near_end > BLOCK_BYTES // 2 and (end := self.row_end(held[near_end:])):
                text, held = held[: near_end + end], held[near_end + end :]
                yield Block(text, start, progress * len(text) / seen, False)
                start += len(text)
        yield Block(held, start, len(held) / max(seen, 1), True)

    def _pieces(self, n_bytes: int) -> Generator[tuple[bytes, float], None, None]:
        """The whole text in UTF-8, each piece with the share of the file that is read by then."""
        with closing(self.file.open()) as raw:
            try:
                stream, decoder = self._decompressed(raw, n_bytes // 2), None
                piece = stream.read(n_bytes)
                marked = (name for mark, name in _MARKS.items() if piece.startswith(mark))
                self.encoding = next(marked, self.encoding)
                if self.encoding != "utf-8":
                    decoder = codecs.getincrementaldecoder(self.encoding)()
                while piece:
                    text = piece if decoder is None else decoder.decode(piece).encode()
                    yield text, raw.tell() / self.file.size
                    piece = stream.read(n_bytes)
                if decoder is not None:
                    decoder.decode(b"", final=True)
            except UnicodeError:
                raise self.wrong_encoding() from None
            except (lzma.LZMAError, zipfile.BadZipFile, zlib.error) as error:
                raise OSError(error) from None

    def _decompressed(self, raw: Bytes, buffer_size: int) -> Bytes | IO[bytes]:
        if self.codec == "xz":
            return lzma.open(cast(IO[bytes], raw))
        if self.codec == "zip":
            archive = zipfile.ZipFile(raw)
            names = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX" not in n]
            if len(names) != 1:
                raise DataError(
                    f"{self.file.url} holds {len(names)} files. Choose among them with a path "
                    f"such as 'zip://*.csv::{self.file.url}'."
                )
            return archive.open(names[0])
        return raw if self.codec is None else pa.input_stream(raw, self.codec, buffer_size)

    def wrong_encoding(self) -> DataError:
        return DataError(
            f"{self.file.url} is not text in the encoding {self.encoding}. Name its own, as in "
            'scan_csv(..., encoding="cp1252") for Excel in Western Europe and the Americas.'
        )

    def _batches(self, block: Block, wanted: Selection) -> Iterator[Batch]:
        types = {name: wanted.types.get(name, pa.null()) for name in wanted.columns}
        parsed = self.parse(block, types or {self.columns[0]: pa.string()})
        rows = pa.record_batch({n: self._typed(n, v, types.get(n)) for n, v in parsed.items()})
        n_batches = ceil(rows.num_rows / wanted.batch_rows)
        for i in range(n_batches):
            start, stop = (rows.num_rows * j // n_batches for j in (i, i + 1))
            yield Batch(rows[start:stop], block.start + start, block.share / n_batches)

    def _typed(self, column: str, values: pa.Array, expected: pa.DataType | None) -> pa.Array:
        if expected is None or values.type != pa.string():
            return values
        expected = self.type_in(values, False) if expected == pa.null() else expected
        try:
            if kind_of(expected) is Kind.TIME:
                return spelling.to_dates(values, self._is_day_first(column, values))
            if kind_of(expected) in (Kind.NUMBER, Kind.EMPTY):
                whole = not pa.types.is_floating(expected)
                return spelling.to_numbers(self.ungrouped(values), self.file.options.decimal, whole)
        except spelling.Misspelt as error:
            raise DataError(f"Column {column!r} in {self.file.url} {error}") from None
        return values

    def _is_day_first(self, column: str, values: pa.Array) -> bool:
        """The order of day and month is the whole file's, so that no block can differ."""
        orders = spelling.day_orders(values)
        if orders is None:
            return False
        order = self.file.options.day_first
        if order is None:
            if column not in self._day_orders:
                self._day_orders[column] = self._shown_order(column, values)
            order = self._day_orders[column]
        if orders - {order}:
            raise spelling.Misspelt(
                f"has dates with the {'month' if order else 'day'} first, against its other dates "
                "or the option day_first. Write them all one way, best as 2026-01-31."
            )
        return order

    def _shown_order(self, column: str, values: pa.Array) -> bool:
        """Whether the day is first, by the first dates in the file that leave no doubt."""
        seen = values[:0]
        for some, _ in self._survey(column):
            seen = pa.concat_arrays([seen, some.cast(pa.string())]).unique()
            if (orders := spelling.day_orders(seen)) and not spelling.may_be_year_first(seen):
                return max(orders)
            seen = pc.utf8_slice_codeunits(seen, 0, len("31. 01. 2026"))  # Times would pile up.
        doubt = "the day or the month first. Pass scan_csv(..., day_first=True) or day_first=False."
        if orders:
            doubt = (
                "the day or the year first. If it is the day, pass scan_csv(..., day_first=True). "
                "If it is the year, write it with four digits."
            )
        example = values.drop_null()[0].as_py()
        raise spelling.Misspelt(f"has dates such as {example!r}, which may have {doubt}")
