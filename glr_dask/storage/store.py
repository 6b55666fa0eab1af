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
import time
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from glr_dask.sources.filesystem import FileSystem
from glr_dask.sources.listing import File
from glr_dask.storage.atomic import TEMPORARY, write_atomically
from glr_dask.storage.codec import DAMAGE, decode, encode

VERSION = 1

_ENTRY = re.compile(r"([0-9a-f]{20})-([0-9a-f]{20})-[0-9a-f]{20}\.glr")
_ABANDONED_SECONDS = 24 * 3600


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=repr).encode()).hexdigest()[:20]


class Store:
    def __init__(
        self, url: str | os.PathLike[str], options: Mapping[str, Any] | None = None
    ) -> None:
        self.files = FileSystem(url, options)
        self.folder = posixpath.join(self.files.root, f"_glr_store_v{VERSION}")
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
            packed = self.files.call("cat_file", posixpath.join(self.folder, name))
            document = json.loads(zlib.decompress(packed))
            if document["name"] == name:
                return decode(document)
        return None

    def write(self, name: str, **content: Any) -> None:
        document = json.dumps(encode({"name": name, **content}, readable=0)).encode()
        # Packed floats do not compress, but the zeros in the tables of levels do.
        packed = zlib.compress(document, level=1 if len(document) > 1 << 16 else 0)
        write_atomically(self.files, posixpath.join(self.folder, name), packed, durable=False)

    def tidy(self, listed: Sequence[File], folders: Sequence[str]) -> None:
        """Remove the entries of files that were rewritten, or are gone from the dataset's folders."""
        present = {digest(file.url): file for file in listed}
        for name in self.names:
            path, entry = posixpath.join(self.folder, name), _ENTRY.fullmatch(name)
            with suppress(FileNotFoundError):
                if entry is None:
                    stale = self._is_abandoned(name, path)
                elif entry[1] in present:
                    stale = not name.startswith(self._version(present[entry[1]]))
                else:
                    stale = self._is_orphan(name, tuple(folders), listed[0].files)
                if stale:
                    self.files.call("rm_file", path)

    def _is_orphan(self, name: str, folders: tuple[str, ...], files: FileSystem) -> bool:
        url = (self.read(name) or {}).get("file", "")
        return url.startswith(folders) and not files.call("exists", url)

    def _is_abandoned(self, name: str, path: str) -> bool:
        """Whether this is an unfinished entry of a job that was killed long ago."""
        if not (self.files.is_local and re.fullmatch(TEMPORARY, name)):
            return False
        return time.time() - os.path.getmtime(path) > _ABANDONED_SECONDS
