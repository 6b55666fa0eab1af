"""Which files a path, glob or URL means."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from glob import has_magic
from itertools import compress

from fsspec.utils import glob_translate

from glr_dask.errors import DataError
from glr_dask.sources.files.file import File, TextOptions
from glr_dask.sources.files.filesystem import FileSystem
from glr_dask.sources.files.folders import Folders, ancestors, is_hidden
from glr_dask.sources.files.formats import UNREAD, format_named
from glr_dask.sources.files.hive import KeyType, key_types, keys_of_folder
from glr_dask.sources.files.leftovers import TableKind, leftovers, refuse_table, table_at
from glr_dask.sources.files.notes import has_rows_like
from glr_dask.sources.files.stamps import Stamp

_NOTE = re.compile(
    r"(?i)(readme|licen[sc]e|manifest)(\.(txt|json))?|thumbs\.db|desktop\.ini"
    r"|.*\.(md|rst|crc|md5|sha\d+|ya?ml|toml|log|html|xml|pdf|png|py|sql)"
    r"|.*(\.bak|\.orig|~)|~\$.*"  # An editor's copy would count the rows twice.
)
_NOTE_OR_DATA = re.compile(r"(?i)(?!part-\d).*\.(json|txt)")


@dataclass(frozen=True)
class Listing:
    """Data files in row order. A table also says which `columns` it has, and its `home`."""

    files: Sequence[File]
    key_types: Mapping[str, KeyType] = field(default_factory=dict)
    columns: Sequence[str] | None = None
    home: str | None = None


@dataclass(frozen=True)
class Root:
    """What one of the user's paths leads to: some files below a `base` folder, or a `table`."""

    folders: Folders
    base: str
    found: Mapping[str, Stamp] = field(default_factory=dict)
    table: TableKind | None = None
    is_file: bool = False


def explore(files: FileSystem, folders: Folders) -> Root:
    path = files.root if re.fullmatch(r"(\w:)?/", files.root) else files.root.rstrip("/")
    if has_magic(path) and not folders.exists(path):
        base = next((f for f in ancestors(path) if not has_magic(f) or folders.exists(f)), "")
        base = base or ("/" if path.startswith("/") else "")
        pattern = path[len(base) :].strip("/").split("/")
    else:
        base, pattern = path, []
    try:
        if not pattern and (stamp := folders.look_at(path)):
            return Root(folders, posixpath.dirname(path), {path: stamp}, is_file=True)
        folders.entries(base)
    except (FileNotFoundError, NotADirectoryError):
        raise DataError(f"{files.url(base)} does not exist. Check the path.") from None
    if not pattern and (table := table_at(folders, base)):
        return Root(folders, base, table=table)
    return Root(folders, base, dict(sorted(_walk(folders, base, pattern))))


def _walk(folders: Folders, base: str, pattern: list[str]) -> Iterator[tuple[str, Stamp]]:
    """The visible files that match a glob's steps, or lie in a folder that does."""
    steps = [re.compile(glob_translate("/".join(pattern[: n + 1]))) for n in range(len(pattern))]
    open_from = pattern.index("**") if "**" in pattern else len(pattern)
    level, depth = {base: not pattern}, 0  # Each folder, and whether all of it is wanted.
    while level:
        below = {}
        for folder, entries in zip(level, folders.files.each(folders.entries, level), strict=True):
            inside = posixpath.join(folder, "")
            for name, stamp in entries.items():
                if is_hidden(name) or name.endswith("$folder$"):
                    continue
                path = inside + name
                relative = path[len(base) :].lstrip("/")
                is_wanted = level[folder] or bool(steps[-1].match(relative))
                if stamp is not None:
                    if is_wanted:
                        yield path, stamp
                elif is_wanted or (
                    "**" in pattern[: depth + 1]
                    or (depth < open_from and steps[depth].match(relative))
                ):
                    below[path] = is_wanted
        level, depth = below, depth + 1


def list_files(roots: Sequence[Root], options: TextOptions | None) -> Listing:
    """The data files of some paths, each once. With `options`, unknown formats are CSV."""
    paths: dict[Folders, list[str]] = {}
    for root in roots:
        paths.setdefault(root.folders, []).extend(root.found)
    dead = {folders: leftovers(folders, found) for folders, found in paths.items()}
    real = cache(os.path.realpath)
    unique: dict[str, File] = {}
    links: list[str] = []
    for root in roots:
        for file in _data_files(root, dead[root.folders], options):
            folder, _, name = file.path.rpartition("/")
            place = (
                f"{real(folder)}{os.sep}{name}"
                if file.files.is_local
                else file.files.identity(file.path)
            )
            if place not in unique or len(file.keys) > len(unique[place].keys):
                unique[place] = file
            if file.path in root.folders.links:
                links.append(place)
    # Such as latest.parquet. Links to a file elsewhere each count, as in a cache of blobs.
    repeats = {place for place in links if real(place) in unique}
    files = [file for place, file in unique.items() if place not in repeats]
    if not files:
        raise DataError("None of the files was committed by its writer. Check the path.")
    return Listing(files, key_types(file.keys for file in files))


