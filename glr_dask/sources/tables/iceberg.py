"""Iceberg tables: pyiceberg says which files, rows and columns are live, and we read those."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from fsspec import AbstractFileSystem

from glr_dask.errors import DataError
from glr_dask.sources.files.file import File, View
from glr_dask.sources.files.filesystem import FileSystem, scheme_of
from glr_dask.sources.files.hive import KeyType
from glr_dask.sources.files.leftovers import is_version, versions
from glr_dask.sources.files.listing import Listing, Root
from glr_dask.sources.files.source import FileSource
from glr_dask.sources.source import Source
from glr_dask.sources.tables.libraries import asking, stamp_of

Locate = Callable[[str], tuple[FileSystem, str]]
"""From a location in the table's metadata to a file system and the path in it."""


def open_table(table: Any) -> Source:
    """A table's current snapshot, or a scan with its snapshot, columns and filter."""
    scan = table.scan() if hasattr(table, "scan") else table
    remote = FileSystem("", scan.io.properties, _Inputs(scan.io, skip_instance_cache=True))
    local = FileSystem(".")

    def locate(location: str) -> tuple[FileSystem, str]:
        if scheme_of(location) in ("", "file"):
            return local, local.fs._strip_protocol(location)
        return remote, f"{scheme_of(location)}://{location.partition('://')[2]}"

    files, folder = locate(scan.table_metadata.location)
    with asking("Iceberg", remote, files.url(folder)):
        return FileSource(_list(scan, locate), [files.url(folder)])


def is_metadata(root: Root) -> bool:
    return root.is_file and all(map(is_version, root.found))


def list_path(root: Root) -> Listing:
    """The table in a folder, or as one of its metadata files has it. No catalog is asked."""
    files = root.folders.files

    def locate(location: str) -> tuple[FileSystem, str]:
        return files, files.fs._strip_protocol(location)

    with asking("Iceberg", files, files.url(root.base)):
        from pyiceberg.io.fsspec import FsspecFileIO, FsspecInputFile
        from pyiceberg.serializers import FromInputFile
        from pyiceberg.table import DataScan

        path = next(iter(root.found)) if root.is_file else _newest_version(root)

        class WithUsersOptions(FsspecFileIO):
            def new_input(self, location: str) -> FsspecInputFile:
                return FsspecInputFile(location, files.fs)

        io = WithUsersOptions({})
        listing = _list(DataScan(FromInputFile.table_metadata(io.new_input(path)), io), locate)
    return replace(listing, home=files.url(posixpath.dirname(posixpath.dirname(path))))


def _newest_version(root: Root) -> str:
    """Only the catalog knows for sure which version is current, so any doubt is refused."""
    folders, metadata = root.folders, f"{root.base}/metadata"
    entries, names = folders.entries(metadata), versions(folders, metadata)
    numbers = {name: int(m[1]) if (m := re.match(r"v?(\d+)", name)) else -1 for name in names}
    newest = max(names, key=numbers.__getitem__)
    if "version-hint.text" in entries:
        hint = folders.files.call("cat_file", f"{metadata}/version-hint.text").decode().strip()
        is_sure = hint in (str(numbers[newest]), newest, newest.removesuffix(".metadata.json"))
    else:
        times = {name: getattr(entries[name], "modified", None) or "" for name in names}
        is_sure = times[newest] == max(times.values())
    if not is_sure or list(numbers.values()).count(numbers[newest]) > 1:
        raise DataError(
            f"The folder of the Iceberg table {folders.files.url(root.base)} does not show which "
            "version is current. Pass the table from its catalog, or its current .metadata.json."
        )
    return f"{metadata}/{newest}"


def _list(scan: Any, locate: Locate) -> Listing:
    from pyiceberg.io.pyarrow import schema_to_pyarrow
    from pyiceberg.transforms import IdentityTransform

    if scan.limit is not None:
        raise DataError("An Iceberg scan with a limit has no fixed rows. Pass scan.to_arrow().")
    view, schema = _view(scan), scan.projection()
    fields = {field.field_id: field for field in schema.fields}
    arrow, specs = schema_to_pyarrow(schema), scan.table_metadata.specs()
    found, types = [], {}
    for task in sorted(scan.plan_files(), key=lambda task: task.file.file_path):
        entry, keys, own = task.file, {}, view
        if entry.file_format.name != "PARQUET":
            raise NotImplementedError(f"it has {entry.file_format.name} files")
        _refuse_defaults(fields.values(), entry)
        for i, partition in enumerate(specs[entry.spec_id].fields):
            field = fields.get(partition.source_id)
            if field is not None and isinstance(partition.transform, IdentityTransform):
                keys[field.name] = entry.partition[i]
                types[field.name] = KeyType(arrow.field(field.name).type, declared=True)
        if task.delete_files:
            locations = sorted({deletes.file_path for deletes in task.delete_files})
            deleted = _Deleted(entry.file_path, list(map(locate, locations)))
            own = replace(view, deleted=deleted, version=(*view.version, *locations))
        files, path = locate(entry.file_path)
        stamp = stamp_of(files, path, entry.file_size_in_bytes, entry.record_count)
        found.append(File(files, path, stamp, keys, view=own, is_immutable=not files.is_local))
    return Listing(found, types, [field.name for field in schema.fields])


