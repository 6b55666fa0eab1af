"""Limits on the coefficients' norms, as the penalty that meets them."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from glr_dask.design.coefficients import CoefficientIndex
from glr_dask.fitting.options import Options
from glr_dask.fitting.posing import XYMoments
from glr_dask.fitting.refining import Refinable
from glr_dask.solvers.least_squares import LeastSquares


def constrained(joint: XYMoments, terms: CoefficientIndex, options: Options) -> Options:
    """The options of the elastic net whose optimum meets the limits on the norms."""
    assert options.norm_limits is not None
    max_l1, max_l2_squared = options.norm_limits
    free = Refinable(joint, terms, replace(options, refine=False))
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
