"""The Gaussian family, which under the identity link is least squares."""

from __future__ import annotations

from typing import ClassVar

import numpy as np

from glr_dask.losses import links
from glr_dask.losses.links import Link
from glr_dask.losses.loss import NullStart, RowLoss
from glr_dask.losses.power_variance import PowerVariance


class Gaussian(PowerVariance):
    name = "gaussian"
    links: ClassVar[tuple[Link, ...]] = (links.IDENTITY, links.LOG)
    has_likelihood = True
    p = 0.0

    @property
    def least_squares(self) -> bool:
        return self.link == links.IDENTITY

    def row_loss(self, y: np.ndarray, eta: np.ndarray) -> RowLoss:
        if not self.least_squares:
            return super().row_loss(y, eta)
        error = eta - y
        return RowLoss(error**2 / 2, error, np.ones_like(eta))

    def null_start(self, means: np.ndarray, deviation: float, offset: float) -> NullStart:
        if not self.least_squares:
            return super().null_start(means, deviation, offset)
        return NullStart(means, deviation or 1.0)  # These means are of the target less its offset.

    def likelihood_term(self, y: np.ndarray, weight: np.ndarray | float) -> np.ndarray:
        return np.log(weight) * np.ones_like(y)

    def aic(self, deviance: float, term: float, n_rows: float, weight: float) -> float:
        if deviance <= 0:
            return -np.inf
        return n_rows * (np.log(2 * np.pi * deviance / n_rows) + 1) + 2 - term


GAUSSIAN = Gaussian(links.IDENTITY)
