"""Well-conditioned coordinates for a model's raw terms.

The raw terms are X = UT for the working columns U. Solving for their coefficients directly would
bring back the cancellation that centring removed. So we solve for the coordinates of a basis UB
with the same span, and convert. Only *free* terms are mixed into others: a term under an L1
penalty or a bound keeps its own coefficient as its coordinate.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lu, solve_triangular

from glr_dask.matrix.layout import Operator, WorkingLayout, dense, operator, submatrix
from glr_dask.summaries.moments import MAX_WIDTH


@dataclass(frozen=True, eq=False)
class Basis:
    """`vectors` is B, (working columns, terms). `to_raw` is C: coefficients = C coordinates.

    Where the terms hold all their own divisors, B merely selects the columns `selected`.
    """

    vectors: Operator
    to_raw: Operator
    selected: np.ndarray | None = None

    @staticmethod
    def of(
        layout: WorkingLayout, columns: np.ndarray, free: np.ndarray, sizes: np.ndarray
    ) -> Basis:
        """A basis for the raw terms of some working `columns`, whose typical `sizes` are given."""
        raw = layout.translation(layout.centre)[:, columns]
        outside = np.ones(layout.width)
        outside[columns[free]] = 0.0
        if not (outside @ abs(raw))[free].any():
            return _by_selection(layout, columns, free, raw, outside)
        if layout.width > MAX_WIDTH:
            return Basis(raw, _diagonal(np.ones(len(columns))))
        raw, levels = dense(raw), levels_for_constant(layout, columns[free])
        if levels is not None:  # Write the constant as their sum.
            raw[levels], raw[0] = raw[levels] + raw[0], 0.0
        return _by_elimination(raw, free, sizes)

    def working(self, coordinates: np.ndarray) -> np.ndarray:
        """Weights of the working columns, for each row of coordinates."""
        return coordinates @ self.vectors.T

    def raw(self, coordinates: np.ndarray) -> np.ndarray:
        """Coefficients of the raw terms, for each row of coordinates."""
        return coordinates @ self.to_raw.T

    def coordinates(self, raw: np.ndarray) -> np.ndarray:
        """The inverse of `raw`."""
        if isinstance(self.to_raw, np.ndarray):
            return np.linalg.solve(self.to_raw, raw.T).T
        return np.array([sp.linalg.spsolve(self.to_raw.tocsc(), row) for row in raw])

    def project(self, matrix: np.ndarray) -> np.ndarray:
        """B'MB."""
        if self.selected is not None:
            return submatrix(matrix, self.selected)
        return self.vectors.T @ (self.vectors.T @ matrix).T

    def project_diagonal(self, diagonal: np.ndarray) -> np.ndarray:
        """The diagonal of B'DB for a diagonal D."""
        return diagonal @ self._squares

    @cached_property
    def _squares(self) -> Operator:
        return self.vectors * self.vectors


def _diagonal(values: np.ndarray) -> Operator:
    everything = np.arange(len(values))
    return operator(values, everything, everything, (len(values), len(values)))


def _by_selection(
    layout: WorkingLayout, columns: np.ndarray, free: np.ndarray, raw: Operator, outside: np.ndarray
) -> Basis:
    """The usual case: the free terms span the same space as their own centred columns."""
    kept = np.flatnonzero(free)
    own = operator(np.ones(len(kept)), columns[kept], kept, raw.shape)
    back = layout.translation(-layout.centre)[columns][:, columns]
    if free.all():
        return Basis(own, back, selected=columns)
    fixed = np.where(free, 0.0, 1.0)
    absorbed = raw[columns] * free[:, None] * fixed
    to_raw = (back * free) @ (_diagonal(1 - fixed) - absorbed) + _diagonal(fixed)
    return Basis(_compact(own + raw * outside[:, None]), _compact(to_raw))


def _by_elimination(raw: np.ndarray, free: np.ndarray, sizes: np.ndarray) -> Basis:
    """Gaussian elimination on T itself, for a model that a shift would change."""
    sizes = np.where(sizes > 0, sizes, 1e-30)[:, None]
    scaled = raw * sizes
    order, lower, upper = lu(scaled[:, free], p_indices=True)
    pivots = np.argsort(order)[: len(upper)]
    absorbed = solve_triangular(
        lower[: len(upper)], scaled[pivots][:, ~free], lower=True, unit_diagonal=True
    )
    vectors, to_raw = np.empty_like(raw), np.eye(len(free))
    vectors[:, free] = lower[order] * np.diagonal(upper)
    vectors[:, ~free] = scaled[:, ~free] - lower[order] @ absorbed
    vectors[np.ix_(pivots, ~free)] = 0.0
    to_raw[np.ix_(free, free)] = solve_triangular(upper, np.diag(np.diagonal(upper)))
    to_raw[np.ix_(free, ~free)] = -solve_triangular(upper, absorbed)
    return Basis(_compact(vectors / sizes), _compact(to_raw))


def levels_for_constant(layout: WorkingLayout, columns: np.ndarray) -> np.ndarray | None:
    """The columns of a factor whose levels are all terms, and so stand in for the intercept."""
    for factor, span in zip(layout.shape.factors, layout.spans, strict=True):
        levels = np.arange(span.start, span.stop, len(factor.monomials))
        if 0 not in columns and np.isin(levels, columns).all():
            return levels
    return None


def _compact(matrix: Operator) -> Operator:
    if not isinstance(matrix, np.ndarray):
        entries = sp.coo_array(matrix)
        entries.eliminate_zeros()
        return operator(entries.data, entries.row, entries.col, matrix.shape)
    rows, columns = matrix.nonzero()
    if len(rows) > matrix.size // 10:
        return matrix
    return operator(matrix[rows, columns], rows, columns, matrix.shape)
