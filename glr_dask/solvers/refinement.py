"""Removing the rounding error of a closed-form fit, and deciding when that is worth a pass."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from glr_dask.execution.summing import total
from glr_dask.matrix.block import DesignBlock
from glr_dask.matrix.compensated import Double
from glr_dask.matrix.layout import WorkingLayout
from glr_dask.matrix.working import WorkingMatrix
from glr_dask.solvers.least_squares import LeastSquares
from glr_dask.summaries.questions import Question

_EPS = np.finfo(float).eps
_SKETCH = 32
_TILE_ROWS = 8_192  # The many temporaries of compensated arithmetic should stay in the cache.


def relative_errors(
    root: np.ndarray,
    raw_root: np.ndarray,
    norms: np.ndarray,
    scatter: np.ndarray,
    coefficients: np.ndarray,
    noise: np.ndarray,
) -> np.ndarray:
    """The relative rounding error of the worst coefficient, or 0 where it does not matter.

    G⁻¹ is `root @ root.T`, and `raw_root` is C `root`. `norms` are the columns' lengths, `scatter`
    the length that the sums' rounding is relative to, and `noise` the residuals' deviation. Leading
    axes are targets or groups. A coefficient that is near zero by chance has few correct digits in
    any fit, so it counts only if the design amplifies errors and others suffer too.
    """
    scaled = (root * norms[..., None]).mT
    if scaled.shape[-1] > 4 * _SKETCH:  # Random combinations estimate the rows' norms well enough.
        scaled = scaled @ np.random.default_rng(0).normal(
            0, _SKETCH**-0.5, (norms.shape[-1], _SKETCH)
        )
    sensitivity = np.linalg.norm(raw_root @ scaled, axis=-1)
    errors = _EPS * sensitivity * scatter[..., None]
    spread = np.linalg.norm(raw_root, axis=-1)
    amplified = sensitivity * norms > 100
    size = np.abs(coefficients) + 1e-300
    widespread = (amplified & (errors > 3e-11 * size)).mean(axis=-1) >= 1 / 3
    material = (amplified & (errors > 1e-9 * np.maximum(size, spread * noise[..., None]))).any(-1)
    return np.where(
        widespread | material, (amplified * np.minimum(errors, size) / size).max(-1), 0.0
    )


def expected_error(system: LeastSquares, points: np.ndarray) -> float:
    """`relative_errors` for the worst target of a solved problem."""
    problem, products = system.problem, system.products
    if not problem.penalty.is_smooth or not points.size:
        return 0.0
    basis, root = problem.basis, system.inverse.root
    norms, scatter = _column_norms(system), _scatter(system, points)
    noise = np.sqrt(products.residual_squares(basis.working(points)) / products.n_rows)
    errors = relative_errors(root, basis.to_raw @ root, norms, scatter, basis.raw(points), noise)
    return float(errors.max())


def has_cancelled(squares: np.ndarray, scatter: np.ndarray) -> np.ndarray:
    """Whether a residual sum of squares, a difference of sums, has under about 7 digits left."""
    return squares < 1e-9 * scatter**2


def squares_have_cancelled(system: LeastSquares, points: np.ndarray) -> bool:
    """`has_cancelled` for any target that varies."""
    products = system.products
    squares = products.residual_squares(system.problem.basis.working(points))
    return bool(has_cancelled(squares, _scatter(system, points))[products.yy > 0].any())


def _column_norms(system: LeastSquares) -> np.ndarray:
    return np.sqrt(system.problem.basis.project_diagonal(np.diagonal(system.products.uu).clip(0)))


def _scatter(system: LeastSquares, points: np.ndarray) -> np.ndarray:
    """For each target, the length that the sums' rounding is relative to."""
    products = system.products
    uncentred = products.centre - system.origin[:, :1].sum(axis=1)
    length = np.sqrt(products.yy + products.weight * uncentred**2)
    return length + np.linalg.norm((points - system.origin) * _column_norms(system), axis=1)


