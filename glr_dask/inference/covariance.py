"""What every estimator of the coefficients' covariance is given, and how one is chosen."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from glr_dask.inference.fit import Fit
from glr_dask.models.model import Covariance
from glr_dask.summaries.questions import Solver


@dataclass(frozen=True, eq=False)
class Counts:
    """`n` counts the rows, or their `frequency` weights. `dispersion` is each target's.

    `correction` is for small samples, where the dispersion is not estimated and so makes none.
    """

    n: float
    df_residual: float
    frequency: bool
    dispersion: np.ndarray
    dispersion_is_estimated: bool
    correction: float = 1.0

    @property
    def spare(self) -> float:
        """The residual degrees of freedom as a divisor: NaN if there are none."""
        return self.df_residual if self.df_residual > 0 else np.nan

    @property
    def df_test(self) -> float:
        """Those of the t distribution; infinite where the statistic is normal."""
        return float(self.df_residual) if self.dispersion_is_estimated else np.inf


class CovarianceEstimator:
    """A subclass in any file of `inference/errors` is found by its `cov_type`."""

    cov_type: ClassVar[str]
    needs_rows: ClassVar[bool] = True
    needs_leverages: ClassVar[bool] = False

    def estimate(self, fit: Fit, counts: Counts) -> Solver[Covariance]:
        """The fit has `breads`. What the rows must tell is asked as any solver asks."""
        raise NotImplementedError


def covariance_of(fit: Fit, matrices: list[np.ndarray], kind: str, df: float) -> Covariance:
    """From matrices in the coordinates of the fit's basis."""
    problem = fit.problem
    return Covariance(np.array(matrices), problem.basis, problem.kept, kind, df, bool(fit.effects))
