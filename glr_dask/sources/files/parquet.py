"""A Parquet dataset: its files, its columns' types, and its division into tasks."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Container, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from typing import Any

import pyarrow as pa

from glr_dask.errors import DataError
from glr_dask.execution.plan import Partition, Plan
from glr_dask.sources.columns import Kind, Names, decoded, kind_of, loose
from glr_dask.sources.files.filesystem import FileSystem
from glr_dask.sources.files.filters import EVERYTHING, Condition, Filter, parse_filters
from glr_dask.sources.files.footer import Footer
from glr_dask.sources.files.hive import KeyType, key_types
from glr_dask.sources.files.listing import File, above_keys, list_files, refuse_table_files
from glr_dask.sources.files.parquet_file import FilePiece, Reader
from glr_dask.sources.source import Request, Source

_TASKS = 32  # Aim for this many tasks, as long as each gets between these numbers of bytes:
_TASK_BYTES = (2 << 20, 256 << 20)
_FILE_BYTES = 256 << 10  # Opening a file costs about as much as decoding this many bytes.

PathLike = str | os.PathLike[str]


@dataclass(frozen=True, repr=False)
class ParquetScan:
    """Parquet paths with their options. The files are listed afresh at each use."""

    paths: tuple[str, ...]
    rule: Filter = EVERYTHING
    storage_options: Mapping[str, Any] = field(default_factory=dict)

    def __repr__(self) -> str:
        roots = (FileSystem(path, self.storage_options) for path in self.paths)
        return f"ParquetScan({[files.url(files.root) for files in roots]})"


def scan_parquet(
    path: PathLike | Sequence[PathLike],
    filters: Any = None,
    storage_options: Mapping[str, Any] | None = None,
) -> ParquetScan:
    """Describe Parquet input that needs a filter or credentials. Nothing is read yet.

    Parameters
    ----------
    path
        A file, folder, glob or URL, or a list of them.
    filters
        Conditions such as ``[("date", ">=", "2026-01-01"), ("region", "in", ["N", "S"])]``, all
        of which a row must meet; or a list of such lists, of which it must meet one.
    storage_options
        Passed to the URL's fsspec file system.
    """
    paths = [path] if isinstance(path, str | os.PathLike) else list(path)
    if not paths or "" in paths:
        raise DataError("A Parquet path, or the list of them, is empty. Pass a file or a folder.")
    roots = tuple(os.fspath(each) for each in paths)
    return ParquetScan(roots, parse_filters(filters), storage_options or {})


class ParquetSource(Source):
    """`listed` holds every file; `pieces` those that the filter's Hive conditions leave."""

    def __init__(
        self,
        listed: Sequence[File],
        rule: Filter,
        keys: Mapping[str, KeyType],
        roots: Sequence[str],
    ) -> None:
        self.listed, self.rule, self.key_types, self.roots = listed, rule, keys, roots
        self._footers: dict[File, Footer] = {}
        self._twins: set[str] = set()
        self._key_passes = cache(self._key_passes)  # type: ignore[method-assign]
        rules = {file: self._rule_for(file, rule) for file in listed}
        size = sum(file.size for file in listed if rules[file]) or 1
        self.pieces = [
            FilePiece(file, rules[file], file.size / size) for file in listed if rules[file]
        ]
        for column in {c.column for piece in self.pieces for each in piece.rule for c in each}:
            self.find(column)

    @staticmethod
    def of(scan: ParquetScan) -> ParquetSource:
        roots = [FileSystem(path, scan.storage_options) for path in scan.paths]
        real = cache(os.path.realpath)
        unique: dict[str, File] = {}
        for file in (file for files in roots for file in list_files(files)):
            folder, name = posixpath.split(file.path)
            place = f"{real(folder)}/{name}" if file.files.is_local else file.url
            if place not in unique or len(file.keys) > len(unique[place].keys):
                unique[place] = file
        listed = [file for file in unique.values() if not _links_to_one_of(unique, file)]
        if len(roots) > 1:
            named = {files.root for files in roots}
            refuse_table_files(file for file in listed if file.path in named)
        keys = key_types(file.keys for file in listed)
        source = ParquetSource(listed, scan.rule, keys, [files.url(files.root) for files in roots])
        source.storage_options = scan.storage_options
        return source

    def _key_passes(self, condition: Condition, key: str, text: str | None) -> bool:
        kind = self.key_types[key]
        return bool(
            condition.holds(kind.column(text, 1, kind.clashing and condition.matches_text))[0]
        )

    def _rule_for(self, file: File, rule: Filter) -> Filter:
        """What is left of the filter once the file's keys are known."""
        if rule == EVERYTHING:
            return rule
        names, left = Names(file.keys, file.url), []
        for conditions in rule:
            keys = {condition: names.find(condition.column) for condition in conditions}
            if all(self._key_passes(c, key, file.keys[key]) for c, key in keys.items() if key):
                left.append(tuple(condition for condition, key in keys.items() if not key))
        return EVERYTHING if () in left else tuple(left)

    def footers(self) -> Iterator[Footer]:
        """Footers of the files with rows, read as needed; failing those, of any one file."""
        found = False
        for piece in self.pieces:
            footer = self._footers.get(piece.file) or Footer(piece.file)
            self._twins |= footer.names.twins
            if len(self._footers) < 8:
                self._footers[piece.file] = footer
            if footer.metadata.num_rows:
                found = True
                yield footer
        if not found:
            yield Footer(self.listed[0])

    @cached_property
    def first(self) -> Footer:
        return next(self.footers())

    def default_columns(self) -> Sequence[str]:
        return self.first.default_columns()

    def find(self, name: str) -> str:
        """The name itself if any file spells it so, or else the first file's spelling."""
        if self.first.names.find(name) == name:
            return name
        spellings: dict[str, None] = {}
        for footer in self.footers():
            if footer.names.find(name) == name:
                return name
            spellings |= dict.fromkeys(footer.names.all)
        similar = [spelling for spelling in spellings if loose(spelling) == loose(name)]
        return similar[0] if similar else Names(spellings, self.roots[0]).require(name)

    def _type_in(self, footer: Footer, name: str, as_category: bool) -> pa.DataType:
        found = footer.names.find(name, self._twins)
        if found is not None and not footer.is_stored(found):
            return self.key_types[found].for_use(as_category)
        if found is None or not footer.has_values(found):
            return pa.null()
        return footer.declared_type(found)

    def column_type(self, name: str, as_category: bool = False) -> pa.DataType:
        types = (self._type_in(footer, name, as_category) for footer in self.footers())
        return next((found for found in types if found != pa.null()), pa.null())

    def common_types(self, names: Sequence[str], categories: frozenset[str]) -> list[pa.DataType]:
        def types_in(file: File) -> tuple[pa.DataType, ...]:
            footer = Footer(file)
            return tuple(self._type_in(footer, name, name in categories) for name in names)

        with ThreadPoolExecutor(8) as pool:
            rows = set(pool.map(types_in, [piece.file for piece in self.pieces] if names else []))
        return [_common_type(name, {row[i] for row in rows}) for i, name in enumerate(names)]

    def locations(self) -> Sequence[str]:
        return [*self.roots, *(file.url for file in self.listed)]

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
        first = self.first
        expected = (first.column_counts(), first.file.url) if request.uniform else None
        return Reader(request, self.key_types, expected, frozenset(self._twins))

    def plan(self, request: Request) -> Plan:
        reader, target = self.reader(request), self._task_bytes()
        tasks: list[list[FilePiece]] = []
        filled = target
        for piece in self._split(self.pieces):
            if filled + _cost(piece) > target:
                tasks.append([])
                filled = 0
            tasks[-1].append(piece)
            filled += _cost(piece)
        return Plan([_part(reader, pieces) for pieces in tasks])

    def plan_by_file(self, request: Request, pieces: Sequence[FilePiece]) -> list[Plan]:
        """A plan for each of some files, in which no task mixes files."""
        reader = self.reader(request)
        parts: dict[File, list[Partition]] = {piece.file: [] for piece in pieces}
        for piece in self._split(pieces):
            parts[piece.file].append(_part(reader, [piece]))
        return list(map(Plan, parts.values()))

    def _task_bytes(self) -> int:
        fair = sum(map(_cost, self.pieces)) // _TASKS
        return min(max(fair, _TASK_BYTES[0]), _TASK_BYTES[1])

    def _split(self, pieces: Sequence[FilePiece]) -> Iterator[FilePiece]:
        """Cut big files into runs of row groups."""
        target = self._task_bytes()

        def count(piece: FilePiece) -> int:
            wanted = piece.file.size // target
            return min(wanted, Footer(piece.file).metadata.num_row_groups) or 1

        big = [piece for piece in pieces if piece.file.size >= 2 * target]
        with ThreadPoolExecutor(8) as pool:
            counts = dict(zip(big, pool.map(count, big), strict=True))
        for piece in pieces:
            n = counts.get(piece, 1)
            yield from (FilePiece(piece.file, piece.rule, piece.share, i, n) for i in range(n))


def _links_to_one_of(places: Container[str], file: File) -> bool:
    """Such as latest.parquet. Links to a file elsewhere each count, as in a cache of blobs."""
    is_link = file.files.is_local and os.path.islink(file.path)
    return is_link and os.path.realpath(file.path) in places


def _cost(piece: FilePiece) -> int:
    return piece.file.size // piece.count + _FILE_BYTES


def _part(reader: Reader, pieces: list[FilePiece]) -> Partition:
    return Partition(partial(reader.read, pieces), size=sum(map(_cost, pieces)))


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
