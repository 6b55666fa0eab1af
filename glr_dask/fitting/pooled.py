"""A fit by steps in one pass: add up the rows that repeat, and take every step on their sums."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from glr_dask.design.coefficients import CoefficientIndex
from glr_dask.fitting.dataset import Dataset
from glr_dask.fitting.method import Method, UnsuitableError
from glr_dask.fitting.posing import XYMoments
from glr_dask.fitting.steps import Steps
from glr_dask.fitting.warm_start import WarmStart
from glr_dask.inference.fit import Fit
from glr_dask.matrix.block import DesignBlock
from glr_dask.matrix.working import WorkingMatrix
from glr_dask.summaries.cells import Cells, ManyCellsError, SumCells
from glr_dask.summaries.derivatives import Derivatives
from glr_dask.summaries.moments import MAX_WIDTH
from glr_dask.summaries.questions import Key, Questions, Solver, answer_questions, at_once, run
from glr_dask.summaries.survey import Survey, Surveyor


@dataclass(frozen=True, eq=False)
class PooledRows:
    cells: Cells
    block: DesignBlock
    survey: Survey


class PooledSteps(Method[PooledRows]):
    takes_steps = False  # Not through the rows.

    def summarise(self, dataset: Dataset, warm: bool) -> Mapping[Key, PooledRows]:
        shape, roles, family = self.design.shape, self.design.roles, self.options.family
        only_levels = shape.categoricals and shape.n_numeric == 1
        is_linear_in_y = family.is_family and not family.least_squares
        takes_offset = roles.offset is None or family.offset_power is not None
        is_whole = not roles.keys and self.options.search is None and dataset.takes_samples
        if not (only_levels and is_linear_in_y and takes_offset and is_whole):
            raise UnsuitableError
        surveyor = Surveyor(self.design.joint_shape, family, self.options.frequency, MAX_WIDTH, 1.0)
        try:
            cells = dataset.summary(SumCells(surveyor), recipe=None)
        except ManyCellsError:
            raise UnsuitableError from None
        block = cells.block(roles.label is not None, roles.offset is not None)
        survey = surveyor.answer(block)
        moments = replace(survey.moments, n_rows=cells.n_rows)
        survey = replace(survey, moments=moments, likelihood_term=cells.likelihood_term)
        return {None: PooledRows(cells, block, survey)}

    def moments(self, summary: PooledRows) -> XYMoments:
        return XYMoments(self.design, summary.survey.moments)

    def solve(
        self, summary: PooledRows, terms: CoefficientIndex, start: WarmStart | None
    ) -> Solver[Fit]:
        cells, block = summary.cells, summary.block
        solver = Steps(self.design, self.options).solve(summary.survey, terms, start)
        if block.label is not None:  # Each cell has one label.
            return at_once(run(solver, partial(answer_questions, block=block)))
        fit = run(solver, partial(_answer, block, cells.loss_within()))
        eta = WorkingMatrix.of(block, fit.problem.layout).times(fit.working_coefficients)[0]
        with np.errstate(all="ignore"):
            return at_once(replace(fit, pearson=fit.pearson + cells.pearson_within(eta)))


def _answer(block: DesignBlock, loss_within: float, questions: Questions) -> list[Any]:
    return [
        replace(sums, loss=sums.loss + loss_within) if isinstance(sums, Derivatives) else sums
        for sums in answer_questions(questions, block)
    ]
