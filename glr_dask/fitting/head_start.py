"""Saving a pass over large Parquet data: survey a few parts, and make the first pass a step.

The surveyed parts are the *head*. Nothing is taken on trust from it: if it is too poor to pose the
problem, or the first pass finds that the other rows are unlike it, the fit surveys them all.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from glr_dask.design.coefficients import CoefficientIndex
from glr_dask.design.design import Design
from glr_dask.errors import DataError
from glr_dask.execution.passes import check_cluster
from glr_dask.execution.plan import Plan
from glr_dask.execution.summing import add, total
from glr_dask.fitting.dataset import Dataset
from glr_dask.fitting.descent import descend_with_null, with_penalty
from glr_dask.fitting.method import Method, UnsuitableError
from glr_dask.fitting.options import Options
from glr_dask.fitting.pilot import Pilot
from glr_dask.fitting.posing import XYMoments
from glr_dask.fitting.starting import Setup
from glr_dask.fitting.warm_start import WarmStart
from glr_dask.inference.fit import Fit
from glr_dask.matrix.block import DesignBlock
from glr_dask.matrix.working import WorkingMatrix
from glr_dask.solvers.newton import Newton
from glr_dask.solvers.problem import Problem
from glr_dask.solvers.quadratic import corrected_step
from glr_dask.summaries.derivatives import Derivatives
from glr_dask.summaries.moments import MAX_WIDTH
from glr_dask.summaries.questions import Key, Question, Solver
from glr_dask.summaries.survey import Survey, Surveyor

_HEAD_BYTES = 512 << 20  # Less Parquet than this has no head that is both small and telling.
_HEAD_PARTS = 32
_ROWS_A_COEFFICIENT = 2_000  # A smaller head starts the fit too far out to save a pass.
_LIKENESS = 10.0  # By this factor, a column's mean square may differ from the head's.


@dataclass(frozen=True, eq=False)
class FirstStep:
    """A fit after its first pass, whose `sums` answer the setup's first probes."""

    head: Survey
    setup: Setup
    start: np.ndarray
    sums: list[Derivatives]


class HeadStart(Method[FirstStep]):
    def summarise(self, dataset: Dataset, warm: bool) -> Mapping[Key, FirstStep]:
        design, options, roles = self.design, self.options, self.design.roles
        only_numbers = not (design.shape.factors or design.shape.sparse)
        one_model = len(roles.targets) < 2 and not roles.keys and options.search is None
        if (
            warm
            or options.standardize
            or not (only_numbers and one_model and dataset.takes_samples)
        ):
            raise UnsuitableError
        try:
            return {None: self._first_step(dataset)}
        except DataError:  # Such as a class that the head lacks. A real fault comes again.
            raise UnsuitableError from None

    def moments(self, summary: FirstStep) -> XYMoments:
        return XYMoments(self.design, summary.head.moments)

    def solve(
        self, summary: FirstStep, terms: CoefficientIndex, start: WarmStart | None
    ) -> Solver[Fit]:
        fit = yield from descend_with_null(summary.setup, summary.start, summary.sums)
        return with_penalty(fit, self.options)

    def _first_step(self, dataset: Dataset) -> FirstStep:
        design, options, head = self.design, self.options, _Head.of(dataset)
        size = min(_growth(design), 3.0)  # Reading few columns leaves memory for larger samples.
        surveyor = Surveyor(design.joint_shape, options.family, options.frequency, MAX_WIDTH, size)
        survey = head.summary(replace(surveyor, sampling=size / 2 / head.share), recipe=None)
        terms = CoefficientIndex.of(
            design, XYMoments(design, survey.moments).layout, options.coding
        )
        strengths = options.strengths(survey.moments.weight / head.share)
        setup = Setup.of(survey, design, options, terms, strengths=strengths)
        is_large = survey.moments.n_rows >= _ROWS_A_COEFFICIENT * len(setup.start)
        if not (is_large and setup.problem.kept.all() and Pilot.is_useful(setup, survey)):
            raise UnsuitableError
        pilot = Pilot(setup, survey, design)
        if not pilot.rough:  # Terms that are far from dependent on some rows are so on all.
            raise UnsuitableError
        setup, start = pilot.tuned_setup(), pilot.fit(setup.problem, setup.start)
        question = _SumTotals(surveyor, setup.likelihood.classes)
        *sums, totals = dataset.answer([*setup.first_probes(start), question])
        return FirstStep(survey, _on_all_rows(setup, options, start, sums, totals), start, sums)


