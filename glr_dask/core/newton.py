"""Proximal Newton steps: each pass gathers the loss, the gradient and the curvature."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from glr_dask.core.derivatives import Derivatives, Detail, Solver
from glr_dask.core.linesearch import promised_decrease, search
from glr_dask.core.problem import Problem, Solution
from glr_dask.core.quadratic import DenseCurvature, minimise
from glr_dask.core.separation import StepWatch, stranded_terms

_NEAR = 1e-2  # After a step this small, the next pass is likely to be the last.
_DAMPINGS = np.logspace(-18, -2, 9)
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
        watch = StepWatch(problem, problem.objective(point, sums))
        detail, previous = self.first_detail(), 0.0
        # The curvature is from before the last step. Where passes are cheap, keep that step tiny.
        largest_last_step = self.tol * np.clip(np.sqrt(problem.n_rows) / 150, 1, 10)
        for iteration in range(1, self.max_iter + 1):
            if sums.curvature is not None:
                curvature = DenseCurvature.of(problem.curvature(sums.curvature))
            slope = problem.slope(point, sums)
            step = _trusted_step(problem, curvature, slope, point, watch.scale)
            size, decrease = problem.size(step), promised_decrease(problem, point, step, slope)

            # The step is taken too, which leaves an error of about its size times its shrinkage.
            shrinkage = min(size / previous, 1.0) if previous else 1.0
            small = size <= largest_last_step and size * shrinkage <= self.tol / 10
            running = watch.running(step, decrease, sums)
            done = small or running.any() or decrease <= 1e-22 * watch.scale
            if done and (detail is Detail.FINAL or not self.inference):
                running = running | stranded_terms(problem, point, curvature.matrix, watch.scale)
                end = point + step if size < _NEAR else point
                return Solution(end, iteration, True, sums, point, running)

            stalling = bool(previous) and shrinkage > 0.2
            detail = self._next_detail(detail, iteration, size, stalling)
            found = yield from search(problem, point, sums, step, decrease, detail, watch.stretch)
            if found is None:
                break
            (point, sums), previous = found, size
        return Solution(point, iteration, False, sums, point)

    def _next_detail(self, last: Detail, iteration: int, size: float, stalling: bool) -> Detail:
        if self.rough and size > _NEAR and iteration < min(_ROUGH_STEPS, self.max_iter):
            return Detail.ROUGH
        if self.inference:
            return Detail.FINAL
        curvature_still_holds = size <= _NEAR and not stalling and last is not Detail.NONE
        return Detail.NONE if curvature_still_holds else Detail.EXACT


@np.errstate(over="ignore", invalid="ignore")
def _trusted_step(
    problem: Problem, curvature: DenseCurvature, slope: np.ndarray, point: np.ndarray, scale: float
) -> np.ndarray:
    """The Newton step, damped if it is huge.

    Far from the optimum some losses are nearly straight, and the step along them has no bound.
    Shortening the whole step would then stall every other direction.
    """
    step = minimise(curvature, slope, point, problem.limits)[0] - point
    for damping in _DAMPINGS:
        if problem.size(step) <= 10 + problem.size(point) or problem.gram is None:
            break
        damped = DenseCurvature.of(curvature.matrix + problem.even_curvature(damping * scale))
        step = minimise(damped, slope, point, problem.limits)[0] - point
    return step
