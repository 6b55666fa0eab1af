"""At one alpha: the fit to all rows, the fit without each fold, and its loss on that fold."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from glr_dask.execution.summing import complements, total
from glr_dask.fitting.starting import Setup
from glr_dask.solvers.active_set import DenseCurvature, minimise
from glr_dask.solvers.problem import Problem, Solution
from glr_dask.summaries.derivatives import Derivatives, Detail, Probe
from glr_dask.summaries.questions import ForEachKey, Key, Solver, ask, in_group, together

_SHORT = 0.03  # A fold's fit may end after its first step if that is no longer than this.


@dataclass(frozen=True, eq=False)
class AlphaFits:
    """`point` and `coefficients` are for all rows. `fold_points` are kept to start from."""

    point: np.ndarray
    coefficients: np.ndarray
    held_out_losses: list[float]
    converged: bool
    fold_points: Mapping[Key, np.ndarray] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class _FoldFit:
    point: np.ndarray
    held_out_loss: float
    converged: bool


def fit_apart(
    setup: Setup,
    whole: Problem,
    training: Mapping[Key, Problem],
    start: np.ndarray | None,
    last: AlphaFits | None,
) -> Solver[AlphaFits]:
    """Each fit starts from its own at the `last` alpha. That to all rows may have a `start`."""
    if start is None:
        start = last.point if last else setup.start
    starts = last.fold_points if last else {f: _null_point(setup, p) for f, p in training.items()}
    solvers = [_descend(setup, own, starts[fold]) for fold, own in training.items()]
    solution, *others = yield from together([_descend(setup, whole, start), *solvers])
    fits = yield from together(list(map(_scored, training.values(), others)))
    found = _collected(whole, solution, fits)
    return replace(found, fold_points={f: fit.point for f, fit in zip(training, fits, strict=True)})


def fit_from_whole(
    setup: Setup, whole: Problem, training: Mapping[Key, Problem], start: np.ndarray
) -> Solver[AlphaFits]:
    """The fit to all rows takes its sums fold by fold, so each fold's first step is free."""
    solution = yield from _by_fold(_descend(setup, whole, start))
    assert isinstance(solution.last, _Total)
    parts = solution.last.parts
    others = dict(zip(parts, complements(list(parts.values())), strict=True))
    coefficients = whole.coefficients(solution.probed)

    def fit(fold: Key, own: Problem) -> Solver[_FoldFit]:
        point = own.point(coefficients)
        is_alike = np.array_equal(own.kept, whole.kept) and np.array_equal(own.pinned, whole.pinned)
        if not (is_alike and solution.converged):
            return (yield from _scored(own, (yield from _descend(setup, own, point))))
        quick = yield from _by_one_step(own, point, others[fold], parts[fold], setup.stepper.tol)
        if quick is not None:
            return quick
        return (yield from _scored(own, (yield from setup.stepper.solve(own, point, others[fold]))))

    fits = yield from together([fit(fold, own) for fold, own in training.items()])
    return _collected(whole, solution, fits)


def _collected(whole: Problem, solution: Solution, fits: list[_FoldFit]) -> AlphaFits:
    converged = solution.converged and all(fit.converged for fit in fits)
    losses = [fit.held_out_loss for fit in fits]
    return AlphaFits(solution.point, whole.coefficients(solution.point), losses, converged)


def _null_point(setup: Setup, problem: Problem) -> np.ndarray:
    if np.array_equal(problem.kept, setup.problem.kept):
        return setup.start
    return problem.point(setup.problem.coefficients(setup.start))


def _descend(setup: Setup, problem: Problem, start: np.ndarray) -> Solver[Solution]:
    """From a start, or from the null model should that go wrong."""
    solution = yield from setup.stepper.descend(problem, problem.feasible(start))
    if solution.converged or start is setup.start:
        return solution
    return (
        yield from setup.stepper.descend(problem, problem.feasible(_null_point(setup, problem)))
    )


def _held_out_loss(problem: Problem, point: np.ndarray) -> Solver[float]:
    probe = replace(problem.probe(point, Detail.NONE), without=None)
    sums = yield from in_group(problem.without, ask(probe))
    return float(np.maximum(sums.loss, 0.0))


def _scored(problem: Problem, solution: Solution) -> Solver[_FoldFit]:
    loss = yield from _held_out_loss(problem, solution.point)
    return _FoldFit(solution.point, loss, solution.converged)


def _by_one_step(
    problem: Problem, point: np.ndarray, sums: Derivatives, held_out: Derivatives, tol: float
) -> Solver[_FoldFit | None]:
    """With many rows, one step is all that a fold's fit needs. None if it is not.

    The step is wrong by about the share by which the held-out rows' own quadratic model misses the
    bend of their loss. That can be measured, and gives the error of that loss.
    """
    assert sums.curvature is not None and held_out.curvature is not None
    curvature = DenseCurvature.of(problem.curvature(sums.curvature))
    end, is_optimal = minimise(curvature, problem.slope(point, sums), point, problem.limits)
    step = end - point
    if not (is_optimal and problem.size(step) <= _SHORT):
        return None
    loss = yield from _held_out_loss(problem, end)
    rise = np.vdot(held_out.gradient, problem.basis.working(problem.table(step)))
    bend = problem.weight * step @ problem.data_curvature(held_out.curvature) @ step
    miss = abs(held_out.loss + rise + bend / 2 - loss)
    error = 3 * miss * (1 + abs(rise) / (bend or np.inf))
    return _FoldFit(end, loss, True) if error <= tol * loss < np.inf else None


@dataclass(frozen=True, eq=False)
class _Total(Derivatives):
    """The sums over all folds, with each fold's own and the last curvature that it gave."""

    parts: Mapping[Key, Derivatives] = field(default_factory=dict)


def _by_fold(solver: Solver[Solution]) -> Solver[Solution]:
    """The solver, with each probe answered by a `_Total`."""
    curved: Mapping[Key, Derivatives] = {}

    def added(parts: Mapping[Key, Derivatives]) -> _Total:
        nonlocal curved
        sums = total(parts.values())
        if sums.curvature is None:
            parts = {f: replace(part, curvature=curved[f].curvature) for f, part in parts.items()}
        elif np.isfinite(sums.loss):
            curved = parts
        return _Total(**vars(sums), parts=parts)

    try:
        questions = next(solver)
        while True:
            answers = yield [ForEachKey(q) if isinstance(q, Probe) else q for q in questions]
            questions = solver.send([added(a) if isinstance(a, dict) else a for a in answers])
    except StopIteration as end:
        return end.value