def _growth(design: Design) -> float:
    """How many working columns each column that is read makes, as by splines."""
    return max(design.shape.n_dense / len(design.request().columns), 1.0)


class _Head(Dataset):
    """A tenth or less of a large source, in partitions that are spread evenly through it."""

    def __init__(self, whole: Dataset, plan: Plan, share: float) -> None:
        super().__init__(whole.source, whole.encoder, whole.progress, persist=False)
        self._client, self._plan, self.share = check_cluster(plan), plan, share

    @staticmethod
    def of(dataset: Dataset) -> _Head:
        source = dataset.source
        provenance = source.provenance()
        if provenance is None or provenance.n_bytes * _growth(dataset.design) < _HEAD_BYTES:
            raise UnsuitableError
        plan = source.plan(dataset.design.request())
        count = min(max(len(plan.parts) // 10, 2), _HEAD_PARTS)
        stride = len(plan.parts) // count
        if stride < 6:
            raise UnsuitableError
        parts = plan.parts[stride // 2 :: stride][:count]
        share = sum(part.size for part in parts) / sum(part.size for part in plan.parts)
        return _Head(dataset, replace(plan, parts=parts), share)

    def _label(self, name: str) -> str:
        return f"sample ({name})"


@dataclass(frozen=True, eq=False)
class _Totals:
    """What a survey of all rows would have given, but for their moments."""

    n_rows: int
    weight: float
    likelihood_term: float
    sample: tuple[DesignBlock, ...]

    def __add__(self, other: _Totals) -> _Totals:
        return _Totals(*map(add, vars(self).values(), vars(other).values()))


@dataclass(frozen=True, eq=False)
class _SumTotals(Question[_Totals]):
    surveyor: Surveyor
    classes: np.ndarray | None

    def answer(self, block: DesignBlock) -> _Totals:
        label, classes = block.label, self.classes
        if label is not None and classes is not None and label.codes_in(classes).min() < 0:
            raise DataError("The head lacks a class.")
        term, sample = self.surveyor.likelihood_term(block), self.surveyor.sample(block)
        return _Totals(block.n_rows, block.total_weight, term, sample)


def _on_all_rows(
    head: Setup, options: Options, start: np.ndarray, sums: list[Derivatives], totals: _Totals
) -> Setup:
    """The head's problem for all rows, with a first step that their sample corrects."""
    problem = head.problem.on_more_rows(totals.n_rows, totals.weight)
    if not (totals.sample and _is_like_head(problem, sums[0])):
        raise UnsuitableError
    problem = replace(problem, penalty=head.terms.penalty.scaled(*options.strengths(totals.weight)))
    null = head.null.on_more_rows(totals.n_rows, totals.weight)
    sample = DesignBlock.concatenate(totals.sample)

    def leaping(stepper: Newton, problem: Problem, point: np.ndarray, sums: Derivatives) -> Newton:
        assert problem.likelihood is not None
        matrix = WorkingMatrix.of(sample, problem.layout)
        ask_sample = partial(problem.likelihood.answer, block=sample, matrix=matrix)
        return replace(stepper, leap=corrected_step(problem, point, sums, ask_sample))

    return replace(
        head,
        problem=problem,
        null=null,
        stepper=leaping(head.stepper, problem, start, sums[0]),
        null_stepper=leaping(head.null_stepper, null, head.null_start, sums[1]),
        likelihood_term=totals.likelihood_term,
    )


@np.errstate(all="ignore")
def _is_like_head(problem: Problem, sums: Derivatives) -> bool:
    """Whether the head's scales, by which `tol` is judged, hold for all rows."""
    assert problem.gram is not None and sums.curvature is not None
    square = total(sums.curvature).square
    square = square.reshape(-1, *square.shape[-2:]).sum(axis=0)  # Many classes come as a stack.
    found = np.diagonal(problem.basis.project(square)) / square[0, 0]
    ratios = found / (np.diagonal(problem.gram) / problem.weight)
    return bool((np.abs(np.log(ratios)) < np.log(_LIKENESS)).all())
