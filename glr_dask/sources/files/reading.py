"""A task's reading of its files: ahead of need, filtered, under the names that were asked for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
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
        files = [piece.file for piece in pieces]
        if all(file.files.is_local for file in files):
            for step in self._steps(pieces, map(Opened, files)):
                yield from self._rows(step)
                if step.is_last:
                    step.piece.file.require_unchanged()
            return
        # Footers, then ranges of bytes, then stamps: each is on its way before it is needed.
        checks: list[Future[None]] = []
        with ThreadPoolExecutor(REQUESTS) as pool:
            for step in ahead(_fetch, self._steps(pieces, ahead(Opened, files)), _Step.n_bytes):
                # A file is looked at again once its last bytes have come.
                check, is_at_hand = step.piece.file.require_unchanged, step.fetched is not None
                if step.is_last and is_at_hand:
                    checks.append(pool.submit(check))
                yield from self._rows(step)
                if step.is_last and not is_at_hand:
                    checks.append(pool.submit(check))
            for done in checks:
                done.result()

    def _steps(self, pieces: Sequence[FilePiece], files: Iterable[Opened]) -> Iterator[_Step]:
        layout: Layout | None = None
        for piece, opened in zip(pieces, files, strict=True):
            if layout is None or not layout.suits(opened, piece.rule):
                layout = Layout(opened, piece.rule, self.request, self.key_types, self.twins)
                wanted, is_checked = self._selection(layout), False
            sections, deleted = [], None
            if opened.contents.has_rows:
                is_checked = is_checked or self._require_columns(opened, layout)
                part = wanted
                if piece.count > 1:
                    part = replace(wanted, index=piece.index, count=piece.count)
                try:
                    sections = list(opened.contents.sections(part))
                    deleted = None if piece.file.view.deleted is None else piece.file.view.deleted()
                except DAMAGE as error:
                    raise explained(piece.file, error) from None
            for i, section in enumerate(sections or [_NO_ROWS], 1):
                yield _Step(piece, layout, section, i >= len(sections), deleted)

    def _selection(self, layout: Layout) -> Selection:
        stored = layout.stored
        rule = tuple(
            tuple(replace(c, column=stored[c.column]) for c in each if c.column in stored)
            for each in layout.rule
        )
        return Selection(
            list(dict.fromkeys(stored.values())),
            {stored[name]: kind for name, kind in self.types.items() if name in stored},
            [stored[name] for name in sorted(self.request.categories) if name in stored],
            rule,
            self.request.batch_rows,
        )

    def _require_columns(self, opened: Opened, layout: Layout) -> bool:
        is_guess = not opened.contents.has_types  # Its header may not be what it was taken for.
        if is_guess and not layout.stored and set(self.request.columns) - layout.keys.keys():
            raise DataError(
                f"{opened.file.url} has none of the columns in use, only "
                f"{listing(opened.contents.columns)}. Correct its header, or move it away."
            )
        if self.expected is not None:
            columns, model = self.expected
            own = opened.column_counts()
            if differing := (columns - own) + (own - columns):
                raise DataError(
                    f"{opened.file.url} and {model} differ in their columns: only one has "
                    f"{listing(sorted(differing))}. Name the columns to use in features=[...]."
                )
        return True

    def _rows(self, step: _Step) -> Iterator[Rows]:
        piece, file = step.piece, step.piece.file
        deleted = step.deleted
        is_whole = piece.rule == EVERYTHING and deleted is None and file.view.predicate is None
        try:
            for batch in step.section.read(step.fetched):
                places = range(batch.first, batch.first + batch.rows.num_rows)
                stored = batch.rows if is_whole else without_views(batch.rows)
                rows = Rows(file, step.layout, stored, places, piece.share * batch.share)
                rows = rows if is_whole else rows.where(_kept(rows, batch, piece.rule, deleted))
                if len(rows.positions):
                    yield rows
        except DAMAGE as error:
            raise explained(file, error) from None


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
