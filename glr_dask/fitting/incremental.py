"""A dataset whose first pass is answered from a store, but for the new and changed files."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

from glr_dask.design.encoding import Encoder, Tally
from glr_dask.execution.passes import check_cluster, reduce_each
from glr_dask.execution.progress import Progress
from glr_dask.execution.summing import total
from glr_dask.fitting.dataset import Counted, Dataset, Sum, require_rows, summarise_chunks
from glr_dask.fitting.warm_start import WarmStart
from glr_dask.models.model import Report
from glr_dask.sources.columns import loose
from glr_dask.sources.files.parquet import ParquetSource
from glr_dask.sources.files.parquet_file import FilePiece
from glr_dask.storage.codec import encode
from glr_dask.storage.store import Store, digest
from glr_dask.summaries.questions import Question, Questions


class StoredDataset(Dataset):
    source: ParquetSource
    takes_samples = False  # A store holds no rows.

    def __init__(
        self,
        source: ParquetSource,
        encoder: Encoder,
        progress: bool | str,
        persist: bool,
        store: Store,
    ) -> None:
        super().__init__(source, encoder, progress, persist)
        self.store = store
        self.files_read: set[str] = set()

    def _recipe(self, recipe: Any) -> str:
        """All that shapes a file's summary, apart from the file and the filter on its rows."""
        encoder, request = self.encoder, self.design.request()
        design = replace(self.design, terms=(), features=(), intercept=True, formula=None)
        used = set(map(loose, request.columns))
        keys = {
            name: repr(kind) for name, kind in self.source.key_types.items() if loose(name) in used
        }
        expected = self.source.reader(request).expected
        reading = [
            encoder.family,
            encoder.folds,
            encoder.class_weight,
            expected and sorted(expected[0]),
        ]
        return digest([encode(design), keys, reading, recipe])

    def summary(self, question: Question[Sum], recipe: object) -> Sum:
        name = question.name
        pieces, shared = self.source.pieces, self._recipe([name, recipe])
        entries = {p: self.store.entry(p.file, [shared, p.rule, p.file.keys]) for p in pieces}

        def compute(some: list[FilePiece]) -> dict[FilePiece, Any]:
            """Store each file's summary as it arrives, so that a killed job loses little."""
            latest: dict[FilePiece, Any] = {}

            def keep(i: int, found: Counted[Sum] | None) -> None:
                result = found and [found.tally, found.summary]
                self.store.write(entries[some[i]], file=some[i].file.url, summary=result)
                self.files_read.add(some[i].file.url)
                latest.clear()
                latest[some[i]] = result

            plans = self.source.plan_by_file(self.design.request(), some)
            for plan in plans[:1]:
                check_cluster(plan)
            job = partial(summarise_chunks, self.encoder, question.answer)
            with Progress(f"{len(some):,} new or changed files", self.progress) as progress:
                reduce_each(plans, job, name, progress, keep)
            return latest

        def load(piece: FilePiece, entry: dict[str, Any] | None) -> Any:
            return compute([piece])[piece] if entry is None else entry["summary"]

        compute([piece for piece in pieces if entries[piece] not in self.store.names])
        stored = self.store.read_each(list(entries.values()))
        tally, summary = total(map(load, pieces, stored)) or [Tally(), None]
        self.n_passes += len(self.files_read) == len(pieces)
        self.note_rows(tally)
        require_rows(tally)
        self.store.tidy(self.source.listed, self.source.folders(), entries.values())
        return summary

    def answer(self, questions: Questions) -> list[Any]:
        self.files_read = {piece.file.url for piece in self.source.pieces}
        return super().answer(questions)

    def report(self, report: Report) -> Report:
        read, count = len(self.files_read), len(self.source.pieces)
        return replace(super().report(report), files_read=read, files_reused=count - read)

    def _start_entry(self) -> str:
        """Any start gives the same fit, so the name leaves out what may drift, such as weights."""
        model = [encode(self.design.roles), self.design.features, self.encoder.family]
        return f"start-{digest([self.source.folders(), model])}.glr"

    def last_coefficients(self) -> WarmStart | None:
        last = self.store.read(self._start_entry())
        return WarmStart(last["terms"], last["coefficients"], last.get("keys")) if last else None

    def keep_coefficients(self, start: WarmStart) -> None:
        content = {"terms": start.terms, "coefficients": start.coefficients, "keys": start.keys}
        self.store.write(self._start_entry(), **content)