def _data_files(root: Root, dead: set[str], options: TextOptions | None) -> Iterator[File]:
    files = root.folders.files
    if root.table is not None:
        raise refuse_table(root.folders, root.base, root.table)
    keys = cache(lambda folder: keys_of_folder(folder, root.base))
    settings = options or TextOptions()

    def file_at(path: str) -> File:
        folder, _, name = path.rpartition("/")
        kind = format_named(name) or ("Parquet" if options is None else "CSV")
        return File(files, path, root.found[path], keys(folder), kind, settings)

    data, stray = ({*root.found}, set()) if root.is_file else _sort_out(root, file_at)
    if not data:
        raise DataError(
            f"There are no Parquet files at {files.url(root.base)}, nor CSV or JSON Lines, or none "
            "that the pattern matches. Check the path."
        )
    for path in root.found:
        if (path in data or path in stray) and path not in dead:
            yield file_at(path) if path in data else replace(file_at(path), format=UNREAD)


def _sort_out(root: Root, file_at: Callable[[str], File]) -> tuple[set[str], set[str]]:
    """The files that are data, and those that are all there is in a partition, yet are no data."""
    names = {path: path.rpartition("/")[2] for path in root.found}
    others = {path for path, name in names.items() if not _NOTE.fullmatch(name)}
    doubtful = {path for path in others if _NOTE_OR_DATA.fullmatch(names[path])}
    asked = sorted(doubtful) if others - doubtful else []
    verdicts = root.folders.files.each(partial(_has_json_lines, root), asked)
    doubtful.difference_update(compress(asked, verdicts))
    doubtful -= _in_series(doubtful, others - doubtful)
    doubtful -= _with_rows(root, doubtful, others - doubtful, file_at)
    data = others - doubtful or doubtful
    homes = {path.rpartition("/")[0] for path in data}
    filled = {folder for home in homes for folder in ancestors(home)} | {root.base}
    depths = {home.count("/") for home in homes}

    def is_stray(path: str) -> bool:
        folder = posixpath.dirname(path)
        is_partition = "=" in posixpath.basename(folder)
        is_like_one = path in doubtful and folder.count("/") in depths
        return folder not in filled and (is_partition or is_like_one)

    return data, set(filter(is_stray, names.keys() - data))


def _in_series(doubtful: set[str], data: set[str]) -> set[str]:
    """Those named as data is but for the numbers. One with a data file's own name describes it."""
    stems = set(map(_stem, data)) if doubtful else set()
    series = {re.sub(r"\d+", "0", each) for each in stems}
    others = (path for path in doubtful if _stem(path) not in stems)
    return {path for path in others if re.sub(r"\d+", "0", _stem(path)) in series}


def _stem(path: str) -> str:
    folder, _, name = path.rpartition("/")
    return f"{folder}/{name.partition('.')[0]}"


def _with_rows(
    root: Root, doubtful: set[str], data: set[str], file_at: Callable[[str], File]
) -> set[str]:
    """Those with the columns of the largest data file beside them, or else of any folder."""
    if not (doubtful and data):
        return set()
    by_size = sorted(data, key=lambda path: (root.found[path].size, path))
    largest = {posixpath.dirname(path): path for path in by_size}

    def has_rows(path: str) -> bool:
        neighbour = largest.get(posixpath.dirname(path), by_size[-1])
        return has_rows_like(file_at(path), file_at(neighbour))

    asked = sorted(path for path in doubtful if root.found[path].size)
    found = set(compress(asked, root.folders.files.each(has_rows, asked)))
    stems = set(map(_stem, data))
    if copies := [path for path in found if _stem(path) in stems]:
        raise DataError(
            f"{root.folders.files.url(min(copies))} has the name and the columns of a data file "
            "beside it, so it may be a copy. If so, start its name with _. If not, rename it."
        )
    return found


def _has_json_lines(root: Root, path: str) -> bool:
    """Settings are one JSON value, and rows are an object on each line."""
    if not path.lower().endswith(".json") or not root.found[path].size:
        return False
    head = root.folders.files.read(path, range(min(root.found[path].size, 1 << 16)))
    return re.match(rb"(\xef\xbb\xbf)?\s*\{.*\}\s*\n\{", head) is not None
