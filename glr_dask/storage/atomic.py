"""Writing a file so that a reader, or a crash, finds either the old content or the new."""

from __future__ import annotations

import os
import posixpath
import shutil
import time
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from glr_dask.sources.files.filesystem import FileSystem

TEMPORARY = r"\.glr-[0-9a-f]{32}\.tmp"
"""The names of unfinished files, as a regular expression."""

_ABANDONED_SECONDS = 24 * 3600


def is_abandoned(path: str) -> bool:
    """Whether unfinished local work is so old that its job must have been killed."""
    return time.time() - os.path.getmtime(path) > _ABANDONED_SECONDS


def write_atomically(files: FileSystem, path: str, content: bytes, durable: bool = True) -> None:
    """`durable` waits for the disk, so that even a power cut leaves one of the two."""
    if not files.is_local:
        files.call("pipe_file", path, content)  # An object appears whole or not at all.
        return
    path = os.path.realpath(path)
    folder = posixpath.dirname(path)
    os.makedirs(folder, exist_ok=True)
    temporary = Path(folder, f".glr-{uuid4().hex}.tmp")
    try:
        with temporary.open("xb") as file:
            with suppress(FileNotFoundError):
                shutil.copymode(path, temporary)
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
