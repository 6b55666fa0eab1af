"""The rows of one fit, read pass after pass, with a record of the reading."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, TypeVar

from glr_dask.design.design import Design
from glr_dask.design.encoding import Encoder, Tally
from glr_dask.errors import ChangingRowsError, DataError, listing
from glr_dask.execution import shelves
from glr_dask.execution.keeping import KeptRows
from glr_dask.execution.passes import check_cluster, reduce
from glr_dask.execution.plan import Plan
from glr_dask.execution.progress import Progress, Steps
from glr_dask.execution.summing import add, total
from glr_dask.fitting.warm_start import WarmStart
from glr_dask.matrix.block import DesignBlock
from glr_dask.models.model import Report
from glr_dask.sources.files.source import FileSource
from glr_dask.sources.source import RawChunk, Source
from glr_dask.summaries.questions import Question, Questions, Stage, answer_questions

Sum = TypeVar("Sum")
Recoding = Callable[[DesignBlock], DesignBlock]


@dataclass(frozen=True, eq=False)
class Counted(Generic[Sum]):
    """A summary, with the count of the rows behind it. It is None if none was usable."""

    tally: Tally
    summary: Sum | None

    def __add__(self, other: Counted[Sum]) -> Counted[Sum]:
        return Counted(self.tally + other.tally, add(self.summary, other.summary))


@dataclass(frozen=True, eq=False)
class CountedBlock:
    """What is kept of a chunk between passes."""

    tally: Tally
    block: DesignBlock

    @property
    def n_rows(self) -> int:
        return self.block.n_rows

    @property
    def nbytes(self) -> int:
        return self.block.nbytes


def _encode(encoder: Encoder, chunks: Iterable[RawChunk]) -> Iterator[CountedBlock]:
    return (CountedBlock(encoded.tally, encoded.block) for encoded in map(encoder, chunks))


def _recode(function: Recoding, item: CountedBlock) -> CountedBlock:
    return CountedBlock(item.tally, function(item.block)) if item.n_rows else item


def _is_dear(item: CountedBlock) -> bool:
    """Whether encoding it again would mean looking up many levels, or sorting it by group."""
    block = item.block
    n_levels = sum(len(column.levels) for column in block.categories)
    has_groups = block.key is not None and len(block.key.levels) > 20  # Rather than folds.
    return has_groups or bool(block.effects or block.clusters) or 20 * n_levels > block.n_rows


def _summarise(
    summarise: Callable[[DesignBlock], Sum], items: Iterable[CountedBlock]
) -> Counted[Sum] | None:
    return total(Counted(i.tally, summarise(i.block) if i.n_rows else None) for i in items)


def summarise_chunks(
    encoder: Encoder,
    summarise: Callable[[DesignBlock], Sum],
    chunks: Iterable[RawChunk],
    recodings: Sequence[Recoding] = (),
) -> Counted[Sum] | None:
    items = _encode(encoder, chunks)
    for function in recodings:
        items = map(partial(_recode, function), items)
    return _summarise(summarise, items)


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

    def __init__(
        self, source: Source, encoder: Encoder, progress: bool | str, persist: bool
    ) -> None:
        super().__init__()
        self.source, self.encoder, self.progress, self.persist = source, encoder, progress, persist
        self.tally: Tally | None = None
        self.n_passes = 0
        self.notes: list[str] = []
        self._plan: Plan[RawChunk] | None = None
        self._is_read_often = persist
        self._kept: KeptRows[CountedBlock] | None = None
        self._recodings: list[Recoding] = []
        self._steps: Steps | None = None
        self._client: Any = None
        self._started = time.monotonic()

    @property
    def design(self) -> Design:
        return self.encoder.design

    def expect_passes(self) -> None:
        """Prepare for many passes: keep the encoded rows, and watch those that are read again."""
        if not self._is_read_often:
            self.close()
        self._is_read_often = True
        self.persist = self.persist or self.source.in_memory  # Those are mostly views of the input.
        if self.source.volatile and not self.persist and not self.encoder.checksum:
            self.reencode(replace(self.encoder, checksum=True))

    def reencode(self, encoder: Encoder) -> None:
        """Read the rows in another way from now on."""
        self.close()
        self.encoder, self.tally, self._recodings = encoder, None, []

    def recode(self, function: Recoding) -> None:
        """From now on every block is `function(block)`, which a kept one goes through only once."""
        self._recodings.append(function)
        if self._kept is not None:
            self._kept.recode(partial(_recode, function))

    def undo_recoding(self) -> None:
        if self._recodings:
            self.reencode(self.encoder)

    def limit_summaries(self, count: int) -> None:
        """Let each further pass over kept rows make few summaries, because they are large."""
        if self._kept is not None:
            self._kept.join(count)

    def plan(self) -> Plan[RawChunk]:
        if self._client is not None:  # Or Dask would go on quietly, on this machine's threads.
            from glr_dask.execution.cluster import require_connected

            require_connected(self._client)
        if self._plan is None:
            plan = self.source.plan(replace(self.design.request(), joined=True))
            self._client, self._plan = check_cluster(plan), plan
            self.callback(self._forget_plan)
            if self._is_read_often:
                self._keep(self._plan)
        return self._plan

    def _keep(self, plan: Plan[RawChunk]) -> None:
        """Local Parquet decodes as fast as spilled rows are read, unless it has many levels."""
        source, design = self.source, self.design
        files = [piece.file for piece in source.pieces] if isinstance(source, FileSource) else []
        is_quick = bool(files) and all(f.files.is_local and f.format == "Parquet" for f in files)
        is_plain = is_quick and design.request().categories <= {design.roles.label}
        if is_plain and not self.persist and sum(f.size for f in files) > 3 * shelves.BUDGET_BYTES:
            return
        spill = _is_dear if is_quick else True
        encode = partial(_encode, self.encoder)
        self._kept = self.enter_context(KeptRows(plan, encode, spill=spill, persist=self.persist))
        for function in self._recodings:
            self._kept.recode(partial(_recode, function))

    def _forget_plan(self) -> None:
        self._plan = self._kept = None

    def ask(self, question: Question[Sum]) -> Sum | None:
        """One pass. The answer is None if there are no rows."""
        (answer,) = self.answer([question])
        return answer

    def answer(self, questions: Questions) -> list[Any]:
        """One pass that answers several questions."""
        read = partial(self._read, questions)
        found = read() if self.n_passes else self.source.aligned(read)
        self.n_passes += 1
        self.note_rows(found.tally)
        reasons = dict.fromkeys(question.reason for question in questions)
        self.notes += [reason for reason in reasons if reason and reason not in self.notes]
        return found.summary or [None] * len(questions)

    def _read(self, questions: Questions) -> Counted[list[Any]]:
        if not self.n_passes:
            self.close()
        plan, name = self.plan(), questions[0].name
        summarise = partial(answer_questions, questions)
        condenses = any(type(each).condensed is not Question.condensed for each in questions)
        finish = partial(_condensed, questions) if condenses else None
        job_progress = self._show_stage(questions[-1])
        with Progress(self._label(name), self.progress, self._started, job_progress) as progress:
            if self._kept is None:
                job = partial(summarise_chunks, self.encoder, summarise, recodings=self._recodings)
                found = reduce(plan, job, name, progress, finish)
            else:
                found = reduce(
                    self._kept.plan, partial(_summarise, summarise), name, progress, finish
                )
        return found or Counted(Tally(), None)

    def _show_stage(self, stage: Question[Any]) -> Steps | None:
        if not isinstance(stage, Stage):
            return None
        if self._steps is None or self._steps.share * stage.count > stage.done + 0.5:  # A new job.
            steps = Steps(stage.unit, stage.count, self.progress, self._started)
            self._steps = self.enter_context(steps)
        self._steps.reach(stage.done)
        return self._steps

    def _label(self, name: str) -> str:
        return f"pass {self.n_passes + 1} ({name})"

    def note_rows(self, tally: Tally) -> None:
        if self.tally is not None and tally != self.tally:
            raise ChangingRowsError
        self.tally = tally

    def summary(self, question: Question[Sum], recipe: object) -> Sum:
        """A first pass, which depends on nothing but the rows, the question's name and `recipe`.

        So a store can answer it.
        """
        summary = self.ask(question)
        require_rows(self.tally or Tally())
        assert summary is not None
        return summary

    def last_coefficients(self) -> WarmStart | None:
        """What the last fit of these files gave `keep_coefficients`, if there is a store."""
        return None

    def keep_coefficients(self, start: WarmStart) -> None:
        pass

    def report(self, report: Report) -> Report:
        report = with_tally(report, self.tally or Tally())
        if files := self.source.provenance():
            report = replace(
                report, files_read=files.n_files, paths=files.paths, filters=files.filters
            )
        return replace(report, n_passes=self.n_passes, notes=self.notes)


def with_tally(report: Report, tally: Tally) -> Report:
    missing = dict(tally.missing_by_column)
    return replace(
        report,
        n_rows=tally.n_rows - report.n_removed,
        n_dropped=tally.n_dropped,
        missing_by_column=missing,
    )


def _condensed(questions: Questions, found: Counted[list[Any]] | None) -> Counted[list[Any]] | None:
    if found is None or found.summary is None:
        return found
    pairs = zip(questions, found.summary, strict=True)
    return Counted(found.tally, [None if a is None else q.condensed(a) for q, a in pairs])
