"""The Poisson family: counts of variance μ."""

from __future__ import annotations

import numpy as np
from scipy import special

from glr_dask.losses import links
from glr_dask.losses.loss import x_log_x
from glr_dask.losses.power_variance import PowerVariance


class Poisson(PowerVariance):
    name = "poisson"
    links = (links.LOG,)
    has_likelihood = counts_events = True
    estimates_dispersion = False
    p = 1.0

    def likelihood_term(self, y: np.ndarray, weight: np.ndarray | float) -> np.ndarray:
        return weight * (x_log_x(y) - y - special.gammaln(y + 1))
