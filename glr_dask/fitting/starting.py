"""Setting an iterative fit up from its survey: the problem, the solver, and where to start."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from glr_dask.design.coefficients import CoefficientIndex
from glr_dask.design.design import Design
from glr_dask.errors import DataError, TooWideError
from glr_dask.fitting.options import Options
from glr_dask.fitting.posing import XYMoments
from glr_dask.fitting.warm_start import WarmStart
from glr_dask.losses.loss import NullStart
from glr_dask.matrix.layout import CONSTANT
from glr_dask.solvers.gradient import Gradient, GradientThenNewton
from glr_dask.solvers.newton import Newton
from glr_dask.solvers.penalty import Penalty
from glr_dask.solvers.problem import Problem
from glr_dask.summaries.derivatives import Likelihood, Probe
from glr_dask.summaries.moments import MAX_WIDTH, Margins
from glr_dask.summaries.survey import Survey

NARROW = 500
"""Up to so many coefficients a square matrix is small, and even `solver="gradient"` takes one."""

_MANY_CLASSES = 10
_MANY_LEVELS = 1_500  # From here, under a ridge, a few more passes cost less than factorising.


@dataclass(frozen=True, eq=False)
class Setup:
    """`null` is the problem of the intercept alone, and `null_start` is near its optimum."""

    terms: CoefficientIndex
    problem: Problem
    likelihood: Likelihood
    stepper: Newton
    null: Problem
    null_start: np.ndarray
    start: np.ndarray
    likelihood_term: float
    null_stepper: Newton

    @staticmethod
    def of(
        survey: Survey,
        design: Design,
        options: Options,
        terms: CoefficientIndex,
        target: int = 0,
        strengths: tuple[float, float] | None = None,
        aliased: np.ndarray | None = None,
    ) -> Setup:
        joint = XYMoments(design, survey.moments)
        classes = joint.classes
        family = options.family if classes is None else options.family.for_classes(len(classes))
        # A wide model's rows have their final codes by now, so its many names need not travel.
        is_grouped = design.roles.keys and options.search is None
        is_wide = isinstance(survey.moments, Margins) and not is_grouped
        layout = joint.layout.without_names() if is_wide else joint.layout
        likelihood = Likelihood(family, layout, classes, target)
        intercepts, scale = _null_start(joint, survey, likelihood)

        def adapted(problem: Problem, likelihood: Likelihood) -> Problem:
            problem = replace(problem, reach=problem.reach / scale, unit=scale)
            return replace(problem, n_outputs=len(intercepts), likelihood=likelihood)

        problem = adapted(joint.problem(terms, options, strengths, aliased), likelihood)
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
            (Gradient if len(intercepts) >= _MANY_CLASSES else Newton)(1e-6, 100),
        )

    def first_probes(self, start: np.ndarray) -> list[Probe]:
        """Of the model, and of its null model."""
        return [
            self.problem.probe(start, self.stepper.first_detail()),
            self.null.probe(
                self.null_start * self.problem.intercept, self.null_stepper.first_detail()
            ),
        ]

    def warm(self, start: WarmStart | None) -> np.ndarray | None:
        """The point of an earlier fit's coefficients, matched by the terms' names."""
        if start is None or not len(self.start):
            return None
        known = start.matched(self.terms.names)[self.likelihood.target :][: self.problem.n_outputs]
        return self.problem.point(known) if len(known) == self.problem.n_outputs else None


def _null_start(joint: XYMoments, survey: Survey, likelihood: Likelihood) -> NullStart:
    """The intercepts that fit the mean, and the scale of η."""
    target = likelihood.target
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
        return problem.gram_inverse().solve(joint.products.uu[0] @ problem.basis.vectors)
    return coordinates


def _stepper(problem: Problem, options: Options) -> Newton:
    tol, max_iter = options.tol, options.max_iter or 100
    outputs, width = problem.n_outputs, problem.layout.width
    if options.solver == "gradient":
        if problem.gram is not None and outputs * width <= NARROW:
            return Newton(tol, max_iter, name="gradient")
        return Gradient(tol, options.max_iter or 1_000)
    if outputs * width > MAX_WIDTH:
        raise TooWideError(
            f"{outputs} classes of {width:,} columns pass the limit of {MAX_WIDTH:,} coefficients "
            'for Newton steps. Use solver="gradient".'
        )
    has_many_classes = outputs >= _MANY_CLASSES and outputs * width > NARROW
    has_many_levels = width > _MANY_LEVELS and problem.layout.shape.n_dense < NARROW / 10
    if has_many_classes or (has_many_levels and problem.has_ridge and problem.penalty.is_smooth):
        return GradientThenNewton(tol, max_iter, options.has_inference)
    return Newton(tol, max_iter, options.has_inference)
