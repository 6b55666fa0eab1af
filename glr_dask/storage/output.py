"""Writing predictions as a Parquet dataset that appears whole or not at all."""

from __future__ import annotations

import json
import os
import posixpath
import re
import shutil
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from glob import has_magic
from typing import Any
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq
from fsspec.utils import glob_translate

from glr_dask.errors import DataError, OverlapError, listing
from glr_dask.execution.passes import check_cluster, reduce
from glr_dask.execution.plan import Partition
from glr_dask.execution.progress import Progress
from glr_dask.sources.files.filesystem import FileSystem
from glr_dask.sources.source import RawChunk, Request, Source
from glr_dask.storage.atomic import is_abandoned, write_atomically

MARKER = "_SUCCESS"
_FORMAT = "glr_dask predictions"
_STAGING = r"_glr-staging-[0-9a-f]{16}"
_OURS = re.compile(rf"({_STAGING}/)?part-\d+-\d+-glr[0-9a-f]{{16}}\.parquet")
_FILE_BYTES = 64 << 20  # A task holds this much before it starts another file.

Compute = Callable[[RawChunk], list[pa.Array]]


def write_predictions(
    source: Source,
    request: Request,
    compute: Compute,
    schema: pa.Schema,
    files: FileSystem,
    overwrite: bool,
    progress: bool | str,
) -> int:
    """Write the columns that `compute` makes of each chunk. Returns the number of rows."""
    destination = os.path.realpath(files.root) if files.is_local else files.root.rstrip("/")
    _refuse_overlap(files, destination, source.locations())
    _replaceable(files, destination, overwrite)
    run = uuid4().hex[:16]
    # A local folder is swapped in by renaming. An object store can only move the parts.
    parent = posixpath.dirname(destination) if files.is_local else destination
    staging = posixpath.join(parent, f"_glr-staging-{run}")
    plan = source.plan(request)
    check_cluster(plan)
    writer = _Writer(compute, schema, files, staging, run)
    numbered = [replace(p, read=partial(_numbered, i, p.read)) for i, p in enumerate(plan.parts)]
    parts = numbered or [Partition(partial(_numbered, 0, tuple))]
    try:
        if files.is_local:
            os.makedirs(staging)
            with suppress(FileNotFoundError):
                shutil.copymode(destination, staging)
            _remove_abandoned(files, parent)
        with Progress("predicting", progress) as shown:
            written = reduce(replace(plan, parts=parts), writer, "predict", shown)
        names = sorted(name for name, _ in written)
        _require_visible(files, staging, names)
        earlier = _replaceable(files, destination, overwrite)
        if files.is_local:
            _commit_by_renaming(files, staging, destination)
        else:
            _commit_by_marker(files, staging, destination, names, earlier)
    finally:
        with suppress(OSError):
            files.call("rm", staging, recursive=True)
    return sum(n_rows for _, n_rows in written)


def _numbered(number: int, read: Callable[..., Iterable[RawChunk]], *inputs: Any) -> Iterable[Any]:
    yield number
    yield from read(*inputs)


@dataclass(frozen=True, eq=False)
class _Writer:
    """Turns a part's number and chunks into files. A repeated task rewrites the same ones."""

    compute: Compute
    schema: pa.Schema
    files: FileSystem
    staging: str
    run: str

    def __call__(self, items: Iterable[Any]) -> tuple[tuple[str, int], ...]:
        chunks = iter(items)
        number, written = next(chunks), []  # type: ignore[var-annotated]
        batches: list[pa.RecordBatch] = []

        def flush() -> None:
            name = f"part-{number:06}-{len(written):03}-glr{self.run}.parquet"
            written.append((name, self._write(posixpath.join(self.staging, name), batches)))
            batches.clear()

        for chunk in chunks:
            batches.append(self._batch(chunk))
            if sum(batch.nbytes for batch in batches) > _FILE_BYTES:
                flush()
        if batches or (number == 0 and not written):
            flush()
        return tuple(written)

    def _batch(self, chunk: RawChunk) -> pa.RecordBatch:
        columns = []
        for column, field in zip(self.compute(chunk), self.schema, strict=True):
            try:
                empty = column.null_count == len(column)
                columns.append(
                    pa.nulls(len(column), field.type) if empty else column.cast(field.type)
                )
            except pa.ArrowException as error:
                raise DataError(
                    f"Column {field.name!r} in {chunk.origin} cannot be kept as {field.type} "
                    f"({error}). Give it one type everywhere."
                ) from None
        return pa.record_batch(columns, schema=self.schema)

    def _write(self, path: str, batches: list[pa.RecordBatch]) -> int:
        table = pa.Table.from_batches(batches, self.schema)
        texts = [field.name for field in self.schema if not pa.types.is_floating(field.type)]
        sink = pa.BufferOutputStream()
        pq.write_table(table, sink, use_dictionary=texts, write_page_checksum=True)
        content = sink.getvalue()
        # Locally this fails if the folder is gone, so a straggler of a failed run leaves nothing.
        self.files.call("pipe_file", path, content if self.files.is_local else content.to_pybytes())
        return table.num_rows


