"""Which files a path, glob or URL means."""

from __future__ import annotations

import hashlib
import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from glob import escape, has_magic
from typing import Any

from glr_dask.errors import DataError
from glr_dask.sources.files.filesystem import FileSystem
from glr_dask.sources.files.hive import keys_in_path

_SIDECAR = re.compile(
    r"(?i)(readme|license|manifest|thumbs\.db|desktop\.ini)"
    r"|.*(\.(json|md|rst|txt|crc|md5|sha\d+|ya?ml|toml|log|html|xml|pdf|png|py|sql)|\$folder\$)"
)
_READERS = {
    ".csv": "csv",
    ".tsv": "table",
    ".txt": "csv",
    ".json": "json",
    ".jsonl": "json",
    ".ndjson": "json",
    ".orc": "orc",
}
_PANDAS_READERS = {".xlsx": "excel", ".xls": "excel", ".feather": "feather", ".arrow": "feather"}
_TAIL_BYTES = 1 << 16


@dataclass(frozen=True, eq=False)
class File:
    """A data file as it was listed. `keys` are the Hive keys in its path, as text."""

    files: FileSystem
    path: str
    size: int
    stamp: tuple[Any, ...]
    keys: Mapping[str, str | None]

    @property
    def url(self) -> str:
        return self.files.url(self.path)

    def reader(self) -> Any:
        return self.files.reader(self.path, self.size)

    def content(self) -> bytes:
        return self.files.call("cat_file", self.path)

    def row_groups(self, count: int) -> list[int]:
        return list(range(count))

    def require_unchanged(self) -> None:
        try:
            stamp = _stamp(self.files.call("info", self.path))
        except FileNotFoundError:
            stamp = None
        if stamp != self.stamp:
            raise DataError(
                f"{self.url} was changed or deleted while it was in use. Run again once the "
                "writer has finished."
                + ("" if stamp else " On a cluster, every worker must see the file at this path.")
            )

    def fingerprint(self) -> tuple[Any, ...]:
        """A value that any rewrite changes, even one that keeps the size and modification time."""
        if self.files.is_local and self.stamp[-1] is None:
            tail = self.files.call("cat_file", self.path, start=-_TAIL_BYTES)
            return (*self.stamp, hashlib.sha256(tail).hexdigest())
        return self.stamp


def _stamp(info: Mapping[str, Any]) -> tuple[Any, ...]:
    if "ino" in info:
        # The time of the inode's last change cannot be set back, but a new hard link moves it.
        return info["size"], info["mtime"], info["created"] if info["nlink"] == 1 else None
    marks = ("ETag", "etag", "generation", "mtime", "last_modified", "LastModified", "created")
    mark = next((info[name] for name in marks if info.get(name)), None)
    return info["size"], str(getattr(mark, "timestamp", lambda: mark)())


def list_files(files: FileSystem) -> list[File]:
    """The data files at the root of a `FileSystem`, sorted by path."""
    root = files.root.rstrip("/") or "/"
    if has_magic(root) and not files.call("exists", root):
        base = _fixed_folder(files, root)
        matches = files.call("glob", escape(base) + root[len(base) :], detail=True)
        found = {path: info for path, info in matches.items() if info["type"] != "directory"}
        for path in matches.keys() - found.keys():
            if posixpath.dirname(path) not in matches and not _is_hidden(path[len(base) :]):
                found.update(_walk(files, path))
        visible = (path for path in matches if not _is_hidden(path[len(base) :]))
        for folder in {above_keys(posixpath.dirname(path)) for path in visible} - {base}:
            _refuse_table(files, folder, [])
    else:
        try:
            info = files.call("info", root)
        except FileNotFoundError:
            raise DataError(f"{files.url(root)} does not exist. Check the path.") from None
        if info["type"] != "directory":
            return [_file(files, root, info, posixpath.dirname(root))]
        base, found = root, dict(_walk(files, root))
    _refuse_table(files, base, list(found))
    data = [
        _file(files, path, info, base)
        for path, info in sorted(found.items())
        if not _is_hidden(path[len(base) :]) and not _SIDECAR.fullmatch(posixpath.basename(path))
    ]
    if not data:
        other = next((path for path in found if not _is_hidden(path[len(base) :])), "")
        advice = other_format_advice(files.url(other)) or "Check the path."
        raise DataError(f"There are no Parquet files at {files.url(root)}. {advice}")
    return data


