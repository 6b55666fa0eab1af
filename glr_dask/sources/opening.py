"""From whatever the user passed to a `Source`."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping
from typing import Any

from glr_dask.errors import DataError
from glr_dask.sources.files.ahead import ahead
from glr_dask.sources.files.filesystem import FileSystem
from glr_dask.sources.files.folders import Folders
from glr_dask.sources.files.leftovers import TableKind
from glr_dask.sources.files.listing import Listing, Root, explore, list_files
from glr_dask.sources.files.scan import Scan, scan_parquet
from glr_dask.sources.files.source import FileSource
from glr_dask.sources.memory import MemorySource
from glr_dask.sources.source import Source
from glr_dask.sources.tables import delta, iceberg
from glr_dask.sources.tables.stream import StreamSource, is_stream


def open_source(data: Any, companions: Mapping[str, Any]) -> Source:
    """`companions` are arrays aligned with the data, which become columns under their keys."""
    paths = data if isinstance(data, list | tuple) else [data]
    if paths and all(isinstance(path, str | os.PathLike) for path in paths):
        data = scan_parquet(paths)
    if "dask" in sys.modules and sys.modules["dask"].is_dask_collection(data):
        from glr_dask.sources.dask_collections import DaskSource

        return DaskSource(data, companions)
    opener: Callable[[Any], Source]
    if isinstance(data, Scan):
        opener = _open_scan
    elif _is(data, "pyarrow.dataset", "Dataset"):
        from glr_dask.sources.tables.arrow_dataset import open_dataset

        opener = open_dataset
    elif _is(data, "deltalake", "DeltaTable"):
        opener = delta.open_table
    elif _is(data, "pyiceberg.table", "Table", "BaseScan", "TableScan"):
        opener = iceberg.open_table
    elif is_stream(data):
        return StreamSource(data, companions)
    else:
        return MemorySource(data, companions)
    if companions:
        role = next(iter(companions)).strip("<>")
        others = ", or a list of up to four names" if role == "cluster" else ""
        raise DataError(
            f"With files, a table or an Arrow Dataset, {role} must be the name of a column"
            f"{others}, because an array cannot be lined up with the files' rows."
        )
    return opener(data)


def _is(data: Any, module: str, *classes: str) -> bool:
    """Whether it is of a library's class. One that is not imported has made no object."""
    return isinstance(data, tuple(getattr(sys.modules.get(module), name, ()) for name in classes))


def _open_scan(scan: Scan) -> Source:
    systems = [FileSystem(path, scan.storage_options) for path in scan.paths]
    folders = [Folders(systems[0])]
    for files in systems[1:]:  # Paths on one host share what is known of its folders.
        folders.append(folders[-1] if files.is_like(folders[-1].files) else Folders(files))
    each = map if all(files.is_local for files in systems) else ahead
    roots = list(each(lambda i: explore(systems[i], folders[i]), range(len(systems))))
    listing = _list_table(roots[0], scan) if len(roots) == 1 else None
    urls = [files.url(files.root) for files in systems]
    if listing is None:
        listing = list_files(roots, scan.text_options)
    return FileSource(listing, urls, scan.rule, scan.storage_options)


def _list_table(root: Root, scan: Scan) -> Listing | None:
    if root.table is TableKind.DELTA:
        return delta.list_path(root, scan.storage_options)
    if root.table is TableKind.ICEBERG or iceberg.is_metadata(root):
        return iceberg.list_path(root)
    return None
