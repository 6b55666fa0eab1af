"""The files and folders that a Dask DataFrame reads, so that nothing is written among them."""

from __future__ import annotations

import posixpath
from collections import defaultdict
from contextlib import suppress
from typing import Any

import fsspec

from glr_dask.execution.internals import Input, inputs_of
from glr_dask.sources.files.filesystem import FileSystem


def locations_of(frame: Any) -> list[str]:
    """Their URLs, with no credentials."""
    urls = []
    folders: dict[tuple[Any, str], set[str]] = defaultdict(set)
    for found in inputs_of(frame):
        if isinstance(found.fs, fsspec.AbstractFileSystem):
            folders[found.fs, posixpath.dirname(found.path)].add(found.path)
        else:
            urls += _urls(found)
    for (fs, folder), paths in folders.items():
        for path in [folder] if _is_dataset(fs, folder, paths) else sorted(paths):
            urls += _urls(Input(path, fs))
    return urls


def _is_dataset(fs: Any, folder: str, paths: set[str]) -> bool:
    """Dask keeps a folder's or a glob's files alone. Are these parts, and all that it holds?"""
    if len(paths) > 1 or "part" in posixpath.basename(min(paths)):
        with suppress(OSError):
            names = (posixpath.basename(path.rstrip("/")) for path in fs.ls(folder, detail=False))
            visible = {name for name in names if not name.startswith((".", "_"))}
            return visible <= set(map(posixpath.basename, paths))
    return False


def _urls(found: Input) -> list[str]:
    """No URL if its file system cannot be opened here, for then nothing is written there."""
    url, options = found.path, found.options
    if isinstance(found.fs, fsspec.AbstractFileSystem):
        url, options = found.fs.unstrip_protocol(url), found.fs.storage_options
    elif "://" not in url and getattr(found.fs, "type_name", "local") != "local":  # One of Arrow's.
        url = f"{found.fs.type_name}://{url}"
    try:
        files = FileSystem(url, options)
    except OSError:
        return []
    return [files.url(files.root)]
