"""First-pass summaries by fold or group, held within the limit on memory."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from glr_dask.execution.summing import add
from glr_dask.matrix.block import DesignBlock
from glr_dask.summaries.moments import require_cells
from glr_dask.summaries.questions import Key, Question


class Sized(Protocol):
    @property
    def n_cells(self) -> int:
        """How many numbers its square matrix has."""


Summary = TypeVar("Summary", bound=Sized)


@dataclass(frozen=True, eq=False)
class ByKey(Generic[Summary]):
    """A fit that is not split has the one key None."""

    summaries: dict[Key, Summary]

    def __add__(self, other: ByKey[Summary]) -> ByKey[Summary]:
        both = add(self.summaries, other.summaries)
        require_cells(len(both), sum(summary.n_cells for summary in both.values()))
        return ByKey(both)


@dataclass(frozen=True, eq=False)
class SummariseByKey(Question[ByKey[Summary]]):
    question: Question[Summary]

    @property
    def name(self) -> str:
        return self.question.name

    def answer(self, block: DesignBlock) -> ByKey[Summary]:
        summaries: dict[Key, Summary] = {}
        if block.key is not None:  # The least that they can take, so that a refusal is quick.
            count = len(block.key.levels)
            require_cells(count, count * (2 + sum(map(len, block.numbers))) ** 2)
        n_cells = 0
        for key, rows in block.by_key():
            summaries[key] = self.question.answer(rows)
            n_cells += summaries[key].n_cells
            require_cells(len(summaries), n_cells)
        return ByKey(summaries)
