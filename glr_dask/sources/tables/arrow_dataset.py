"""Arrow Datasets: the dataset chooses the files, and where they are Parquet we read them."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.fs
from fsspec.implementations.arrow import ArrowFSWrapper
from fsspec.implementations.local import make_path_posix

from glr_dask.errors import DataError, listing
from glr_dask.execution.plan import Partition, Plan
from glr_dask.sources.columns import Names, decoded, index_columns
from glr_dask.sources.files.file import File, View
from glr_dask.sources.files.filesystem import FileSystem, scheme_of
from glr_dask.sources.files.folders import Folders, is_hidden
from glr_dask.sources.files.hive import KeyType, above_keys
from glr_dask.sources.files.leftovers import leftovers
from glr_dask.sources.files.listing import Listing
from glr_dask.sources.files.source import FileSource
from glr_dask.sources.files.stamps import stamp_now
from glr_dask.sources.source import Columns, RawChunk, Request, Source
from glr_dask.sources.tables.delta import files_at


def open_dataset(dataset: ds.Dataset) -> Source:
    """Parquet goes through our own reader: Arrow's casts later files to the first's types."""
    members = list(_members(dataset))
    stores = [_Store.of(m) for m in members if isinstance(m, ds.FileSystemDataset) and m.files]
    roots = [root for store in stores for root in store.roots()]
    dead = {store: store.leftovers() for store in stores}
    formats = (store.dataset.format for store in stores)
    if len(stores) == len(members) and all(isinstance(f, ds.ParquetFileFormat) for f in formats):
        view = _view(dataset)
        found = [f for store in stores for f in store.parquet(view) if f.path not in dead[store]]
        if found:
            return _DatasetSource(_listing(dataset.schema, found), roots)
    if stale := sorted(set().union(*dead.values())):
        raise DataError(
            f"The dataset holds {listing(stale, 3)}, which its writer never committed. Pass the "
            "folder's path instead."
        )
    urls = [store.files.url(path) for store in stores for path in store.paths()]
    return _ScannedSource(dataset, [*roots, *urls])


def _members(dataset: ds.Dataset) -> Iterator[ds.Dataset]:
    if isinstance(dataset, ds.UnionDataset):
        yield from (member for child in dataset.children for member in _members(child))
    else:
        yield dataset


def _view(dataset: ds.Dataset) -> View:
    predicate = dataset._scan_options.get("filter")  # Arrow has no public way to it.
    if predicate is None:
        return View()
    text = str(predicate)
    tested = pa.schema([field for field in dataset.schema if field.name in text])
    return View(predicate=predicate, tested=tested)


def _listing(schema: pa.Schema, files: list[File]) -> Listing:
    keys = {name for file in files for name in file.keys}
    types = {name: KeyType(decoded(schema.field(name).type), declared=True) for name in keys}
    hidden = index_columns(schema)
    return Listing(files, types, [name for name in schema.names if name not in hidden])


class _DatasetSource(FileSource):
    volatile = True  # Its file system may keep no stamps, and its filter has no lasting name.


@dataclass(frozen=True, eq=False)
class _Store:
    """A dataset's files as we reach them. Their paths start at `base`, which may be a table."""

    dataset: ds.FileSystemDataset
    folders: Folders
    base: str
    is_table: bool = False

    @staticmethod
    def of(dataset: ds.FileSystemDataset) -> _Store:
        system, base = dataset.filesystem, ""
        # deltalake builds its datasets from fragments, below a root that is the table.
        is_table = isinstance(system, pyarrow.fs.SubTreeFileSystem) and not dataset.partitioning
        while isinstance(system, pyarrow.fs.SubTreeFileSystem):
            system, base = system.base_fs, posixpath.join(system.base_path, base)
        handler: Any = getattr(system, "handler", None)
        if type(handler).__name__ == "DeltaStorageHandler":
            files = files_at(*handler._handler.__getnewargs__()[:2])  # What it is pickled with.
            return _Store(dataset, Folders(files), files.root, is_table=True)
        is_wrapper = isinstance(handler, pyarrow.fs.FSSpecHandler)
        client = handler.fs if is_wrapper else ArrowFSWrapper(system, skip_instance_cache=True)
        scheme = scheme_of(client.unstrip_protocol(""))
        if scheme in ("file", "local"):
            return _Store(dataset, Folders(FileSystem(".")), base, is_table)
        url = "" if is_wrapper else f"{scheme}://"
        files = FileSystem(url, client.storage_options, client)
        return _Store(dataset, Folders(files), base, is_table)

    @property
    def files(self) -> FileSystem:
        return self.folders.files

    def path(self, relative: str) -> str:
        path = posixpath.join(self.base, relative)
        return make_path_posix(path) if self.files.is_local else path

    def paths(self) -> list[str]:
        return list(map(self.path, self.dataset.files))

    def leftovers(self) -> set[str]:
        return set() if self.is_table else leftovers(self.folders, self.paths())

    def roots(self) -> list[str]:
        """A dataset forgets its folder. It is the one that holds its files and nothing else."""
        if self.is_table:
            return [self.files.url(self.base).rstrip("/")]
        paths = set(self.paths())
        homes = sorted({above_keys(posixpath.dirname(path)) for path in paths})
        top = posixpath.commonpath(homes)
        if top not in homes and top.strip("/"):
            own = {home[len(top) + 1 :].partition("/")[0] for home in homes}
            folders = {n for n, stamp in self.folders.entries(top).items() if stamp is None}
            homes = [top] if all(name in own or is_hidden(name) for name in folders) else homes
        if len(paths) == 1 and (path := min(paths)).rpartition("/")[0] == top:
            has_company = sum(not is_hidden(name) for name in self.folders.entries(top)) > 1
            homes = [path] if has_company else homes  # Then it was opened by its own name.
        return list(map(self.files.url, homes))

    def parquet(self, view: View) -> Iterator[File]:
        def listed(fragment: ds.ParquetFileFragment) -> File:
            path, own = self.path(fragment.path), view
            if not (self.is_table or self.dataset.partitioning):  # It may be cut from a file.
                own = replace(view, row_groups=[group.id for group in fragment.row_groups])
            keys = ds.get_partition_keys(fragment.partition_expression)
            return File(self.files, path, stamp_now(self.files, path), keys, view=own)

        whole = self.dataset
        if whole._scan_options.get("filter") is not None:  # Arrow then hides the fragments.
            return self.files.each(listed, whole._get_fragments(view.predicate))
        return self.files.each(listed, whole.get_fragments())


