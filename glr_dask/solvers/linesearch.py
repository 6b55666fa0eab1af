"""Step control, shared by the iterative solvers."""

from __future__ import annotations

import numpy as np

from glr_dask.solvers.problem import Problem
from glr_dask.summaries.derivatives import Derivatives, Detail
from glr_dask.summaries.questions import Solver, ask

_MAX_TRIALS = 25
_SUFFICIENT = 1e-4  # The share of the promised decrease that a step must deliver.
_ROUNDING = 1e-12  # Near the optimum, changes of the objective drown in its rounding error.


def promised_decrease(
    problem: Problem, point: np.ndarray, step: np.ndarray, slope: np.ndarray
) -> float:
    """How fast the objective falls along a whole step, to first order."""
    return -float(slope @ step + problem.limits.l1 @ (np.abs(point + step) - np.abs(point)))


def search(
    problem: Problem,
    point: np.ndarray,
    sums: Derivatives,
    step: np.ndarray,
    decrease: float,
    detail: Detail,
    length: float = 1.0,
) -> Solver[tuple[np.ndarray, Derivatives] | None]:
    """Go along a step, shortening it until the objective falls enough. Each trial is a pass."""
    before = problem.objective(point, sums)
    for _ in range(_MAX_TRIALS):
        trial = problem.feasible(point + length * step)
        found = yield from ask(problem.probe(trial, detail))
        rise = problem.objective(trial, found) - before
        if rise <= _ROUNDING * abs(before) - _SUFFICIENT * length * decrease:
            return trial, found
        # By convexity, a slope that still points forward proves a descent that rounding hid.
        if np.isfinite(rise) and rise < 1e-6 * abs(before):
            ahead = promised_decrease(problem, point, trial - point, problem.slope(trial, found))
            if ahead > -length * decrease / 2:
                return trial, found
        if length > 1:
            length = 1.0
            continue
        parabola = length * decrease / (2 * (rise + length * decrease))
        length *= float(np.clip(np.nan_to_num(parabola), 0.1, 0.5))
        if rise > 1e6 * abs(before):  # Such a step can be astronomically long: come right back.
            length = min(length, 4 / problem.size(step))
    return None
