"""Dask arrays and DataFrames, and the arrays that accompany them, however they are chunked."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import dask
import numpy as np
import pyarrow as pa
import scipy.sparse as sp
from dask.base import collections_to_expr
from dask.optimization import cull
from dask.utils import key_split

from glr_dask.errors import DataError
from glr_dask.execution.passes import gather
from glr_dask.execution.plan import Partition, Plan
from glr_dask.sources.columns import Kind, kind_of, type_of
from glr_dask.sources.files.filesystem import FileSystem
from glr_dask.sources.memory import LengthError, MemorySource, as_columns, as_matrix, require_length
from glr_dask.sources.source import RawChunk, Request, Source


def is_frame(collection: Any) -> bool:
    """Whether a value is a Dask DataFrame or Series."""
    return dask.is_dask_collection(collection) and hasattr(collection, "map_partitions")


def _empty(collection: Any) -> Any:
    """A value like one block of a collection, with no rows."""
    if is_frame(collection):
        from dask.dataframe.utils import make_meta

        return make_meta(collection)
    if np.isnan(collection.shape[1:]).any():
        raise DataError("The array has an unknown number of columns. Call compute_chunk_sizes().")
    shape = (0, *collection.shape[1:])
    is_sparse = sp.issparse(dask.array.utils.meta_from_array(collection))
    return sp.csr_array(shape) if is_sparse else np.empty(shape, collection.dtype)


@dataclass(frozen=True)
class _Blocks:
    """A collection's keys, row block by row block, and the blocks' lengths where known."""

    keys: list[list[Hashable]]
    lengths: list[int] | None
    graph: Mapping[Hashable, Any]

    @staticmethod
    def of_all(collections: Sequence[Any]) -> list[_Blocks]:
        """Optimised together, frames share their reads and their partitions."""
        frames = list(filter(is_frame, collections))
        if not frames:
            return list(map(_Blocks.of_array, collections))
        together = collections_to_expr(frames).optimize()
        keys, graph = iter(together.__dask_keys__()), together.__dask_graph__()
        return [
            _Blocks([[key] for key in next(keys)], None, graph)
            if is_frame(collection)
            else _Blocks.of_array(collection)
            for collection in collections
        ]

    @staticmethod
    def of_array(collection: Any) -> _Blocks:
        # Optimising X and y apart would give each its own copy of the tasks that they share.
        keys = [row if isinstance(row, list) else [row] for row in collection.__dask_keys__()]
        lengths = None if np.isnan(collection.shape[0]) else list(map(int, collection.chunks[0]))
        return _Blocks(keys, lengths, collection.__dask_graph__())

    def shuffles(self) -> set[Hashable]:
        """The keys of the shuffles behind it whose rows arrive in any order. Each has a barrier."""
        names = {key[0] if isinstance(key, tuple) else key for key in self.graph}
        if not any("barrier" in str(name) for name in names):
            return set()
        return {key for key in cull(dict(self.graph), self.keys)[0] if "barrier" in key_split(key)}

    def measured(self) -> _Blocks:
        if self.lengths is not None:
            return self
        parts = [Partition(lambda block: [block.shape[0]], row[:1]) for row in self.keys]
        return replace(self, lengths=gather(Plan(parts, self.graph), sum, "count-rows"))

    def covering(self, start: int, stop: int) -> list[tuple[list[Hashable], slice]]:
        """The blocks, and the rows of each, that hold some rows of the collection."""
        ends = np.cumsum(self.lengths or [])
        first, last = np.searchsorted(ends, [start, stop - 1], "right")
        starts = ends - (self.lengths or [])
        return [
            (self.keys[i], slice(max(start - starts[i], 0), stop - starts[i]))
            for i in range(first, last + 1)
        ]


class DaskSource(Source):
    volatile = True

    def __init__(self, collection: Any, companions: Mapping[str, Any]) -> None:
        self.collection = collection
        self.lazy = {r: c for r, c in companions.items() if dask.is_dask_collection(c)}
        self.eager: dict[str, Any] = {}
        for role in (role for role in companions if role not in self.lazy):
            self.eager |= as_columns(companions[role], role)
        empties = {role: _empty(values) for role, values in self.lazy.items()}
        empties |= {role: values[:0] for role, values in self.eager.items()}
        self.empty = MemorySource(_empty(collection), empties)
        self.companions = self.empty.companions
        self.array_width, self.is_sparse = self.empty.array_width, self.empty.is_sparse
        self.must_measure = self.can_retry = False

    def default_columns(self) -> Sequence[str]:
        return self.empty.default_columns()

    def find(self, name: str) -> str:
        return self.empty.find(name)

    def column_type(self, name: str, as_category: bool = False) -> pa.DataType | np.dtype:
        found = self.empty.column_type(name)
        if kind_of(found) is not Kind.EMPTY:
            return found
        # Python objects have no declared type, so look at the first that there are.
        plan = self.plan(Request((name,)))
        for part in plan.parts:
            one = replace(plan, parts=[part])
            (types,) = gather(
                one, lambda chunks: [type_of(c.table.column(name)) for c in chunks], "peek"
            )
            for found in types:
                if kind_of(found) is not Kind.EMPTY:
                    return found
        return pa.null()

    def locations(self) -> Sequence[str]:
        """The paths of the `read_parquet` calls that a DataFrame comes from."""
        steps = self.collection.expr.walk() if is_frame(self.collection) else ()
        given = [getattr(step, "path", None) for step in steps if "Parquet" in type(step).__name__]
        paths = (path for each in given for path in (each if isinstance(each, list) else [each]))
        roots = (FileSystem(path) for path in paths if isinstance(path, str | os.PathLike))
        return [files.url(files.root) for files in roots]

    def aligned(self, first_pass: Callable[[], Any]) -> Any:
        self.can_retry = True
        try:
            return first_pass()
        except LengthError:  # Blocks of unknown length were paired on trust.
            if self.must_measure:
                raise
        self.must_measure = True
        return first_pass()

    def _selected(self, request: Request) -> Any:
        if not is_frame(self.collection):
            return self.collection
        names = self.empty.names
        wanted = {names.position(self.find(n)) for n in request.columns if n not in self.companions}
        return self.collection[[self.collection.columns[i] for i in sorted(wanted or {0})]]

    def plan(self, request: Request) -> Plan:
        main, *others = _Blocks.of_all([self._selected(request), *self.lazy.values()])
        if self.companions:
            theirs = [other.shuffles() for other in others] + [set()] * bool(self.eager)
            _require_one_order(main.shuffles(), theirs)
        paired = not (self.must_measure or self.eager) and all(
            len(other.keys) == len(main.keys)
            and (
                other.lengths == main.lengths
                or (self.can_retry and None in (other.lengths, main.lengths))
            )
            for other in others
        )
        if not paired:
            main, *others = (blocks.measured() for blocks in (main, *others))
            lengths = {r: sum(b.lengths or []) for r, b in zip(self.lazy, others, strict=True)}
            for role, total in (lengths | {r: len(c) for r, c in self.eager.items()}).items():
                require_length(role, total, sum(main.lengths or []))

        parts, start = [], 0
        for i, keys in enumerate(main.keys):
            length = None if main.lengths is None else main.lengths[i]
            if length == 0 and all(other.lengths is not None for other in others):
                continue
            stop = start + (length or 0)
            pieces = {
                role: [(other.keys[i], slice(None))] if paired else other.covering(start, stop)
                for role, other in zip(self.lazy, others, strict=True)
            }
            reader = _Reader(
                request,
                stream=str(i),
                share=length / sum(main.lengths or []) if length else 1 / len(main.keys),
                width=len(keys),
                cuts={role: [(len(k), rows) for k, rows in ps] for role, ps in pieces.items()},
                eager={role: _own_copy(column, start, stop) for role, column in self.eager.items()},
            )
            inputs = [*keys, *(key for ps in pieces.values() for row, _ in ps for key in row)]
            parts.append(Partition(reader.read, inputs, reader.share, length))
            start = stop
        return Plan(parts, {k: task for b in (main, *others) for k, task in dict(b.graph).items()})

    def map_frame(
        self, request: Request, function: Callable[[Iterator[RawChunk]], np.ndarray], empty: Any
    ) -> Any:
        """A Series or DataFrame like `empty`, with this DataFrame's index and partitions."""
        frame = self._selected(request)
        meta = empty.set_axis(_empty(frame).index)
        return frame.map_partitions(partial(_map_partition, request, function, empty), meta=meta)


