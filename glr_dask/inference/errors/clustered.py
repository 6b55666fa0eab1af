"""The covariance that holds however the rows within each cluster are correlated."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from glr_dask.errors import DataError
from glr_dask.inference.covariance import Counts, CovarianceEstimator, covariance_of
from glr_dask.inference.fit import Fit
from glr_dask.inference.sandwich import sandwiches
from glr_dask.models.model import Covariance
from glr_dask.summaries.cluster_scores import SumClusterScores
from glr_dask.summaries.questions import Solver


@dataclass(frozen=True)
class Clustered(CovarianceEstimator):
    """With a single cluster, one of many groups gets NaN, and any other fit is refused."""

    column: str
    grouped: bool

    def estimate(self, fit: Fit, counts: Counts) -> Solver[Covariance]:
        question = SumClusterScores(fit.likelihood, fit.working_coefficients)
        matrices, n_clusters = yield from sandwiches(fit, question)
        if n_clusters < 2 and not self.grouped:
            raise DataError(
                f"Column {self.column!r} holds one cluster, but clustered errors need at least "
                "two. Cluster on another column."
            )
        factor = n_clusters / (n_clusters - 1 or np.nan) * (counts.n - 1) / counts.spare
        df = n_clusters - 1.0 if counts.dispersion_is_estimated else np.inf
        kind = f"clustered, {n_clusters:,} clusters"
        return covariance_of(fit, [factor * matrix for matrix in matrices], kind, df)
