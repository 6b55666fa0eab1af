"""The store: each file's summary, under a name that changes with all that the summary depends on.

Entries are never updated, only added and removed, so jobs that share a store need no lock. An
entry that is missing or damaged is simply computed again.
"""

from __future__ import annotations

import hashlib
import json
import os
import posixpath
import re
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from glr_dask.sources.files.filesystem import FileSystem
from glr_dask.sources.files.listing import File
from glr_dask.storage import schema, version1  # noqa: F401
from glr_dask.storage.atomic import TEMPORARY, is_abandoned, write_atomically
from glr_dask.storage.codec import DAMAGE, Codec
from glr_dask.storage.packing import Packing

VERSION = 2

_CODEC = Codec(Packing(readable=100))

MAX_SUMMARIES = 32
"""The most that are kept of one file. A moving filter on its rows would add one at every run."""

_ENTRY = re.compile(r"([0-9a-f]{20})-([0-9a-f]{20})-[0-9a-f]{20}\.glr")
_REQUESTS = 8  # The entries that are fetched from an object store, and so held, at once.


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=repr).encode()).hexdigest()[:20]


class Store:
    def __init__(
        self,
        url: str | os.PathLike[str],
        options: Mapping[str, Any] | None = None,
        version: int = VERSION,
    ) -> None:
        if url == "":
            raise ValueError("store is an empty path. Name a folder, or leave it out.")
        self.files = FileSystem(url, options)
        self.folder = posixpath.join(self.files.root, f"_glr_store_v{version}")
        self._decode = version1.decode if version == 1 else _CODEC.decode
        try:
            paths = self.files.call("ls", self.folder, detail=False)
        except FileNotFoundError:
            paths = []
        self.names = set(map(posixpath.basename, paths))
        self._versions: dict[File, str] = {}

    def _version(self, file: File) -> str:
        if file not in self._versions:
            self._versions[file] = f"{digest(file.url)}-{digest(file.fingerprint())}"
        return self._versions[file]

    def entry(self, file: File, recipe: Any) -> str:
        """The name of a file's summary: its path, its present content, and how it was summed."""
        return f"{self._version(file)}-{digest(recipe)}.glr"

    def read(self, name: str) -> dict[str, Any] | None:
        with suppress(FileNotFoundError, zlib.error, *DAMAGE):
            packed = self.files.call("cat_file", self._path(name))
            document = json.loads(zlib.decompress(packed))
            if document["name"] == name:
                return self._decode(document)
        return None

    def read_each(self, names: Sequence[str]) -> Iterator[dict[str, Any] | None]:
        if self.files.is_local:
            yield from map(self.read, names)
            return
        with ThreadPoolExecutor(_REQUESTS) as pool:
            for start in range(0, len(names), _REQUESTS):
                yield from pool.map(self.read, names[start : start + _REQUESTS])

    def write(self, name: str, **content: Any) -> None:
        document = json.dumps(_CODEC.encode({"name": name, **content})).encode()
        # Packed floats do not compress, but the zeros in the tables of levels do.
        packed = zlib.compress(document, level=1 if len(document) > 1 << 16 else 0)
        write_atomically(self.files, self._path(name), packed, durable=False)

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
                elif entry[1] in present:
                    stale = not name.startswith(self._version(present[entry[1]]))
                    if not stale:
                        spare.setdefault(entry[1], []).append(name)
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
        return posixpath.join(self.folder, name)

    def _written(self, name: str) -> Any:
        return self.files.call("modified", self._path(name))

    def _remove(self, name: str) -> None:
        self.files.call("rm_file", self._path(name))
        self.names.discard(name)

    def _is_orphan(self, name: str, folders: tuple[str, ...], files: FileSystem) -> bool:
        url = (self.read(name) or {}).get("file", "")
        return url.startswith(folders) and not files.call("exists", url)

    def _is_abandoned(self, name: str) -> bool:
        unfinished = self.files.is_local and re.fullmatch(TEMPORARY, name) is not None
        return unfinished and is_abandoned(self._path(name))
