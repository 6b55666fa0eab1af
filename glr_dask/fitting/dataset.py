"""The rows of one fit, read pass after pass, with a record of the reading."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

from glr_dask.design.design import Design
from glr_dask.design.encoding import Encoded, Encoder, Tally
from glr_dask.errors import ChangingRowsError, DataError, listing
from glr_dask.execution.cluster import require_connected
from glr_dask.execution.passes import check_cluster, persisted, reduce
from glr_dask.execution.plan import Plan
from glr_dask.execution.progress import Progress
from glr_dask.execution.summing import total
from glr_dask.matrix.block import DesignBlock
from glr_dask.models.model import Report
from glr_dask.sources.files.parquet import ParquetSource
from glr_dask.sources.source import RawChunk, Source

_FEW_ROWS = 500
_HEAD_BYTES = 512 << 20  # Less Parquet than this has no head that is both small and telling.
_HEAD_PARTS = 32

Summarise = Callable[[DesignBlock], Any]


def summarise_chunks(
    encoder: Encoder, summarise: Summarise, hopeful: bool, chunks: Iterable[RawChunk | Encoded]
) -> Any:
    """The tally and the summary of some chunks.

    Looking for NaN costs a sweep over the values. A first pass can be `hopeful` and skip it, since
    its sums of squares show any; so can the later passes, if the first found none.
    """

    def one(chunk: RawChunk | Encoded) -> list[Any]:
        nonlocal hopeful
        try:
            encoded = chunk if isinstance(chunk, Encoded) else encoder(chunk, hopeful)
            return [encoded.tally, summarise(encoded.block) if encoded.n_rows else None]
        except DataError:  # Any fault may lie in a row that a NaN would have dropped.
            if not hopeful:
                raise
        hopeful = False
        return one(chunk)

    return total(map(one, _joining_small(encoder, chunks)))


def _joining_small(
    encoder: Encoder, chunks: Iterable[RawChunk | Encoded]
) -> Iterator[RawChunk | Encoded]:
    """A summary has a fixed cost, so the rows of tiny files are summarised together."""
    small: list[Encoded] = []
    for chunk in chunks:
        if chunk.n_rows >= _FEW_ROWS:
            yield chunk
            continue
        small.append(chunk if isinstance(chunk, Encoded) else encoder(chunk))
        if len(small) == 32:
            yield Encoded.joined(small)
            small = []
    if small:
        yield Encoded.joined(small)


def require_rows(tally: Tally) -> None:
    if not tally.n_rows:
        advice = "Check the path and the filter, and that not all weights are zero."
        if tally.n_dropped:
            culprits = sorted(tally.missing_by_column, key=lambda c: -tally.missing_by_column[c])
            advice = f"All were dropped for missing values in {listing(culprits)}: fill them in."
        raise DataError(f"There are no rows to fit (0 samples). {advice}")


class Dataset(ExitStack):
    """Leaving its context frees whatever was kept in memory."""

    takes_samples = True
    share = 1.0  # Roughly its part of all the source's rows.

    def __init__(
        self, source: Source, encoder: Encoder, progress: bool | str, persist: bool
    ) -> None:
        super().__init__()
        self.source, self.encoder, self.progress, self.persist = source, encoder, progress, persist
        self.tally: Tally | None = None
        self.n_passes = 0
        self.notes: list[str] = []
        self._plan: Plan | None = None
        self._client: Any = None
        self._started = time.monotonic()

    @property
    def design(self) -> Design:
        return self.encoder.design

    def expect_passes(self) -> None:
        """Prepare for many passes: watch a volatile source, and convert data in memory once."""
        self.persist = self.persist or self.source.in_memory
        if self.source.volatile and not self.persist:
            self.encoder = replace(self.encoder, checksum=True)

    def reencode(self, encoder: Encoder) -> None:
        """Read the rows in another way from now on."""
        self.close()
        self.encoder, self.tally = encoder, None

    def head(self) -> Dataset | None:
        """A tenth or less of a large Parquet source, in parts that are spread evenly through it."""
        source = self.source
        if not (self.takes_samples and isinstance(source, ParquetSource)):
            return None
        if sum(piece.file.size for piece in source.pieces) < _HEAD_BYTES:
            return None
        plan = source.plan(self.design.request())
        count = min(max(len(plan.parts) // 10, 2), _HEAD_PARTS)
        stride = len(plan.parts) // count
        if stride < 6:
            return None
        parts = plan.parts[stride // 2 :: stride][:count]
        share = sum(part.size for part in parts) / sum(part.size for part in plan.parts)
        return _Head(self, replace(plan, parts=parts), share)

    def plan(self) -> Plan:
        if self._client is not None:  # Or Dask would go on quietly, on this machine's threads.
            require_connected(self._client)
        if self._plan is None:
            plan = self.source.plan(self.design.request())
            self._client = check_cluster(plan)
            if self.persist:
                with Progress("loading", not plan.in_memory and self.progress) as progress:
                    plan = self.enter_context(persisted(plan, self.encoder, progress))
            self._plan = plan
            self.callback(setattr, self, "_plan", None)
        return self._plan

    def reduce(
        self, name: str, summarise: Summarise, finish: Callable[[Any], Any] | None = None
    ) -> Any:
        """One pass. `finish` gets the sum before it leaves the workers."""
        read = partial(self._read, name, summarise, finish)
        tally, summary = read() if self.n_passes else self.source.aligned(read)
        self.n_passes += 1
        self.note_rows(tally)
        return summary

    def _read(self, name: str, summarise: Summarise, finish: Any) -> list[Any]:
        if not self.n_passes:
            self.close()
        plan = self.plan()
        with Progress(self._label(name), self.progress, self._started) as progress:
            hopeful = self.tally is None or not self.tally.n_dropped
            job = partial(summarise_chunks, self.encoder, summarise, hopeful)
            result = reduce(plan, job, name, progress, finish and partial(_finish, finish))
        return result or [Tally(), None]

    def _label(self, name: str) -> str:
        return f"pass {self.n_passes + 1} ({name})"

    def note_rows(self, tally: Tally) -> None:
        if self.tally is not None and tally != self.tally:
            raise ChangingRowsError
        self.tally = tally

    def summary(self, name: str, summarise: Summarise, recipe: Any, finish: Any = None) -> Any:
        """The first pass, whose result depends on nothing but the rows and the `recipe`."""
        summary = self.reduce(name, summarise, finish)
        require_rows(self.tally or Tally())
        return summary

    def last_coefficients(self) -> dict[str, Any] | None:
        """What the last fit of these files gave `keep_coefficients`, if there is a store."""
        return None

    def keep_coefficients(self, start: dict[str, Any]) -> None:
        pass

    def report(self, report: Report) -> Report:
        source, report = self.source, with_tally(report, self.tally or Tally())
        if isinstance(source, ParquetSource):
            filters = [list(map(str, conditions)) for conditions in source.rule if conditions]
            paths = list(source.roots)
            report = replace(report, files_read=len(source.pieces), paths=paths, filters=filters)
        return replace(report, n_passes=self.n_passes, notes=self.notes)


class _Head(Dataset):
    def __init__(self, whole: Dataset, plan: Plan, share: float) -> None:
        super().__init__(whole.source, whole.encoder, whole.progress, persist=False)
        self._client, self._plan, self.share = check_cluster(plan), plan, share

    def _label(self, name: str) -> str:
        return f"sample ({name})"


def with_tally(report: Report, tally: Tally) -> Report:
    missing = dict(tally.missing_by_column)
    return replace(
        report, n_rows=tally.n_rows, n_dropped=tally.n_dropped, missing_by_column=missing
    )


def _finish(finish: Callable[[Any], Any], result: list[Any] | None) -> list[Any] | None:
    if result is None or result[1] is None:
        return result
    return [result[0], finish(result[1])]
