"""The store: each file's summary, under a name that changes with all that the summary depends on.

Entries are only added and removed, each at once, so jobs that share a store need no lock. An entry
that is missing or damaged is simply computed again.
"""

from __future__ import annotations

import json
import os
import posixpath
import re
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from glr_dask.design.encoding import Encoder
from glr_dask.sources.files.file import File
from glr_dask.sources.files.filesystem import FileSystem
from glr_dask.sources.files.reading import FilePiece
from glr_dask.storage import version1, version1_keys
from glr_dask.storage.atomic import TEMPORARY, is_abandoned, write_atomically
from glr_dask.storage.codec import DAMAGE, Codec
from glr_dask.storage.packing import Packing
from glr_dask.storage.recipes import Recipe, digest, start_key

VERSION = 2

MAX_SUMMARIES = 32
"""The most that are kept of one file. A moving filter on its rows would add one at every run."""

_CURRENT, _FIRST = f"_glr_store_v{VERSION}", "_glr_store_v1"
_CODEC = Codec(Packing(readable=100))
_ENTRY = re.compile(r"([^/]+)/([0-9a-f]{20})-[0-9a-f]{20}-[0-9a-f]{20}\.glr")
_REQUESTS = 8  # The entries that are fetched from an object store, and so held, at once.

Entry = dict[str, Any]


class Store:
    """`names` are those of its entries, each with the folder of its format's version."""

    def __init__(
        self, url: str | os.PathLike[str], options: Mapping[str, Any] | None = None
    ) -> None:
        if url == "":
            raise ValueError("store is an empty path. Name a folder, or leave it out.")
        self.files = FileSystem(url, options)
        self.names = self._list(_CURRENT) | self._list(_FIRST)
        self._stems: dict[tuple[str, File], str | None] = {}

    def _list(self, folder: str) -> set[str]:
        try:
            paths = self.files.call("ls", self._path(folder), detail=False)
        except FileNotFoundError:
            return set()
        return {f"{folder}/{posixpath.basename(path)}" for path in paths}

    def _stem(self, folder: str, file: File) -> str | None:
        """How the names for a file's present content start. None if that cannot be told."""
        if (folder, file) not in self._stems:
            found = version1_keys.fingerprint(file) if folder == _FIRST else file.fingerprint()
            stem = None if found is None else f"{folder}/{digest(file.url)}-{digest(found)}"
            self._stems[folder, file] = stem
        return self._stems[folder, file]

    def can_keep(self, file: File) -> bool:
        """Whether a rewrite of the file would be seen."""
        return self._stem(_CURRENT, file) is not None

    def name_for(self, piece: FilePiece, recipe: Recipe) -> str:
        return f"{self._stem(_CURRENT, piece.file)}-{recipe.key(piece)}.glr"

    def find(self, pieces: Sequence[FilePiece], recipe: Recipe) -> dict[FilePiece, str]:
        """The entries that there are, in today's version or else in the first."""
        files = [piece.file for piece in pieces]
        if files:  # A fingerprint may cost a request, so they are taken several at a time.
            list(files[0].files.each(self.can_keep, files))
        found = {p: name for p in pieces if (name := self.name_for(p, recipe)) in self.names}
        has_first = any(name.startswith(_FIRST) for name in self.names)
        if shared := has_first and version1_keys.shared_key(recipe):
            for piece in set(pieces).difference(found):
                stem, key = self._stem(_FIRST, piece.file), version1_keys.file_key(shared, piece)
                if (name := f"{stem}-{key}.glr") in self.names:
                    found[piece] = name
        return found

    def read(self, name: str) -> Entry | None:
        folder, base = posixpath.split(name)
        with suppress(FileNotFoundError, zlib.error, *DAMAGE):
            document = json.loads(zlib.decompress(self.files.call("cat_file", self._path(name))))
            if document["name"] == base:
                return version1.decode(document) if folder == _FIRST else _CODEC.decode(document)
        return None

    def read_each(self, names: Sequence[str]) -> Iterator[Entry | None]:
        for start in range(0, len(names), _REQUESTS):
            yield from self.files.each(self.read, names[start : start + _REQUESTS])

    def write(self, name: str, **content: object) -> None:
        document = json.dumps(_CODEC.encode({"name": posixpath.basename(name), **content}))
        # Its arrays are packed already. This is for the checksum, and for long lists of levels.
        packed = zlib.compress(document.encode(), level=1 if len(document) > 1 << 16 else 0)
        write_atomically(self.files, self._path(name), packed, durable=False)
        self.names.add(name)

    def read_start(self, encoder: Encoder, folders: list[str]) -> Entry | None:
        """What the last fit of this model to these folders gave `write_start`."""
        current = f"{_CURRENT}/start-{start_key(encoder, folders)}.glr"
        first = f"{_FIRST}/start-{version1_keys.start_key(encoder, folders)}.glr"
        return next((self.read(name) for name in (current, first) if name in self.names), None)

    def write_start(self, encoder: Encoder, folders: list[str], **content: object) -> None:
        self.write(f"{_CURRENT}/start-{start_key(encoder, folders)}.glr", **content)

    def tidy(self, listed: Sequence[File], folders: Sequence[str], used: Collection[str]) -> None:
        """Remove the entries of files that were rewritten, or are gone from the `folders`.

        Of a file with too many entries, the oldest go, except for those just `used`.
        """
        present = {digest(file.url): file for file in listed}
        spare: dict[str, list[str]] = {}
        for name in self.names.difference(used):
            entry = _ENTRY.fullmatch(name)
            with suppress(FileNotFoundError):
                if entry is None:
                    stale = self._is_abandoned(name)
                elif entry[2] in present:
                    stale = not name.startswith(f"{self._stem(entry[1], present[entry[2]])}-")
                    if not stale:
                        spare.setdefault(entry[2], []).append(name)
                else:
                    stale = self._is_orphan(name, tuple(folders), listed[0].files)
                if stale:
                    self._remove(name)
        for names in spare.values():
            if len(names) >= MAX_SUMMARIES:
                with suppress(FileNotFoundError):  # Another job is at the same task.
                    for name in sorted(names, key=self._written)[: 1 - MAX_SUMMARIES]:
                        self._remove(name)

    def _path(self, name: str) -> str:
        return posixpath.join(self.files.root, name)

    def _written(self, name: str) -> Any:
        return self.files.call("modified", self._path(name))

    def _remove(self, name: str) -> None:
        self.files.call("rm_file", self._path(name))
        self.names.discard(name)

    def _is_orphan(self, name: str, folders: tuple[str, ...], files: FileSystem) -> bool:
        url = (self.read(name) or {}).get("file", "")
        return url.startswith(folders) and not files.call("exists", url)

    def _is_abandoned(self, name: str) -> bool:
        unfinished = re.fullmatch(TEMPORARY, posixpath.basename(name)) is not None
        return unfinished and self.files.is_local and is_abandoned(self._path(name))
