"""Covariances that hold whatever each row's variance is."""

from __future__ import annotations

from glr_dask.inference.covariance import Counts, CovarianceEstimator, covariance_of
from glr_dask.inference.fit import Fit
from glr_dask.inference.sandwich import sandwiches
from glr_dask.models.model import Covariance
from glr_dask.summaries.questions import Solver
from glr_dask.summaries.scores import SumScoreProducts


class HC0(CovarianceEstimator):
    cov_type = "HC0"

    def factor(self, counts: Counts) -> float:
        return 1.0

    def estimate(self, fit: Fit, counts: Counts) -> Solver[Covariance]:
        found = yield from sandwiches(fit, SumScoreProducts(fit.scorer, counts.frequency))
        scaled = [self.factor(counts) * matrix for matrix in found.matrices]
        return covariance_of(fit, scaled, self.cov_type, counts.df_test)


class HC1(HC0):
    cov_type = "HC1"

    def factor(self, counts: Counts) -> float:
        return counts.n / counts.spare
