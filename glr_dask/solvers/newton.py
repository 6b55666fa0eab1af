"""Proximal Newton steps: each pass gathers the loss, the gradient and the curvature."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from glr_dask.solvers.active_set import DenseCurvature, minimise
from glr_dask.solvers.linesearch import promised_decrease, search
from glr_dask.solvers.problem import Problem, Solution
from glr_dask.solvers.separation import StepWatch, stranded_terms
from glr_dask.summaries.derivatives import Derivatives, Detail, Probe
from glr_dask.summaries.questions import Solver

_NEAR = 1e-2  # After a step this small, the next pass is likely to be the last.
_LEAP_GAIN = 5.0  # A corrected step lands as near as a plain one this many times shorter.
_LOCAL = 0.3  # A longer step may be one of separation, which a correction would hide.
_DAMPINGS = np.logspace(-18, -2, 9)
_ROUGH_STEPS = 3  # A fit that takes longer may be ill-conditioned, and gets float64 curvature.


@dataclass(frozen=True, eq=False)
class Newton:
    """`inference` asks that the last pass gather what standard errors need.

    `rough` allows float32 curvature in the first steps. `leap` is a `corrected_step`, to take
    in place of the first. `rates` says that the model is Poisson's, with the log link.
    """

    tol: float
    max_iter: int
    inference: bool = False
    rough: bool = False
    leap: np.ndarray | None = None
    rates: bool = False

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
            better = self._correction(problem, curvature, step, iteration)
            if better is not None and _is_believable(problem, point, slope, better, step):
                step = better
            leaps = step is self.leap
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

    def _correction(
        self, problem: Problem, curvature: DenseCurvature, step: np.ndarray, iteration: int
    ) -> np.ndarray | None:
        if iteration == 1 and self.leap is not None:
            return self.leap
        is_local = self.rates and problem.size(step) < _LOCAL
        return _by_rates(problem, curvature, step) if is_local else None

    def _next_detail(self, last: Detail, iteration: int, size: float, stalling: bool) -> Detail:
        if self.rough and size > _NEAR and iteration < min(_ROUGH_STEPS, self.max_iter):
            return Detail.ROUGH
        if self.inference:
            return Detail.FINAL
        curvature_still_holds = size <= _NEAR and not stalling and last is not Detail.NONE
        return Detail.NONE if curvature_still_holds else Detail.EXACT


def _is_believable(
    problem: Problem, point: np.ndarray, slope: np.ndarray, corrected: np.ndarray, step: np.ndarray
) -> bool:
    """Only a small correction is believed, and only if the step still descends."""
    is_small = problem.size(corrected - step) < problem.size(step) / 2
    return is_small and promised_decrease(problem, point, corrected, slope) > 0


def _by_rates(problem: Problem, curvature: DenseCurvature, step: np.ndarray) -> np.ndarray | None:
    """To raise a level's rate by the share r, Newton adds r to η, where log(1 + r) is exact."""
    layout, columns = problem.layout, problem.basis.selected
    plain = {(len(factor.categoricals), factor.monomials) for factor in layout.shape.factors}
    if columns is None or not problem.intercept or plain != {(1, ((),))}:
        return None
    shares, extra = (curvature.scale / curvature.scale[0]) ** 2, np.zeros_like(step)
    for span in layout.spans:
        own = (span.start <= columns) & (columns < span.stop)
        change = step[own] - shares[own] @ step[own]  # The common part is the intercept's.
        extra[own] = np.log1p(change) - change
    # The steps of nested levels cancel in η, and their corrections do not.
    is_slight = extra @ curvature.times(extra) < 0.03 * step @ curvature.times(step)
    return step + extra if is_slight else None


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
