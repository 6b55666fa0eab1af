"""Gaussian models, solved on their moments."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.optimize import brentq

from glr_dask.solvers.active_set import DenseCurvature, minimise
from glr_dask.solvers.penalty import Penalty
from glr_dask.solvers.problem import Problem
from glr_dask.solvers.rank import Inverse
from glr_dask.summaries.moments import ROUNDING


@dataclass(frozen=True, eq=False)
class Products:
    """The sums of products of [U, y]. Each target is taken about its own `centre`."""

    uu: np.ndarray
    yu: np.ndarray
    yy: np.ndarray
    centre: np.ndarray
    n_rows: int

    def __add__(self, other: Products) -> Products:
        sums = self.uu + other.uu, self.yu + other.yu, self.yy + other.yy
        return Products(*sums, self.centre, self.n_rows + other.n_rows)

    @property
    def weight(self) -> float:
        return float(self.uu[0, 0])

    def residual_squares(self, weights: np.ndarray) -> np.ndarray:
        """Σw(y - Uw)² for each row of weights, which are those of the one target or of each."""
        weights = weights.copy()
        weights[:, 0] -= self.centre
        squares = self.yy + np.vecdot(weights, weights @ self.uu - 2 * self.yu)
        return np.where(squares > ROUNDING * self.yy, squares, 0.0)

    def null_squares(self, intercept: bool) -> np.ndarray:
        weights = np.zeros_like(self.yu)
        if intercept:
            weights[:, 0] = self.centre + self.yu[:, 0] / self.weight
        return self.residual_squares(weights)


@dataclass(frozen=True, eq=False)
class LeastSquares:
    """A problem with its right-hand sides. Points are (targets, coordinates)."""

    problem: Problem
    products: Products

    @cached_property
    def origin(self) -> np.ndarray:
        """The point that the solve is relative to: the targets' centres, if an intercept is."""
        origin = np.zeros((len(self.products.yy), len(self.problem.reach)))
        if self.problem.intercept and self.problem.basis.vectors[:, [0]].sum() == 1:
            origin[:, 0] = self.products.centre
        return origin

    @cached_property
    def right(self) -> np.ndarray:
        """B'U'W(y - UB origin)."""
        products = self.products
        uncentred = products.centre - self.origin[:, :1].sum(axis=1)
        return (products.yu + np.outer(uncentred, products.uu[0])) @ self.problem.basis.vectors

    @property
    def gram(self) -> np.ndarray:
        assert self.problem.gram is not None
        return self.problem.gram

    @cached_property
    def inverse(self) -> Inverse:
        """The inverse of the Gram matrix plus the L2 penalty, for a smooth problem."""
        problem = self.problem
        if not problem.penalty.l2.any():
            return problem.inverse or Inverse.of(self.gram, np.zeros(len(self.gram)))
        ridge = problem.weight * problem.ridge_curvature()
        inverse = Inverse.of(self.gram + ridge, 1e-6 * np.diagonal(self.gram))
        return inverse if inverse.independent.all() else self._inverse_of_weak_ridge(ridge)

    def _inverse_of_weak_ridge(self, ridge: np.ndarray) -> Inverse:
        """Where the data is silent the penalty alone decides, however small it is."""
        data = Inverse.of(self.gram, self.problem.noise)
        silent = ~data.independent
        turn = np.eye(len(ridge))
        turn[:, silent] -= data.solve(self.gram[silent]).T
        system = self.gram * np.outer(~silent, ~silent) + turn.T @ ridge @ turn
        inner = Inverse.of(system, np.zeros(len(system)))
        return _Projected(turn @ inner.root, inner.independent, inner.root * ~silent[:, None])

    def solve(self, start: np.ndarray | None = None) -> tuple[np.ndarray, bool]:
        """The optimum for each target, and whether it was reached."""
        problem = self.problem
        if problem.penalty.is_smooth:
            return self.origin + self.inverse.solve(self.right), True
        return self.solve_with(problem.penalty, self.curvature(problem.penalty), start)

    def curvature(self, penalty: Penalty) -> DenseCurvature:
        matrix = self.gram / self.problem.weight
        if penalty.l2.any():
            matrix += replace(self.problem, penalty=penalty).ridge_curvature()
        return DenseCurvature.of(matrix)

    def solve_with(
        self, penalty: Penalty, curvature: DenseCurvature, start: np.ndarray | None, rounds: int = 2
    ) -> tuple[np.ndarray, bool]:
        """A second round removes the first's trace of damping, about 1e-13 of its step."""
        points = np.zeros_like(self.origin) if start is None else start - self.origin
        points, converged = points.clip(penalty.low, penalty.high), True
        for point, right in zip(points, self.right / self.problem.weight, strict=True):
            for _ in range(rounds):
                point[:], reached = minimise(
                    curvature, curvature.times(point) - right, point, penalty
                )
            converged &= reached
        return self.origin + points, converged

    def path(self, alphas: np.ndarray) -> np.ndarray:
        """The first target's optimum under the penalty times each alpha, in turn."""
        unit, curvature = self.problem.penalty, None
        points: list[np.ndarray] = []
        for alpha in alphas:
            penalty = unit.scaled(alpha, alpha)
            if curvature is None or unit.l2.any():
                curvature = self.curvature(penalty)
            start = points[-1][None] if points else None
            points.append(self.solve_with(penalty, curvature, start, rounds=1)[0][0])
        return np.array(points)

    def multipliers(self, max_l1: float, max_l2_squared: float) -> tuple[float, float]:
        """The strengths (L1, L2) of the penalty whose optimum meets the norms' limits.

        Each norm falls as its multiplier grows, also with the other multiplier kept at its best,
        because the dual function is concave. So two nested root searches find them.
        """
        problem, latest = self.problem, None
        unit = problem.penalty

        def norms(l1: float, l2: float) -> tuple[float, float]:
            nonlocal latest
            penalty = unit.scaled(l1, l2)
            latest, _ = self.solve_with(penalty, self.curvature(penalty), latest)
            raw = problem.basis.raw(latest)[0]
            return unit.l1 @ np.abs(raw), unit.l2 @ raw**2

        def best_l1(l2: float) -> float:
            return _root(lambda l1: norms(l1, l2)[0] - max_l1, strongest)

        strongest = self.largest_useful_l1()
        if min(max_l1, max_l2_squared) == 0:
            return strongest * (1 + 1e-9) or 1.0, 0.0
        typical = float(np.diagonal(self.gram).max()) / problem.weight
        l2 = _root(lambda l2: norms(best_l1(l2), l2)[1] - max_l2_squared, typical)
        l1 = best_l1(l2)
        if l1 or l2:
            return l1, l2
        # Several least-squares fits tie, and the faintest penalty picks one within the limits.
        return (1e-12 * strongest, 0.0) if max_l2_squared == np.inf else (0.0, 1e-14 * typical)

    def largest_useful_l1(self) -> float:
        """The strength from which every coefficient under the L1 penalty is zero."""
        penalty = self.problem.penalty
        curvature = self.curvature(penalty.scaled(0, 0))
        points, _ = self.solve_with(penalty.holding_l1_at_zero(), curvature, None)
        slope = curvature.times((points - self.origin)[0]) - self.right[0] / self.problem.weight
        return penalty.largest_useful_l1(slope)


@dataclass(frozen=True, eq=False)
class _Projected(Inverse):
    """An inverse that ignores the part of a right-hand side that can only be rounding error."""

    left: np.ndarray

    def solve(self, right: np.ndarray) -> np.ndarray:
        return (right @ self.left) @ self.root.T


def _root(excess: Callable[[float], float], guess: float) -> float:
    """Where a falling function of a multiplier ≥ 0 reaches zero; 0 if it starts at or below."""
    if guess <= 0 or excess(0.0) <= 0:
        return 0.0
    for _ in range(200):
        if excess(guess) <= 0:
            break
        guess *= 10
    low = guess * 1e-3
    while excess(low) <= 0:
        if low < guess * 1e-25:
            return 0.0
        low *= 1e-3
    return float(brentq(excess, low, guess, xtol=1e-300, rtol=1e-13, disp=False))
