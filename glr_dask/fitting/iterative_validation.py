"""Cross-validation by steps. Folds and alphas share passes, and every fit is fully converged.

Each pass answers its probes fold by fold. So the last pass of the fit to all rows also holds the
sums of every training set at that point, and the first step of each fold's fit is free.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from glr_dask.design.design import Design
from glr_dask.execution.summing import total
from glr_dask.fitting.dataset import Dataset
from glr_dask.fitting.inference import Fit
from glr_dask.fitting.iterative import describe, pass_name, survey
from glr_dask.fitting.options import Options
from glr_dask.fitting.starting import Pilot, Setup
from glr_dask.fitting.validation import Choice, alpha_grid, choose, complements, sorted_folds
from glr_dask.matrix.block import DesignBlock
from glr_dask.models.model import Validation
from glr_dask.solvers.gradient import descend
from glr_dask.solvers.newton import Newton
from glr_dask.solvers.problem import Problem, Solution
from glr_dask.solvers.rank import Inverse
from glr_dask.summaries.derivatives import (
    Derivatives,
    Detail,
    Likelihood,
    Probe,
    Solver,
    run,
    together,
)
from glr_dask.summaries.moments import MAX_CELLS
from glr_dask.summaries.survey import Survey

_MAX_BATCH = 25  # Alphas that share passes. The next batch starts from where this one ended.


@dataclass(frozen=True, eq=False)
class _Path:
    """One `l1_ratio`: the setups at alpha = 1, the grid, and the sample's start for each alpha."""

    whole: Setup
    training: dict[Any, Problem]
    alphas: np.ndarray
    starts: list[np.ndarray] | None


def validate_iteratively(dataset: Dataset, options: Options) -> tuple[Fit, Choice]:
    assert options.search is not None
    design, ask = dataset.design, partial(_answer_by_fold, dataset)
    largest = 0.0
    if not np.ndim(options.search.alphas):  # The grid starts from the slope at the null model.
        unit = survey(dataset, options, partial(_unit_setup, design, options), sample=False)
        largest = run(_largest_useful_l1(unit), partial(ask, unit.likelihood))
    paths, fold_weights = survey(dataset, options, partial(_prepare, design, options, largest))

    first = paths[0].whole
    null = _on_folds(_null_loss(first), None, {})
    solver = together([null, _in_turn([_follow(path) for path in paths])])
    null_loss, results = run(solver, partial(ask, first.likelihood))
    candidates = [
        Validation(
            path.alphas,
            np.concatenate(
                [path.whole.problem.coefficients(solution.point) for solution, _, _ in rows]
            ),
            2 * np.array([losses for _, losses, _ in rows]) / fold_weights,
        )
        for path, rows in zip(paths, results, strict=True)
    ]
    winner, choice = choose(options, candidates)
    setup, solution = paths[winner].whole, results[winner][choice.index][0]
    fit = describe(
        replace(setup, problem=_at(setup.problem, choice.options.alpha)), solution, null_loss
    )
    converged = fit.converged and all(done for rows in results for _, _, done in rows)
    return replace(fit, converged=converged), choice


def _unit_setup(design: Design, options: Options, surveys: dict[Any, Survey]) -> Setup:
    return Setup.of(total(surveys.values()), design, options, strengths=(1.0, 0.0))


def _prepare(
    design: Design, options: Options, largest: float, surveys: dict[Any, Survey]
) -> tuple[list[_Path], np.ndarray]:
    assert options.search is not None
    surveys = sorted_folds(surveys)
    whole = total(surveys.values())
    layout, paths = whole.moments.layout, []
    rests = [
        replace(s, moments=s.moments.moved(layout)) for s in complements(list(surveys.values()))
    ]
    for l1_ratio in options.search.l1_ratios:
        pose = partial(Setup.of, design=design, options=options, strengths=(l1_ratio, 1 - l1_ratio))
        setup, alphas = pose(whole), alpha_grid(options.search, l1_ratio, largest)
        training = {
            k: pose(s, terms=setup.terms).problem for k, s in zip(surveys, rests, strict=True)
        }
        starts = None
        if Pilot.is_useful(setup, whole):
            pilot, starts = Pilot(setup, whole, design), [setup.start]
            for alpha in alphas:
                problem = _at(setup.problem, alpha)
                starts.append(pilot.fit(problem, problem.feasible(starts[-1])))
            setup = pilot.tuned_setup()
        paths.append(_Path(setup, training, alphas, starts and starts[1:]))
    return paths, np.array([each.moments.weight for each in surveys.values()])


def _at(problem: Problem, alpha: float) -> Problem:
    penalty = problem.penalty.scaled(alpha, alpha)
    if alpha == 0 and problem.gram is not None and not penalty.bounded.any():
        # Nothing tells dependent terms apart now, such as all the levels and the intercept.
        room = np.where(Inverse.of(problem.gram, problem.noise).independent, np.inf, 0.0)
        penalty = replace(penalty, low=-room, high=room)
    return replace(problem, penalty=penalty)


def _answer_by_fold(dataset: Dataset, likelihood: Likelihood, probes: list[Probe]) -> list[Any]:
    """One pass. Each probe is answered by a dict from fold to `Derivatives`."""
    sums = dataset.reduce(pass_name(probes), partial(_answer_block, likelihood, probes))
    return [
        {fold: answers[i] for fold, answers in sorted(sums.items())} for i in range(len(probes))
    ]


def _answer_block(
    likelihood: Likelihood, probes: list[Probe], block: DesignBlock
) -> dict[Any, Any]:
    return {fold: likelihood.answer(probes, rows) for fold, rows in block.by_key()}


def _without(fold: Any, by_fold: dict[Any, Derivatives]) -> Derivatives:
    return total(sums for other, sums in by_fold.items() if other != fold)


def _on_folds(solver: Solver[Any], held_out: Any, latest: dict[Any, Derivatives]) -> Solver[Any]:
    """Run a solver on all folds but one. `latest` keeps each fold's last sums and curvature."""
    try:
        probes = next(solver)
        while True:
            (by_fold,) = yield probes
            for fold, sums in by_fold.items():
                known = latest.get(fold, sums)
                curvature = sums.curvature or known.curvature
                diagonal = known.diagonal if sums.diagonal is None else sums.diagonal
                latest[fold] = replace(sums, curvature=curvature, diagonal=diagonal)
            probes = solver.send([_without(held_out, by_fold)])
    except StopIteration as end:
        return end.value


def _in_turn(solvers: list[Solver[Any]]) -> Solver[list[Any]]:
    results = []
    for solver in solvers:
        results.append((yield from solver))
    return results


def _null_loss(setup: Setup) -> Solver[float]:
    if not setup.problem.intercept:
        (sums,) = yield [setup.null.probe(0 * setup.null_start, Detail.NONE)]
        return sums.loss
    return (yield from descend(setup.null_stepper, setup.null, setup.null_start)).loss(setup.null)


def _largest_useful_l1(setup: Setup) -> Solver[float]:
    held = replace(setup.problem, penalty=setup.problem.penalty.holding_l1_at_zero())
    solver = descend(setup.stepper, held, held.feasible(setup.start))
    solution = yield from _on_folds(solver, None, {})
    return setup.problem.limits.largest_useful_l1(held.slope(solution.probed, solution.last))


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
    (sums,) = yield [problem.probe(start, setup.stepper.first_detail())]
    if np.isfinite(problem.objective(start, sums)):
        solution = yield from setup.stepper.solve(problem, start, sums)
        if solution.converged or is_null:
            return solution
    return (yield from descend(setup.stepper, problem, problem.feasible(setup.start)))
