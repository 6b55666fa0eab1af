"""A data file as it was listed: its bytes, and whether it is still the same."""

from __future__ import annotations

import hashlib
import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from glr_dask.errors import DataError
from glr_dask.sources.files.fetching import Fetched
from glr_dask.sources.files.filesystem import FileSystem
from glr_dask.sources.files.stamps import Stamp, stamp_now

SMALL_BYTES = 1 << 17
"""A file up to this size is read whole, in one request."""

_TAIL_BYTES = 1 << 16

Bytes: TypeAlias = pa.NativeFile | Fetched
"""An open file, to seek in and read."""


@dataclass(frozen=True)
class TextOptions:
    """What cannot be told from a text file. See `scan_csv`."""

    separator: str | None = None
    decimal: str = "."
    encoding: str = "utf-8"
    day_first: bool | None = None
    text: tuple[str, ...] = ()
    thousands: str | None = None


@dataclass(frozen=True, eq=False)
class View:
    """How a table or an Arrow Dataset sees one of its Parquet files.

    `names` gives today's name of each column, by its stored name or its field id. A row counts if
    it is in the `row_groups`, is not among the positions `deleted`, and meets the `predicate` on
    the columns `tested`. `version` changes whenever the rows that count do.
    """

    names: Mapping[str | int, str] | None = None
    row_groups: Sequence[int] | None = None
    deleted: Callable[[], np.ndarray] | None = None
    predicate: pc.Expression | None = None
    tested: pa.Schema | None = None
    version: tuple[object, ...] = ()

    @cached_property
    def is_plain(self) -> bool:
        return all(v is None for v in (self.names, self.row_groups, self.deleted, self.predicate))


@dataclass(frozen=True)
class _Witness:
    """The digest of a local file's end, by which a worker knows its own copy of the file."""

    digest: str
    time: float


@dataclass(eq=False, repr=False, slots=True)
class File:
    """`format` names its reader. `keys` are the Hive keys in its path, or a table's own."""

    files: FileSystem
    path: str
    stamp: Stamp
    keys: Mapping[str, Any]
    format: str = "Parquet"
    options: TextOptions = TextOptions()
    view: View = View()
    is_immutable: bool = False  # As a table's files are.
    _witness: _Witness | None = field(default=None, init=False)
    _digest: str | None = field(default=None, init=False)

    @property
    def url(self) -> str:
        return self.files.url(self.path)

    @property
    def size(self) -> int:
        return self.stamp.size

    def open(self) -> Bytes:
        return pa.OSFile(self.path) if self.files.is_local else self.fetch([])

    def fetch(self, ranges: Sequence[range], on_disk: bool = False) -> Fetched:
        """The file, opened with some of its bytes at hand: in memory, or in a private copy."""
        return Fetched(self.read, self.size, ranges, on_disk)

    def read(self, places: range) -> bytes:
        content = self.files.read(self.path, places) if places else b""
        if len(content) == self.size > len(places):  # A plain web server knows no ranges.
            return content[places.start : places.stop]
        if len(content) != len(places):
            raise OSError(f"{len(content):,} bytes came where {len(places):,} were asked for")
        return content

    def expect_copies(self) -> None:
        """Let workers read identical copies of a local file, whatever their times."""
        if self.files.is_local and self._witness is None:
            self._witness = _Witness(self._tail_digest(), time.time())

    def require_unchanged(self) -> None:
        if self.is_immutable:
            return
        try:
            now = stamp_now(self.files, self.path)
        except FileNotFoundError:
            raise DataError(
                f"{self.url} was changed or deleted while it was in use. Run again once the writer "
                "has finished. On a cluster, every worker must see the file at this path."
            ) from None
        if now != self.stamp and not self._is_copied_by(now):
            raise DataError(
                f"{self.url} was changed while it was in use, or a worker has another version of "
                "it. Run again once the writer has finished."
            )

    def _is_copied_by(self, now: Stamp) -> bool:
        if self._witness is None or now.size != self.size:
            return self.stamp.agrees_with(now)
        is_older = isinstance(now.modified, float) and now.modified < self._witness.time
        is_plausible = is_older or now.modified == self.stamp.modified or self.size <= _TAIL_BYTES
        return is_plausible and self._tail_digest() == self._witness.digest

    def fingerprint(self) -> tuple[object, ...] | None:
        """A value that any rewrite or other reading changes. None if no stamp can be trusted."""
        size, modified, changed, tag = self.stamp
        reading = self.view.version + (() if self.options == TextOptions() else (self.options,))
        if tag is not None:
            return size, tag, *reading
        if changed is not None:
            return size, modified, changed, *reading
        if modified is None:
            return None
        self._digest = self._digest or self._content_digest()
        return size, modified, None, self._digest, *reading

    def _content_digest(self) -> str:
        """Parquet's footer sums its file up. Text has none, so local text is digested whole."""
        if self.format == "Parquet" or not self.files.is_local:
            return self._tail_digest()
        with open(self.path, "rb") as opened:
            return hashlib.file_digest(opened, "sha256").hexdigest()

    def _tail_digest(self) -> str:
        try:
            tail = self.read(range(max(self.size - _TAIL_BYTES, 0), self.size))
        except OSError:  # Reading the file will say what is wrong, and this matches nothing.
            tail = os.urandom(16)
        return hashlib.sha256(tail).hexdigest()
