"""One minimisation: a model's terms and penalty, in well-conditioned coordinates.

The objective, for every solver, is

    Σ weight · deviance / (2 Σ weight)  +  Σ l1 · |w|  +  Σ l2 · w² / 2

over the raw coefficients w, within their bounds.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from glr_dask.matrix.gram import Gram
from glr_dask.matrix.layout import WorkingLayout, dense
from glr_dask.solvers.basis import Basis, levels_for_constant
from glr_dask.solvers.penalty import Penalty
from glr_dask.solvers.rank import Inverse, rounding_noise
from glr_dask.summaries.derivatives import Derivatives, Detail, Likelihood, Probe
from glr_dask.summaries.questions import Key


@dataclass(frozen=True, eq=False)
class Problem:
    """A point is a flat vector: the coordinates of each output (class) in turn.

    `kept` says which of the model's terms are not aliased; everything else is for those alone.
    `columns` are their working columns.
    `reach` is how far a unit of each coordinate moves a typical row's η, relative to η's scale;
    `term_reach` is the same for the raw coefficients.
    `gram` is B'U'WUB, with its `noise`, where the model is narrow enough to have one.
    `unit` is η's scale. The rows of the fold `without` are no part of the problem.
    """

    layout: WorkingLayout
    basis: Basis
    kept: np.ndarray
    columns: np.ndarray
    penalty: Penalty
    reach: np.ndarray
    term_reach: np.ndarray
    weight: float
    n_rows: int
    intercept: bool
    gram: np.ndarray | None = None
    noise: np.ndarray | None = None
    inverse: Inverse | None = None
    n_outputs: int = 1
    likelihood: Likelihood | None = None
    unit: float = 1.0
    without: Key = None

    @staticmethod
    def from_gram(
        layout: WorkingLayout, columns: np.ndarray, penalty: Penalty, gram: np.ndarray, n_rows: int
    ) -> Problem:
        """The problem for the terms at some working `columns`, less those that are aliased."""
        squares, weight = np.diagonal(gram).clip(0), float(gram[0, 0])
        sizes, noise = np.sqrt(squares / weight), rounding_noise(layout, squares, layout.centre)

        def pose(terms: np.ndarray) -> Problem:
            basis = Basis.of(layout, columns[terms], penalty.smooth[terms], sizes)
            own = basis.project(gram)
            spreads = np.sqrt(np.diagonal(own).clip(0) / weight)
            problem = _pose(layout, columns, penalty, terms, basis, sizes, spreads, weight, n_rows)
            return replace(problem, gram=own, noise=basis.project_diagonal(noise))

        loose, kept = penalty.absent, np.ones(len(columns), bool)
        problem = pose(loose)
        assert problem.gram is not None
        inverse = Inverse.of(problem.gram, problem.noise)
        kept[loose] = inverse.independent
        if loose.all() and kept.all():
            return replace(problem, inverse=inverse)
        return pose(kept)

    @staticmethod
    def from_margins(
        layout: WorkingLayout,
        columns: np.ndarray,
        penalty: Penalty,
        means: np.ndarray,
        deviations: np.ndarray,
        weight: float,
        n_rows: int,
        aliased: np.ndarray | None = None,
    ) -> Problem:
        """The same from raw columns' means and deviations, less constant and `aliased` terms."""
        intercept = 0 in columns[:1]
        idle = (deviations == 0) & ((means == 0) | intercept)
        kept = ~(idle[columns] & penalty.absent) | (columns == 0)
        if aliased is not None:
            kept &= ~aliased
        sizes = np.where(deviations > 0, deviations, np.abs(means) * ~idle)
        sizes[0] = 1.0
        basis = Basis.of(layout, columns[kept], penalty.smooth[kept], sizes)
        spreads = np.sqrt(basis.project_diagonal(sizes**2))
        return _pose(layout, columns, penalty, kept, basis, sizes, spreads, weight, n_rows)

    def on_more_rows(self, n_rows: int, weight: float) -> Problem:
        """The problem of more rows that are like its own."""
        assert self.gram is not None and self.noise is not None
        gram, noise = (sums * (weight / self.weight) for sums in (self.gram, self.noise))
        return replace(self, n_rows=n_rows, weight=weight, gram=gram, noise=noise, inverse=None)

    def gram_inverse(self) -> Inverse:
        assert self.gram is not None
        return self.inverse or Inverse.of(self.gram, self.noise)

    @cached_property
    def limits(self) -> Penalty:
        """The penalty on a point. Of several classes, the first is 0 for unpenalised terms."""
        if self.n_outputs == 1:
            return self.penalty
        size = len(self.reach)
        limits = self.penalty[np.tile(np.arange(size), self.n_outputs)]
        pinned = np.flatnonzero(self.penalty.weightless)
        limits.low[pinned] = limits.high[pinned] = 0.0
        return limits

    @cached_property
    def has_ridge(self) -> bool:
        return bool(self.penalty.l2.any())

    @cached_property
    def ridge_diagonal(self) -> np.ndarray:
        if not self.has_ridge:
            return self.penalty.l2
        return self.penalty.l2 @ (self.basis.to_raw * self.basis.to_raw)

    @cached_property
    def pinned(self) -> np.ndarray:
        return self.limits.low == self.limits.high

    def table(self, point: np.ndarray) -> np.ndarray:
        """A point as (outputs, coordinates)."""
        return point.reshape(self.n_outputs, len(self.reach))

    def in_any_output(self, marks: np.ndarray) -> np.ndarray:
        """The terms that have a marked coordinate."""
        return self.table(marks).max(axis=0)

    def coefficients(self, point: np.ndarray) -> np.ndarray:
        """Raw coefficients (outputs, terms), with 0 for the aliased terms."""
        coefficients = np.zeros((self.n_outputs, len(self.kept)))
        coefficients[:, self.kept] = self.basis.raw(self.table(point))
        return coefficients

    def for_prediction(self, weights: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        """Working `weights` that are right for a level that was never seen, too.

        With no intercept, the basis may have spread the terms' constant over a factor's levels.
        """
        layout, weights = self.layout, weights.copy()
        levels = None if self.intercept else levels_for_constant(layout, self.columns)
        if levels is not None:
            constants = dense(layout.translation(layout.centre)[[0]])[0, self.columns]
            spread = coefficients[:, self.kept] @ constants - weights[:, 0]
            weights[:, 0] += spread
            weights[:, levels] -= spread[:, None]
        return weights

    def point(self, coefficients: np.ndarray) -> np.ndarray:
        """The point nearest to raw coefficients, within the bounds."""
        raw = coefficients[:, self.kept]
        if self.n_outputs > 1:
            raw = raw - raw[0] * self.penalty.weightless
        return self.feasible(self.basis.coordinates(raw).ravel())

    def feasible(self, point: np.ndarray) -> np.ndarray:
        return point.clip(self.limits.low, self.limits.high)

    def probe(self, point: np.ndarray, detail: Detail) -> Probe:
        assert self.likelihood is not None
        return Probe(self.likelihood, self.basis.working(self.table(point)), detail, self.without)

    def size(self, step: np.ndarray) -> float:
        """A step's largest change to a standardised coefficient."""
        return float(np.abs(self.table(step) * self.reach).max(initial=0))

    @np.errstate(over="ignore", invalid="ignore")
    def objective(self, point: np.ndarray, sums: Derivatives) -> float:
        value = sums.loss / self.weight + self.limits.l1 @ np.abs(point)
        if self.has_ridge:
            value += (self.basis.raw(self.table(point)) ** 2 @ self.penalty.l2).sum() / 2
        return float(value) if np.isfinite(value + sums.gradient.sum()) else np.inf

    def slope(self, point: np.ndarray, sums: Derivatives) -> np.ndarray:
        """The gradient of the objective without its L1 part."""
        slope = sums.gradient @ self.basis.vectors / self.weight
        if self.has_ridge:
            slope += self.ridge_slope(self.table(point))
        return slope.ravel()

    def ridge_slope(self, coordinates: np.ndarray) -> np.ndarray:
        return (self.basis.raw(coordinates) * self.penalty.l2) @ self.basis.to_raw

    def ridge_curvature(self) -> np.ndarray:
        to_raw = self.basis.to_raw
        return dense(to_raw.T @ (to_raw * self.penalty.l2[:, None]))

    def even_curvature(self, each: float) -> np.ndarray:
        """The Hessian if every row had the same curvature."""
        assert self.gram is not None
        return np.kron(np.eye(self.n_outputs), self.gram * (each / self.weight))

    def curvature(self, grams: list[Gram]) -> np.ndarray:
        """The Hessian of the objective without its L1 part."""
        whole, size, n = self.data_curvature(grams), len(self.reach), self.n_outputs
        if self.has_ridge:
            whole.reshape(n, size, n, size)[range(n), :, range(n)] += self.ridge_curvature()
        return whole

    def data_curvature(self, grams: list[Gram]) -> np.ndarray:
        """The Hessian of the mean loss."""
        size, n = len(self.reach), self.n_outputs
        if grams[0].square.ndim == 3:
            vectors = dense(self.basis.vectors)
            blocks = vectors.T @ grams[0].square @ vectors
        elif n > 1:
            blocks = np.array([self.basis.project(gram.matrix(self.layout)) for gram in grams])
        else:
            return np.divide(
                self.basis.project(grams[0].matrix(self.layout)), self.weight, order="C"
            )
        whole = np.zeros((n, size, n, size))
        first, second = np.triu_indices(n, 1)
        whole[first, :, second] = whole[second, :, first] = blocks / -self.weight
        whole[range(n), :, range(n)] = -whole.sum(axis=2)
        return whole.reshape(n * size, n * size)


def _pose(
    layout: WorkingLayout,
    columns: np.ndarray,
    penalty: Penalty,
    kept: np.ndarray,
    basis: Basis,
    sizes: np.ndarray,
    spreads: np.ndarray,
    weight: float,
    n_rows: int,
) -> Problem:
    """`sizes` are typical values of the working columns, and `spreads` of the basis' vectors."""
    # A level's coefficient moves its own rows one for one, however rare they are.
    indicator = np.zeros(layout.width)
    for factor, span in zip(layout.shape.factors, layout.spans, strict=True):
        indicator[span][:: len(factor.monomials)] = 1.0
    reach = np.maximum(
        spreads, (spreads > 0) * basis.project_diagonal(indicator).clip(max=1) ** 0.5
    )
    term_reach, intercept = np.maximum(sizes, indicator)[columns[kept]], 0 in columns[kept][:1]
    own, limits = columns[kept], penalty[kept]
    return Problem(layout, basis, kept, own, limits, reach, term_reach, weight, n_rows, intercept)


@dataclass(frozen=True, eq=False)
class Solution:
    """Where a solver stopped. `last` holds the sums of its last probe, at `probed`.

    `separated` marks the kept terms that run to infinity.
    """

    point: np.ndarray
    n_iter: int
    converged: bool
    last: Derivatives
    probed: np.ndarray
    separated: np.ndarray | None = None

    def loss(self, problem: Problem) -> float:
        """The half deviance at `point`, to first order in the last step. NaN stays NaN."""
        step = problem.basis.working(problem.table(self.point - self.probed))
        change = float(np.vdot(self.last.gradient, step)) if step.any() else 0.0
        return float(np.maximum(self.last.loss + change, 0.0))