def _refuse_defaults(fields: Iterable[Any], entry: Any) -> None:
    for field in fields:
        is_absent = field.field_id not in (entry.value_counts or {})
        if field.initial_default is not None and is_absent:
            raise NotImplementedError(f"older files take a default for {field.name!r}")


def _view(scan: Any) -> View:
    """Columns go by their ids. Files that were imported without ids go by the name mapping."""
    from pyiceberg.expressions import AlwaysTrue
    from pyiceberg.expressions.visitors import bind, extract_field_ids
    from pyiceberg.io.pyarrow import expression_to_pyarrow, schema_to_pyarrow

    metadata = scan.table_metadata
    bound = bind(metadata.schema(), scan.row_filter, scan.case_sensitive)
    tested = {i: metadata.schema().find_column_name(i) for i in extract_field_ids(bound)}
    by_id = tested | {field.field_id: field.name for field in scan.projection().fields}
    if not tested.items() <= by_id.items() or len(set(by_id.values())) < len(by_id):
        raise NotImplementedError("its filter is on a column that was renamed since the snapshot")
    mapped = (field for field in metadata.name_mapping() or () if field.field_id in by_id)
    names = by_id | {name: by_id[field.field_id] for field in mapped for name in field.names}
    # A summary is kept by its columns' names, so it is stale only where a name was used again.
    history = {
        (field.name, field.field_id) for schema in metadata.schemas for field in schema.fields
    }
    former = {name for name, i in history if by_id.get(i) != name}
    version = tuple((name, i) for i, name in by_id.items() if name in former)
    if bound == AlwaysTrue():
        return View(names, version=version)
    return View(
        names,
        predicate=expression_to_pyarrow(bound),
        tested=schema_to_pyarrow(metadata.schema().select(*tested.values())) if tested else None,
        version=(*version, _spelt(scan.row_filter), *sorted(tested)),
    )


def _spelt(expression: Any) -> str:
    """A filter as text that is the same in every process, which the order of a set is not."""
    if hasattr(expression, "literals"):
        values = sorted(map(repr, expression.literals))
        return f"{type(expression).__name__}({expression.term!r}, {values})"
    parts = [getattr(expression, side, None) for side in ("left", "right", "child")]
    inner = [_spelt(part) for part in parts if part is not None]
    return f"{type(expression).__name__}({inner})" if inner else repr(expression)


@dataclass(frozen=True, eq=False, repr=False)
class _Deleted:
    """The positions that some delete files strike from one data file. Tasks read them."""

    location: str
    deletes: Sequence[tuple[FileSystem, str]]

    def __call__(self) -> np.ndarray:
        return np.unique(np.concatenate([self._listed_in(*place) for place in self.deletes]))

    def _listed_in(self, files: FileSystem, path: str) -> np.ndarray:
        content = files.call("cat_file", path)
        if content.startswith(b"PFA1"):
            from pyiceberg.table.deletion_vector import deletion_vectors_from_puffin_file
            from pyiceberg.table.puffin import PuffinFile

            for vector in deletion_vectors_from_puffin_file(PuffinFile(content)):
                if vector.referenced_data_file == self.location:
                    return np.asarray(vector.to_vector(), np.int64)
            raise OSError(f"its deletion vector is not in {files.url(path)}")
        rows = pq.ParquetFile(pa.BufferReader(content), read_dictionary=["file_path"])
        table = rows.read(["file_path", "pos"], use_threads=False)
        return table["pos"].filter(pc.equal(table["file_path"], self.location)).to_numpy()


class _Inputs(AbstractFileSystem):
    """pyiceberg's connection to the store, which has the credentials that the catalog gave."""

    def __init__(self, io: Any, **options: Any) -> None:
        super().__init__(**options)
        self.io = io

    def cat_file(self, path: str, start: int | None = None, end: int | None = None) -> bytes:
        with self.io.new_input(path).open() as opened:
            opened.seek(start or 0)
            return opened.read() if end is None else opened.read(end - (start or 0))

    def info(self, path: str) -> dict[str, Any]:
        return {"name": path, "size": len(self.io.new_input(path)), "type": "file"}
