"""Quantile and Huber regression, which outliers in the target do not sway."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from glr_dask.estimators.documenting import with_shared_parameters
from glr_dask.estimators.gaussian import Regressor
from glr_dask.fitting.huber import HuberSteps
from glr_dask.fitting.quantiles import Quantiles
from glr_dask.fitting.statistics import Statistics
from glr_dask.losses.huber import Huber
from glr_dask.losses.links import IDENTITY
from glr_dask.losses.pinball import Pinball
from glr_dask.models.model import Model


class Robust(Regressor):
    _several_targets = False
    _unused = ("absorb", "bounds", "solver", "warm_start", "refine", "dispersion")

    def _is_one_pass(self) -> bool:
        return False

    def _own_options(self) -> dict[str, Any]:
        if self.dispersion is not None:
            raise ValueError(f"{type(self).__name__} has no dispersion. Leave it out.")
        return {}


@with_shared_parameters
@dataclass(eq=False, repr=False)
class QuantileRegression(Robust):
    """The exact minimum of the pinball loss, in a few passes and bounded memory.

    Standard errors are from a kernel sandwich, and hold when the spread varies with the features.

    Parameters
    ----------
    quantile
        Between 0 and 1. A list gives a row of `coef_` and a column of predictions for each, from
        the same passes.

    Examples
    --------
    >>> model = QuantileRegression(0.5).fit([[1], [2], [3], [4], [5]], [3, 5, 7, 9, 1000])
    >>> model.coef_.round(9)
    array([2.])
    """

    quantile: float | Sequence[float] = 0.5

    def _own_options(self) -> dict[str, Any]:
        given = np.asarray(self.quantile).tolist()
        loss = Pinball(IDENTITY, tuple(given) if isinstance(given, list) else given)
        return super()._own_options() | {"family": loss, "method": Quantiles}

    def _finish(self, model: Model, statistics: Statistics | None, started: float) -> Self:
        design = replace(model.design, several_targets=np.ndim(self.quantile) > 0)
        return super()._finish(replace(model, design=design), None, started)


@with_shared_parameters
@dataclass(eq=False, repr=False)
class HuberRegression(Robust):
    """Least squares for small residuals and least absolute values for large ones.

    The coefficients and the scale are those of scikit-learn's `HuberRegressor(alpha=0)`. Standard
    errors are from a sandwich.

    Parameters
    ----------
    epsilon
        1 or more. A residual of over `epsilon * scale_` counts as an outlier.

    Attributes
    ----------
    scale_
        The residuals' scale. It is 0 if about half of the rows lie on one plane, and then the fit
        is that of the median.

    Examples
    --------
    >>> x = [[1], [2], [3], [4], [5], [6], [7], [8]]
    >>> HuberRegression().fit(x, [3.1, 4.8, 7.2, 8.9, 1000, 13.1, 14.8, 17.2]).coef_.round(1)
    array([2.])
    """

    epsilon: float = 1.35

    def _own_options(self) -> dict[str, Any]:
        loss = Huber(IDENTITY, self.epsilon)
        return super()._own_options() | {"family": loss, "method": HuberSteps}

    @property
    def scale_(self) -> float:
        return self._model.family.parameters["scale"]
