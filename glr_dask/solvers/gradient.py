"""Proximal quasi-Newton steps: each pass gathers the loss and the gradient alone.

The curvature is a limited-memory BFGS estimate on top of a diagonal, for columns that are centred
implicitly. Memory is linear in the width, and sparse columns stay sparse.
"""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, replace

import numpy as np

from glr_dask.solvers.active_set import minimise
from glr_dask.solvers.linesearch import promised_decrease, search
from glr_dask.solvers.newton import Newton
from glr_dask.solvers.penalty import Penalty
from glr_dask.solvers.problem import Problem, Solution
from glr_dask.solvers.separation import lost_curvature, running_terms
from glr_dask.summaries.derivatives import Derivatives, Detail
from glr_dask.summaries.questions import Solver, ask

_HISTORY_CELLS = 500_000  # Narrow models remember more steps than wide ones: 10 to 60.


@dataclass(frozen=True)
class Gradient:
    tol: float
    max_iter: int

    def first_detail(self) -> Detail:
        return Detail.DIAGONAL

    def solve(self, problem: Problem, point: np.ndarray, sums: Derivatives) -> Solver[Solution]:
        """Minimise from a point whose sums, with their diagonal curvature, are known."""
        memory = int(np.clip(_HISTORY_CELLS // max(len(point), 1), 10, 60))
        history: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=memory)
        slope, first, first_scaling = problem.slope(point, sums), sums, _Scaling.of(problem, sums)
        scale, calm, settled_at = abs(problem.objective(point, sums)), 0, point
        may_escape = bool(problem.penalty.weightless[problem.intercept :].any())
        for iteration in range(1, self.max_iter + 1):
            if sums.diagonal is not None:
                scaling = _Scaling.of(problem, sums, first_scaling)
            curvature = _LimitedMemory(history, scaling)
            step = scaling.best_step(curvature, point, slope)
            decrease = promised_decrease(problem, point, step, slope)
            exhausted = decrease <= 1e-13 * scale

            if sums.diagonal is not None and may_escape:
                if problem.gram is not None and lost_curvature(first, sums, 0.15):
                    return (yield from self._finish_by_newton(problem, point, iteration))
                if exhausted and lost_curvature(first, sums, 1e-6):
                    running = running_terms(problem, point - settled_at, 0.1)
                    return Solution(point, iteration, True, sums, point, running)
                settled_at = settled_at if lost_curvature(first, sums, 1e-3) else point
            # A quasi-Newton step understates the error along flat directions not yet explored.
            small = problem.size(step) * curvature.spread**0.5 <= self.tol / 3
            calm = calm + 1 if small else 0
            if calm == 2 or decrease <= 1e-26 * scale:
                return Solution(point + step, iteration, True, sums, point)

            # The diagonal is measured again ever more rarely, unless it must watch for separation.
            is_power_of_two = not iteration & (iteration - 1)
            refresh = iteration % 2 == 0 if may_escape else iteration >= 4 and is_power_of_two
            detail = Detail.DIAGONAL if refresh else Detail.NONE
            found = yield from search(problem, point, sums, step, decrease, detail)
            if found is None:
                break
            moved, old_slope = found[0] - point, slope
            point, sums = found
            slope = problem.slope(point, sums)
            if moved @ (slope - old_slope) > 1e-6 * decrease * (moved @ moved) / (step @ step):
                history.append((moved, (slope - old_slope) * ~problem.pinned))
        return Solution(point, iteration, False, sums, point)

    def _finish_by_newton(self, problem: Problem, point: np.ndarray, done: int) -> Solver[Solution]:
        """Gradient steps crawl near separation. A narrow model can afford to settle it quickly."""
        newton = Newton(self.tol, max(self.max_iter - done, 1))
        solution = yield from descend(newton, problem, point)
        return replace(solution, n_iter=done + solution.n_iter)


def descend(stepper: Newton | Gradient, problem: Problem, start: np.ndarray) -> Solver[Solution]:
    """Minimise from a point of which nothing is known yet."""
    sums = yield from ask(problem.probe(start, stepper.first_detail()))
    return (yield from stepper.solve(problem, start, sums))


@dataclass(frozen=True, eq=False)
class _Scaling:
    """Coordinates in which the curvature has a unit diagonal and no tie to the intercept."""

    problem: Problem
    means: np.ndarray
    scales: np.ndarray

    @staticmethod
    def of(problem: Problem, sums: Derivatives, first: _Scaling | None = None) -> _Scaling:
        assert sums.diagonal is not None
        basis = problem.basis
        totals, squares = sums.diagonal / problem.weight
        of_data = basis.project_diagonal(squares)
        means = np.zeros_like(of_data)
        if problem.intercept:
            means[:, 1:] = (totals @ basis.vectors / np.maximum(totals[:, :1], 1e-300))[:, 1:]
            means[problem.table(problem.pinned)[:, 0]] = 0.0
        centred = np.maximum(of_data - means**2 * totals[:, :1], 1e-10 * of_data)
        squares = centred + problem.penalty.l2 @ (basis.to_raw * basis.to_raw)
        if first is not None:
            squares = np.maximum(squares, 1e-12 * first.scales**2)
        return _Scaling(problem, means, np.sqrt(np.where(squares > 0, squares, 1.0)))

    def scale_step(self, step: np.ndarray) -> np.ndarray:
        table = self.problem.table(step)
        scaled = table * self.scales
        scaled[:, :1] += (np.vecdot(table, self.means)[:, None]) * self.scales[:, :1]
        return scaled.ravel()

    def scale_slope(self, slope: np.ndarray) -> np.ndarray:
        table = self.problem.table(slope)
        return ((table - table[:, :1] * self.means) / self.scales).ravel()

    def best_step(
        self, curvature: _LimitedMemory, point: np.ndarray, slope: np.ndarray
    ) -> np.ndarray:
        """The step to the minimum of the local model, which lands on zeros and bounds exactly."""
        limits, scales = self.problem.limits, self.scales.ravel()
        scaled = Penalty(limits.l1 / scales, limits.l2, limits.low * scales, limits.high * scales)
        start = point * scales
        end, _ = minimise(curvature, self.scale_slope(slope), start, scaled, max_rounds=15)
        step = self.problem.table((end - start) / scales)
        step[:, :1] -= np.vecdot(step, self.means)[:, None]
        walls = [(end == 0) & (limits.l1 > 0), end == scaled.low, end == scaled.high]
        return np.select(walls, [-point, limits.low - point, limits.high - point], step.ravel())


class _LimitedMemory:
    """The BFGS matrix θI - W'M⁻¹W in the compact form of Byrd, Nocedal and Schnabel (1994).

    `spread` is the ratio of the steepest curvature met so far to the flattest.
    """

    def __init__(self, history: deque[tuple[np.ndarray, np.ndarray]], scaling: _Scaling) -> None:
        count, size = len(history), scaling.scales.size
        self.rows = np.empty((2 * count, size))
        for i, (step, change) in enumerate(history):
            self.rows[i], self.rows[count + i] = (
                scaling.scale_slope(change),
                scaling.scale_step(step),
            )
        self.rows /= np.tile(np.linalg.norm(self.rows[count:], axis=1), 2)[:, None]
        self.products = self.rows @ self.rows.T
        mixed = self.products[count:, :count]
        curvatures = np.diagonal(mixed)
        self.theta = float(self.products[count - 1, count - 1] / curvatures[-1]) if count else 1.0
        self.spread = max(self.theta, 1.0) / curvatures.min(initial=1.0)
        lower = np.tril(mixed, -1) / self.theta
        steps = self.products[count:, count:] / self.theta
        self.middle = np.block([[-np.diag(curvatures), lower.T], [lower, steps]])
        self.scale = np.ones(size)

    def times(self, vector: np.ndarray) -> np.ndarray:
        return self.theta * vector - np.linalg.solve(self.middle, self.rows @ vector) @ self.rows

    def solve(self, moving: np.ndarray, right: np.ndarray) -> np.ndarray:
        everything = len(moving) == len(self.scale)
        rows = self.rows if everything else self.rows[:, moving]
        products = self.products if everything else rows @ rows.T
        inner = np.linalg.solve(self.theta * self.middle - products, rows @ right)
        return (right + inner @ rows) / self.theta
