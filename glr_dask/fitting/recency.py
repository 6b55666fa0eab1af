"""`half_life`: finding the newest row, and ageing sums that were taken when it was another."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import scipy.sparse as sp

from glr_dask.design.decay import MAX_HALVINGS, Decay
from glr_dask.fitting.dataset import Dataset
from glr_dask.matrix.block import DesignBlock
from glr_dask.matrix.gram import Gram
from glr_dask.summaries.by_key import ByKey, SummariseByKey
from glr_dask.summaries.effect_moments import EffectMoments, SumEffectMoments
from glr_dask.summaries.group_moments import GroupMoments, SumGroupMoments
from glr_dask.summaries.moments import Moments, SumMoments
from glr_dask.summaries.questions import Question

Table = TypeVar("Table", np.ndarray, sp.csr_array)


def weigh_by_age(dataset: Dataset) -> None:
    """Weight the rows from now on by their age, if there is a half-life."""
    decay = dataset.encoder.decay
    if decay is None:
        return
    dataset.summary(_CountRows(), recipe=None)
    assert dataset.tally is not None
    dataset.notes.append("A half-life needs the time of the newest row: one more pass.")
    dataset.reencode(replace(dataset.encoder, decay=replace(decay, newest=dataset.tally.newest)))


class _CountRows(Question[int]):
    """The newest time comes with the tally of any pass."""

    name = "newest"

    def answer(self, block: DesignBlock) -> int:
        return block.n_rows


def can_age(question: Question[Any]) -> bool:
    """Whether `aged` takes its answer."""
    if isinstance(question, SummariseByKey):
        return can_age(question.question)
    if isinstance(question, SumEffectMoments):
        return not question.frequency  # Whether a row is a singleton then depends on its weight.
    return isinstance(question, SumMoments | SumGroupMoments)


def ageing(decay: Decay, newest_then: float) -> float | None:
    """The factor for sums whose weights were relative to another time.

    None if that was so much later that their rows had reached the least weight.
    """
    assert decay.newest is not None
    if (newest_then - decay.newest) / decay.half_life > MAX_HALVINGS / 2:
        return None
    return float(decay.factors(np.array(newest_then)))


def aged(summary: Any, factor: float) -> Any:
    """The summary of the same rows, with every weight times a factor."""
    match summary:
        case None:
            return None
        case ByKey():
            return ByKey({key: aged(each, factor) for key, each in summary.summaries.items()})
        case GroupMoments():
            return replace(summary, triangles=summary.triangles * factor)
        case EffectMoments(sums=own):
            sums, tables = _times(own.sums, factor), _times(own.tables, factor)
            by_level = replace(own, sums=sums, tables=tables)
            return replace(summary, moments=aged(summary.moments, factor), sums=by_level)
        case Moments(gram=gram):
            cross, pairs = _times(gram.cross, factor), _times(gram.pairs, factor)
            log_weight = summary.log_weight + summary.n_rows * float(np.log(factor))
            return replace(
                summary, gram=Gram(gram.square * factor, cross, pairs), log_weight=log_weight
            )
    raise TypeError(f"{type(summary).__name__} cannot be aged")


def _times(tables: tuple[Table, ...], factor: float) -> tuple[Table, ...]:
    return tuple(table * factor for table in tables)
