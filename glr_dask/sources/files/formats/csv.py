"""CSV and TSV. Arrow parses and checks the rows, or Polars, which is faster, if they are plain."""

from __future__ import annotations

import codecs
import os
import re
import threading
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cache, cached_property

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from glr_dask.errors import DataError
from glr_dask.sources.columns import Kind, kind_of
from glr_dask.sources.files.file import File
from glr_dask.sources.files.formats import spelling
from glr_dask.sources.files.formats.dialect import Malformed, find_header
from glr_dask.sources.files.formats.lines import Block, Lines


class Csv(Lines):
    name = "CSV"
    suffixes = (".csv", ".tsv", ".tab", ".psv", ".txt")

    def __init__(self, file: File) -> None:
        super().__init__(file)
        try:
            head = codecs.getincrementaldecoder("utf-8")().decode(self.head[self.first_row :])
        except UnicodeError:
            raise self.wrong_encoding() from None
        if "\0" in head[:4]:  # UTF-16 with no mark.
            raise self.wrong_encoding()
        try:
            self.header = find_header(head, file.options.separator)
        except Malformed as error:
            raise DataError(f"{file.url} {error}") from None
        self.dialect = self.header.dialect
        self.first_row += len(head[: self.header.end].encode())
        self.columns = [name or f"column{i}" for i, name in enumerate(self.header.names)]
        self._separator, self._quote = self.dialect.separator.encode(), self.dialect.quote.encode()
        filler = b" \t\r\n" + self._separator + self._quote
        self.has_rows = not self.is_all_in_head or bool(self.head[self.first_row :].strip(filler))

    def index_columns(self) -> Collection[str]:
        """pandas and R write their row labels with no name, and a last separator names nothing."""
        return {f"column{i}" for i, name in enumerate(self.header.names) if not name}

    def row_end(self, window: bytes) -> int | None:
        """A line break may be inside quotes. So start from a quote that can only open a field.

        `_columns_of` makes sure: a block that starts at a row must end outside any quotes.
        """
        if self._quote not in window:
            return super().row_end(window)
        quote, separator = self.dialect.quote, re.escape(self.dialect.separator)
        opening = f"(?<=[{separator}\n]){quote}[^{separator}{quote}\r\n]"
        inside = rf"(?:[^{quote}\\]|\\.)*+" if self.dialect.escape else f"[^{quote}]*+"
        field = f"(?:(?:{quote}{inside}{quote})++|[^{quote}{separator}\n])[^{separator}\n]*+"
        rest_of_row = re.compile(f"(?s)(?:{field}|{separator})*+\n".encode())
        sure = re.search(opening.encode(), window)
        found = rest_of_row.match(window, sure.start() if sure else window.rfind(self._quote) + 1)
        return None if found is None else found.end()

    def sample(self, column: str) -> pa.Array:
        return self._samples[column]

    @cached_property
    def _samples(self) -> Mapping[str, pa.Array]:
        return self.parse(self.first_rows(), dict.fromkeys(self.columns, pa.null()))

    def type_of(self, column: str, as_category: bool) -> pa.DataType:
        found, options = super().type_of(column, as_category), self.file.options
        may_be_european = self.dialect.separator != "," and options.decimal == "."
        if may_be_european and not options.thousands and kind_of(found) is Kind.NUMBER:
            doubtful = spelling.grouped_by_points(self.sample(column))
            if len(doubtful) and self._decimal_marks == {","}:
                raise DataError(
                    f"Column {column!r} in {self.file.url} has the value {doubtful[0].as_py()!r}, "
                    'beside numbers with decimal commas. Pass scan_csv(..., decimal=",") if its '
                    'point marks thousands, or else scan_csv(..., thousands=",").'
                )
        return found

    @cached_property
    def _decimal_marks(self) -> set[str]:
        return spelling.decimal_marks(pa.concat_arrays(list(self._samples.values())))

    def ungrouped(self, values: pa.Array) -> pa.Array:
        """1,234 is a whole number if the user says so, or the file's other numbers show it."""
        options = self.file.options
        if options.decimal == "," or not pc.any(pc.match_substring(values, ",")).as_py():
            return values
        is_known = options.thousands or self._decimal_marks == {"."}
        return spelling.without_thousands(values) if is_known else values

    def type_in(self, values: pa.Array, as_category: bool) -> pa.DataType:
        values = values if as_category else self.ungrouped(values)
        return spelling.type_spelt(values, self.file.options.decimal, as_category)

    def parse(self, block: Block, types: Mapping[str, pa.DataType]) -> Mapping[str, pa.Array]:
        """Floats are parsed at once. The rest comes as text, whose spelling is still to judge."""
        if block.is_last:
            self._refuse_totals(block.text)
        places = {name: str(place) for place, name in enumerate(self.columns) if name in types}
        has_points = self.file.options.decimal == "."
        floats = {
            places[n] for n, kind in types.items() if has_points and pa.types.is_floating(kind)
        }
        wanted = list(places.values())
        found = self._by_polars(block.text, wanted, floats) or self._by_arrow(
            block.text, wanted, floats
        )
        return dict(zip(places, found, strict=True))

    def _by_polars(self, text: bytes, wanted: list[str], floats: set[str]) -> list[pa.Array] | None:
        """None unless the block is plain. Polars takes a short row for one with missing values."""
        width = len(self.columns)
        if len(text) < 1 << 20 or 2 * len(floats) < width or self._quote in text:
            return None
        if not _polars_works(os.getpid()):
            return None
        import polars as pl

        schema = {str(i): pl.Float64 if str(i) in floats else pl.String for i in range(width)}
        try:
            frame = pl.read_csv(
                text,
                has_header=False,
                schema=schema,
                separator=self.dialect.separator,
                quote_char=None,
            )
        except pl.exceptions.PolarsError:
            return None
        columns = list(map(_trimmed, frame.select(wanted).to_arrow().columns))
        return None if frame[:, -1].null_count() or _may_have_empty_rows(columns) else columns

    def _by_arrow(self, text: bytes, wanted: list[str], floats: set[str]) -> list[pa.Array]:
        separator = self._separator
        if f"{self.dialect.separator} {self.dialect.quote}" in self.header.line:
            text = text.replace(separator + b" " + self._quote, separator + self._quote)
        text = b"\n".join([b"", text, separator.join([b"0"] * len(self.columns)), b""])
        empty_row = re.compile(b'\n(?:[ \t%b]|"")++(?=\r?\n)' % re.escape(separator))
        with suppress(pa.ArrowInvalid):
            columns = self._columns_of(text, wanted, floats)
            if not (_may_have_empty_rows(columns) and empty_row.search(text)):
                return columns
        try:
            return self._columns_of(empty_row.sub(b"", text), wanted, set())
        except pa.ArrowInvalid as error:
            if "UTF8" in str(error):
                raise self.wrong_encoding() from None
            reason = re.sub(r"^CSV parse error: (Row #\d+: )?", "", str(error))
            raise DataError(
                f"{self.file.url} has a row that does not fit its header ({reason}). It may be "
                "truncated, or have a quote or separator too many. Correct the row, or name the "
                'separator, as in scan_csv(..., separator=";").'
            ) from None

    def _columns_of(self, text: bytes, wanted: list[str], floats: set[str]) -> list[pa.Array]:
        """The text ends with a row of zeros. If that does not come out, a quote was left open."""
        width, has_quotes = len(self.columns), self._quote in text
        last = str(width - 1)
        types = {last: pa.binary()} if has_quotes else {}
        types |= {name: pa.float64() if name in floats else pa.string() for name in wanted}
        table = pyarrow.csv.read_csv(
            pa.BufferReader(text),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(text), column_names=list(map(str, range(width)))
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self.dialect.separator,
                quote_char=self.dialect.quote,
                escape_char=self.dialect.escape or False,
                newlines_in_values=has_quotes,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=self._missing if len(floats) < len(wanted) else spelling.MISSING,
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            ),
        )
        if has_quotes and table[last][-1].as_py() not in (0, "0", b"0"):
            raise pa.ArrowInvalid("a quote is not closed")
        return [_trimmed(table[place].slice(0, table.num_rows - 1)) for place in wanted]

    @cached_property
    def _missing(self) -> list[str]:
        """Where all text is quoted, as R writes it, a bare NA is none."""
        has_quoted_rows = self.head.find(self._quote, self.first_row) >= 0
        is_quoted = has_quoted_rows and self.header.line.startswith(self.dialect.quote)
        return ["", "NA"] if is_quoted else [""]

    def _refuse_totals(self, text: bytes) -> None:
        filler = b' \t\r\n"' + self._separator
        last = text[-(1 << 16) :].rstrip(filler).rpartition(b"\n")[2]
        label = last.lstrip(filler).partition(self._separator)[0]
        is_total = re.fullmatch(rb'(?i)(grand )?(totals?|sum):?["\s]*', label)
        if is_total and text.count(label) == 1:
            raise DataError(
                f"{self.file.url} ends with a row of totals, which would count as one more row of "
                f"data. Delete that row: {last.decode(errors='replace')[:80]}"
            )


def _may_have_empty_rows(columns: list[pa.Array]) -> bool:
    return all(column.null_count for column in columns)


def _trimmed(column: pa.ChunkedArray) -> pa.Array:
    values = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if pa.types.is_floating(values.type):
        return values
    texts = pc.utf8_trim_whitespace(values.cast(pa.string()))
    return pc.if_else(pc.equal(texts, ""), None, texts)


@cache
def _polars_works(process: int) -> bool:
    """In a process that was forked from one that used it, Polars waits for its threads for ever."""
    import polars as pl

    trial = threading.Thread(target=pl.read_csv, args=[b"a\n1\n"], daemon=True)
    trial.start()
    trial.join(2)
    return not trial.is_alive()
