"""Delta tables: deltalake says which files, rows and columns are live, and we read those."""

from __future__ import annotations

import hashlib
import json
import posixpath
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

import numpy as np
import pyarrow as pa
from fsspec.implementations.arrow import ArrowFSWrapper

from glr_dask.errors import listing
from glr_dask.sources.files.file import File, View
from glr_dask.sources.files.filesystem import FileSystem, scheme_of
from glr_dask.sources.files.hive import KeyType
from glr_dask.sources.files.listing import Listing, Root
from glr_dask.sources.files.source import FileSource
from glr_dask.sources.source import Source
from glr_dask.sources.tables.libraries import asking, stamp_of

if TYPE_CHECKING:
    from deltalake import DeltaTable

_KNOWN_FEATURES = {"columnMapping", "deletionVectors", "timestampNtz", "typeWidening"}
_KNOWN_FEATURES |= {"v2Checkpoint", "vacuumProtocolCheck", "variantType", "variantType-preview"}
_S3_OPTIONS = {"key": "access_key_id", "secret": "secret_access_key", "token": "session_token"}
_S3_OPTIONS |= {"region_name": "region", "anon": "skip_signature"}


def open_table(table: DeltaTable) -> Source:
    """The version that is loaded, through the table's own connection to its store."""
    options = table._storage_options  # deltalake has no public way to them.
    files = files_at(table.table_uri, options)
    url = files.url(files.root).rstrip("/")
    with asking("Delta", files, url):
        return FileSource(_list(table, files, files.root), [url])


def files_at(uri: str, options: Mapping[str, str] | None) -> FileSystem:
    """A table's files, with `root` at the table."""
    if scheme_of(uri) in ("", "file"):
        return FileSystem(url2pathname(urlsplit(uri).path) if scheme_of(uri) else uri)
    from deltalake.fs import DeltaStorageHandler
    from pyarrow.fs import PyFileSystem

    handler = PyFileSystem(DeltaStorageHandler(uri, dict(options or {})))
    url = f"{scheme_of(uri)}://{unquote(uri.partition('://')[2]).rstrip('/')}/"
    return FileSystem(url, options, ArrowFSWrapper(handler, skip_instance_cache=True))


def list_path(root: Root, options: Mapping[str, Any]) -> Listing:
    """The current version of the table in a folder."""
    files = root.folders.files
    with asking("Delta", files, files.url(root.base)):
        from deltalake import DeltaTable

        table = DeltaTable(files.url(root.base), storage_options=_translated(files, options))
        return _list(table, files, root.base)


def _translated(files: FileSystem, options: Mapping[str, Any]) -> dict[str, str]:
    """fsspec's options under deltalake's names. Azure's are the same in both."""
    flat = {**options.get("client_kwargs", {}), **options}
    names = _S3_OPTIONS if files.protocol == "s3" else {}
    found = {
        names.get(name, name): str(value).lower() if isinstance(value, bool) else value
        for name, value in flat.items()
        if isinstance(value, str | bool)
    }
    is_plain = found.get("endpoint_url", "").startswith("http://")
    return found | {"allow_http": "true"} if is_plain else found


def _list(table: DeltaTable, files: FileSystem, folder: str) -> Listing:
    features = set(table.protocol().reader_features or ())
    if unknown := features - _KNOWN_FEATURES:
        raise NotImplementedError(f"it needs the features {listing(sorted(unknown))}")
    schema, view = pa.schema(table.schema().to_arrow()), _view(table)
    deletions = dict(_deletions(table)) if "deletionVectors" in features else {}
    actions = pa.table(table.get_add_actions())
    wanted = ["path", "size_bytes", "modification_time", "partition"]
    actions = actions.select([name for name in wanted if name in actions.column_names])
    found = []
    for action in actions.sort_by("path").to_pylist():
        relative = unquote(action["path"])
        if "://" in relative or relative.startswith(("/", "file:")):
            raise NotImplementedError("it is a shallow clone, whose files are another table's")
        path, own = posixpath.join(folder, relative), view
        if deleted := deletions.pop(
            _identity(f"{table.table_uri.rstrip('/')}/{action['path']}"), None
        ):
            version = (*view.version, hashlib.sha256(deleted.packed).hexdigest())
            own = replace(view, deleted=deleted, version=version)
        keys = {(view.names or {}).get(k, k): v for k, v in (action.get("partition") or {}).items()}
        stamp = stamp_of(files, path, action["size_bytes"], action["modification_time"])
        found.append(File(files, path, stamp, keys, view=own, is_immutable=not files.is_local))
    if deletions:
        raise NotImplementedError("its deletion vectors name files that it does not list")
    partitioned = table.metadata().partition_columns
    types = {name: KeyType(schema.field(name).type, declared=True) for name in partitioned}
    return Listing(found, types, schema.names)


def _view(table: DeltaTable) -> View:
    """With column mapping, a column keeps its stored name and id when it is renamed."""
    fields = json.loads(table.schema().to_json())["fields"]
    mode = table.metadata().configuration.get("delta.columnMapping.mode", "none").lower()
    if mode == "none":
        return View()
    stored = {f["metadata"]["delta.columnMapping.physicalName"]: f["name"] for f in fields}
    ids = {f["metadata"]["delta.columnMapping.id"]: f["name"] for f in fields if mode == "id"}
    return View(stored | ids, version=(mode,))


@dataclass(frozen=True, repr=False)
class _Deleted:
    """A file's deleted rows, as a compressed bit for each row."""

    packed: bytes

    def __call__(self) -> np.ndarray:
        return np.flatnonzero(np.unpackbits(np.frombuffer(zlib.decompress(self.packed), np.uint8)))


def _deletions(table: DeltaTable) -> Iterator[tuple[str, _Deleted]]:
    for batch in pa.RecordBatchReader.from_stream(table.deletion_vectors()):
        for uri, kept in zip(batch["filepath"], batch["selection_vector"], strict=True):
            bits = np.packbits(~kept.values.to_numpy(zero_copy_only=False))
            yield _identity(uri.as_py()), _Deleted(zlib.compress(bits.tobytes(), 1))


def _identity(uri: str) -> str:
    """A file's URI, however many times it was escaped."""
    return uri if unquote(uri) == uri else _identity(unquote(uri))
