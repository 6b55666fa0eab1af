"""Newton steps for very many groups at once. Every array has a row for each group.

It serves the easy groups only. One that is slow to converge, as under separation, is left to the
general solver, which can say why.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from glr_dask.matrix.grouped import squares_of
from glr_dask.solvers.stacked import StackedProblem, StackedSolution, solve_with
from glr_dask.summaries.derivatives import Likelihood
from glr_dask.summaries.group_derivatives import GroupDerivatives, GroupProbe
from glr_dask.summaries.group_moments import slices
from glr_dask.summaries.questions import Solver, ask

_MAX_STEPS = 12


@dataclass(eq=False)
class StackedNewton:
    """`reach` turns a step into changes of standardised coefficients, which `tol` is for.

    A `trial` that proves worse than the group's last `good` point is moved half-way back to it.
    """

    problem: StackedProblem
    likelihood: Likelihood
    keys: np.ndarray
    reach: np.ndarray
    good: np.ndarray
    trial: np.ndarray
    tol: float
    inference: bool

    def __post_init__(self) -> None:
        count = len(self.keys)
        self.objective, self.last_size = np.full(count, np.inf), np.zeros(count)
        self.active = np.isfinite(self.trial).all(axis=1)
        errors, pearson = np.full_like(self.trial, np.nan), np.full(count, np.nan)
        self.solution = StackedSolution(np.zeros(count, bool), self.trial, errors, pearson)
        self.n_iter = 0

    def solve(self, max_iter: int) -> Solver[StackedSolution]:
        while self.active.any() and self.n_iter < min(max_iter, _MAX_STEPS):
            groups, problem = np.flatnonzero(self.active), self.problem
            centres, working = problem.centres[groups], problem.working(self.trial[groups])
            probe = GroupProbe(self.likelihood, self.keys[groups], centres, working, self.inference)
            sums = yield from ask(probe)
            for rows in slices(len(groups), problem.layout.width):
                self._step(groups[rows], sums, rows)
            self.n_iter += 1
        return self.solution

    @np.errstate(all="ignore")
    def _step(self, groups: np.ndarray, sums: GroupDerivatives, rows: slice) -> None:
        """For some groups, whose sums are in the given rows."""
        problem, points, width = self.problem[groups], self.trial[groups], self.problem.layout.width
        objective = sums.loss[rows] + problem.ridge(points)
        roots = problem.inverse_roots(squares_of(sums.curvature[rows], width))
        slope = sums.gradient[rows][:, problem.columns] + problem.ridge_slope(points)
        step = -solve_with(roots, slope)
        size = np.abs(step * self.reach[groups]).max(axis=1)

        # Near the optimum, changes of the objective drown in its rounding error.
        fell = np.isfinite(objective) & ((objective <= self.objective[groups]) | (size < 1e-4))
        self.trial[groups] = np.where(
            fell[:, None], points + step, (points + self.good[groups]) / 2
        )
        self.good[groups[fell]], self.objective[groups[fell]] = points[fell], objective[fell]

        # The step is taken too, which leaves an error of about its size times its shrinkage.
        shrinkage = np.minimum(np.nan_to_num(size / self.last_size[groups], nan=0.0), 1.0)
        done = fell & (size <= 10 * self.tol) & (size * shrinkage <= self.tol / 10)
        self.last_size[groups] = np.where(fell, size, 0.0)
        is_lost = np.isinf(self.objective[groups]) & (self.n_iter >= 2)
        self.active[groups] = ~(done | is_lost | (fell & np.isnan(size)))
        if self.inference and done.any():
            if sums.information is not None:
                roots = problem.inverse_roots(squares_of(sums.information[rows], width))
            errors = problem.unit_errors(roots)
            done &= (np.isfinite(errors) | problem.absent).all(axis=1)
            self.solution.unit_errors[groups], self.solution.pearson[groups] = (
                errors,
                sums.pearson[rows],
            )
        self.solution.solved[groups] = done
