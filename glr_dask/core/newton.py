"""Proximal Newton steps: each pass gathers the loss, the gradient and the curvature."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from glr_dask.core.derivatives import Derivatives, Detail, Solver
from glr_dask.core.linesearch import promised_decrease, search
from glr_dask.core.problem import Problem, Solution
from glr_dask.core.quadratic import DenseCurvature, minimise

_NEAR = 1e-2  # After a step this small, the next pass is likely to be the last.
_ROUGH_STEPS = 3  # A fit that takes longer may be ill-conditioned, and gets float64 curvature.


@dataclass(frozen=True)
class Newton:
    """`inference` asks that the last pass gather what standard errors need.

    `rough` allows float32 curvature in the first steps.
    """

    tol: float
    max_iter: int
    inference: bool = False
    rough: bool = False

    def first_detail(self) -> Detail:
        return Detail.ROUGH if self.rough else Detail.FINAL if self.inference else Detail.EXACT

    def solve(self, problem: Problem, point: np.ndarray, sums: Derivatives) -> Solver[Solution]:
        """Minimise from a point whose sums, with their curvature, are known."""
        watch = _SeparationWatch(problem, problem.objective(point, sums))
        previous, fresh = 0.0, True
        for iteration in range(1, self.max_iter + 1):
            if sums.curvature is not None:
                curvature = DenseCurvature.of(problem.curvature(sums.curvature))
            slope = problem.slope(point, sums)
            step = minimise(curvature, slope, point, problem.limits)[0] - point
            size, decrease = problem.size(step), promised_decrease(problem, point, step, slope)

            # The step is taken too, which leaves an error of about its size times its shrinkage.
            shrinkage = min(size / previous, 1.0) if previous else 1.0
            settled = size <= 10 * self.tol and size * shrinkage <= self.tol / 10
            settled = settled or decrease <= 1e-22 * watch.scale
            complete = not self.inference or sums.pearson is not None or problem.n_outputs > 1
            if settled and complete and (iteration > 1 or not self.rough or not self.inference):
                return Solution(point + step, iteration, True, sums, point)
            running = watch.running(step, decrease, sums)
            if running is not None and complete:
                return Solution(point, iteration, True, sums, point, running)

            fresh = not fresh or shrinkage > 0.2 and bool(previous) or size > _NEAR
            detail = self._next_detail(iteration, size, fresh)
            found = yield from search(problem, point, sums, step, decrease, detail, watch.stretch)
            if found is None:
                break
            (point, sums), previous = found, size
        return Solution(point, iteration, False, sums, point)

    def _next_detail(self, iteration: int, size: float, fresh: bool) -> Detail:
        if self.rough and iteration < _ROUGH_STEPS and size > _NEAR and iteration < self.max_iter:
            return Detail.ROUGH
        if self.inference:
            return Detail.FINAL
        return Detail.EXACT if fresh else Detail.NONE


class _SeparationWatch:
    """Recognises steps that stay long while gaining next to nothing, and hurries them along."""

    def __init__(self, problem: Problem, scale: float) -> None:
        self.problem, self.scale = problem, abs(scale)
        self.previous: np.ndarray | None = None
        self.repeats = 0
        self.stretch = 1.0

    def running(self, step: np.ndarray, decrease: float, sums: Derivatives) -> np.ndarray | None:
        """Note a step. Once it is clear that terms run to infinity, return which."""
        problem = self.problem
        moves = (problem.table(step) * problem.reach).ravel()
        previous, self.previous = self.previous, moves
        if previous is None:
            return None
        norm, norm_before = np.linalg.norm(moves), np.linalg.norm(previous)
        repeated = norm > 0.7 * norm_before and moves @ previous > 0.9 * norm * norm_before
        self.repeats = self.repeats + 1 if repeated and norm > 1e-4 else 0
        # A long step unsettles the other coefficients, so a plain one follows to mend them.
        self.stretch = 3.0 if self.repeats >= 2 and self.stretch == 1 else 1.0

        negligible = np.clip(1e-4 / problem.n_rows, 1e-13, 1e-9) * self.scale
        perfect = sums.loss * problem.n_rows < 1e-3 * problem.weight * self.scale
        if not self.repeats or norm**2 < 1e3 * decrease or not (decrease < negligible or perfect):
            return None
        raw = np.abs(problem.basis.raw(problem.table(step))).max(axis=0) * problem.reach
        running = (raw > 1e-3 * np.abs(moves).max()) & (
            problem.penalty.l1 + problem.penalty.l2 == 0
        )
        return running if running.any() else None
