"""Gaussian fits: one pass for the moments, a local solve, and refinement where it pays."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from glr_dask.design.coefficients import CoefficientIndex
from glr_dask.design.design import Design
from glr_dask.design.levels import check_levels
from glr_dask.errors import ChangingRowsError, PrecisionWarning
from glr_dask.fitting.dataset import Dataset
from glr_dask.fitting.inference import Fit
from glr_dask.fitting.options import Options
from glr_dask.fitting.posing import XYMoments
from glr_dask.matrix.block import DesignBlock
from glr_dask.matrix.compensated import Double
from glr_dask.solvers.least_squares import LeastSquares
from glr_dask.solvers.refinement import Residuals, exact_coefficients, expected_error
from glr_dask.summaries.by_key import keyed
from glr_dask.summaries.derivatives import Likelihood
from glr_dask.summaries.moments import Moments

_MAX_REFINEMENTS = 3


def block_moments(design: Design, block: DesignBlock) -> Moments:
    return Moments.of(block.with_targets_as_columns(), design.joint_shape)


def gather_moments(dataset: Dataset) -> dict[Any, Moments]:
    """The moments of each fold or group, or of all rows under the key None."""
    summarise = partial(keyed, partial(block_moments, dataset.design))
    return dataset.summary("moments", summarise, None).summaries


class ClosedForm:
    """One solved Gaussian model, which refinement may still improve."""

    def __init__(
        self, joint: XYMoments, options: Options, terms: CoefficientIndex | None = None
    ) -> None:
        if terms is None:
            check_levels(joint.design, joint.layout.levels)
            terms = CoefficientIndex.of(joint.design, joint.layout, options.coding)
        self.joint, self.options, self.terms = joint, options, terms
        self.system = LeastSquares(joint.problem(terms, options), joint.products)
        points, self.converged = self.system.solve()
        self.points = Double.of(points)
        self.squares: np.ndarray | None = None
        smooth = self.system.problem.penalty.is_smooth
        self.error = expected_error(self.system, points) if options.refine == "auto" else 0.0
        self.wants_refinement = smooth and bool(self.error or options.refine is True)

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
            weights,
            deviance=squares,
            null_deviance=products.null_squares(self.joint.design.intercept),
            pearson=squares,
            likelihood_term=0.0 if self.options.frequency else self.joint.moments.log_weight,
            breads=[system.inverse] * len(points) if self.options.has_inference else None,
            converged=self.converged,
        )


def refine(
    dataset: Dataset | None, solved: Mapping[Any, ClosedForm], grouped: bool = False
) -> None:
    """Give the models that want it a shared pass of residuals in doubled precision."""
    if dataset is None:
        worst = max(model.error for model in solved.values())
        if worst:
            warnings.warn(
                f"The design is ill-conditioned, and the rows are not at hand to refine the fit: "
                f"expect about {-np.log10(worst):.0f} correct digits in the worst coefficient.",
                PrecisionWarning,
                stacklevel=2,
            )
        return
    for _ in range(_MAX_REFINEMENTS):
        wanting = {
            key: (model.system.problem.layout, model.weights())
            for key, model in solved.items()
            if model.wants_refinement
        }
        if not wanting:
            return
        dataset.notes.append("Refinement of rounding error needs every row again: one more pass.")
        for key, residuals in dataset.reduce(
            "refine", partial(_residuals, wanting, grouped)
        ).items():
            solved[key].correct(residuals)


def _residuals(
    wanting: Mapping[Any, Any], grouped: bool, block: DesignBlock
) -> dict[Any, Residuals]:
    parts = (block if grouped else replace(block, key=None)).by_key()
    return {key: Residuals.of(rows, *wanting[key]) for key, rows in parts if key in wanting}


def constrained(joint: XYMoments, options: Options) -> Options:
    """The options of the elastic net whose optimum meets the limits on the norms."""
    assert options.norm_limits is not None
    max_l1, max_l2_squared = options.norm_limits
    free = ClosedForm(joint, replace(options, refine=False))
    probe = replace(options, alpha=1.0, l1_ratio=0.5)
    sizes, unit = np.abs(free.fit().coefficients[0]), free.terms.penalty.l1
    scale = joint.margins.deviations[joint.x[free.terms.columns]] if options.standardize else 1.0

    def is_within(sizes: np.ndarray) -> bool:
        return unit @ (sizes * scale) <= max_l1 and unit @ (sizes * scale) ** 2 <= max_l2_squared

    if is_within(sizes):
        return options
    if not is_within(np.abs(np.clip(0, free.terms.penalty.low, free.terms.penalty.high))):
        raise ValueError("No coefficients meet both the bounds and max_l1 or max_l2_squared.")
    terms = CoefficientIndex.of(joint.design, joint.layout, probe.coding)
    system = LeastSquares(joint.problem(terms, probe, (1.0, 1.0)), joint.products)
    l1, l2 = system.multipliers(max_l1, max_l2_squared)
    return replace(options, alpha=l1 + l2, l1_ratio=l1 / (l1 + l2))
