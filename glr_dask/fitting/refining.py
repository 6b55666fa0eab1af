"""A least-squares solution, and the passes that remove its rounding error where that pays."""

from __future__ import annotations

import warnings

import numpy as np

from glr_dask.design.coefficients import CoefficientIndex
from glr_dask.errors import ChangingRowsError, PrecisionWarning
from glr_dask.fitting.options import Options
from glr_dask.fitting.posing import XYMoments
from glr_dask.inference.fit import Fit
from glr_dask.matrix.compensated import Double
from glr_dask.solvers.least_squares import LeastSquares
from glr_dask.solvers.refinement import (
    Residuals,
    SumResiduals,
    exact_coefficients,
    expected_error,
    squares_have_cancelled,
)
from glr_dask.summaries.derivatives import Likelihood
from glr_dask.summaries.moments import Moments
from glr_dask.summaries.questions import Solver, ask

_MAX_REFINEMENTS = 3


class Refinable:
    """One solved Gaussian model, which refinement may still improve."""

    def __init__(self, joint: XYMoments, terms: CoefficientIndex, options: Options) -> None:
        self.joint, self.options, self.terms = joint, options, terms
        self.system = LeastSquares(joint.problem(terms, options), joint.products)
        points, self.converged = self.system.solve()
        self.points = Double.of(points)
        self.squares: np.ndarray | None = None
        smooth = self.system.problem.penalty.is_smooth
        self.error = expected_error(self.system, points) if options.refine == "auto" else 0.0
        needs_squares = options.refine == "auto" and options.has_inference
        needs_squares &= joint.moments.n_rows > points.shape[1]
        self.has_cancelled = needs_squares and squares_have_cancelled(self.system, points)
        is_wanted = self.error or self.has_cancelled or options.refine is True
        self.wants_refinement = smooth and bool(is_wanted)

    def refine(self) -> Solver[None]:
        """Each pass sums the residuals in doubled precision."""
        for _ in range(_MAX_REFINEMENTS):
            if self.wants_refinement:
                question = SumResiduals(self.system.problem.layout, self.weights())
                self.correct((yield from ask(question)))

    def warn_of_error(self) -> None:
        if self.error:
            warnings.warn(
                "The design is ill-conditioned, and the rows are not at hand to refine the fit: "
                f"expect about {-np.log10(self.error):.0f} correct digits in the worst "
                "coefficient.",
                PrecisionWarning,
                stacklevel=2,
            )
        elif self.has_cancelled:
            warnings.warn(
                "The fit is so nearly perfect that rounding hides its residuals, and the rows are "
                "not at hand to measure them. The coefficients are right, but the standard errors "
                "may be far too small. For those, fit on the rows.",
                PrecisionWarning,
                stacklevel=2,
            )

    def weights(self) -> Double:
        working = self.system.problem.basis.working
        return Double(working(self.points.high), working(self.points.low))

    def correct(self, residuals: Residuals) -> None:
        """A Newton step on the exact gradient. Each gains the digits that the first solve had."""
        system, problem = self.system, self.system.problem
        if self.squares is None:
            self._require_same_rows(residuals.squares)
        slope = residuals.moments.rounded() @ problem.basis.vectors
        step = system.inverse.solve(
            slope - problem.weight * problem.ridge_slope(self.points.rounded())
        )
        self.squares = (residuals.squares - np.vecdot(step, slope)).clip(0)
        self.points = (self.points + Double.of(step)).normalised()
        size = problem.size(np.abs(step).max(axis=0))
        scale = problem.size(np.abs(self.points.high - system.origin).max(axis=0))
        self.wants_refinement = size > 1e-6 * scale

    def _require_same_rows(self, squares: np.ndarray) -> None:
        """The moments foretell the residual sum of squares, up to their rounding."""
        products, weights = self.joint.products, self.weights().rounded()
        gap = np.abs(squares - products.residual_squares(weights))
        weights[:, 0] -= products.centre
        if (
            gap > 1e-6 * squares + 1e-11 * (products.yy + weights**2 @ np.diagonal(products.uu))
        ).any():
            raise ChangingRowsError

    def fit(self) -> Fit:
        system, problem, products = self.system, self.system.problem, self.joint.products
        points, weights = self.points.rounded(), self.weights().rounded()
        coefficients = np.zeros((len(points), len(problem.kept)))
        if self.squares is None:
            coefficients[:, problem.kept] = problem.basis.raw(points)
            squares = products.residual_squares(weights)
        else:
            coefficients[:, problem.kept] = exact_coefficients(system, self.points)
            squares = self.squares
        assert isinstance(self.joint.moments, Moments)
        return Fit(
            self.terms,
            problem,
            Likelihood(self.options.family, problem.layout),
            coefficients,
            problem.for_prediction(weights, coefficients),
            deviance=squares,
            null_deviance=products.null_squares(self.joint.design.intercept),
            pearson=squares,
            likelihood_term=0.0 if self.options.frequency else self.joint.moments.log_weight,
            breads=[system.inverse] * len(points) if self.options.has_inference else None,
            alpha=sum(self.options.strengths(problem.weight)),
            l1_ratio=float(self.options.l1_ratio),
            converged=self.converged,
        )
