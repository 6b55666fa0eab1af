"""An input that is made of files: its columns, their types, and its division into tasks."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import Any

import pyarrow as pa

from glr_dask.errors import DataError
from glr_dask.execution.plan import Partition, Plan
from glr_dask.sources.columns import Kind, Names, decoded, kind_of, loose
from glr_dask.sources.files import tasks
from glr_dask.sources.files.ahead import Answer, ahead
from glr_dask.sources.files.file import File
from glr_dask.sources.files.filters import EVERYTHING, Condition, Filter
from glr_dask.sources.files.formats import FORMATS
from glr_dask.sources.files.formats.lines import SURVEY_BYTES
from glr_dask.sources.files.hive import above_keys
from glr_dask.sources.files.listing import Listing
from glr_dask.sources.files.opened import Opened
from glr_dask.sources.files.reading import FilePiece, Reader
from glr_dask.sources.source import Provenance, Request, Source

_MOST_OPEN = 8
_MOST_WITNESSED = 500  # Beyond so many files, a worker's copies must keep the files' times.


class FileSource(Source):
    """`listed` holds every file; `pieces` those that the filter's Hive conditions leave."""

    def __init__(
        self,
        listing: Listing,
        roots: Sequence[str],
        rule: Filter = EVERYTHING,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        self.listed, self.key_types = listing.files, listing.key_types
        self.roots, self.rule, self.storage_options = roots, rule, storage_options or {}
        self._columns, self._home = listing.columns, listing.home
        self._opened: dict[File, Opened] = {}
        self._twins: set[str] = set()
        self._key_passes = cache(self._key_passes)  # type: ignore[method-assign]
        self._found_type = cache(self._found_type)  # type: ignore[method-assign]
        self._numbers: set[str] = set()
        if not self.listed:
            raise DataError(f"There are no rows in {roots[0]} (0 samples). Check the table.")
        rules = {file: self._rule_for(file, rule) for file in self.listed}
        self._n_bytes = sum(file.size for file, left in rules.items() if left)
        self.pieces = [
            FilePiece(file, left, file.size / (self._n_bytes or 1))
            for file, left in rules.items()
            if left
        ]
        self._filtered = {c.column for left in set(rules.values()) for each in left for c in each}
        for column in sorted(self._filtered):
            self.find(column)

    def _key_passes(self, condition: Condition, key: str, value: object) -> bool:
        kind = self.key_types[key]
        as_text = kind.clashing and condition.matches_text
        return bool(condition.holds(kind.column(value, 1, as_text))[0])

    def _rule_for(self, file: File, rule: Filter) -> Filter:
        """What is left of the filter once the file's keys are known."""
        if rule == EVERYTHING or not file.keys:
            return EVERYTHING if () in rule else rule
        names, left = Names(file.keys, file.url), []
        for conditions in rule:
            keys = {condition: names.find(condition.column) for condition in conditions}
            if all(self._key_passes(c, key, file.keys[key]) for c, key in keys.items() if key):
                left.append(tuple(condition for condition, key in keys.items() if not key))
        return EVERYTHING if () in left else tuple(left)

    def _open(self, file: File) -> Opened:
        opened = self._opened.get(file) or Opened(file)
        if len(self._opened) < _MOST_OPEN:
            self._opened[file] = opened
        return opened

    def _each(self, function: Callable[[File], Answer], files: list[File]) -> Iterator[Answer]:
        is_local = all(file.files.is_local for file in files[:1])
        return map(function, files) if is_local else ahead(function, files)

    def _with_rows(self) -> Iterator[Opened]:
        """The files with rows, opened as needed; failing those, any one file."""
        found = False
        for pieces in (self.pieces[:1], self.pieces[1:]):  # The first nearly always answers.
            for opened in self._each(self._open, [piece.file for piece in pieces]):
                self._twins |= opened.names.twins
                if opened.contents.has_rows:
                    found = True
                    yield opened
        if not found:
            yield self._open(self.listed[0])

    @cached_property
    def first(self) -> Opened:
        return next(self._with_rows())

    def default_columns(self) -> Sequence[str]:
        return self.first.default_columns() if self._columns is None else self._columns

    def find(self, name: str) -> str:
        """The name itself if any file spells it so, or else the first file's spelling."""
        if self.first.names.find(name) == name or name in (self._columns or ()):
            return name
        spellings = dict.fromkeys(self._columns or ())
        for opened in self._with_rows():
            if opened.names.find(name) == name:
                return name
            spellings |= dict.fromkeys(opened.names.all)
        if not spellings:
            raise DataError(f"There are no rows in {self.roots[0]} (0 samples). Check the path.")
        similar = [spelling for spelling in spellings if loose(spelling) == loose(name)]
        return similar[0] if similar else Names(spellings, self.roots[0]).require(name)

    def _type_in(self, opened: Opened, name: str, as_category: bool) -> pa.DataType:
        found = opened.names.find(name, self._twins)
        if found is None:
            return pa.null()
        if found in opened.stored:
            return opened.type_of(found, as_category)
        return self.key_types[found].for_use(as_category)

    def want_numbers(self, name: str) -> None:
        first = self.first
        if first.contents.has_types or kind_of(self._found_type(name, False)) is not Kind.TEXT:
            return
        stored = first.stored.get(first.names.find(name, self._twins) or "")
        if stored and first.contents.spells_numbers(stored):
            self._numbers.add(name)

    def column_type(self, name: str, as_category: bool = False) -> pa.DataType:
        is_number = name in self._numbers and not as_category
        return pa.float64() if is_number else self._found_type(name, as_category)

    def _found_type(self, name: str, as_category: bool) -> pa.DataType:
        """The type in the first file that has values. Codes in text get a longer look."""
        found, n_bytes = self._type_in(self.first, name, as_category), 0
        if found != pa.null() and (self.first.contents.has_types or not as_category):
            return found
        for opened in self._with_rows():
            own = self._type_in(opened, name, as_category)
            found = own if found == pa.null() or kind_of(own) is Kind.TEXT else found
            n_bytes += opened.file.size + tasks.FILE_BYTES
            is_guess = as_category and not opened.contents.has_types and n_bytes < SURVEY_BYTES
            if found != pa.null() and not (is_guess and kind_of(found) is Kind.NUMBER):
                break
        return found

    def common_types(self, names: Sequence[str], categories: frozenset[str]) -> list[pa.DataType]:
        def kept_type(opened: Opened, name: str) -> pa.DataType:
            found, as_category = opened.names.find(name, self._twins), name in categories
            if found is not None and found not in opened.stored:
                return self.key_types[found].for_keeping(as_category)
            if opened.contents.has_types:
                return self._type_in(opened, name, as_category)
            whole = self.column_type(name, as_category)  # Text is read as the whole input's type.
            may_widen = pa.types.is_integer(whole) or pa.types.is_date(whole)
            return self._type_in(opened, name, False) if may_widen else whole

        def types_in(file: File) -> tuple[pa.DataType, ...]:
            opened = Opened(file)
            return tuple(kept_type(opened, name) for name in names)

        rows = set(self._each(types_in, [piece.file for piece in self.pieces] if names else []))
        return [_common_type(name, {row[i] for row in rows}) for i, name in enumerate(names)]

    def provenance(self) -> Provenance:
        filters = [list(map(str, conditions)) for conditions in self.rule if conditions]
        return Provenance(list(self.roots), filters, len(self.pieces), self._n_bytes)

    def locations(self) -> Sequence[str]:
        return [*self.roots, *filter(None, [self._home]), *(file.url for file in self.listed)]

    def folders(self) -> list[str]:
        """The dataset's own: each root's folder, or its glob's fixed part, above any Hive keys."""
        urls = {file.url for file in self.listed}

        def folder(root: str) -> str:
            inside = root.rstrip("/") + "/"
            if root not in urls and any(url.startswith(inside) for url in urls):
                return root.rstrip("/")
            return posixpath.dirname(root if root in urls else re.split(r"[*?\[]", root)[0])

        return sorted({above_keys(folder(root)) + "/" for root in self.roots})

    def reader(self, request: Request) -> Reader:
        first, types = self.first, {}
        expected = (first.column_counts(), first.file.url) if request.uniform else None
        formats = {piece.file.format for piece in self.pieces} & FORMATS.keys()
        if not all(FORMATS[name].has_types for name in formats):
            names = [*request.columns, *sorted(self._filtered)]
            types = {name: self.column_type(name, name in request.categories) for name in names}
        return Reader(request, self.key_types, expected, frozenset(self._twins), types)

    def plan(self, request: Request) -> Plan:
        reader, target = self.reader(request), tasks.task_bytes(self.pieces)
        groups = tasks.grouped(self._split(self.pieces), target)
        return Plan([_partition(reader, pieces) for pieces in groups])

    def plan_by_file(self, request: Request, pieces: Sequence[FilePiece]) -> list[Plan]:
        """A plan for each of some files, in which no task mixes files."""
        reader = self.reader(request)
        parts: dict[File, list[Partition]] = {piece.file: [] for piece in pieces}
        for piece in self._split(pieces):
            parts[piece.file].append(_partition(reader, [piece]))
        return list(map(Plan, parts.values()))

    def _split(self, pieces: Sequence[FilePiece]) -> Sequence[FilePiece]:
        """The pieces as tasks get them: big files in parts."""
        for piece in pieces if len(pieces) <= _MOST_WITNESSED else ():
            piece.file.expect_copies()
        target = tasks.task_bytes(self.pieces)
        big = [piece.file for piece in pieces if piece.file.size >= 2 * target]
        counts = dict(zip(big, self._each(partial(tasks.n_parts, target), big), strict=True))
        split = []
        for piece in pieces:
            n = counts.get(piece.file, 1)
            split += [replace(piece, index=i, count=n) for i in range(n)] if n > 1 else [piece]
        return split


def _partition(reader: Reader, pieces: list[FilePiece]) -> Partition:
    return Partition(partial(reader.read, pieces), size=sum(map(tasks.cost, pieces)))


def _common_type(name: str, found: set[pa.DataType]) -> pa.DataType:
    found = set(map(decoded, found)) - {pa.null()}
    if len(found) < 2:
        return found.pop() if found else pa.null()
    kinds = set(map(kind_of, found))
    if kinds == {Kind.TIME}:
        fine = any(getattr(kind, "unit", "") == "ns" for kind in found)
        zoned = any(getattr(kind, "tz", None) for kind in found)
        return pa.timestamp("ns" if fine else "us", "UTC" if zoned else None)
    if kinds == {Kind.NESTED} or any(map(pa.types.is_decimal, found)):
        with suppress(pa.ArrowException):
            schemas = [pa.schema({name: kind}) for kind in sorted(found, key=str)]
            common = pa.unify_schemas(schemas, promote_options="permissive")[0].type
            if not pa.types.is_floating(common):
                return common
    if kinds == {Kind.NUMBER}:
        whole = all(pa.types.is_integer(kind) or kind == pa.bool_() for kind in found)
        return pa.int64() if whole else pa.float64()
    if kinds == {Kind.TEXT}:
        return pa.large_string()
    raise DataError(
        f"Column {name!r} has types in different files that no one type holds: "
        f"{', '.join(sorted(map(str, found)))}. Rewrite the files with one type."
    )
