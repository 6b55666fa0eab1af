"""Robust covariances that make up for the small residuals of rows with high leverage."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from glr_dask.errors import DataError
from glr_dask.inference.covariance import Counts, CovarianceEstimator, covariance_of
from glr_dask.inference.fit import Fit
from glr_dask.inference.sandwich import sandwiches, with_final_breads
from glr_dask.models.model import Covariance
from glr_dask.summaries.questions import Solver
from glr_dask.summaries.scores import RowScores, SumScoreProducts

_EXACT_FIT = 1e-9  # A row whose leverage is this near 1 has no residual, and so tells nothing.


class HC2(CovarianceEstimator):
    """Each squared score is divided by (1 - leverage) to the `power`."""

    cov_type = "HC2"
    needs_leverages = True
    power: ClassVar[int] = 1

    def estimate(self, fit: Fit, counts: Counts) -> Solver[Covariance]:
        if fit.problem.n_outputs > 1:
            raise DataError(f'{self.cov_type} is not for three or more classes. Use "HC1" instead.')
        fit = yield from with_final_breads(fit)  # 1 - leverage magnifies any error in them.
        assert fit.breads is not None
        root = fit.problem.basis.vectors @ fit.breads[0].root
        question = _SumInflatedProducts(fit.scorer, counts.frequency, root @ root.T, self.power)
        found = yield from sandwiches(fit, question)
        return covariance_of(fit, found.matrices, self.cov_type, counts.df_test)


class HC3(HC2):
    cov_type = "HC3"
    power = 2


@dataclass(frozen=True, eq=False)
class _SumInflatedProducts(SumScoreProducts):
    """`bread` inverts the information, in the working columns."""

    bread: np.ndarray
    power: int

    def slopes(self, scores: RowScores) -> np.ndarray:
        information = self.scorer.likelihood.family.information(scores.eta)
        leverages = information * scores.columns.quadratic_forms(self.bread)
        rest = 1 - (leverages if self.frequency else scores.block.weighted(leverages))
        return scores.slopes / np.where(rest > _EXACT_FIT, rest, np.inf) ** (self.power / 2)
