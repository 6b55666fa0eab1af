"""Values set aside on disk, in files that have no name and so cannot outlive the process."""

from __future__ import annotations

import os
import pickle
import shutil
import tempfile
import threading
import weakref
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar, cast

import numpy as np

Value = TypeVar("Value")

DISK_SHARE = 0.25
"""How much of a disk's free space a fit may fill."""

_MEMORY_BACKED = ("tmpfs", "ramfs", "devtmpfs")


@dataclass(eq=False)
class Disk:
    """A folder to spill to, until only `floor` bytes are free there or a write fails."""

    folder: str
    floor: float
    is_full: bool = False

    @staticmethod
    def find(chosen: str | None) -> Disk:
        """The user's folder for temporary files, or else the system's. Memory is no disk."""
        for folder in [chosen] if chosen else [tempfile.gettempdir(), "/var/tmp"]:
            with suppress(OSError):
                if _file_system(folder) not in _MEMORY_BACKED:
                    return Disk(folder, (1 - DISK_SHARE) * shutil.disk_usage(folder).free)
        return Disk("", 0, is_full=True)

    def require_room(self, n_bytes: int) -> None:
        if shutil.disk_usage(self.folder).free - n_bytes < self.floor:
            raise OSError(f"{self.folder} has no room to spare.")


def _file_system(folder: str) -> str:
    import psutil

    path = Path(folder).resolve()
    types = {mount.mountpoint: mount.fstype for mount in psutil.disk_partitions(all=True)}
    return next((types[str(above)] for above in (path, *path.parents) if str(above) in types), "")


class SpillFile:
    """It is closed, and its space freed, once nothing refers to it."""

    def __init__(self, disk: Disk) -> None:
        self.disk, self.lock = disk, threading.Lock()
        self.file = tempfile.TemporaryFile(buffering=0, dir=disk.folder)  # noqa: SIM115
        weakref.finalize(self, self.file.close)

    def close(self) -> None:
        with self.lock:
            self.file.close()

    def write(self, value: Value) -> Spilled[Value]:
        """Arrays go straight from their memory to the file. An `OSError` if there is no room."""
        arrays: list[pickle.PickleBuffer] = []
        outline = pickle.dumps(value, protocol=5, buffer_callback=arrays.append)
        pieces = [memoryview(outline), *(array.raw() for array in arrays)]
        lengths = [piece.nbytes for piece in pieces]
        self.disk.require_room(sum(lengths))
        with self.lock:
            start = self.file.seek(0, os.SEEK_END)
            if [self.file.write(piece) for piece in pieces] != lengths:
                raise OSError(f"{self.disk.folder} is full.")
        return Spilled(self, start, lengths)


@dataclass(frozen=True, eq=False)
class Spilled(Generic[Value]):
    """Where a value is in a file."""

    spill: SpillFile
    start: int
    lengths: Sequence[int]

    def read(self) -> Value:
        pieces = [np.empty(length, np.uint8).data for length in self.lengths]
        with self.spill.lock:
            self.spill.file.seek(self.start)
            if [self.spill.file.readinto(piece) for piece in pieces] != self.lengths:
                raise OSError(f"A temporary file in {self.spill.disk.folder} was cut short.")
        return cast(Value, pickle.loads(pieces[0], buffers=pieces[1:]))
