"""From a file's batches to chunks: Hive keys become columns, and small files are joined."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from glr_dask.errors import DataError
from glr_dask.sources.files.file import File
from glr_dask.sources.files.filters import Filter
from glr_dask.sources.files.hive import KeyType
from glr_dask.sources.files.opened import Opened
from glr_dask.sources.source import RawChunk, Request

_PLAIN = {pa.type_for_alias(name).id for name in ("f8", "f4", "i8", "i4", "i2", "i1")}
_VIEWS = {pa.string_view().id: pa.large_string(), pa.binary_view().id: pa.large_binary()}
_FEW_ROWS = 4096  # Converting and checking fewer rows than this costs more than copying them.


class Layout:
    """Where files have each wanted column: `stored` in them, in their `keys`, or nowhere."""

    def __init__(
        self,
        opened: Opened,
        rule: Filter,
        request: Request,
        key_types: Mapping[str, KeyType],
        twins: frozenset[str],
    ) -> None:
        self.rule, self.categories, self.key_types = rule, request.categories, key_types
        self.model, tested = opened, opened.file.view.tested
        names = [*request.columns, *(condition.column for each in rule for condition in each)]
        names += [] if tested is None else tested.names
        self.stored: dict[str, str] = {}
        self.keys: dict[str, str] = {}
        for name in names:
            found = opened.names.find(name, twins)
            if found in opened.stored:
                self.stored[name] = opened.stored[found]
            elif found is not None:
                self.keys[name] = found
            elif not opened.contents.knows_its_columns:
                self.stored[name] = name

    def suits(self, opened: Opened, rule: Filter) -> bool:
        """Whether another file has its columns in the same places, as most have."""
        model = self.model
        return (
            opened.contents.columns == model.contents.columns
            and opened.file.format == model.file.format
            and opened.file.keys.keys() == model.file.keys.keys()
            and opened.file.view.tested is model.file.view.tested
            and rule == self.rule
            and opened.file.view.names is model.file.view.names
            and (opened.file.view.names is None or opened.stored == model.stored)
        )

    def key(self, name: str, file: File, n_rows: int) -> pa.Array:
        key = self.keys[name]
        return self.key_types[key].column(file.keys[key], n_rows, name in self.categories)

    def numbers(self, batch: pa.RecordBatch, names: tuple[str, ...]) -> list[np.ndarray] | None:
        """Some columns, if NumPy can view them all as they are."""
        if not names or not all(name in self.stored for name in names):
            return None
        arrays = batch.select([self.stored[name] for name in names]).columns
        if any(array.null_count or array.type.id not in _PLAIN for array in arrays):
            return None
        return [array.to_numpy()[None] for array in arrays]


@dataclass(eq=False, slots=True)
class Rows:
    """Some rows of one file, as a `Table`, with their `positions` in it."""

    file: File
    layout: Layout
    batch: pa.RecordBatch
    positions: range | np.ndarray
    share: float

    def column(self, name: str) -> pa.Array:
        if name in self.layout.stored:
            return self.batch.column(self.layout.stored[name])
        if name in self.layout.keys:
            return self.layout.key(name, self.file, len(self.positions))
        return pa.nulls(len(self.positions))

    def numbers(self, names: tuple[str, ...]) -> list[np.ndarray] | None:
        return self.layout.numbers(self.batch, names)

    def where(self, mask: np.ndarray) -> Rows:
        positions = self.positions[0] + np.flatnonzero(mask)
        batch = self.batch.filter(mask) if self.batch.num_columns else self.batch[: len(positions)]
        return replace(self, batch=batch, positions=positions)


def without_views(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Arrow can neither filter nor compare text that is stored as views."""
    for i, field in enumerate(batch.schema):
        if field.type.id in _VIEWS:
            batch = batch.set_column(i, field.name, batch[i].cast(_VIEWS[field.type.id]))
    return batch


def chunk_of(rows: Rows) -> RawChunk:
    file = rows.file
    stream = f"{sorted(file.keys.items())}/{file.path.rpartition('/')[2]}"
    return RawChunk(len(rows.positions), rows, file.url, stream, rows.positions, rows.share)


class _Joined:
    """The rows of several small files that are laid out alike, as one `Table`."""

    def __init__(self, parts: Sequence[Rows]) -> None:
        self.parts, self.layout = parts, parts[0].layout
        self.lengths = [len(part.positions) for part in parts]
        self.batch = pa.concat_batches([part.batch for part in parts])

    def column(self, name: str) -> pa.Array:
        if name in self.layout.stored:
            return self.batch.column(self.layout.stored[name])
        if name not in self.layout.keys:
            return pa.nulls(sum(self.lengths))
        key = self.layout.keys[name]
        values = [part.file.keys[key] for part in self.parts]
        as_category = name in self.layout.categories
        return self.layout.key_types[key].runs(values, self.lengths, as_category)

    def numbers(self, names: tuple[str, ...]) -> list[np.ndarray] | None:
        return self.layout.numbers(self.batch, names)


def joining_small(batches: Iterable[Rows], batch_rows: int) -> Iterator[RawChunk]:
    """Chunks in the same order, with neighbouring small files joined."""
    small: list[Rows] = []
    n_rows, schema = 0, None
    try:
        for rows in batches:
            own, length = rows.batch.schema, len(rows.positions)
            if small and not (
                length < _FEW_ROWS
                and n_rows + length <= batch_rows
                and rows.layout is small[0].layout
                and own.equals(schema)
            ):
                yield from _join(small)
                small, n_rows = [], 0
            if length < _FEW_ROWS:
                small.append(rows)
                n_rows, schema = n_rows + length, own
            else:
                yield chunk_of(rows)
    except DataError:  # A fault in the earlier files comes first, as it would file by file.
        yield from _join(small)
        raise
    yield from _join(small)


def _join(parts: Sequence[Rows]) -> Iterator[RawChunk]:
    try:
        table = _Joined(parts) if len(parts) > 1 else None
    except pa.ArrowInvalid:  # Their dictionaries together have more values than codes.
        table = None
    if table is None:
        yield from map(chunk_of, parts)
        return
    origin = f"{parts[0].file.url} or a file after it, up to {parts[-1].file.url},"
    share = sum(part.share for part in parts)
    separate = partial(_chunks_of, parts)
    yield RawChunk(sum(table.lengths), table, origin, share=share, separate=separate)


def _chunks_of(parts: Sequence[Rows]) -> list[RawChunk]:
    return list(map(chunk_of, parts))
