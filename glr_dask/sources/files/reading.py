"""A task's reading of its files: ahead of need, filtered, under the names that were asked for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from glr_dask.errors import DataError, listing
from glr_dask.sources.files.ahead import REQUESTS, ahead
from glr_dask.sources.files.chunks import Layout, Rows, chunk_of, joining_small, without_views
from glr_dask.sources.files.fetching import MOST_HELD
from glr_dask.sources.files.file import Bytes, File
from glr_dask.sources.files.filters import EVERYTHING, Filter, passing
from glr_dask.sources.files.formats import DAMAGE, explained, reading
from glr_dask.sources.files.formats.contents import Batch, Section, Selection
from glr_dask.sources.files.hive import KeyType
from glr_dask.sources.files.opened import Opened
from glr_dask.sources.source import RawChunk, Request


@dataclass(frozen=True, eq=False)
class FilePiece:
    """A file, or the `index`th of `count` parts of it. `rule` is left for its rows."""

    file: File
    rule: Filter
    share: float
    index: int = 0
    count: int = 1


class _Step(NamedTuple):
    """A section of a piece, with its bytes once they are `fetched`."""

    piece: FilePiece
    layout: Layout
    section: Section
    is_last: bool
    deleted: np.ndarray | None
    fetched: Bytes | None = None

    def n_bytes(self) -> int:
        return min(sum(map(len, self.section.ranges)), MOST_HELD)


_FEW_FILES = 8
_NO_ROWS = Section(lambda fetched: iter(()))


@dataclass(frozen=True, eq=False)
class Reader:
    """`expected` holds the columns that every file must have, and the file that has them.

    `twins` are names of different columns that are spelt alike, so neither stands for the other.
    `types` are the whole input's, for the files that state none.
    """

    request: Request
    key_types: Mapping[str, KeyType]
    expected: tuple[Counter[str], str] | None
    twins: frozenset[str]
    types: Mapping[str, pa.DataType]

    def read(self, pieces: Sequence[FilePiece]) -> Iterator[RawChunk]:
        if self.request.joined:
            return joining_small(self._chunks(pieces), self.request.batch_rows)
        return map(chunk_of, self._chunks(pieces))

    def _chunks(self, pieces: Sequence[FilePiece]) -> Iterator[Rows]:
        is_local = all(piece.file.files.is_local for piece in pieces)
        return self._local(pieces) if is_local else self._remote(pieces)

    def _local(self, pieces: Sequence[FilePiece]) -> Iterator[Rows]:
        """The time for many tiny files goes into opening them, so those alike take a short cut."""
        planner = _Planner(self)
        for piece in pieces:
            rows = planner.read_alike(piece) if len(pieces) > _FEW_FILES else None
            if rows is not None:
                yield rows
            else:
                for step in planner.steps(piece, Opened(piece.file)):
                    yield from _rows(step)
            piece.file.require_unchanged()

    def _remote(self, pieces: Sequence[FilePiece]) -> Iterator[Rows]:
        """Footers, then ranges of bytes, then stamps: each is on its way before it is needed."""
        files = ahead(Opened, [piece.file for piece in pieces])
        steps = chain.from_iterable(map(_Planner(self).steps, pieces, files))
        checks: list[Future[None]] = []
        with ThreadPoolExecutor(REQUESTS) as pool:
            for step in ahead(_fetch, steps, _Step.n_bytes):
                # A file is looked at again once its last bytes have come.
                check, is_at_hand = step.piece.file.require_unchanged, step.fetched is not None
                if step.is_last and is_at_hand:
                    checks.append(pool.submit(check))
                yield from _rows(step)
                if step.is_last and not is_at_hand:
                    checks.append(pool.submit(check))
            for done in checks:
                done.result()


class _Planner:
    """Turns a task's files into steps. What it works out for one serves the next ones like it."""

    layout: Layout | None = None
    wanted: Selection

    def __init__(self, reader: Reader) -> None:
        self.reader = reader

    def steps(self, piece: FilePiece, opened: Opened) -> list[_Step]:
        if not opened.contents.has_rows:
            opened.file.require_unchanged()
            return []
        reader = self.reader
        if self.layout is None or not self.layout.suits(opened, piece.rule):
            self.layout = Layout(opened, piece.rule, reader.request, reader.key_types, reader.twins)
            self.wanted = self._selection(self.layout)
            self._require_columns(opened, self.layout)
        wanted, view = replace(self.wanted, index=piece.index, count=piece.count), piece.file.view
        with reading(piece.file):
            sections = list(opened.contents.sections(wanted)) or [_NO_ROWS]
            deleted = None if view.deleted is None else view.deleted()
        return [_Step(piece, self.layout, s, s is sections[-1], deleted) for s in sections]

    def read_alike(self, piece: FilePiece) -> Rows | None:
        """A whole small file that needs nothing but what the last one needed."""
        file, layout = piece.file, self.layout
        if layout is None or not (piece.rule == layout.rule == EVERYTHING and piece.count == 1):
            return None
        model = layout.model.file
        is_alike = file.format == model.format and file.keys.keys() == model.keys.keys()
        if not (is_alike and file.view.is_plain and model.view.is_plain):
            return None
        try:
            batch = layout.model.contents.read_alike(file, self.wanted)
        except DAMAGE as error:
            raise explained(file, error) from None
        return None if batch is None else Rows(file, layout, batch, range(len(batch)), piece.share)

    def _selection(self, layout: Layout) -> Selection:
        stored, request = layout.stored, self.reader.request
        rule = tuple(
            tuple(replace(c, column=stored[c.column]) for c in each if c.column in stored)
            for each in layout.rule
        )
        return Selection(
            list(dict.fromkeys(stored.values())),
            {stored[name]: kind for name, kind in self.reader.types.items() if name in stored},
            [stored[name] for name in sorted(request.categories) if name in stored],
            rule,
            request.batch_rows,
        )

    def _require_columns(self, opened: Opened, layout: Layout) -> None:
        is_guess = not opened.contents.has_types  # Its header may not be what it was taken for.
        if is_guess and not layout.stored and set(self.reader.request.columns) - set(layout.keys):
            raise DataError(
                f"{opened.file.url} has none of the columns in use, only "
                f"{listing(opened.contents.columns)}. Correct its header, or move it away."
            )
        if self.reader.expected is not None:
            columns, model = self.reader.expected
            own = opened.column_counts()
            if differing := (columns - own) + (own - columns):
                raise DataError(
                    f"{opened.file.url} and {model} differ in their columns: only one has "
                    f"{listing(sorted(differing))}. Name the columns to use in features=[...]."
                )


