"""Proximal Newton steps: each pass gathers the loss, the gradient and the curvature."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from glr_dask.core.derivatives import Derivatives, Detail, Probe, Solver
from glr_dask.core.linesearch import promised_decrease, search
from glr_dask.core.problem import Problem, Solution
from glr_dask.core.quadratic import DenseCurvature, minimise
from glr_dask.core.separation import StepWatch, stranded_terms

_NEAR = 1e-2  # After a step this small, the next pass is likely to be the last.
_LEAP_GAIN = 5.0  # A corrected step lands as near as a plain one this many times shorter.
_DAMPINGS = np.logspace(-18, -2, 9)
_ROUGH_STEPS = 3  # A fit that takes longer may be ill-conditioned, and gets float64 curvature.


@dataclass(frozen=True, eq=False)
class Newton:
    """`inference` asks that the last pass gather what standard errors need.

    `rough` allows float32 curvature in the first steps. `leap` is a `corrected_step`, to take
    in place of the first.
    """

    tol: float
    max_iter: int
    inference: bool = False
    rough: bool = False
    leap: np.ndarray | None = None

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
            leaps = iteration == 1 and self._may_leap(problem, point, step, slope)
            step = self.leap if leaps and self.leap is not None else step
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
            detail = self._next_detail(detail, iteration, size / _LEAP_GAIN**leaps, stalling)
            found = yield from search(problem, point, sums, step, decrease, detail, watch.stretch)
            if found is None:
                break
            (point, sums), previous = found, size
        return Solution(point, iteration, False, sums, point)

    def _may_leap(
        self, problem: Problem, point: np.ndarray, step: np.ndarray, slope: np.ndarray
    ) -> bool:
        """Only a small correction is believed, and only if the step still descends."""
        if self.leap is None or not problem.size(self.leap - step) < problem.size(step) / 2:
            return False
        return promised_decrease(problem, point, self.leap, slope) > 0

    def _next_detail(self, last: Detail, iteration: int, size: float, stalling: bool) -> Detail:
        if self.rough and size > _NEAR and iteration < min(_ROUGH_STEPS, self.max_iter):
            return Detail.ROUGH
        if self.inference:
            return Detail.FINAL
        curvature_still_holds = size <= _NEAR and not stalling and last is not Detail.NONE
        return Detail.NONE if curvature_still_holds else Detail.EXACT


@np.errstate(over="ignore", invalid="ignore")
def corrected_step(
    problem: Problem,
    point: np.ndarray,
    sums: Derivatives,
    ask_sample: Callable[[list[Probe]], list[Derivatives]],
) -> np.ndarray | None:
    """The Newton step, plus the effect of the higher derivatives, which a sample estimates."""
    (sample,) = ask_sample([problem.probe(point, Detail.ROUGH)])
    assert sums.curvature is not None and sample.curvature is not None
    curvature = DenseCurvature.of(problem.curvature(sums.curvature))
    slope_gap = problem.slope(point, sums) - problem.slope(point, sample)
    curvature_gap = curvature.matrix - problem.curvature(sample.curvature)
    end = minimise(curvature, problem.slope(point, sums), point, problem.limits)[0]
    for _ in range(2):
        (sample,) = ask_sample([problem.probe(end, Detail.NONE)])
        slope = problem.slope(end, sample) + slope_gap + curvature_gap @ (end - point)
        if not np.isfinite(slope).all():
            return None
        end = minimise(curvature, slope, end, problem.limits)[0]
    return end - point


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
