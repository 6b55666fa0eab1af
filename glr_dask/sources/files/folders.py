"""What is in the folders of one file system. One that cannot be listed is an error, never a gap."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterable, Iterator

from glr_dask.errors import DataError
from glr_dask.sources.files.filesystem import FileSystem
from glr_dask.sources.files.stamps import Stamp, local_stamp, remote_stamp, stamp_now

Entries = dict[str, Stamp | None]
"""A folder's contents by name: a stamp for each file, and None for the rest."""


def is_hidden(name: str) -> bool:
    """Writers keep their markers and unfinished work under such names."""
    return (name[0] == "." or (name[0] == "_" and "=" not in name)) or name.endswith("._COPYING_")


def ancestors(folder: str) -> Iterator[str]:
    """A folder and those above it."""
    while folder.strip("/"):
        yield folder
        folder, below = posixpath.dirname(folder), folder
        if folder == below:
            return


class Folders:
    """Lists each folder once. fsspec's own `find` and `glob` skip one that fails, in silence."""

    def __init__(self, files: FileSystem) -> None:
        self.files = files
        self.listed: dict[str, Entries] = {}
        self.links: set[str] = set()
        self._present: dict[str, bool] = {}

    def entries(self, folder: str) -> Entries:
        if folder not in self.listed:
            found = self._local(folder) if self.files.is_local else self._remote(folder)
            self.listed[folder] = dict(found)
        return self.listed[folder]

    def _local(self, folder: str) -> Iterator[tuple[str, Stamp | None]]:
        with os.scandir(folder) as found:
            for entry in found:
                if is_hidden(entry.name) or entry.is_dir():
                    yield entry.name, None
                    continue
                if entry.is_symlink():
                    self.links.add(path := posixpath.join(folder, entry.name))
                    if not os.path.exists(path):
                        raise DataError(
                            f"{path} is a link to nothing. Restore its target, or remove it."
                        )
                yield entry.name, local_stamp(entry.stat())

    def _remote(self, folder: str) -> Iterator[tuple[str, Stamp | None]]:
        inside = folder.strip("/") + "/" if folder.strip("/") else ""
        for info in self.files.call("ls", folder, detail=True):
            path = info["name"].strip("/")
            name = path.removeprefix(inside)
            if not path.startswith(inside) or not name or "/" in name:
                continue  # The folder's own marker, or a link on a web page that leads elsewhere.
            if info["type"] == "directory" or info["name"].endswith("/") or is_hidden(name):
                yield name, None
            elif info["type"] == "file" and info["size"] is not None:
                yield name, remote_stamp(self.files, info)
            else:
                yield name, self.look_at(info["name"])

    def look_at(self, path: str) -> Stamp | None:
        """A file's stamp, or None for a folder. `FileNotFoundError` if it is neither."""
        if self.files.is_local:
            if os.path.islink(path):
                self.links.add(path)
            return None if os.path.isdir(path) else stamp_now(self.files, path)
        info = self.files.call("info", path)
        if info["type"] == "directory":
            return None
        if info["size"] is None:
            raise DataError(f"The server gives no size for {self.files.url(path)}. Download it.")
        return remote_stamp(self.files, info)

    def exists(self, path: str) -> bool:
        """fsspec's own `exists` takes any failure for a no. Here only a refusal counts as one."""
        folder, name = posixpath.split(path)
        if folder in self.listed:
            return name in self.listed[folder]
        if self.files.is_local:
            return os.path.exists(path)
        if path not in self._present:
            try:
                self._present[path] = bool(self.files.call("info", path))
            except (FileNotFoundError, NotADirectoryError, PermissionError):
                self._present[path] = False
        return self._present[path]

    def existing(self, paths: Iterable[str]) -> list[str]:
        asked = list(paths)
        unknown = [path for path in asked if posixpath.dirname(path) not in self.listed]
        list(self.files.each(self.exists, unknown))
        return list(filter(self.exists, asked))