def _require_one_order(shuffles: set[Hashable], others: list[set[Hashable]]) -> None:
    if any(other != shuffles for other in others):
        raise DataError(
            "X and an array that accompanies it, such as y, do not come from one run of a Dask "
            "shuffle (as in merge, set_index or sort_values), so their rows may be in different "
            "orders. Pass the DataFrame and name its columns, or call .persist() on it first."
        )


def _own_copy(column: Any, start: int, stop: int) -> Any:
    """A slice of an Arrow array would send all of its parent to a worker."""
    return (
        column[start:stop]
        if isinstance(column, np.ndarray)
        else column.take(np.arange(start, stop))
    )


def _map_partition(request: Request, function: Any, empty: Any, frame: Any) -> Any:
    values = function(MemorySource(frame, {}).chunks(request, range(len(frame))))
    labels = {"name": empty.name} if empty.ndim == 1 else {"columns": empty.columns}
    return type(empty)(values, index=frame.index, **labels)


@dataclass(frozen=True, eq=False)
class _Reader:
    """Puts one row block together: its `width` column blocks, then each companion's pieces."""

    request: Request
    stream: str
    share: float
    width: int
    cuts: dict[str, list[tuple[int, slice]]]
    eager: dict[str, Any]

    def read(self, *blocks: Any) -> Iterator[RawChunk]:
        supply = iter(blocks)

        def row_block(width: int) -> Any:
            row = [next(supply) for _ in range(width)]
            if width == 1:
                return row[0]
            return sp.hstack(list(map(as_matrix, row))) if sp.issparse(row[0]) else np.hstack(row)

        data, companions = row_block(self.width), dict(self.eager)
        for role, cuts in self.cuts.items():
            pieces = [(row_block(width), rows) for width, rows in cuts]
            if pieces[0][1] == slice(None):
                companions[role] = pieces[0][0]
            else:
                companions[role] = np.concatenate([np.asarray(p)[rows] for p, rows in pieces])
        table = MemorySource(data, companions, self.stream)
        return table.chunks(self.request, range(table.n_rows), self.share)
