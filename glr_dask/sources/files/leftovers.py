"""Files that lie among the data but are none: superseded by a table, or never committed."""

from __future__ import annotations

import json
import posixpath
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from enum import StrEnum
from urllib.parse import unquote

from glr_dask.errors import DataError
from glr_dask.sources.files.folders import Folders, ancestors

_WEB = ("http", "https")
_SINK_LOG = "_spark_metadata"
_TRANSACTION = re.compile(r"-tid-(\d+)-")  # In the names of the files that Databricks writes.


class TableKind(StrEnum):
    """Each with the folder that marks it."""

    DELTA = "_delta_log"
    ICEBERG = "metadata"
    HUDI = ".hoodie"


_NAMES = {TableKind.DELTA: "a Delta", TableKind.ICEBERG: "an Iceberg", TableKind.HUDI: "a Hudi"}


def table_at(folders: Folders, folder: str) -> TableKind | None:
    for kind in TableKind:
        marker = posixpath.join(folder, kind)
        if folders.exists(marker) and (kind is not TableKind.ICEBERG or versions(folders, marker)):
            return kind
    return None


def is_version(name: str) -> bool:
    return name.endswith((".metadata.json", ".metadata.json.gz"))


def versions(folders: Folders, metadata: str) -> list[str]:
    """The names of an Iceberg table's metadata files."""
    try:
        return list(filter(is_version, folders.entries(metadata)))
    except (NotADirectoryError, PermissionError):
        return []


def refuse_table(folders: Folders, folder: str, kind: TableKind) -> DataError:
    advice = "Pass the table's own path alone, with filters for the part that you want."
    if kind is TableKind.HUDI:
        advice = "Read it with Hudi's own library, and pass the Arrow table or stream."
    return DataError(
        f"{folders.files.url(folder)} is {_NAMES[kind]} table. Reading its files one by one would "
        f"count deleted and overwritten rows again. {advice}"
    )


def leftovers(folders: Folders, paths: Collection[str]) -> set[str]:
    """Those of some files that their writer never committed. A table's files are refused."""
    names: dict[str, list[str]] = {}
    for path in paths:
        folder, _, name = path.rpartition("/")
        names.setdefault(folder, []).append(name)
    above = {top for folder in names for top in ancestors(folder)}
    if folders.files.protocol in _WEB:  # A web server may answer for any path at all.
        above.intersection_update(folders.listed)
    markers = [f"{top}/{m}" for top in above for m in (TableKind.DELTA, TableKind.HUDI, _SINK_LOG)]
    markers += [
        f"{top}/{TableKind.ICEBERG}"
        for top in above
        if top in folders.listed or f"{top}/data" in above
    ]
    dead: set[str] = set()
    for top, marker in sorted(map(posixpath.split, folders.existing(markers))):
        if kind := table_at(folders, top):
            raise refuse_table(folders, top, kind)
        if marker == _SINK_LOG:
            live = _committed_by_sink(folders, f"{top}/{marker}")
            below = (path for path in paths if path.startswith(f"{top}/"))
            dead.update(path for path in below if posixpath.basename(path) not in live)

    def uncommitted(folder: str) -> list[str]:
        return [f"{folder}/{name}" for name in _uncommitted(folders, folder, names[folder])]

    return dead.union(*folders.files.each(uncommitted, names))


def _committed_by_sink(folders: Folders, log: str) -> set[str]:
    """Spark streaming lists each batch's files, and now and then all the files so far."""
    logged = (re.fullmatch(r"(\d+)(\.compact)?", name) for name in folders.entries(log))
    batches = {int(match[1]): match[0] for match in logged if match}
    first = max((i for i, name in batches.items() if name.endswith(".compact")), default=0)
    live: set[str] = set()

    def read(batch: int) -> bytes:
        return folders.files.call("cat_file", f"{log}/{batches[batch]}")

    with _parsing(folders, log):
        for content in folders.files.each(read, range(first, max(batches, default=-1) + 1)):
            for entry in map(json.loads, filter(None, content.splitlines()[1:])):
                name = unquote(posixpath.basename(entry["path"]))
                (live.discard if entry.get("action") == "delete" else live.add)(name)
    return live


def _uncommitted(folders: Folders, folder: str, names: list[str]) -> list[str]:
    """Databricks marks each transaction's start, and lists what it added and removed."""
    is_web = folders.files.protocol in _WEB
    if folder not in folders.listed and (is_web or not any(map(_TRANSACTION.search, names))):
        return []
    markers = [name for name in folders.entries(folder) if name.startswith("_")]
    started = {name.removeprefix("_started_") for name in markers if name.startswith("_started_")}
    commits = [name for name in markers if name.startswith("_committed_")]
    if not (started or commits):
        return []
    started.update(name.removeprefix("_committed_") for name in commits)
    added: set[str] = set()
    removed: set[str] = set()

    def read(name: str) -> bytes:
        return folders.files.call("cat_file", f"{folder}/{name}")

    with _parsing(folders, folder):
        for commit in map(json.loads, folders.files.each(read, commits)):
            added.update(commit.get("added", []))
            removed.update(commit.get("removed", []))

    def is_abandoned(name: str) -> bool:
        transaction = _TRANSACTION.search(name)
        return name not in added and transaction is not None and transaction[1] in started

    return [name for name in names if name in removed or is_abandoned(name)]


@contextmanager
def _parsing(folders: Folders, folder: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise DataError(
            f"The list of committed files in {folders.files.url(folder)} is damaged or incomplete "
            f"({error!r}), so the data cannot be told from leftovers. Restore it."
        ) from None
