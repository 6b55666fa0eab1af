"""From a start to a `Fit`, with the null model fitted in the same passes."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from glr_dask.errors import DataError
from glr_dask.fitting.options import Options
from glr_dask.fitting.starting import Setup
from glr_dask.inference.fit import Fit, bread
from glr_dask.solvers.problem import Solution
from glr_dask.summaries.derivatives import Derivatives
from glr_dask.summaries.questions import Solver, ask, together


def descend_with_null(
    setup: Setup, start: np.ndarray, known: list[Derivatives] | None = None
) -> Solver[Fit]:
    """Fit a model and, in the same passes, its null model. `known` answers the first probes."""
    problem, null, stepper = setup.problem, setup.null, setup.stepper
    sums, null_sums = known or (yield [*setup.first_probes(start)])
    baseline = null_sums.loss / problem.weight
    zero_is_safe = not problem.intercept and np.isfinite(baseline)
    safe = problem.feasible(0 * start) if zero_is_safe else setup.start
    if problem.objective(start, sums) > baseline * 1.001 and not np.array_equal(start, safe):
        start = safe  # A bad sample, or a stale warm start, costs this one pass.
        sums = yield from ask(problem.probe(start, stepper.first_detail()))
    if not np.isfinite(problem.objective(start, sums)):
        raise DataError(
            f"The {setup.likelihood.family.link.name} link has no valid starting point on this "
            "data. Check the offset and the bounds, fit an intercept, or use another link."
        )

    solvers = [stepper.solve(problem, start, sums)]
    if problem.intercept:
        solvers.append(setup.null_stepper.solve(null, setup.null_start, null_sums))
    solution, *null_solution = yield from together(solvers)
    if not null_solution:
        return describe(setup, solution, null_sums.loss)
    if null_solution[0].converged:
        return describe(setup, solution, null_solution[0].loss(null))
    return replace(describe(setup, solution, np.nan), converged=False)


def describe(setup: Setup, solution: Solution, null_loss: float) -> Fit:
    problem, stepper, last = setup.problem, setup.stepper, solution.last
    family, deviance = setup.likelihood.family, 2 * solution.loss(problem)
    coefficients = problem.coefficients(solution.point)
    weights = problem.basis.working(problem.table(solution.point))
    weights = problem.for_prediction(weights, coefficients)
    if problem.n_outputs > 1 and problem.intercept and not problem.penalty.weightless.all():
        weights[:, 0] -= coefficients[:, 0].mean()
        coefficients[:, 0] -= coefficients[:, 0].mean()

    separated, converged = [], solution.converged
    if solution.separated is not None and solution.separated.any():
        separated = [setup.terms.names[i] for i in np.flatnonzero(problem.kept)[solution.separated]]
        is_classifier = family.gives_probabilities
        converged &= not (is_classifier and deviance < 1e-3 * null_loss / problem.n_rows**0.5)

    breads = None
    if stepper.inference and last.curvature is not None:
        breads = [bread(problem, last)]
    pearson = deviance if family.least_squares else np.nan if last.pearson is None else last.pearson
    return Fit(
        setup.terms,
        problem,
        setup.likelihood,
        coefficients,
        weights,
        np.array([deviance]),
        np.array([2 * null_loss]),
        np.array([pearson]),
        setup.likelihood_term,
        breads,
        solver=stepper.name,
        n_iter=solution.n_iter,
        converged=converged,
        separated=separated,
    )


def with_penalty(fit: Fit, options: Options) -> Fit:
    alpha = float(sum(options.strengths(fit.problem.weight)))
    return replace(fit, alpha=alpha, l1_ratio=float(options.l1_ratio))