def _rows(step: _Step) -> Iterator[Rows]:
    piece, file, deleted = step.piece, step.piece.file, step.deleted
    is_whole = piece.rule == EVERYTHING and deleted is None and file.view.predicate is None
    with reading(file):
        for batch in step.section.read(step.fetched):
            places = range(batch.first, batch.first + batch.rows.num_rows)
            stored = batch.rows if is_whole else without_views(batch.rows)
            rows = Rows(file, step.layout, stored, places, piece.share * batch.share)
            rows = rows if is_whole else rows.where(_kept(rows, batch, piece.rule, deleted))
            if len(rows.positions):
                yield rows


def _fetch(step: _Step) -> _Step:
    file, ranges = step.piece.file, step.section.ranges
    if file.files.is_local or not ranges:
        return step
    with reading(file):
        return step._replace(fetched=file.fetch(ranges, sum(map(len, ranges)) > MOST_HELD))


def _kept(rows: Rows, batch: Batch, rule: Filter, deleted: np.ndarray | None) -> np.ndarray:
    """Which rows pass the user's filter and the table's own, and are not deleted."""
    kept, view = np.ones(batch.rows.num_rows, bool), rows.file.view
    if rule != EVERYTHING:
        try:
            kept &= passing(rule, rows.column)
        except DataError as error:
            raise DataError(f"{rows.file.url}: {error}") from None
    if deleted is not None:
        first, last = np.searchsorted(deleted, [batch.first, batch.first + len(kept)])
        kept[deleted[first:last] - batch.first] = False
    if view.predicate is not None:
        from pyarrow.dataset import dataset

        columns = {"": pa.nulls(len(kept))}
        for field in view.tested or ():
            column = rows.column(field.name)
            is_void = column.null_count == len(column)
            columns[field.name] = pa.nulls(len(kept), field.type) if is_void else column
        met = dataset(pa.table(columns)).to_table({"met": view.predicate}, use_threads=False)
        kept &= met["met"].fill_null(False).to_numpy()
    return kept
