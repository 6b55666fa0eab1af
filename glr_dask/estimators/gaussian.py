"""The least-squares estimators, which need one pass."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from glr_dask.estimators.base import Estimator, Penalised
from glr_dask.fitting.options import require_number
from glr_dask.losses.logit_normal import LOGIT_NORMAL


class Regressor(RegressorMixin, Estimator):
    _several_targets = True
    score = Estimator.score  # The mixin's would collect the predictions.

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = self._several_targets
        return tags

    def _is_one_pass(self) -> bool:
        return True

    @available_if(lambda self: self._is_one_pass())
    def partial_fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, offset: Any = None
    ) -> Self:
        """Add rows. The result is exactly the fit on all rows given so far, which are not kept."""
        return self._partial_fit(X, y, sample_weight, offset)


@dataclass(eq=False, repr=False)
class LinearRegression(Regressor):
    """Ordinary or weighted least squares, in closed form. `y` may be several columns.

    Examples
    --------
    >>> LinearRegression().fit([[1], [2], [3]], [3, 5, 7]).coef_.round(9)
    array([2.])
    """


@dataclass(eq=False, repr=False)
class Ridge(Regressor, Penalised):
    """Least squares with an L2 penalty, in closed form: (X'X + alpha I)⁻¹X'y, as scikit-learn's."""

    alpha: float = 1.0

    def _own_options(self) -> dict[str, Any]:
        return {"alpha_is_total": True}


@dataclass(eq=False, repr=False)
class Lasso(Regressor, Penalised):
    """Minimises mean((y - Xw - b)²) / 2 + alpha ‖w‖₁, as scikit-learn's does."""

    alpha: float = 1.0

    def _own_options(self) -> dict[str, Any]:
        return {"l1_ratio": 1.0}


@dataclass(eq=False, repr=False)
class ElasticNet(Regressor, Penalised):
    """Least squares with the penalty alpha (l1_ratio ‖w‖₁ + (1 - l1_ratio) ‖w‖₂² / 2)."""

    alpha: float = 1.0
    l1_ratio: float = 0.5


@dataclass(eq=False, repr=False)
class ConstrainedRegression(Regressor, Penalised):
    """Least squares subject to ‖w‖₁ ≤ max_l1 and ‖w‖₂² ≤ max_l2_squared; either may be None.

    Attributes
    ----------
    alpha_, l1_ratio_
        The parameters of the `ElasticNet` with the same answer. The Lagrange multipliers of the
        two limits are `alpha_ * l1_ratio_` and `alpha_ * (1 - l1_ratio_) / 2`.
    """

    max_l1: float | None = None
    max_l2_squared: float | None = None

    _several_targets = False

    def _own_options(self) -> dict[str, Any]:
        limits = {"max_l1": self.max_l1, "max_l2_squared": self.max_l2_squared}
        for name, limit in limits.items():
            if limit not in (None, np.inf):
                require_number(name, limit, 0)
        return {"norm_limits": tuple(np.inf if v is None else v for v in limits.values())}

    @property
    def alpha_(self) -> float:
        return self._model.alpha

    @property
    def l1_ratio_(self) -> float:
        return self._model.l1_ratio


@dataclass(eq=False, repr=False)
class LogitLinearRegression(Regressor):
    """Least squares on logit(y), for 0 < y < 1, in closed form. It predicts through the sigmoid."""

    def _own_options(self) -> dict[str, Any]:
        return {"family": LOGIT_NORMAL}