@dataclass(frozen=True, eq=False)
class Residuals:
    """U'Wr in doubled precision, and r'Wr, for each target's residuals r."""

    moments: Double
    squares: np.ndarray

    def __add__(self, other: Residuals) -> Residuals:
        return Residuals(self.moments + other.moments, self.squares + other.squares)


@dataclass(frozen=True, eq=False)
class SumResiduals(Question[Residuals]):
    layout: WorkingLayout
    weights: Double

    name = "refine"
    reason = "Refinement of rounding error needs every row again: one more pass."

    def answer(self, block: DesignBlock) -> Residuals:
        return total(_of_tile(tile, self.layout, self.weights) for tile in block.tiles(_TILE_ROWS))


def _of_tile(block: DesignBlock, layout: WorkingLayout, weights: Double) -> Residuals:
    n_dense, n_rows = layout.shape.n_dense, block.n_rows
    columns = _dense_columns(block, layout)
    others = list(_other_entries(block, layout, columns))
    high, low = np.zeros((2, len(block.targets), layout.width))
    squares = np.empty(len(block.targets))
    for t, y in enumerate(block.targets):
        negated = Double(-weights.high[t], -weights.low[t])
        residual = Double.of(y) if block.offset is None else Double.of(y) + Double.of(-block.offset)
        for j, column in enumerate(columns):
            residual += column * negated[j]
        for rows, places, values in others:
            residual += (values * negated[places]).sum(rows, n_rows)
        residual = residual.normalised()
        squares[t] = block.weighted(residual.high) @ residual.high
        if block.weight is not None:
            residual *= Double.of(block.weight)
        sums = [(column * residual).sum() for column in columns]
        moments = Double(high[t], low[t])
        moments.high[:n_dense] = np.concatenate([part.high for part in sums])
        moments.low[:n_dense] = np.concatenate([part.low for part in sums])
        for rows, places, values in others:
            moments += (values * residual[rows]).sum(places, layout.width)
        high[t], low[t] = moments.high, moments.low
    return Residuals(Double(high, low), squares)


def _dense_columns(block: DesignBlock, layout: WorkingLayout) -> list[Double]:
    values = (row for strip in block.numbers for row in strip)
    columns = [Double.of(np.ones(block.n_rows))]
    columns += [Double.of(x) + Double.of(-c) for x, c in zip(values, layout.centre, strict=True)]
    for _, left, right in layout.shape.product_steps:
        columns.append(columns[left] * columns[right])
    return columns


def _other_entries(
    block: DesignBlock, layout: WorkingLayout, columns: list[Double]
) -> Iterator[tuple[np.ndarray, np.ndarray, Double]]:
    """The entries of the sparse and level columns, as rows, columns and values."""
    shape = layout.shape
    if block.sparse is not None:
        entries = block.sparse.tocoo()
        yield entries.row, shape.n_dense + entries.col, Double.of(entries.data)
    cells = WorkingMatrix.of(block, layout).cells if shape.factors else ()
    for factor, span, cell in zip(shape.factors, layout.spans, cells, strict=True):
        for slot, column in enumerate(shape.columns_of(factor)):
            places = span.start + cell * len(factor.monomials) + slot
            yield np.arange(block.n_rows), places, columns[column]


def exact_coefficients(system: LeastSquares, points: Double) -> np.ndarray:
    """Raw coefficients of refined points. Undoing the centre cancels digits, so use fractions."""
    basis, layout = system.problem.basis, system.problem.layout
    coefficients = basis.raw(points.high) + basis.raw(points.low)
    if basis.selected is None:
        return coefficients
    exact = np.vectorize(Fraction, otypes=[object])
    values, rows, columns = layout.shape.spill(exact(-layout.centre))
    is_dense = basis.selected < layout.shape.n_dense
    chosen = basis.selected[is_dense]
    for raw, high, low in zip(coefficients, points.high, points.low, strict=True):
        weights = np.zeros(layout.shape.n_dense, object)
        weights[chosen] = exact(high[is_dense]) + exact(low[is_dense])
        np.add.at(weights, rows, values * weights[columns])
        raw[is_dense] = weights[chosen].astype(float)
    return coefficients
