"""The covariance that holds however the rows within each cluster are correlated."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from glr_dask.errors import DataError
from glr_dask.inference.covariance import Counts, CovarianceEstimator, covariance_of
from glr_dask.inference.fit import Fit
from glr_dask.inference.sandwich import sandwiches
from glr_dask.models.model import Covariance
from glr_dask.summaries.cluster_scores import FindNesting, SumClusterScores
from glr_dask.summaries.questions import Solver, together


@dataclass(frozen=True)
class Clustered(CovarianceEstimator):
    """By one column or several, with fixest's corrections for small samples.

    With a single cluster, one of many groups gets NaN, and any other fit is refused.
    """

    columns: tuple[str, ...]
    grouped: bool

    def estimate(self, fit: Fit, counts: Counts) -> Solver[Covariance]:
        solvers: list[Solver] = [sandwiches(fit, SumClusterScores(fit.scorer))]
        solvers += [self._is_nested(fit, effect) for effect in range(len(fit.effects))]
        found, *nested = yield from together(solvers)
        fewest = min(found.n_clusters)
        if fewest < 2 and not self.grouped:
            raise DataError(
                f"Column {self.columns[found.n_clusters.index(fewest)]!r} holds one cluster, but "
                "clustered errors need at least two. Cluster on another column."
            )
        free = sum(e.n_levels - 1 for e, within in zip(fit.effects, nested, strict=True) if within)
        spare = counts.df_residual + free if counts.df_residual + free > 0 else np.nan
        factor = fewest / (fewest - 1 or np.nan) * (counts.n - 1) / spare
        matrices = [factor * matrix for matrix in found.matrices]
        if len(self.columns) > 1:
            matrices = [_with_no_negative_variance(fit, matrix) for matrix in matrices]
        df = fewest - 1.0 if counts.dispersion_is_estimated else np.inf
        kind = f"clustered, {' and '.join(f'{count:,}' for count in found.n_clusters)} clusters"
        return covariance_of(fit, matrices, kind, df)

    def _is_nested(self, fit: Fit, effect: int) -> Solver[bool]:
        """Whether each level of an effect lies within one cluster, of any of the columns."""
        if set(self.columns) & set(fit.effects[effect].columns):
            return True
        answers = yield [FindNesting(effect, cluster) for cluster in range(len(self.columns))]
        return any(answer.is_nested for answer in answers)


def _with_no_negative_variance(fit: Fit, matrix: np.ndarray) -> np.ndarray:
    """Cameron, Gelbach and Miller's remedy, where it is needed: drop the negative eigenvalues."""
    if not (covariance_of(fit, [matrix], "", 0).of_coefficients().diagonal(0, 1, 2) < 0).any():
        return matrix
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * values.clip(0)) @ vectors.T
