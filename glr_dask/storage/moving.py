"""Moving files within one file system, whether it renames them or has to copy them."""

from __future__ import annotations

import os
import posixpath
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from glr_dask.sources.files.filesystem import FileSystem, StorageError
from glr_dask.storage.atomic import can_rename

_COPIES = 16  # The requests that are in flight at once.
_COPY_SECONDS = 600
_ABSENT = -1


@dataclass(frozen=True)
class Move:
    source: str
    target: str

    def undone(self) -> Move:
        return Move(self.target, self.source)


def names_in(files: FileSystem, folder: str) -> dict[str, int]:
    """The size of each file below a folder, by its path from there."""
    found = files.call("find", folder, detail=True)
    start = len(folder.strip("/"))
    sizes = {
        path.strip("/")[start:].strip("/"): info.get("size", 0) for path, info in found.items()
    }
    return {name: size for name, size in sizes.items() if name}


def make_room(files: FileSystem, moves: Iterable[Move]) -> None:
    """Create the targets' folders. No move does, so none can revive a folder that was removed."""
    if can_rename(files):
        for folder in {posixpath.dirname(move.target) for move in moves}:
            files.call("makedirs", folder, exist_ok=True)


def move_all(files: FileSystem, moves: Sequence[Move]) -> None:
    """Make the moves whose source is there, so that an interrupted list can be run again."""
    if can_rename(files):
        for move in moves:
            _rename(files, move)
        return
    with ThreadPoolExecutor(_COPIES) as pool:
        list(pool.map(partial(_copy_and_delete, files), moves))


def _rename(files: FileSystem, move: Move) -> None:
    if not files.call("exists", move.source):
        return
    if files.is_local:
        os.rename(move.source, move.target)  # fsspec's would fall back on copying.
        return
    files.call("mv", move.source, move.target)
    if files.call("exists", move.source):  # WebHDFS does not say when it fails.
        raise StorageError(f"Cannot rename {files.url(move.source)} to {files.url(move.target)}.")


def _copy_and_delete(files: FileSystem, move: Move) -> None:
    """Azure only starts a copy, and its target is empty until the end. So sizes are compared."""
    size = _size(files, move.source)
    if size == _ABSENT:
        return
    if _size(files, move.target) < size:  # Otherwise an interrupted move has done this much.
        files.call("cp_file", move.source, move.target)
    deadline, pause = time.monotonic() + _COPY_SECONDS, 0.01
    while _size(files, move.target) < size:
        if time.monotonic() > deadline or _size(files, move.source) == _ABSENT:
            raise StorageError(f"The copy to {files.url(move.target)} did not finish.")
        time.sleep(pause := min(2 * pause, 1))
    with suppress(FileNotFoundError):
        files.call("rm_file", move.source)


def _size(files: FileSystem, path: str) -> int:
    with suppress(FileNotFoundError):
        return int(files.call("size", path))
    return _ABSENT