class _ScannedSource(Source):
    """Any other dataset, streamed by Arrow's scanner in one task."""

    volatile = True

    def __init__(self, dataset: ds.Dataset, places: Sequence[str]) -> None:
        self.dataset, self.names = dataset, Names(dataset.schema.names, "the dataset")
        self.places = places

    def default_columns(self) -> Sequence[str]:
        hidden = index_columns(self.dataset.schema)
        return [name for name in self.names.all if name not in hidden]

    def find(self, name: str) -> str:
        return self.names.require(name)

    def column_type(self, name: str, as_category: bool = False) -> pa.DataType | np.dtype:
        return self.dataset.schema.field(self.find(name)).type

    def locations(self) -> Sequence[str]:
        return self.places

    def plan(self, request: Request) -> Plan:
        actual = {name: self.find(name) for name in request.columns}
        return Plan([Partition(partial(self._chunks, actual, request.batch_rows))], in_memory=True)

    def _chunks(self, actual: dict[str, str], batch_rows: int) -> Iterator[RawChunk]:
        start, n_rows = 0, self.dataset.count_rows()
        wanted = list(dict.fromkeys(actual.values()))
        for batch in self.dataset.to_batches(wanted, batch_size=batch_rows, fragment_readahead=1):
            rows = range(start, start := start + batch.num_rows)
            columns = {name: batch.column(found) for name, found in actual.items()}
            if rows:
                yield RawChunk(
                    len(rows), Columns(columns), positions=rows, share=len(rows) / n_rows
                )
