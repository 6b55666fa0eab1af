"""What a file system says of a file, by which a later version of it can be told."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

from fsspec.implementations.memory import MemoryFileSystem

from glr_dask.sources.files.filesystem import FileSystem

_TAGS = (
    "ETag",
    "etag",
    "generation",
    "CRC",
    "md5",
    "Content-MD5",
    "Digest",
    "sha",
    "hex",
    "blob_id",
)
_TIMES = (
    *("mtime", "last_modified", "LastModified", "Last-Modified"),
    *("modificationTime", "modified", "modify", "updated"),
)


class Stamp(NamedTuple):
    """A file's size, and whichever marks of its version the file system keeps.

    `modified` can be set back, or may be too coarse to show a rewrite. Neither is true of
    `changed`, the time of the inode's last change, or of an object's `tag`.
    """

    size: int
    modified: float | str | None = None
    changed: float | None = None
    tag: str | None = None

    def agrees_with(self, other: Stamp) -> bool:
        """Whether two stamps show no rewrite. A listing and a look at one file may know less."""
        if self.tag and other.tag:
            return self.size == other.size and self.tag.strip('"') == other.tag.strip('"')
        is_comparable = self.modified is not None and other.modified is not None
        return self.size == other.size and (not is_comparable or self.modified == other.modified)


def local_stamp(status: os.stat_result) -> Stamp:
    is_telling = sys.platform != "win32"  # There it is the time of creation.
    return Stamp(status.st_size, status.st_mtime, status.st_ctime if is_telling else None)


def remote_stamp(files: FileSystem, info: Mapping[str, Any]) -> Stamp:
    if "ino" in info:  # A local file behind a URL. Elsewhere, `created` is its time of birth.
        is_telling = sys.platform == "linux"
        return Stamp(info["size"], info["mtime"], info["created"] if is_telling else None)
    times = (*_TIMES, "created") if isinstance(files.fs, MemoryFileSystem) else _TIMES
    return Stamp(info["size"], _first_of(times, info), tag=_first_of(_TAGS, info))


def stamp_now(files: FileSystem, path: str) -> Stamp:
    if files.is_local:
        return local_stamp(os.stat(path))
    return remote_stamp(files, files.call("info", path))


def _first_of(names: tuple[str, ...], info: Mapping[str, Any]) -> str | None:
    mark = next((info[name] for name in names if info.get(name)), None)
    return None if mark is None else str(getattr(mark, "timestamp", lambda: mark)())
