"""Rows in memory as a matrix with a column for each of a problem's coordinates."""

from __future__ import annotations

import numpy as np

from glr_dask.matrix.block import DesignBlock
from glr_dask.matrix.layout import Operator
from glr_dask.matrix.working import WorkingMatrix
from glr_dask.solvers.problem import Problem
from glr_dask.solvers.rank import Inverse

_NARROW = 32  # Up to this width, dense columns are quicker than sums by level.


class Columns:
    """Some rows, in coordinates that `vectors` takes to working coefficients."""

    def __init__(self, rows: WorkingMatrix, problem: Problem) -> None:
        self.rows, self.basis = rows, problem.basis
        self.vectors: Operator = problem.basis.vectors

    @staticmethod
    def of(block: DesignBlock, problem: Problem) -> Columns:
        layout = problem.layout
        is_dense = layout.width <= max(_NARROW, layout.shape.n_dense)
        return (_Orthonormal if is_dense else Columns)(WorkingMatrix.of(block, layout), problem)

    def point(self, own: np.ndarray) -> np.ndarray:
        """The problem's coordinates, from ours."""
        return own

    def fitted(self, point: np.ndarray) -> np.ndarray:
        """At a point in the problem's coordinates."""
        return self.rows.times(self.basis.working(point[None]))[0]

    def times(self, point: np.ndarray) -> np.ndarray:
        return self.rows.times((self.vectors @ point)[None])[0]

    def transposed_times(self, values: np.ndarray) -> np.ndarray:
        return self.rows.transposed_times(values[None])[0] @ self.vectors

    def gram(self, weight: np.ndarray) -> np.ndarray:
        return self.basis.project(self.rows.gram(weight).matrix(self.rows.layout))

    def inverse(self, weight: np.ndarray) -> Inverse:
        gram = self.gram(weight)
        return Inverse.of(gram, 1e-15 * np.diagonal(gram))


class _Orthonormal(Columns):
    """Columns that are orthonormal over all rows, so that collinearity costs the steps no digit."""

    def __init__(self, rows: WorkingMatrix, problem: Problem) -> None:
        super().__init__(rows, problem)
        self.root = inverse_gram(problem).root
        self.vectors = problem.basis.vectors @ self.root
        self.values = rows.times(self.vectors.T)

    def point(self, own: np.ndarray) -> np.ndarray:
        return self.root @ own

    def times(self, point: np.ndarray) -> np.ndarray:
        return point @ self.values

    def transposed_times(self, values: np.ndarray) -> np.ndarray:
        return self.values @ values

    def gram(self, weight: np.ndarray) -> np.ndarray:
        scaled = self.values * np.sqrt(weight)
        return scaled @ scaled.T


def inverse_gram(problem: Problem) -> Inverse:
    assert problem.gram is not None
    return problem.inverse or Inverse.of(problem.gram, problem.noise)
