"""Sufficient statistics: the weighted sums of products of the working columns."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from glr_dask.errors import DataError, TooManyError, TooWideError
from glr_dask.matrix.block import DesignBlock
from glr_dask.matrix.gram import Gram
from glr_dask.matrix.layout import WorkingLayout, WorkingShape, dense
from glr_dask.matrix.levels import union
from glr_dask.matrix.working import WorkingMatrix, dense_tiles, gram_of, matrices_of
from glr_dask.summaries.questions import Question

MAX_WIDTH = 6_000
"""The most columns of a square matrix, which then takes 288 MB."""

ROUNDING = 4 * np.finfo(float).eps
"""Values that differ by less than this share of their size differ only by rounding."""


def require_width(layout: WorkingLayout, limit: int = MAX_WIDTH) -> None:
    if layout.width > limit:
        counts = dict(zip(layout.shape.categoricals, map(len, layout.levels), strict=True))
        largest = max(counts, key=counts.__getitem__, default=None)
        cause = f" (column {largest!r} has {counts[largest]:,} levels or more)" if largest else ""
        raise TooWideError(
            f"The model has at least {layout.width:,} columns{cause}, past the limit of {limit:,} "
            'for methods that hold a square matrix. Use fewer features, or solver="gradient".'
        )


def layout_of(block: DesignBlock, shape: WorkingShape) -> WorkingLayout:
    return WorkingLayout(shape, tuple(column.levels for column in block.categories), block.centre())


def common_layout(left: WorkingLayout, right: WorkingLayout, right_share: float) -> WorkingLayout:
    centre = left.centre + (right.centre - left.centre) * right_share
    return WorkingLayout(left.shape, tuple(map(union, left.levels, right.levels)), centre)


@dataclass(frozen=True, eq=False)
class Moments:
    """U'WU about the rows' own centre, for every level that they hold.

    `log_weight` is the sum of the weights' logarithms, which the Gaussian likelihood needs.
    """

    layout: WorkingLayout
    gram: Gram
    n_rows: int
    log_weight: float = 0.0
    limit: int = MAX_WIDTH

    @staticmethod
    @np.errstate(over="ignore", invalid="ignore")
    def of(block: DesignBlock, shape: WorkingShape, limit: int = MAX_WIDTH) -> Moments:
        layout = layout_of(block, shape)
        require_width(layout, limit)
        tiles = matrices_of(dense_tiles(block, layout), layout)
        gram = gram_of(layout, ((matrix, tile.weight) for tile, matrix in tiles))
        require_finite(np.diagonal(gram.square), shape)
        log_weight = 0.0 if block.weight is None else float(np.log(block.weight).sum())
        return Moments(layout, gram, block.n_rows, log_weight, limit)

    @property
    def weight(self) -> float:
        return float(self.gram.square[0, 0])

    @property
    def n_cells(self) -> int:
        return self.layout.width**2

    def __add__(self, other: Moments) -> Moments:
        share = other.weight / (self.weight + other.weight)
        layout = common_layout(self.layout, other.layout, share)
        require_width(layout, self.limit)
        gram = self.moved(layout).gram + other.moved(layout).gram
        log_weight = self.log_weight + other.log_weight
        return Moments(layout, gram, self.n_rows + other.n_rows, log_weight, self.limit)

    def moved(self, layout: WorkingLayout) -> Moments:
        """The same rows in a layout of the same shape, with another centre and more levels."""
        gram = self.gram.shifted(layout.shape, self.layout.centre - layout.centre)
        return replace(self, layout=layout, gram=gram.widened(self.layout, layout))

    def matrix(self) -> np.ndarray:
        return self.gram.matrix(self.layout)

    def narrowed(self, shape: WorkingShape) -> Moments:
        """The moments of some of the columns, in any order. A KeyError if one is not here."""
        if shape == self.layout.shape:
            return self
        layout = self.layout.narrowed(shape)
        columns = layout.columns_in(self.layout)
        gram = Gram.from_matrix(self.matrix()[np.ix_(columns, columns)], layout)
        return replace(self, layout=layout, gram=gram)

    def margins(self) -> Margins:
        matrix, weight = self.matrix(), self.weight
        means = matrix[0] / weight
        raw = self.layout.translation(self.layout.centre)
        if self.layout.shape.products or any(
            len(f.monomials) > 1 for f in self.layout.shape.factors
        ):
            scatter = matrix - np.outer(matrix[0], means)
            scatter[0] = scatter[:, 0] = 0.0
            squares = (dense(raw) * (scatter @ raw)).sum(axis=0)
        else:
            squares = np.diagonal(matrix) - matrix[0] * means
        return Margins(self.layout, means @ raw, squares, weight, self.n_rows)


@dataclass(frozen=True, eq=False)
class Margins:
    """Each raw column's mean and sum of squared deviations: all that a very wide model keeps."""

    layout: WorkingLayout
    means: np.ndarray
    squares: np.ndarray
    weight: float
    n_rows: int

    @staticmethod
    @np.errstate(over="ignore", invalid="ignore")
    def of(block: DesignBlock, shape: WorkingShape) -> Margins:
        layout, weight = layout_of(block, shape), block.total_weight
        require_levels(layout)
        weights = block.weighted(np.ones((1, block.n_rows)))
        raw = WorkingMatrix.of(block, replace(layout, centre=np.zeros_like(layout.centre)))
        sums, squares = raw.sums_and_squares(weights)[:, 0]
        means = sums / weight
        squares -= sums * means
        deviations = raw.dense - means[: shape.n_dense, None]
        squares[: shape.n_dense] = np.square(deviations, out=deviations) @ weights[0]
        require_finite(squares, shape)
        return Margins(layout, means, squares, weight, block.n_rows)

    @property
    def n_cells(self) -> int:
        return self.layout.width

    def __add__(self, other: Margins) -> Margins:
        weight = self.weight + other.weight
        share = other.weight / weight
        layout = common_layout(self.layout, other.layout, share)
        require_levels(layout)
        left, right = self.moved(layout), other.moved(layout)
        gap = right.means - left.means
        squares = left.squares + right.squares + gap**2 * self.weight * share
        return Margins(
            layout, left.means + gap * share, squares, weight, self.n_rows + other.n_rows
        )

    def moved(self, layout: WorkingLayout) -> Margins:
        if layout.width == self.layout.width:  # It has no more levels.
            return replace(self, layout=layout)
        columns = self.layout.columns_in(layout)
        means, squares = np.zeros((2, layout.width))
        means[columns], squares[columns] = self.means, self.squares
        return replace(self, layout=layout, means=means, squares=squares)

    def margins(self) -> Margins:
        return self

    @property
    def deviations(self) -> np.ndarray:
        """Weighted standard deviations, with divisor Σw; exactly 0 for a constant column."""
        deviations = np.sqrt(self.squares.clip(0) / self.weight)
        # Sums over levels and sparse columns are not centred, so they cancel to fewer digits.
        floor = np.full(len(deviations), 1e-6)
        floor[: self.layout.shape.n_dense] = 8 * ROUNDING
        return np.where(deviations > floor * np.abs(self.means), deviations, 0.0)