def _refuse_overlap(files: FileSystem, destination: str, inputs: Sequence[str]) -> None:
    ours = files.url(destination).rstrip("/") + "/"
    for location in inputs:
        theirs = (location if "://" in location else os.path.realpath(location)).rstrip("/") + "/"
        if ours.startswith(theirs) or theirs.startswith(ours) or _would_match(theirs, ours):
            raise OverlapError(
                f"The destination {files.url(destination)} overlaps the input {location}. "
                "Choose a folder outside it."
            )


def _would_match(pattern: str, folder: str) -> bool:
    """Whether a glob would take the predictions in a folder as input at the next run."""
    if not has_magic(pattern):
        return False
    matched = re.compile(glob_translate(pattern.rstrip("/")))
    steps = f"{folder}part-000000-000-glr.parquet".split("/")
    return any(matched.match("/".join(steps[: n + 1])) for n in range(len(steps)))


def _remove_abandoned(files: FileSystem, folder: str) -> None:
    """A killed run cannot remove its own unfinished output."""
    for entry in os.scandir(folder):
        with suppress(OSError):
            if re.fullmatch(_STAGING, entry.name) and is_abandoned(entry.path):
                files.call("rm", entry.path, recursive=True)


def _replaceable(files: FileSystem, destination: str, overwrite: bool) -> list[str]:
    """The files of our own earlier output. Anything else there is an error."""
    url = files.url(destination)
    if files.call("isfile", destination):
        raise FileExistsError(f"{url} is a file. Choose a new folder for the predictions.")
    names = [path[len(destination) :].strip("/") for path in files.call("find", destination)]
    foreign = [name for name in names if name and name != MARKER and not _OURS.fullmatch(name)]
    parts = [name for name in names if _OURS.fullmatch(name)]
    if MARKER in names:
        marker = files.call("cat_file", f"{destination}/{MARKER}")
        if not (_FORMAT.encode() in marker if marker else parts):
            foreign.append(MARKER)
    if foreign:
        raise FileExistsError(
            f"{url} holds {listing(foreign, 3)}, which glr_dask did not write and will not "
            "replace. Choose another destination."
        )
    # Only on an object store can parts with no marker be the remains of a killed run.
    if (MARKER in names or (files.is_local and names)) and not overwrite:
        raise FileExistsError(f"{url} holds earlier predictions. Pass overwrite to replace them.")
    return parts


def _require_visible(files: FileSystem, staging: str, names: list[str]) -> None:
    found = set(map(posixpath.basename, files.call("ls", staging, detail=False)))
    if not found >= set(names):
        raise OSError(
            f"The workers wrote to {files.url(staging)}, but their files are not visible here. "
            "Choose a destination that the client and all workers share."
        )


def _commit_by_renaming(files: FileSystem, staging: str, destination: str) -> None:
    write_atomically(files, f"{staging}/{MARKER}", b"")  # Polars refuses a marker with content.
    previous = f"{staging}-previous"
    try:
        with suppress(FileNotFoundError):
            os.rename(destination, previous)
        os.rename(staging, destination)
    finally:
        if os.path.exists(previous) and not os.path.exists(destination):
            os.rename(previous, destination)
        shutil.rmtree(previous, ignore_errors=True)


def _commit_by_marker(
    files: FileSystem,
    staging: str,
    destination: str,
    names: list[str],
    earlier: list[str],
) -> None:
    manifest = json.dumps({"format": _FORMAT, "version": 1, "files": names}).encode()
    try:
        for name in names:
            files.call("cp_file", f"{staging}/{name}", f"{destination}/{name}")
        write_atomically(files, f"{destination}/{MARKER}", manifest)
    except BaseException:
        _remove(files, destination, names)
        raise
    _remove(files, destination, earlier)


def _remove(files: FileSystem, folder: str, names: list[str]) -> None:
    for name in names:
        with suppress(FileNotFoundError):
            files.call("rm_file", f"{folder}/{name}")
