"""A dataset whose first pass is answered from a store, but for the new and changed files."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Generic

from glr_dask.design.encoding import Encoder, Tally
from glr_dask.execution.passes import check_cluster, reduce, reduce_each
from glr_dask.execution.plan import Plan
from glr_dask.execution.progress import Progress
from glr_dask.execution.summing import add, total
from glr_dask.fitting.dataset import Counted, Dataset, Sum, require_rows, summarise_chunks
from glr_dask.fitting.recency import aged, ageing, can_age
from glr_dask.fitting.warm_start import WarmStart
from glr_dask.models.model import Report
from glr_dask.sources.files.reading import FilePiece
from glr_dask.sources.files.source import FileSource
from glr_dask.storage.recipes import Recipe
from glr_dask.storage.store import Entry, Store
from glr_dask.summaries.questions import Question, Questions


class StoredDataset(Dataset):
    source: FileSource
    takes_samples = False  # A store holds no rows.

    def __init__(
        self,
        source: FileSource,
        encoder: Encoder,
        progress: bool | str,
        persist: bool,
        store: Store,
    ) -> None:
        super().__init__(source, encoder, progress, persist)
        self.store = store
        self.files_read: set[FilePiece] = set()
        self._entries_used: set[str] = set()

    def summary(self, question: Question[Sum], recipe: object) -> Sum:
        source, encoder = self.source, self.encoder
        if encoder.decay is not None and encoder.decay.newest is not None:
            if not can_age(question):
                self.notes.append(f"Under a half-life, the {question.name} pass reads every file.")
                return super().summary(question, recipe)
            encoder = replace(encoder, decay=replace(encoder.decay, newest=None))
        files = _FileByFile(self, question, Recipe.of(question.name, recipe, encoder, source))
        found = files.total() or Counted(Tally(), None)
        if self._entries_used and (again := files.read - self.files_read):
            self.notes.append(
                f"{len(again):,} unchanged files were read again, because what the fit learns "
                "from all the rows has changed."
            )
        self.files_read |= files.read
        self.n_passes += len(files.read) == len(source.pieces)
        self.note_rows(found.tally)
        require_rows(found.tally)
        self._entries_used.update(files.names.values())
        self.store.tidy(source.listed, source.folders(), self._entries_used)
        assert found.summary is not None
        return found.summary

    def answer(self, questions: Questions) -> list[Any]:
        self.files_read = set(self.source.pieces)
        return super().answer(questions)

    def report(self, report: Report) -> Report:
        read, count = len(self.files_read), len(self.source.pieces)
        return replace(super().report(report), files_read=read, files_reused=count - read)

    def last_coefficients(self) -> WarmStart | None:
        last = self.store.read_start(self.encoder, self.source.folders())
        return WarmStart(last["terms"], last["coefficients"], last.get("keys")) if last else None

    def keep_coefficients(self, start: WarmStart) -> None:
        content = {"terms": start.terms, "coefficients": start.coefficients, "keys": start.keys}
        self.store.write_start(self.encoder, self.source.folders(), **content)


class _FileByFile(Generic[Sum]):
    """One question's answer for each file. `names` are their entries, and `read` the files read."""

    def __init__(self, dataset: StoredDataset, question: Question[Sum], recipe: Recipe) -> None:
        self.dataset, self.question, self.recipe = dataset, question, recipe
        self.job = partial(summarise_chunks, dataset.encoder, question.answer)
        self.names = dataset.store.find(dataset.source.pieces, recipe)
        self.read: set[FilePiece] = set()
        self.decay = dataset.encoder.decay

    def total(self) -> Counted[Sum] | None:
        store, pieces = self.dataset.store, self.dataset.source.pieces
        unstamped = [p for p in pieces if p not in self.names and not store.can_keep(p.file)]
        stamped = [piece for piece in pieces if piece in self.names or store.can_keep(piece.file)]
        self._read_and_keep([piece for piece in stamped if piece not in self.names])
        entries = store.read_each([self.names[piece] for piece in stamped])
        return add(total(map(self._answer, stamped, entries)), self._read_together(unstamped))

    def _answer(self, piece: FilePiece, entry: Entry | None) -> Counted[Sum] | None:
        if entry is None:  # It is damaged, or another job has removed it.
            return self._read_and_keep([piece])
        found = entry["summary"] and Counted(*entry["summary"])
        if found is None or self.decay is None or self.decay.newest is None:
            return found
        factor = ageing(self.decay, entry["newest"])
        if factor is None:
            return self._read_and_keep([piece])
        return Counted(found.tally, aged(found.summary, factor))

    def _plans(self, pieces: Sequence[FilePiece]) -> list[Plan]:
        self.read.update(pieces)
        plans = self.dataset.source.plan_by_file(self.dataset.design.request(), pieces)
        check_cluster(plans[0])
        return plans

    def _read_and_keep(self, pieces: Sequence[FilePiece]) -> Counted[Sum] | None:
        """Store each answer as it arrives, so that a killed job loses little. Gives the last."""
        store, last = self.dataset.store, None

        def keep(i: int, found: Counted[Sum] | None) -> None:
            nonlocal last
            last, name = found, store.name_for(pieces[i], self.recipe)
            summary = found and [found.tally, found.summary]
            newest = self.decay and self.decay.newest
            store.write(name, file=pieces[i].file.url, summary=summary, newest=newest)
            self.names[pieces[i]] = name

        if pieces:
            title = f"{len(pieces):,} new or changed files"
            with Progress(title, self.dataset.progress) as progress:
                reduce_each(self._plans(pieces), self.job, self.question.name, progress, keep)
        return last

    def _read_together(self, pieces: Sequence[FilePiece]) -> Counted[Sum] | None:
        if not pieces:
            return None
        note = f"{len(pieces):,} files have no stamp that would show a rewrite, so they were read."
        self.dataset.notes += [note] * (note not in self.dataset.notes)
        plans = self._plans(pieces)
        plan = replace(plans[0], parts=[part for each in plans for part in each.parts])
        with Progress(f"{len(pieces):,} files", self.dataset.progress) as progress:
            return reduce(plan, self.job, self.question.name, progress)
