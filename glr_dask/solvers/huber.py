"""Damped Newton steps on Huber's loss. A point has the problem's coordinates, then the scale."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from glr_dask.losses.huber import Huber
from glr_dask.solvers.problem import Problem
from glr_dask.solvers.rank import Inverse
from glr_dask.summaries.huber_sums import Bordered, HuberSums, SumHuber
from glr_dask.summaries.questions import Solver, ask

_FIRST_DAMPING, _LEAST_DAMPING = 1e-4, 1e-9
_MAX_TRIALS = 25


@dataclass(frozen=True, eq=False)
class HuberSolution:
    """The sums are from before the last tiny step."""

    point: np.ndarray
    sums: HuberSums
    n_iter: int
    converged: bool

    @property
    def scale(self) -> float:
        return float(self.point[-1])


@dataclass(frozen=True, eq=False)
class HuberSolver:
    """It gives up once the scale is below `least_scale`, on its way to 0."""

    problem: Problem
    loss: Huber
    frequency: bool
    tol: float
    max_iter: int
    least_scale: float

    def solve(self, point: np.ndarray) -> Solver[HuberSolution]:
        damping = _FIRST_DAMPING
        sums = yield from ask(self._question(point, damping))
        for iteration in range(1, self.max_iter + 1):
            scale, gradient = point[-1], self._gradient(sums)
            step = self._step(sums, scale, damping)
            size = max(self.problem.size(step[:-1]), abs(step[-1]))
            is_small = size <= self.tol * scale + 1e-15 * self.problem.size(point[:-1])
            # A level with outliers alone may have a flat loss, along which rounding makes steps.
            is_flat = (
                -gradient @ step <= self.tol**2 * scale * self.problem.weight / self.problem.n_rows
            )
            if is_small or is_flat:
                return HuberSolution(point + step * (size < scale / 100), sums, iteration, True)
            if scale < self.least_scale:
                break
            for trial in range(_MAX_TRIALS):
                damping = np.clip(damping * (10 if trial else 0.1), _LEAST_DAMPING, 1)
                found = yield from ask(self._question(point + step, damping))
                # Slopes tell what a huge outlier's share of the loss would hide.
                fall, rise = -gradient @ step, self._gradient(found) @ step
                if rise <= 0 or (rise < 0.9 * fall and found.loss <= sums.loss * (1 + 1e-12)):
                    break
                step *= np.clip(fall / (fall + rise), 0.1, 0.5)
            else:
                break
            point, sums = point + step, found
        return HuberSolution(point, sums, iteration, False)

    def _step(self, sums: HuberSums, scale: float, damping: float) -> np.ndarray:
        """Newton's step, among those that change the scale by a factor of 5 at most."""
        curvature, gradient = self.matrix(sums.curvature), self._gradient(sums)
        block, edge = curvature[:-1, :-1], curvature[-1, :-1]
        inverse = Inverse.of(block, 1e-16 * np.diagonal(block))
        alone, following = -inverse.solve(gradient[:-1]), -inverse.solve(edge)
        own = max(curvature[-1, -1] + edge @ following, damping * self.problem.weight / scale)
        in_scale = np.clip(-(gradient[-1] + edge @ alone) / own, -0.8 * scale, 4 * scale)
        return np.append(alone + in_scale * following, in_scale)

    def matrix(self, sums: Bordered) -> np.ndarray:
        """In the coordinates of a point."""
        basis = self.problem.basis
        block, edge = (
            basis.project(sums.block.matrix(self.problem.layout)),
            sums.edge @ basis.vectors,
        )
        return np.block([[block, edge[:, None]], [edge, sums.corner]])

    def _gradient(self, sums: HuberSums) -> np.ndarray:
        return np.append(sums.gradient[:-1] @ self.problem.basis.vectors, sums.gradient[-1])

    def _question(self, point: np.ndarray, damping: float) -> SumHuber:
        loss, weights = replace(self.loss, scale=point[-1]), self.problem.basis.working(point[:-1])
        return SumHuber(loss, self.problem.layout, weights, damping, self.frequency)
