"""The inverse Gaussian family: positive amounts of variance μ³."""

from __future__ import annotations

import numpy as np

from glr_dask.losses import links
from glr_dask.losses.power_variance import PowerVariance


class InverseGaussian(PowerVariance):
    name = "inverse_gaussian"
    links = (links.LOG, links.INVERSE_SQUARED)
    has_likelihood = True
    p = 3.0

    def likelihood_term(self, y: np.ndarray, weight: np.ndarray | float) -> np.ndarray:
        return weight * np.log(y)

    def aic(self, deviance: float, term: float, n_rows: float, weight: float) -> float:
        if deviance <= 0:
            return -np.inf
        return weight * (np.log(2 * np.pi * deviance / weight) + 1) + 3 * term + 2
