"""The least-squares estimators, which need one pass."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from glr_dask.estimators.base import Estimator, Penalised
from glr_dask.estimators.documenting import with_shared_parameters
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
        """Add rows. The result is exactly the fit on all rows given so far, which are not kept.

        Parameters
        ----------
        X, y, sample_weight, offset
            As for `fit`.

        Examples
        --------
        >>> model = LinearRegression().partial_fit([[1], [2]], [3, 5])
        >>> model.partial_fit([[3]], [7]).coef_.round(9)
        array([2.])
        """
        return self._partial_fit(X, y, sample_weight, offset)


@with_shared_parameters
@dataclass(eq=False, repr=False)
class LinearRegression(Regressor):
    """Ordinary or weighted least squares, in closed form. `y` may be several columns.

    Examples
    --------
    >>> LinearRegression().fit([[1], [2], [3]], [3, 5, 7]).coef_.round(9)
    array([2.])
    """


@with_shared_parameters
@dataclass(eq=False, repr=False)
class Ridge(Regressor, Penalised):
    """Least squares with an L2 penalty, in closed form: (X'X + alpha I)⁻¹X'y, as scikit-learn's.

    Parameters
    ----------
    alpha
        The penalty's strength, against the sum of the squared residuals.

    Examples
    --------
    >>> Ridge(alpha=2).fit([[1], [2], [3]], [3, 5, 7]).coef_.round(9)
    array([1.])
    """

    alpha: float = 1.0

    def _own_options(self) -> dict[str, Any]:
        return {"alpha_is_total": True}


@with_shared_parameters
@dataclass(eq=False, repr=False)
class Lasso(Regressor, Penalised):
    """Minimises mean((y - Xw - b)²) / 2 + alpha ‖w‖₁, as scikit-learn's does.

    Parameters
    ----------
    alpha
        The penalty's strength. A larger one sets more coefficients to 0.

    Examples
    --------
    >>> Lasso(alpha=1).fit([[1], [2], [3]], [3, 5, 7]).coef_.round(9)
    array([0.5])
    """

    alpha: float = 1.0

    def _own_options(self) -> dict[str, Any]:
        return {"l1_ratio": 1.0}


@with_shared_parameters
@dataclass(eq=False, repr=False)
class ElasticNet(Regressor, Penalised):
    """Least squares with the penalty alpha (l1_ratio ‖w‖₁ + (1 - l1_ratio) ‖w‖₂² / 2).

    Parameters
    ----------
    alpha
        The penalty's strength, against half the mean squared residual.
    l1_ratio
        The L1 share of the penalty, from 0 for a ridge to 1 for a lasso.

    Examples
    --------
    >>> ElasticNet(alpha=1, l1_ratio=0.5).fit([[1], [2], [3]], [3, 5, 7]).coef_.round(3)
    array([0.714])
    """

    alpha: float = 1.0
    l1_ratio: float = 0.5


@with_shared_parameters
@dataclass(eq=False, repr=False)
class ConstrainedRegression(Regressor, Penalised):
    """Least squares subject to ‖w‖₁ ≤ max_l1 and ‖w‖₂² ≤ max_l2_squared; either may be None.

    Parameters
    ----------
    max_l1, max_l2_squared
        The limits on the coefficients, of which the intercept is not one.

    Attributes
    ----------
    alpha_, l1_ratio_
        The parameters of the `ElasticNet` with the same answer. The Lagrange multipliers of the
        two limits are `alpha_ * l1_ratio_` and `alpha_ * (1 - l1_ratio_) / 2`.

    Examples
    --------
    >>> ConstrainedRegression(max_l1=1.5).fit([[1], [2], [3]], [3, 5, 7]).coef_.round(9)
    array([1.5])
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


@with_shared_parameters
@dataclass(eq=False, repr=False)
class LogitLinearRegression(Regressor):
    """Least squares on logit(y), for 0 < y < 1, in closed form. It predicts through the sigmoid.

    Examples
    --------
    >>> LogitLinearRegression().fit([[1], [2], [3]], [0.2, 0.5, 0.8]).predict([[2]]).round(9)
    array([0.5])
    """

    def _own_options(self) -> dict[str, Any]:
        return {"family": LOGIT_NORMAL}
