"""The Poisson family: counts of variance μ."""

from __future__ import annotations

import numpy as np
from scipy import special

from glr_dask.losses import links
from glr_dask.losses.loss import x_log_x
from glr_dask.losses.power_variance import PowerVariance


def _saturated(y: np.ndarray) -> np.ndarray:
    return x_log_x(y) - y - special.gammaln(y + 1)


_SMALL_COUNTS = _saturated(np.arange(1024.0))


class Poisson(PowerVariance):
    name = "poisson"
    links = (links.LOG,)
    has_likelihood = counts_events = True
    estimates_dispersion = False
    p = 1.0

    def likelihood_term(self, y: np.ndarray, weight: np.ndarray | float) -> np.ndarray:
        if y.max(initial=0) < len(_SMALL_COUNTS):  # Looking them up is many times quicker.
            counts = y.astype(np.intp)
            if (counts == y).all():
                return weight * _SMALL_COUNTS.take(counts)
        return weight * _saturated(y)