def _fixed_folder(files: FileSystem, pattern: str) -> str:
    """The folder in which a glob starts. Brackets in the name of a real folder are no pattern."""
    folder = posixpath.dirname(pattern)
    while has_magic(folder) and not files.call("exists", folder):
        folder = posixpath.dirname(folder)
    return folder


def above_keys(folder: str) -> str:
    return re.sub(r"(/[^/=]+=[^/]*)+$", "", folder)


def _walk(files: FileSystem, folder: str) -> Iterator[tuple[str, Any]]:
    """Every file below a folder. A folder that cannot be listed is an error, never a gap."""
    if not files.is_local:
        found = files.call("find", folder, detail=True)
        yield from ((path, info) for path, info in found.items() if not path.endswith("/"))
        return
    for entry in os.scandir(folder):
        path = posixpath.join(folder, entry.name)
        if _is_hidden(entry.name):
            yield path + "/", None
        elif entry.is_dir():
            yield from _walk(files, path)
        elif entry.is_symlink() and not os.path.exists(path):
            raise DataError(f"{path} is a link to nothing. Restore its target, or remove it.")
        else:
            yield path, files.call("info", path)


def _file(files: FileSystem, path: str, info: Mapping[str, Any], base: str) -> File:
    return File(files, path, info["size"], _stamp(info), keys_in_path(path, base))


def _is_hidden(relative_path: str) -> bool:
    parts = relative_path.split("/")
    return any(part[:1] == "." or (part[:1] == "_" and "=" not in part) for part in parts)


def refuse_table_files(named: Iterable[File]) -> None:
    """Files that are named one by one, as a shell's glob does, may be a table's too."""
    folders = {above_keys(posixpath.dirname(file.path)): file.files for file in named}
    for folder, files in folders.items():
        _refuse_table(files, folder, [])


def _refuse_table(files: FileSystem, folder: str, paths: list[str]) -> None:
    """A table format keeps superseded files beside the live ones."""
    top = above_keys(folder)
    markers = [path for path in paths if "/_delta_log/" in path or path.endswith(".metadata.json")]
    if posixpath.basename(top) == "data":
        metadata = f"{posixpath.dirname(top)}/metadata"
        if _exists(files, metadata):
            markers += [p for p in files.call("find", metadata) if p.endswith(".metadata.json")]
    if _exists(files, f"{top}/_delta_log") or any("_delta_log" in marker for marker in markers):
        table, route = "a Delta", "deltalake.DeltaTable(path).to_pyarrow_dataset()"
    elif any("/metadata/" in marker for marker in markers):
        table, route = "an Iceberg", "pyarrow.dataset.dataset(table.scan().to_arrow())"
    elif any("/.hoodie/" in path for path in paths):
        table, route = "a Hudi", "pyarrow.dataset.dataset(the_files_of_the_latest_snapshot)"
    else:
        return
    raise DataError(
        f"{files.url(folder)} is in {table} table. Reading its Parquet files would count deleted "
        f"and overwritten rows again. Pass the Arrow Dataset that the table gives: {route}"
    )


def _exists(files: FileSystem, path: str) -> bool:
    try:
        return files.call("exists", path)
    except PermissionError:
        return False


def other_format_advice(url: str) -> str:
    """How to read a file that, by its name, is not Parquet."""
    name = re.sub(r"\.(gz|bz2|zst|zip|xz)$", "", url.lower())
    extension = posixpath.splitext(name)[1]
    if extension in _PANDAS_READERS:
        frame = f"pandas.read_{_PANDAS_READERS[extension]}({url!r})"
        return f"Read it with {frame} and pass that."
    reader = _READERS.get(extension)
    return f"Read it with dask.dataframe.read_{reader}({url!r}) and pass that." if reader else ""