MAX_COLUMNS = 10_000_000
"""The most columns of any model."""


def require_levels(layout: WorkingLayout) -> None:
    if layout.width > MAX_COLUMNS:
        raise DataError(
            f"The levels of {', '.join(map(repr, layout.shape.categoricals))} make over "
            f"{MAX_COLUMNS:,} terms, which is the limit. Leave out a column or an interaction."
        )


def require_finite(squares: np.ndarray, shape: WorkingShape) -> None:
    if not np.isfinite(squares).all():
        names = ["the weights", *map(repr, shape.variables)]
        column = int(np.argmin(np.isfinite(squares)))
        culprit = names[column] if column < len(names) else "a product or sparse column"
        raise DataError(f"The squares of {culprit} overflow float64. Rescale the values.")


MAX_CELLS = 60_000_000
"""The most cells, 480 MB, in the square matrices of all folds or groups together."""


def require_cells(count: int, n_cells: int) -> None:
    """Of `count` folds or groups."""
    if count > 1 and n_cells > MAX_CELLS:
        raise TooManyError(
            f"{count:,} folds or groups or more, of about {(n_cells / count) ** 0.5:,.0f} columns "
            f"each, need more memory than the limit: their number x columns² may not pass "
            f"{MAX_CELLS:,}. Use fewer of them, or fewer features."
        )


@dataclass(frozen=True, eq=False)
class SumMoments(Question[Moments]):
    """The moments of [X, y], whose shape is given."""

    shape: WorkingShape
    name = "moments"

    def answer(self, block: DesignBlock) -> Moments:
        return Moments.of(block.with_targets_as_columns(), self.shape)
