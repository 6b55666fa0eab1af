"""The model of an intercept alone, for methods that do not find it on their way."""

from __future__ import annotations

from dataclasses import replace

from glr_dask.design.coefficients import Coding, CoefficientIndex
from glr_dask.design.design import Design
from glr_dask.fitting.options import Options
from glr_dask.fitting.steps import Steps
from glr_dask.inference.fit import Fit
from glr_dask.matrix.block import DesignBlock
from glr_dask.matrix.layout import CONSTANT
from glr_dask.summaries.moments import MAX_WIDTH
from glr_dask.summaries.questions import Solver, ask
from glr_dask.summaries.survey import Survey, Surveyor


def null_fit(design: Design, options: Options, intercept: bool = True) -> Solver[Fit]:
    """Two passes, or with an offset a few more, which another solver's can share."""
    bare = replace(design, shape=CONSTANT.shape, terms=(), intercept=intercept, absorbed=())
    plain = Options(options.family, solver="newton", weight_type=options.weight_type)
    survey = yield from ask(
        _SurveyTarget(bare.joint_shape, plain.family, plain.frequency, MAX_WIDTH)
    )
    terms = CoefficientIndex.of(bare, CONSTANT, Coding())
    return (yield from Steps(bare, plain).solve(survey, terms, None))


class _SurveyTarget(Surveyor):
    def answer(self, block: DesignBlock) -> Survey:
        return super().answer(replace(block, numbers=(), sparse=None, categories=()))
