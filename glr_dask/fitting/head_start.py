"""Saving a pass over large Parquet data: survey a few parts, and make the first pass a step.

The surveyed parts are the *head*. Nothing is taken on trust from it: if it is too poor to pose the
problem, or the first pass finds that the other rows are unlike it, the fit surveys them all.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from glr_dask.design.design import Design
from glr_dask.errors import DataError
from glr_dask.execution.summing import total
from glr_dask.fitting.dataset import Dataset
from glr_dask.fitting.options import Options
from glr_dask.fitting.starting import Pilot, Setup
from glr_dask.matrix.block import DesignBlock
from glr_dask.matrix.working import WorkingMatrix
from glr_dask.solvers.newton import Newton, corrected_step
from glr_dask.solvers.problem import Problem
from glr_dask.summaries.derivatives import Derivatives, Likelihood, Probe
from glr_dask.summaries.moments import MAX_WIDTH, require_finite
from glr_dask.summaries.survey import Survey, Surveyor

_ROWS_A_COEFFICIENT = 2_000  # A smaller head starts the fit too far out to save a pass.
_LIKENESS = 10.0  # By this factor, a column's mean square may differ from the head's.


@dataclass(frozen=True, eq=False)
class HeadStart:
    """A fit after its first pass, whose `sums` answer the setup's first probes."""

    setup: Setup
    start: np.ndarray
    sums: list[Derivatives]


def head_start(dataset: Dataset, options: Options) -> HeadStart | None:
    design = dataset.design
    only_numbers = not (design.shape.factors or design.shape.sparse)
    needs_all_rows = options.standardize or options.class_weight == "balanced"
    one_model = options.solver == "newton" and len(design.roles.targets) < 2
    head = dataset.head() if only_numbers and one_model and not needs_all_rows else None
    if head is None:
        return None
    surveyor = Surveyor(design.joint_shape, options.family, options.frequency, MAX_WIDTH, 1.0)
    try:
        found = head.reduce(
            "survey",
            replace(surveyor, sampling=0.5 / head.share),
            partial(_fit_head, design, options, head.share),
        )
        if found is None:
            return None
        setup, start = found
        gather = partial(_gather, surveyor, setup.likelihood, setup.first_probes(start))
        return dataset.reduce("newton-step", gather, partial(_adopt, options, setup, start))
    except DataError:  # Such as a class that the head lacks. The survey meets any real fault again.
        return None


def _fit_head(
    design: Design, options: Options, share: float, survey: Survey
) -> tuple[Setup, np.ndarray] | None:
    strengths = options.strengths(survey.moments.weight / share)
    setup = Setup.of(survey, design, options, strengths=strengths)
    is_large = survey.moments.n_rows >= _ROWS_A_COEFFICIENT * len(setup.start)
    if not (is_large and setup.problem.kept.all() and Pilot.is_useful(setup, survey)):
        return None
    pilot = Pilot(setup, survey, design)
    # Terms that are far from dependent on some rows are independent on all of them.
    return (pilot.tuned_setup(), pilot.fit(setup.problem, setup.start)) if pilot.rough else None


def _gather(
    surveyor: Surveyor, likelihood: Likelihood, probes: list[Probe], block: DesignBlock
) -> list:
    """A step's sums, and the totals and the sample that a survey would have given."""
    label, classes = block.label, likelihood.classes
    if label is not None and classes is not None and label.codes_in(classes).min() < 0:
        raise DataError("The head lacks a class.")
    sums = likelihood.answer(probes, block)
    require_finite(np.diagonal(sums[0].curvature[0].square), likelihood.layout.shape)
    term, sample = surveyor.likelihood_term(block), surveyor.sample(block)
    return [sums, block.n_rows, block.total_weight, term, sample]


def _adopt(options: Options, head: Setup, start: np.ndarray, found: list[Any]) -> HeadStart | None:
    """Pose the head's problem on all rows. This runs on a worker, where the sample stays."""
    sums, n_rows, weight, likelihood_term, samples = found
    problem = head.problem.on_more_rows(n_rows, weight)
    if not (samples and _is_like_head(problem, sums[0])):
        return None
    problem = replace(problem, penalty=head.terms.penalty.scaled(*options.strengths(weight)))
    sample = DesignBlock.concatenate(samples)
    ask = partial(
        head.likelihood.answer, block=sample, rows=WorkingMatrix.of(sample, problem.layout)
    )
    null = head.null.on_more_rows(n_rows, weight)

    def leaping(stepper: Any, problem: Problem, point: np.ndarray, sums: Derivatives) -> Newton:
        return replace(stepper, leap=corrected_step(problem, point, sums, ask))

    setup = replace(
        head,
        problem=problem,
        null=null,
        stepper=leaping(head.stepper, problem, start, sums[0]),
        null_stepper=leaping(head.null_stepper, null, head.null_start, sums[1]),
        likelihood_term=likelihood_term,
    )
    return HeadStart(setup, start, sums)


@np.errstate(all="ignore")
def _is_like_head(problem: Problem, sums: Derivatives) -> bool:
    """Whether the head's scales, by which `tol` is judged, hold for all rows."""
    assert problem.gram is not None and sums.curvature is not None
    square = total(sums.curvature).square
    found = np.diagonal(problem.basis.project(square)) / square[0, 0]
    ratios = found / (np.diagonal(problem.gram) / problem.weight)
    return bool((np.abs(np.log(ratios)) < np.log(_LIKENESS)).all())
