"""Setting an iterative fit up from its survey: the problem, the solver, and where to start."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from glr_dask.design.coefficients import CoefficientIndex
from glr_dask.design.design import Design
from glr_dask.errors import DataError, TooWideError
from glr_dask.fitting.options import Options
from glr_dask.fitting.posing import XYMoments
from glr_dask.fitting.warm_start import WarmStart
from glr_dask.matrix.block import DesignBlock
from glr_dask.matrix.layout import CONSTANT
from glr_dask.matrix.working import WorkingMatrix
from glr_dask.solvers.gradient import Gradient, descend
from glr_dask.solvers.newton import Newton
from glr_dask.solvers.penalty import Penalty
from glr_dask.solvers.problem import Problem
from glr_dask.solvers.rank import Inverse
from glr_dask.summaries.derivatives import Derivatives, Detail, Likelihood, Probe, response
from glr_dask.summaries.moments import MAX_WIDTH, Moments
from glr_dask.summaries.questions import run
from glr_dask.summaries.survey import Survey

_SAMPLE_PRIOR = 0.05  # A ridge worth this many rows keeps a sample's rare levels finite.
_FAR = 10.0  # A standardised coefficient this large would take many passes to bring back.


@dataclass(frozen=True, eq=False)
class Setup:
    """`null` is the problem of the intercept alone, and `null_start` is near its optimum."""

    terms: CoefficientIndex
    problem: Problem
    likelihood: Likelihood
    stepper: Newton | Gradient
    null: Problem
    null_start: np.ndarray
    start: np.ndarray
    likelihood_term: float
    null_stepper: Newton = Newton(1e-6, 50)

    @staticmethod
    def of(
        survey: Survey,
        design: Design,
        options: Options,
        terms: CoefficientIndex,
        target: int = 0,
        strengths: tuple[float, float] | None = None,
    ) -> Setup:
        joint = XYMoments(design, survey.moments)
        classes = joint.classes
        family = options.family if classes is None else options.family.for_classes(len(classes))
        likelihood = Likelihood(family, joint.layout, classes, target)
        intercepts, scale = _null_intercepts(joint, survey, likelihood, target)

        def adapted(problem: Problem, likelihood: Likelihood) -> Problem:
            reach = problem.reach / scale
            return replace(problem, reach=reach, n_outputs=len(intercepts), likelihood=likelihood)

        problem = adapted(joint.problem(terms, options, strengths), likelihood)
        weight = np.array([[problem.weight]])
        null = Problem.from_gram(
            CONSTANT, np.zeros(1, int), Penalty.none(1), weight, problem.n_rows
        )
        start = problem.feasible(np.outer(intercepts, _constant(problem, joint)).ravel())
        stepper = _stepper(problem, options)
        return Setup(
            terms,
            problem,
            likelihood,
            stepper,
            adapted(null, replace(likelihood, layout=CONSTANT)),
            intercepts,
            start,
            survey.likelihood_term,
        )

    def first_probes(self, start: np.ndarray) -> list[Probe]:
        """Of the model, and of its null model."""
        return [
            self.problem.probe(start, self.stepper.first_detail()),
            self.null.probe(self.null_start * self.problem.intercept, Detail.EXACT),
        ]

    def warm(self, start: WarmStart | None) -> np.ndarray | None:
        """The point of an earlier fit's coefficients, matched by the terms' names."""
        if start is None or not len(self.start):
            return None
        known = start.matched(self.terms.names)[self.likelihood.target :][: self.problem.n_outputs]
        return self.problem.point(known) if len(known) == self.problem.n_outputs else None


def _null_intercepts(
    joint: XYMoments, survey: Survey, likelihood: Likelihood, target: int
) -> tuple[np.ndarray, float]:
    """The intercepts that fit the mean, and the scale of η."""
    family, roles, margins = likelihood.family, joint.design.roles, joint.margins
    means, name = margins.means[joint.y], roles.label or roles.targets[target]
    if likelihood.classes is None:
        means = means[[target]]
    elif (means > 0).sum() < max(len(means), 2):
        raise DataError(
            f"The target {name!r} has only one class, or lacks one, among the rows used. A "
            "classifier needs rows of at least 2 classes: check the filter and the weights."
        )
    elif not family.couples_outputs:
        means = means[1:]
    deviation = float(margins.deviations[joint.y[target]])
    offset = 0.0 if family.couples_outputs else survey.exposure - np.log(margins.weight)
    with np.errstate(all="ignore"):
        start = family.null_start(means, deviation, offset)
    if not np.isfinite(start.intercepts).all():
        raise DataError(
            f"The target {name!r} is {means[0]:g} in every row used (a single class), so the "
            f"{family.name} family has no finite fit. Check the filter and the column."
        )
    return start


def _constant(problem: Problem, joint: XYMoments) -> np.ndarray:
    """The coordinates that make η nearest to 1 in every row."""
    coordinates = np.zeros(len(problem.reach))
    if problem.intercept:
        coordinates[0] = 1.0
    elif problem.gram is not None:
        return _inverse(problem).solve(joint.products.uu[0] @ problem.basis.vectors)
    return coordinates


def _inverse(problem: Problem) -> Inverse:
    assert problem.gram is not None
    return problem.inverse or Inverse.of(problem.gram, problem.noise)


def _stepper(problem: Problem, options: Options) -> Newton | Gradient:
    if options.solver == "gradient":
        return Gradient(options.tol, options.max_iter or 1_000)
    outputs, width = problem.n_outputs, problem.layout.width
    if outputs * width > MAX_WIDTH:
        raise TooWideError(
            f"{outputs} classes of {width:,} columns pass the limit of {MAX_WIDTH:,} coefficients "
            'for Newton steps. Use solver="gradient".'
        )
    rates = options.family.canonical and options.family.offset_power == 1
    return Newton(options.tol, options.max_iter or 100, options.has_inference, rates=rates)


class Pilot:
    """Fits to the survey's sample, which start the full fits near their optima."""

    def __init__(self, setup: Setup, survey: Survey, design: Design) -> None:
        self.setup, problem = setup, setup.problem
        self.block = DesignBlock.concatenate(survey.sample)
        self.rows = WorkingMatrix.of(self.block, problem.layout)
        inverse = _inverse(problem)
        self.rough = _is_well_conditioned(problem, inverse)
        self.tilt = self._calibration(XYMoments(design, survey.moments), inverse)

    @staticmethod
    def is_useful(setup: Setup, survey: Survey) -> bool:
        enough = sum(block.n_rows for block in survey.sample) >= max(2_000, 10 * len(setup.start))
        return enough and isinstance(survey.moments, Moments) and len(setup.start) > 1

    def tuned_setup(self) -> Setup:
        return replace(self.setup, stepper=self.tuned_stepper())

    def tuned_stepper(self) -> Newton:
        """It takes float32 curvature if that has proved safe."""
        stepper = self.setup.stepper
        assert isinstance(stepper, Newton)
        return replace(stepper, rough=self.rough)

    def _calibration(self, joint: XYMoments, inverse: Inverse) -> np.ndarray | None:
        """Replace the sample's y by the least-squares fit to *all* rows, which the survey holds.

        Under a canonical link the full fit depends on y only through that fit. So the targets'
        noise leaves the sample, and the start comes about ten times closer.
        """
        likelihood, problem, products = self.setup.likelihood, self.setup.problem, joint.products
        if not likelihood.family.canonical or likelihood.family.least_squares:
            return None
        right = (products.yu + np.outer(products.centre, products.uu[0]))[-problem.n_outputs :]
        fitted = self.rows.times(
            problem.basis.working(inverse.solve(right @ problem.basis.vectors))
        )
        y = response(self.block, likelihood.family, likelihood.classes, likelihood.target)
        return self.rows.transposed_times(self.block.weighted(y - fitted))

    def fit(self, problem: Problem, start: np.ndarray) -> np.ndarray:
        """A start for the problem; `start` itself if the sample gives none."""
        family = self.setup.likelihood.family
        typical = 0.2 if problem.n_outputs > 1 else family.information(self.setup.null_start)[0]
        reach = problem.reach / self.setup.null.reach
        prior = _SAMPLE_PRIOR / self.block.n_rows * typical * reach**2
        prior[: problem.intercept] = 0.0
        guarded = replace(problem, penalty=replace(problem.penalty, l2=problem.penalty.l2 + prior))
        stepper = replace(self.tuned_stepper(), tol=1e-2, max_iter=15, inference=False)
        solution = run(descend(stepper, guarded, start), self._answer)
        # The least-squares fit can give a level a mean that the family cannot reach.
        astray = self.tilt is not None and problem.size(solution.point - start) > _FAR
        if solution.converged and not (astray or np.any(solution.separated)):
            found = problem.coefficients(solution.point) if problem.n_outputs > 1 else None
            return solution.point if found is None else problem.point(found)
        if self.tilt is None:
            return start
        self.tilt = None
        return self.fit(problem, start)

    def _answer(self, probes: list[Any]) -> list[Derivatives]:
        (probe,), (sums,) = probes, self.setup.likelihood.answer(probes, self.block, self.rows)
        if self.tilt is None:
            return [sums]
        loss = sums.loss + float((self.tilt * probe.weights).sum())
        return [replace(sums, loss=loss, gradient=sums.gradient + self.tilt)]


def _is_well_conditioned(problem: Problem, inverse: Inverse) -> bool:
    """Whether float32 sums give a curvature that is good enough to step by."""
    assert problem.gram is not None
    squares = np.diagonal(problem.gram)
    in_range = (np.abs(np.log10(squares.clip(1e-300) / problem.weight)) < 16).all()
    inflation = np.vecdot(inverse.root, inverse.root) * squares
    return bool(inverse.independent.all() and in_range and inflation.max() < 1e3)
