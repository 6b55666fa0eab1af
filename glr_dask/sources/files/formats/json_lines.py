"""JSON Lines: an object on each line, parsed by Arrow."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Collection, Container, Mapping
from contextlib import suppress
from functools import partial

import pyarrow as pa
import pyarrow.json

from glr_dask.errors import DataError
from glr_dask.sources.columns import Kind, decoded, kind_of, loose
from glr_dask.sources.files.file import File
from glr_dask.sources.files.formats import spelling
from glr_dask.sources.files.formats.lines import Block, Lines

_NAN = re.compile(rb'(?<=[^\\]"): ?NaN(?=[,}])')  # As Python writes it, though it is no JSON.
_INFINITY = re.compile(rb'(?<=[{, ])("[^"\\]*"): ?-?Infinity(?=[,}])')


class JsonLines(Lines):
    name = "JSON Lines"
    suffixes = (".jsonl", ".ndjson", ".json")
    knows_its_columns = False  # Writers leave out the keys of nulls.

    def __init__(self, file: File) -> None:
        super().__init__(file)
        try:
            lines = self.first_rows().text.decode().split("\n")
            self.records = json.loads(
                f"[{','.join(filter(str.strip, lines))}]", parse_constant=lambda _: None
            )
            self.columns = list(dict.fromkeys(key for row in self.records for key in {**row}))
        except UnicodeError:
            raise self.wrong_encoding() from None
        except (ValueError, TypeError) as error:
            raise DataError(
                f"{file.url} is not JSON Lines, with one whole object on each line ({error}). "
                "If it is truncated, write it again. Read other JSON with pandas.read_json."
            ) from None
        self.has_rows = bool(self.columns)
        if len(set(map(loose, self.columns))) < len(self.columns):
            self._merge_spellings()

    def _merge_spellings(self) -> None:
        """Keys that differ only in case are one column, unless some row has both."""
        counts = (Counter(map(loose, row)) for row in self.records)
        twins = {key for count in counts for key, n in count.items() if n > 1}
        first = {loose(key): key for key in reversed(self.columns)}
        names = {key: key if loose(key) in twins else first[loose(key)] for key in self.columns}
        self.records = [{names[key]: value for key, value in row.items()} for row in self.records]
        self.columns = list(dict.fromkeys(names.values()))

    def sample(self, column: str) -> pa.Array:
        try:
            return pa.array([row.get(column) for row in self.records])
        except (pa.ArrowException, OverflowError) as error:
            raise DataError(
                f"Column {column!r} in {self.file.url} mixes types of values ({error}). Write "
                "them all as numbers or all as text."
            ) from None

    def type_in(self, values: pa.Array, as_category: bool) -> pa.DataType:
        """JSON has no dates, and exact amounts are often text. Quoted digits may be codes."""
        if values.type != pa.string():
            return values.type
        if spelling.are_dates(some := values.drop_null().unique()):
            return spelling.date_type(some)
        is_amount = not as_category and spelling.decimal_marks(some) == {"."}
        return spelling.type_spelt(some, ".", False) if is_amount else values.type

    def parse(self, block: Block, types: Mapping[str, pa.DataType]) -> Mapping[str, pa.Array]:
        """A gap may be a value under another spelling of its key."""
        if not block.text.strip():
            return dict.fromkeys(types, pa.nulls(0))
        parsed = self._parse(block.text, types)
        counts = Counter(map(loose, {*self.columns, *types}))
        gappy = [name for name in types if parsed[name].null_count and counts[loose(name)] == 1]
        text = _respelt(block.text, gappy) if gappy else block.text
        return parsed if text == block.text else self._parse(text, types)

    def _parse(self, text: bytes, types: Mapping[str, pa.DataType]) -> Mapping[str, pa.Array]:
        """With the types known, the other keys are skipped, and so may hold anything."""
        text = _NAN.sub(b": null", text) if b"NaN" in text else text
        if b"Infinity" in text:
            text = _INFINITY.sub(partial(self._without_infinity, types), text)
        expected = {name: self._stored_type(name, kind) for name, kind in types.items()}
        widened = {n: pa.float64() if kind == pa.int64() else kind for n, kind in expected.items()}
        for known in () if pa.null() in expected.values() else (expected, widened):
            with suppress(pa.ArrowInvalid):
                return self._table(text, types, known, "ignore")
        texts = {name: kind for name, kind in expected.items() if kind == pa.string()}
        return self._table(text, types, texts, "infer")

    def _without_infinity(self, used: Container[str], found: re.Match[bytes]) -> bytes:
        if (column := json.loads(found[1])) in used:
            raise DataError(
                f"Column {column!r} in {self.file.url} has an infinite value. Write null instead."
            )
        return found[1] + b": null"

    def _stored_type(self, column: str, kind: pa.DataType) -> pa.DataType:
        first = next((row[column] for row in self.records if row.get(column) is not None), None)
        if isinstance(first, str):
            return pa.string()
        kind = decoded(self.sample(column).type if kind == pa.null() else kind)
        if kind_of(kind) in (Kind.TEXT, Kind.TIME):
            return pa.string()
        if pa.types.is_integer(kind) or kind == pa.bool_():
            return kind if kind == pa.bool_() else pa.int64()
        return pa.float64() if kind_of(kind) is Kind.NUMBER else pa.null()

    def _table(
        self, text: bytes, wanted: Mapping[str, object], known: Mapping[str, pa.DataType], rest: str
    ) -> Mapping[str, pa.Array]:
        table = pyarrow.json.read_json(
            pa.BufferReader(text),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(text)),
            pyarrow.json.ParseOptions(pa.schema(known), unexpected_field_behavior=rest),
        )
        found, absent = set(table.column_names), pa.nulls(table.num_rows)
        return {name: table[name].combine_chunks() if name in found else absent for name in wanted}


def _respelt(text: bytes, names: Collection[str]) -> bytes:
    """With these names for the keys that differ from them only in case or surrounding spaces."""

    def any_of(texts: Collection[str]) -> str:
        written = {form for each in texts for form in (each, json.dumps(each)[1:-1])}
        return f"(?:{'|'.join(map(re.escape, sorted(written)))})"

    def in_any_case(name: str) -> str:
        return "".join(any_of({c, c.lower(), c.upper()}) for c in name.strip())

    alike = "|".join(map(in_any_case, names))
    key = rf'"(?<!\\")(?!{any_of(names)}") *(?:{alike}) *"(?=\s*:)'
    proper = {loose(name): json.dumps(name).encode() for name in names}
    return re.sub(key.encode(), lambda old: proper.get(loose(json.loads(old[0])), old[0]), text)
