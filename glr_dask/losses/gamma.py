"""The gamma family: positive amounts of variance μ²."""

from __future__ import annotations

import numpy as np
from scipy import special

from glr_dask.losses import links
from glr_dask.losses.power_variance import PowerVariance


class Gamma(PowerVariance):
    name = "gamma"
    links = (links.LOG, links.INVERSE)
    has_likelihood = True
    p = 2.0

    def likelihood_term(self, y: np.ndarray, weight: np.ndarray | float) -> np.ndarray:
        return weight * np.log(y)

    def aic(self, deviance: float, term: float, n_rows: float, weight: float) -> float:
        if deviance <= 0:
            return -np.inf
        shape = weight / deviance
        saturated = weight * (shape * np.log(shape) - shape - special.gammaln(shape)) - term
        return weight - 2 * saturated + 2
