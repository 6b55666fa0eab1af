"""Dask arrays and DataFrames, and the arrays that accompany them, however they are chunked."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
from dask import is_dask_collection

from glr_dask.errors import DataError
from glr_dask.execution import internals
from glr_dask.execution.passes import gather
from glr_dask.execution.plan import Partition, Plan
from glr_dask.sources.columns import Column, Kind, is_all_missing, kind_of, type_of
from glr_dask.sources.dask_blocks import Blocks, empty_block, end_to_end, is_frame, side_by_side
from glr_dask.sources.dask_locations import locations_of
from glr_dask.sources.memory import LengthError, MemorySource, as_columns, require_length
from glr_dask.sources.source import RawChunk, Request, Source


class DaskSource(Source):
    volatile = True

    def __init__(self, collection: Any, companions: Mapping[str, Any]) -> None:
        self.collection = collection
        self.lazy = {r: c for r, c in companions.items() if is_dask_collection(c)}
        self.eager: dict[str, Any] = {}
        for role in (role for role in companions if role not in self.lazy):
            self.eager |= as_columns(companions[role], role)
        empties = {role: empty_block(values) for role, values in self.lazy.items()}
        empties |= {role: values[:0] for role, values in self.eager.items()}
        self.empty = MemorySource(empty_block(collection), empties)
        self.companions = self.empty.companions
        self.array_width, self.is_sparse = self.empty.array_width, self.empty.is_sparse
        self.must_measure = self.can_retry = False
        self._seen_types: dict[str, pa.DataType | np.dtype] = {}

    def default_columns(self) -> Sequence[str]:
        return self.empty.default_columns()

    def find(self, name: str) -> str:
        return self.empty.find(name)

    def column_type(self, name: str, as_category: bool = False) -> pa.DataType | np.dtype:
        declared = self.empty.column_type(name)
        if kind_of(declared) is not Kind.EMPTY and not self._has_unknown_categories(name):
            return declared
        if name not in self._seen_types:
            self._seen_types[name] = self._first_type(name)
        return self._seen_types[name]

    def _has_unknown_categories(self, name: str) -> bool:
        declared = self.empty.column_type(name)
        if not isinstance(declared, pa.DictionaryType) or name in self.eager:
            return False
        column: pa.DictionaryArray = self.empty.column(name)
        return internals.has_unknown_categories(column.dictionary[:2].to_pylist())

    def _first_type(self, name: str) -> pa.DataType | np.dtype:
        """Python objects and unknown categories declare no type, so look at the first values."""
        if name in self.eager:
            return type_of(self.eager[name])
        role = next((role for role in self.lazy if name.startswith(role)), None)
        (blocks,) = Blocks.of_all([self.lazy[role] if role else self._selected(Request((name,)))])
        for row in blocks.keys:
            plan = Plan([Partition(partial(_one_column, role, name), row)], blocks.graph)
            (types,) = gather(plan, _types_with_values, "peek")
            if types:
                return types[0]
        return pa.null()

    def locations(self) -> Sequence[str]:
        frames = filter(is_frame, [self.collection, *self.lazy.values()])
        return [url for frame in frames for url in locations_of(frame)]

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
        found = {self.find(name) for name in request.columns if name not in self.companions}
        # The index comes along in any case.
        wanted = sorted(map(self.empty.names.position, found - self.empty.hidden))
        return self.collection[[self.collection.columns[i] for i in wanted or [0]]]

    def _lined_up(self, request: Request) -> tuple[list[Blocks], bool]:
        """The blocks of X and of its companions, and whether they pair off one to one."""
        main, *others = Blocks.of_all([self._selected(request), *self.lazy.values()])
        # Blocks of unknown length are paired on trust, if a mistake can be put right.
        paired = not (self.must_measure or self.eager) and all(
            len(other.keys) == len(main.keys)
            and (
                self.can_retry
                if None in (other.lengths, main.lengths)
                else other.lengths == main.lengths
            )
            for other in others
        )
        if not paired:
            main, *others = (blocks.measured() for blocks in (main, *others))
        if self.companions:
            _require_one_order(main, others, bool(self.eager), paired)
        if not paired:
            lengths = {r: sum(b.lengths or []) for r, b in zip(self.lazy, others, strict=True)}
            for role, total in (lengths | {r: len(c) for r, c in self.eager.items()}).items():
                require_length(role, total, sum(main.lengths or []))
        return [main, *others], paired

    def plan(self, request: Request) -> Plan[RawChunk]:
        (main, *others), paired = self._lined_up(request)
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
        return Plan(parts, internals.merged(*(blocks.graph for blocks in (main, *others))))

    def is_one_frame(self) -> bool:
        """Whether X is a DataFrame, and any companions are columns with the same partitions."""
        frames = [self.collection, *self.lazy.values()]
        if self.eager or not all(map(is_frame, frames)):
            return False
        return not self.lazy or internals.share_partitions(frames)

    def map_frame(
        self, request: Request, function: Callable[[Iterable[RawChunk]], np.ndarray], empty: Any
    ) -> Any:
        """A Series or DataFrame like `empty`, with this DataFrame's index and partitions."""
        tables = [self._selected(request), *(c.to_frame(r) for r, c in self.lazy.items())]
        frame, *companions = map(internals.claiming_its_columns, tables)
        return frame.map_partitions(
            partial(_map_partition, request, function, empty),
            *companions,
            meta=empty.set_axis(empty_block(frame).index),
        )


def _require_one_order(main: Blocks, others: Sequence[Blocks], eager: bool, paired: bool) -> None:
    ours = main.shuffles()

    def is_in_step(other: Blocks) -> bool:
        theirs = other.shuffles()
        is_alike = theirs.shape == ours.shape and (paired or other.lengths == main.lengths)
        return is_alike or theirs.names == ours.names

    if (eager and ours.names) or not all(map(is_in_step, others)):
        raise DataError(
            "X and an array that accompanies it, such as y, do not come from one run of a Dask "
            "shuffle (as in merge, set_index or sort_values), so their rows may be in different "
            "orders. Pass the DataFrame and name its columns, or call .persist() on it first."
        )


def _one_column(role: str | None, name: str, *row: Any) -> list[Column]:
    block = side_by_side(row)
    column = as_columns(block, role)[name] if role else MemorySource(block, {}).column(name)
    return list(column.chunks) if isinstance(column, pa.ChunkedArray) else [column]


def _types_with_values(columns: Iterable[Column]) -> list[pa.DataType | np.dtype]:
    return [type_of(column) for column in columns if not is_all_missing(column)]


def _own_copy(column: Any, start: int, stop: int) -> Any:
    """A slice of an Arrow array would send all of its parent to a worker."""
    return (
        column[start:stop]
        if isinstance(column, np.ndarray)
        else column.take(np.arange(start, stop))
    )


def _map_partition(
    request: Request,
    function: Callable[[Iterable[RawChunk]], np.ndarray],
    empty: Any,
    frame: Any,
    *companions: Any,
) -> Any:
    columns = {table.columns[0]: table.iloc[:, 0] for table in companions}
    values = function(MemorySource(frame, columns).chunks(request, range(len(frame))))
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
            return side_by_side(list(islice(supply, width)))

        data, companions = row_block(self.width), dict(self.eager)
        for role, cuts in self.cuts.items():
            pieces = [(row_block(width), rows) for width, rows in cuts]
            if pieces[0][1] == slice(None):
                companions[role] = pieces[0][0]
            else:
                companions[role] = end_to_end(pieces)
        table = MemorySource(data, companions, self.stream)
        return table.chunks(self.request, range(table.n_rows), self.share)
