"""Imputing and pooling within the one pass of plain least squares.

What a file adds to the sums does not depend on the other files, so a store reads only new ones.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from glr_dask.design.design import OTHER, Design
from glr_dask.errors import TooWideError
from glr_dask.execution.summing import add
from glr_dask.fitting.dataset import Dataset
from glr_dask.fitting.learning import with_fills, with_pools
from glr_dask.fitting.options import Options
from glr_dask.matrix.block import DesignBlock
from glr_dask.matrix.layout import WorkingShape
from glr_dask.matrix.levels import Coded
from glr_dask.stored import stored
from glr_dask.summaries.level_counts import LevelCounts
from glr_dask.summaries.moments import MAX_WIDTH, Moments
from glr_dask.summaries.open_moments import MAX_OPEN_WIDTH, OpenMoments, with_merged_levels
from glr_dask.summaries.questions import Question


@stored("open_sums")
@dataclass(frozen=True, eq=False)
class _OpenSums:
    moments: OpenMoments
    counts: list[LevelCounts]

    def __add__(self, other: _OpenSums) -> _OpenSums:
        return _OpenSums(self.moments + other.moments, add(self.counts, other.counts))


@dataclass(frozen=True)
class _SumOpenly(Question[_OpenSums]):
    shape: WorkingShape
    counts_levels: bool
    frequencies: bool
    name = "open moments"

    def answer(self, block: DesignBlock) -> _OpenSums:
        columns = block.categories if self.counts_levels else ()
        weight = block.weight if self.frequencies else None
        counts = [LevelCounts.of(column, weight) for column in columns]
        return _OpenSums(OpenMoments.of(block, self.shape), counts)


def learn_from_sums(dataset: Dataset, options: Options) -> Moments | None:
    """Freeze the dataset's design, and give its moments. None if learning needs its own pass."""
    encoder, design, frequencies = dataset.encoder, dataset.design, options.frequency
    if options.method or encoder.decay or not design.unlearnt or not _is_linear(design):
        return None
    question = _SumOpenly(design.joint_shape, design.min_count is not None, frequencies)
    dataset.reencode(replace(encoder, design=replace(design, min_count=None)))
    try:
        sums = dataset.summary(question, [question.counts_levels, frequencies])
    except TooWideError:
        dataset.reencode(encoder)
        return None

    found, tally = sums.moments, dataset.tally
    moments = replace(found.moments, limit=MAX_WIDTH)
    if names := design.awaiting_fills:
        means = np.where(found.observed > 0, found.means, np.nan).tolist()
        design = with_fills(
            design, dict(zip(names, means, strict=True)), {names[j] for j in found.gapped}
        )
    if sums.counts:
        design = with_pools(design, sums.counts)
        moments = with_merged_levels(moments, _mergers(design, moments))
    dataset.reencode(replace(encoder, design=design))
    dataset.tally = tally
    return moments.narrowed(design.joint_shape)


def _is_linear(design: Design) -> bool:
    """Whether all that is to be learnt changes the columns by a linear map."""
    shape = design.joint_shape
    if shape.n_numeric > MAX_OPEN_WIDTH // 2:
        return False
    if not design.awaiting_fills:
        return all(expression.is_frozen for expression in design.expressions.values())
    return (
        design.awaiting_fills == list(design.shape.variables)
        and not shape.products
        and all(factor.monomials == ((),) for factor in shape.factors)
        and design.expressions.keys() <= {design.roles.weight, design.roles.offset}
    )


def _mergers(design: Design, moments: Moments) -> list[Coded]:
    mergers = []
    for name, levels in zip(design.shape.categoricals, moments.layout.levels, strict=True):
        each = Coded(levels, np.arange(len(levels)))
        kept = design.pooled.get(name)
        mergers.append(each if kept is None else each.within(kept).filled(OTHER))
    return mergers
