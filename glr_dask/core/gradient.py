"""Proximal quasi-Newton steps: each pass gathers the loss and the gradient alone.

The curvature is a limited-memory BFGS estimate on top of a diagonal, for columns that are centred
implicitly. Memory is linear in the width, and sparse columns stay sparse.
"""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass

import numpy as np

from glr_dask.core.derivatives import Derivatives, Detail, Solver
from glr_dask.core.linesearch import promised_decrease, search
from glr_dask.core.penalty import Penalty
from glr_dask.core.problem import Problem, Solution
from glr_dask.core.quadratic import minimise

_HISTORY_CELLS = 500_000  # Narrow models remember more steps than wide ones: 10 to 60.
_REFRESH = 4  # The diagonal is measured again at iterations 4, 8, 16 and so on.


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
        slope, first = problem.slope(point, sums), _Scaling.of(problem, sums)
        scale, calm, idle = abs(problem.objective(point, sums)), 0, 0
        for iteration in range(1, self.max_iter + 1):
            if sums.diagonal is not None:
                scaling = _Scaling.of(problem, sums, first)
            curvature = _LimitedMemory(history, scaling)
            step = scaling.descend(curvature, point, slope)
            decrease = promised_decrease(problem, point, step, slope)

            # A quasi-Newton step understates the error along flat directions not yet explored.
            small = problem.size(step) * curvature.spread**0.5 <= self.tol / 3
            calm = calm + 1 if small else 0
            if calm == 2 or decrease <= 1e-26 * scale:
                return Solution(point + step, iteration, True, sums, point)
            idle = idle + 1 if decrease < 1e-10 * scale else 0
            if sums.diagonal is not None and idle and (running := scaling.flattened(first)).any():
                return Solution(point, iteration, True, sums, point, running)

            refresh = iteration >= _REFRESH and not iteration & (iteration - 1)
            suspicious = idle % 5 == 1 and problem.size(step) > 1e-3
            detail = Detail.DIAGONAL if refresh or suspicious else Detail.NONE
            found = yield from search(problem, point, sums, step, decrease, detail)
            if found is None:
                break
            moved, old_slope = found[0] - point, slope
            point, sums = found
            slope = problem.slope(point, sums)
            if moved @ (slope - old_slope) > 1e-6 * decrease * (moved @ moved) / (step @ step):
                history.append((moved, (slope - old_slope) * ~problem.pinned))
        return Solution(point, iteration, False, sums, point)


@dataclass(frozen=True, eq=False)
class _Scaling:
    """Coordinates in which the curvature has a unit diagonal and no tie to the intercept."""

    problem: Problem
    means: np.ndarray
    scales: np.ndarray
    of_data: np.ndarray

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
        return _Scaling(problem, means, np.sqrt(np.where(squares > 0, squares, 1.0)), of_data)

    def scale_step(self, step: np.ndarray) -> np.ndarray:
        table = self.problem.table(step)
        scaled = table * self.scales
        scaled[:, :1] += (np.vecdot(table, self.means)[:, None]) * self.scales[:, :1]
        return scaled.ravel()

    def scale_slope(self, slope: np.ndarray) -> np.ndarray:
        table = self.problem.table(slope)
        return ((table - table[:, :1] * self.means) / self.scales).ravel()

    def descend(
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

    def flattened(self, first: _Scaling) -> np.ndarray:
        """Unpenalised terms whose rows have lost their curvature: they run to infinity."""
        penalty = self.problem.penalty
        lost = (self.of_data < 1e-5 * first.of_data).any(axis=0)
        return lost & (penalty.l1 + penalty.l2 == 0)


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
