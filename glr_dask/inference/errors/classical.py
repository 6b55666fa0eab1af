"""The covariance that holds if the family's variance is right."""

from __future__ import annotations

from glr_dask.inference.covariance import Counts, CovarianceEstimator, covariance_of
from glr_dask.inference.fit import Fit
from glr_dask.models.model import Covariance
from glr_dask.summaries.questions import Solver, at_once


class Classical(CovarianceEstimator):
    cov_type = "nonrobust"
    needs_rows = False

    def estimate(self, fit: Fit, counts: Counts) -> Solver[Covariance]:
        pairs = zip(fit.breads or (), counts.dispersion * counts.correction, strict=True)
        matrices = [inverse.matrix() * dispersion for inverse, dispersion in pairs]
        return at_once(covariance_of(fit, matrices, self.cov_type, counts.df_test))
