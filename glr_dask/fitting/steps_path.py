"""Cross-validation by steps. Folds and alphas share passes, and every fit is fully converged.

Each pass answers its probes fold by fold. So the last pass of the fit to all rows also holds the
sums of every training set at that point, and the first step of each fold's fit is free.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from glr_dask.design.coefficients import CoefficientIndex
from glr_dask.design.design import Design
from glr_dask.execution.summing import total
from glr_dask.fitting.method import FoldSummaries, Path
from glr_dask.fitting.options import Options
from glr_dask.fitting.starting import Pilot, Setup
from glr_dask.fitting.warm_start import WarmStart
from glr_dask.models.model import Validation
from glr_dask.solvers.gradient import descend
from glr_dask.solvers.newton import Newton
from glr_dask.solvers.problem import Problem, Solution
from glr_dask.solvers.rank import Inverse
from glr_dask.summaries.derivatives import Derivatives
from glr_dask.summaries.moments import MAX_CELLS
from glr_dask.summaries.questions import ForEachKey, Solver, ask, together
from glr_dask.summaries.survey import Survey

_MAX_BATCH = 25  # Alphas that share passes. The next batch starts from where this one ended.


@dataclass(frozen=True, eq=False)
class _Path:
    """One `l1_ratio`: the setups at alpha = 1, the grid, and the sample's start for each alpha."""

    whole: Setup
    training: dict[Any, Problem]
    alphas: np.ndarray
    starts: list[np.ndarray] | None


def follow(
    design: Design,
    options: Options,
    folds: FoldSummaries[Survey],
    terms: CoefficientIndex,
    alphas: np.ndarray,
    start: WarmStart | None,
) -> Solver[Path]:
    strengths, layout = (options.l1_ratio, 1 - options.l1_ratio), folds.whole.moments.layout

    def pose(survey: Survey) -> Setup:
        survey = replace(survey, moments=survey.moments.moved(layout))
        return Setup.of(survey, design, options, terms, strengths=strengths)

    setup, starts = pose(folds.whole), None
    training = {
        fold: replace(pose(survey).problem, likelihood=setup.likelihood)
        for fold, survey in folds.training.items()
    }
    if start is not None:
        points = (setup.warm(start.near_alpha(alpha)) for alpha in alphas)
        starts = [setup.start if point is None else point for point in points]
    elif Pilot.is_useful(setup, folds.whole):
        pilot, starts = Pilot(setup, folds.whole, design), [setup.start]
        for alpha in alphas:
            problem = _at(setup.problem, alpha)
            starts.append(pilot.fit(problem, problem.feasible(starts[-1])))
        setup, starts = pilot.tuned_setup(), starts[1:]
    rows = yield from _follow(_Path(setup, training, alphas, starts))
    path = np.concatenate([setup.problem.coefficients(solution.point) for solution, _, _ in rows])
    weights = np.array([survey.moments.weight for survey in folds.held_out.values()])
    deviances = 2 * np.array([losses for _, losses, _ in rows]) / weights
    return Path(Validation(alphas, path, deviances), all(done for _, _, done in rows))


def _at(problem: Problem, alpha: float) -> Problem:
    penalty = problem.penalty.scaled(alpha, alpha)
    if alpha == 0 and problem.gram is not None and not penalty.bounded.any():
        # Nothing tells dependent terms apart now, such as all the levels and the intercept.
        room = np.where(Inverse.of(problem.gram, problem.noise).independent, np.inf, 0.0)
        penalty = replace(penalty, low=-room, high=room)
    return replace(problem, penalty=penalty)


def _without(fold: Any, by_fold: dict[Any, Derivatives]) -> Derivatives:
    return total(sums for other, sums in by_fold.items() if other != fold)


def _on_folds(solver: Solver[Any], held_out: Any, latest: dict[Any, Derivatives]) -> Solver[Any]:
    """Run a solver on all folds but one. `latest` keeps each fold's last sums and curvature."""
    try:
        probes = next(solver)
        while True:
            by_fold = yield from ask(ForEachKey(probes[0]))
            for fold, sums in by_fold.items():
                known = latest.get(fold, sums)
                curvature = sums.curvature or known.curvature
                diagonal = known.diagonal if sums.diagonal is None else sums.diagonal
                latest[fold] = replace(sums, curvature=curvature, diagonal=diagonal)
            probes = solver.send([_without(held_out, by_fold)])
    except StopIteration as end:
        return end.value


def _follow(path: _Path) -> Solver[list[tuple[Solution, list[float], bool]]]:
    """Solve every alpha, in batches whose curvatures fit in memory."""
    setup, results = path.whole, []  # type: ignore[var-annotated]
    width, folds = setup.problem.layout.width, len(path.training)
    cells = folds**2 * (width**2 if isinstance(setup.stepper, Newton) else 20 * width)
    batch = int(np.clip(MAX_CELLS // 8 // cells, 1, _MAX_BATCH))
    for first in range(0, len(path.alphas), batch):
        last = results[-1][0].point if results else setup.start
        places = range(first, min(first + batch, len(path.alphas)))
        starts = [path.starts[i] if path.starts else last for i in places]
        results += yield from together(
            [_one_alpha(path, path.alphas[i], s) for i, s in zip(places, starts, strict=True)]
        )
    return results


def _one_alpha(
    path: _Path, alpha: float, start: np.ndarray
) -> Solver[tuple[Solution, list[float], bool]]:
    """The fit to all rows, each fold's held-out loss, and whether all of these converged."""
    setup, problem = path.whole, _at(path.whole.problem, alpha)
    latest: dict[Any, Derivatives] = {}
    solution = yield from _on_folds(_guarded(setup, problem, start), None, latest)

    def fold_fit(fold: Any) -> Solver[tuple[float, bool]]:
        own, sums = _at(path.training[fold], alpha), dict(latest)
        point = own.point(problem.coefficients(solution.probed))
        if np.array_equal(own.kept, problem.kept) and np.array_equal(own.pinned, problem.pinned):
            solver = setup.stepper.solve(own, point, _without(fold, latest))
        else:
            solver = descend(setup.stepper, own, point)
        found = yield from _on_folds(solver, fold, sums)
        return found.loss(own, sums[fold]), found.converged

    outcomes = yield from together(list(map(fold_fit, path.training)))
    light = replace(solution, last=replace(solution.last, curvature=None))
    return light, [loss for loss, _ in outcomes], solution.converged and all(c for _, c in outcomes)


def _guarded(setup: Setup, problem: Problem, start: np.ndarray) -> Solver[Solution]:
    """Descend from a start, or from the null model should that go wrong."""
    start, is_null = problem.feasible(start), start is setup.start
    sums = yield from ask(problem.probe(start, setup.stepper.first_detail()))
    if np.isfinite(problem.objective(start, sums)):
        solution = yield from setup.stepper.solve(problem, start, sums)
        if solution.converged or is_null:
            return solution
    return (yield from descend(setup.stepper, problem, problem.feasible(setup.start)))
