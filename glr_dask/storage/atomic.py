"""Writing a file so that a reader, or a crash, finds either the old content or the new."""

from __future__ import annotations

import hashlib
import os
import posixpath
import re
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

from fsspec import AbstractFileSystem

from glr_dask.sources.files.filesystem import FileSystem

TEMPORARY = r"\.glr-[0-9a-f]{32}\.tmp"
"""The names of unfinished files, as a regular expression."""

_ABANDONED_SECONDS = 24 * 3600
_HEAD_BYTES = 1 << 16


@dataclass(frozen=True)
class FileKind:
    """A kind of file that we write, such as "a glr_dask model", and how its first bytes show it."""

    name: str
    recognises: Callable[[bytes], bool]


def require_replaceable(files: FileSystem, path: str, kind: FileKind) -> None:
    """Raise an `OSError` unless the path is free, or holds an empty file or one of this kind."""
    url = files.url(path)
    try:
        found = files.call("info", os.path.realpath(path) if files.is_local else path)
    except FileNotFoundError:
        return
    if found["type"] == "directory":
        raise IsADirectoryError(f"{url} is a folder. Name a file.")
    if found["type"] != "file":
        raise FileExistsError(f"{url} is not an ordinary file. Choose another name.")
    if found["size"] == 0:
        return
    head = files.call("read_block", path, 0, min(found["size"], _HEAD_BYTES))
    if not kind.recognises(head):
        what = "is a Parquet file, not" if head.startswith(b"PAR1") else "exists, and is not"
        raise FileExistsError(f"{url} {what} {kind.name}. Choose another name, or remove it.")


def replace_file(files: FileSystem, path: str, content: bytes, kind: FileKind) -> None:
    """Write a file that the user named: atomically, and never over anybody else's."""
    require_replaceable(files, path, kind)
    leftovers = _temporaries_of(files, os.path.realpath(path) if files.is_local else path)
    write_atomically(files, path, content)
    for leftover in leftovers:
        with suppress(OSError):
            files.call("rm_file", leftover)


def read_file(files: FileSystem, path: str) -> bytes:
    """Its content, even if a write is between its two renames, or was killed there."""
    try:
        return files.call("cat_file", path)
    except FileNotFoundError:
        if files.is_local or not can_rename(files):
            raise
    with suppress(FileNotFoundError):
        return files.call("cat_file", _set_aside(path))
    return files.call("cat_file", path)  # The write may have ended meanwhile.


def is_abandoned(path: str) -> bool:
    """Whether unfinished local work is so old that its job must have been killed."""
    return time.time() - os.path.getmtime(path) > _ABANDONED_SECONDS


def can_rename(files: FileSystem) -> bool:
    """Whether it has real folders and renames, as a disk, HDFS and SFTP have.

    The others are object stores, where fsspec's own `mv` copies and deletes.
    """
    system = files.fs
    while isinstance(getattr(system, "fs", None), AbstractFileSystem):  # A cache, or `dir::`.
        system = system.fs
    own = (kind for kind in type(system).__mro__ if kind is not AbstractFileSystem)
    return any(
        vars(kind).keys() & {"mv", "_mv"} for kind in own if kind.__module__ != "fsspec.asyn"
    )


def write_atomically(files: FileSystem, path: str, content: bytes, durable: bool = True) -> None:
    """`durable` waits for a local disk, so that even a power cut leaves one of the two."""
    if files.is_local:
        _write_locally(os.path.realpath(path), content, durable)
    elif can_rename(files):
        _write_and_rename(files, path, content)
    else:
        files.call("pipe_file", path, content)  # An object appears whole or not at all.


def name_digest(path: str) -> str:
    """Marks unfinished work with the name that it is meant for, however long that is."""
    return hashlib.sha256(os.fsencode(os.path.basename(path))).hexdigest()[:8]


def _temporary_beside(path: str) -> str:
    return posixpath.join(posixpath.dirname(path), f".glr-{name_digest(path)}{uuid4().hex[8:]}.tmp")


def _set_aside(path: str) -> str:
    """The one temporary name that only ever holds a whole file: the one that is being replaced."""
    return posixpath.join(posixpath.dirname(path), f".glr-{name_digest(path):0<32}.tmp")


def _temporaries_of(files: FileSystem, path: str) -> list[str]:
    """Those of earlier writes to this path, which were killed or are about to be overtaken."""
    if not can_rename(files):
        return []
    ours = re.compile(rf"(?=\.glr-{name_digest(path)}){TEMPORARY}")
    with suppress(OSError):
        beside = files.call("ls", os.path.dirname(path), detail=False)
        return [other for other in beside if ours.fullmatch(posixpath.basename(other))]
    return []


def _write_locally(path: str, content: bytes, durable: bool) -> None:
    temporary = Path(_temporary_beside(Path(path).as_posix()))
    temporary.parent.mkdir(parents=True, exist_ok=True)
    try:
        with temporary.open("xb") as file:
            with suppress(FileNotFoundError):
                shutil.copymode(path, temporary)
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        try:
            temporary.replace(path)
        except FileNotFoundError:  # Another write has just taken it for a leftover.
            _write_locally(path, content, durable)
    finally:
        temporary.unlink(missing_ok=True)


def _write_and_rename(files: FileSystem, path: str, content: bytes) -> None:
    temporary = _temporary_beside(path)
    files.call("makedirs", posixpath.dirname(path), exist_ok=True)
    try:
        files.call("pipe_file", temporary, content)
        with suppress(FileExistsError):
            files.call("mv", temporary, path)
        if files.call("exists", temporary):  # SMB and WebHDFS do not rename onto a file.
            _swap(files, temporary, path)
    except BaseException:
        with suppress(OSError):
            files.call("rm_file", temporary)
        raise


def _swap(files: FileSystem, new: str, path: str) -> None:
    previous = _set_aside(path)
    if files.call("exists", previous):  # Of a write that was killed after its second rename.
        files.call("rm_file", previous)
    files.call("mv", path, previous)
    try:
        files.call("mv", new, path)
        files.call("info", path)  # WebHDFS does not say when it fails.
    except BaseException:
        files.call("mv", previous, path)
        raise
    files.call("rm_file", previous)
