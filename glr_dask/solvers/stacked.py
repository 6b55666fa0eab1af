"""Least squares for very many groups at once. Every array has a row for each group.

It serves the easy groups only. One that is near singular is left to the general solvers.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from glr_dask.kernels.by_group import invert_roots
from glr_dask.matrix.layout import WorkingLayout
from glr_dask.solvers.rank import rounding_noise
from glr_dask.solvers.refinement import has_cancelled, relative_errors


@dataclass(frozen=True, eq=False)
class StackedProblem:
    """The terms are the working `columns`, among which are all the dense ones, the constant first.

    A point holds their working coefficients. `l2` is the ridge on each raw coefficient, against
    the sum of the losses. `absent` marks unpenalised levels that a group has no row of.
    """

    layout: WorkingLayout
    columns: np.ndarray
    centres: np.ndarray
    l2: np.ndarray
    absent: np.ndarray

    def __getitem__(self, groups: slice | np.ndarray) -> StackedProblem:
        parts = {name: getattr(self, name)[groups] for name in ("centres", "l2", "absent")}
        return replace(self, **parts)

    @cached_property
    def to_raw(self) -> np.ndarray:
        shape, size = self.layout.shape, len(self.columns)
        places = np.argsort(self.columns)[: shape.n_dense]
        spill = shape.spill_matrix(-self.centres)
        to_raw = np.tile(np.eye(size), (len(self.centres), 1, 1))
        to_raw[:, places[: spill.shape[1], None], places] += spill
        return to_raw

    def raw(self, points: np.ndarray) -> np.ndarray:
        return times(self.to_raw, points)

    def working(self, points: np.ndarray) -> np.ndarray:
        coefficients = np.zeros((len(points), self.layout.width))
        coefficients[:, self.columns] = points
        return coefficients

    def ridge(self, points: np.ndarray) -> np.ndarray | float:
        return np.vecdot(self.raw(points) ** 2, self.l2) / 2 if self.l2.any() else 0.0

    def ridge_slope(self, points: np.ndarray) -> np.ndarray | float:
        return times(self.to_raw.mT, self.raw(points) * self.l2) if self.l2.any() else 0.0

    @np.errstate(all="ignore")
    def inverse_roots(self, squares: np.ndarray) -> np.ndarray:
        """R with RR' the inverse of U'WU plus the ridge; NaN where that is near singular."""
        noise = rounding_noise(self.layout, np.diagonal(squares, 0, 1, 2), self.centres)
        matrices = np.ascontiguousarray(squares[:, self.columns[:, None], self.columns])
        if self.l2.any():
            matrices += self.to_raw.mT @ (self.to_raw * self.l2[:, :, None])
        groups, terms = self.absent.nonzero()
        matrices[groups, terms, terms] = 1.0
        roots = np.zeros_like(matrices)
        invert_roots(roots, matrices)
        blur = np.vecdot(np.vecdot(roots, roots), noise[:, self.columns])
        roots[~(blur < 1e-3)] = np.nan
        return roots

    def coefficients(self, points: np.ndarray) -> np.ndarray:
        return np.where(self.absent, np.nan, self.raw(points))

    def unit_errors(self, roots: np.ndarray) -> np.ndarray:
        """The standard errors at dispersion 1."""
        return np.where(self.absent, np.nan, np.linalg.norm(self.to_raw @ roots, axis=2))


@dataclass(frozen=True, eq=False)
class StackedSolution:
    """The points of the groups that are not `solved` mean nothing."""

    solved: np.ndarray
    points: np.ndarray
    unit_errors: np.ndarray
    pearson: np.ndarray


def times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return np.vecdot(matrices, vectors[:, None, :])


def solve_with(roots: np.ndarray, right: np.ndarray) -> np.ndarray:
    return times(roots, times(roots.mT, right))


@np.errstate(all="ignore")
def least_squares(
    problem: StackedProblem,
    uu: np.ndarray,
    yu: np.ndarray,
    yy: np.ndarray,
    centre: np.ndarray,
    n_rows: np.ndarray,
) -> StackedSolution:
    """From the products of the working columns U and the target y, taken about its `centre`."""
    roots, right = problem.inverse_roots(uu), yu[:, problem.columns]
    points = solve_with(roots, right)
    residual = yy - np.vecdot(points, right) - 2 * problem.ridge(points)
    residual = residual.clip(0)
    norms = np.sqrt(np.diagonal(uu, 0, 1, 2)[:, problem.columns])
    scatter = np.sqrt(yy) + np.linalg.norm(points * norms, axis=1)
    points[:, 0] += centre
    raw, deviation = problem.raw(points), np.sqrt(residual / n_rows)
    errors = relative_errors(roots, problem.to_raw @ roots, norms, scatter, raw, deviation)
    solved = (errors == 0) & np.isfinite(residual) & ~(has_cancelled(residual, scatter) & (yy > 0))
    return StackedSolution(solved, points, problem.unit_errors(roots), residual)
