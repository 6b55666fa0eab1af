"""Generalised linear models and logistic regression."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags

from glr_dask.estimators.base import Penalised
from glr_dask.estimators.documenting import with_shared_parameters
from glr_dask.estimators.gaussian import Regressor
from glr_dask.estimators.probabilities import Probabilities
from glr_dask.fitting.options import require_number
from glr_dask.fitting.statistics import Statistics
from glr_dask.fitting.theta import EstimatedTheta
from glr_dask.losses.families import make_family
from glr_dask.models.model import Model
from glr_dask.solvers.theta import LARGEST_THETA


class WithFamily(Probabilities, Regressor, Penalised):
    family: str
    link: str | None
    power: float | None
    theta: float | None

    _several_targets = False

    @property
    def _estimates_theta(self) -> bool:
        return self.family == "negative_binomial" and self.theta is None

    def _own_options(self) -> dict[str, Any]:
        theta = 1.0 if self._estimates_theta else self.theta
        family = make_family(self.family, self.link, power=self.power, theta=theta)
        if not self._estimates_theta:
            return {"family": family}
        solver = "newton" if self.solver == "auto" else self.solver
        return {"family": family, "method": EstimatedTheta, "solver": solver}

    def _finish(self, model: Model, statistics: Statistics | None, started: float) -> Self:
        if self._estimates_theta and model.family.parameters["theta"] == LARGEST_THETA:
            warnings.warn(
                "The counts are not overdispersed, so theta has no finite estimate. theta_ stopped "
                f'at {LARGEST_THETA:g}, where the fit is the Poisson one: use family="poisson".',
                ConvergenceWarning,
                stacklevel=3,
            )
        return super()._finish(model, statistics, started)

    @property
    def theta_(self) -> float:
        if "theta" not in self._model.family.parameters:
            raise AttributeError("Only the negative_binomial family has theta_.")
        return self._model.family.parameters["theta"]

    def _is_one_pass(self) -> bool:
        return self.family == "gaussian" and self.link in (None, "identity")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.family != "gaussian"
        return tags


@with_shared_parameters
@dataclass(eq=False, repr=False)
class GLM(WithFamily):
    """A generalised linear model, with an optional elastic-net penalty.

    Parameters
    ----------
    family
        "gaussian", "binomial", "poisson", "gamma", "inverse_gaussian", "tweedie" (give `power`)
        or "negative_binomial".
    link
        By default "identity" for the Gaussian family, "logit" for the binomial, and else "log".
    alpha, l1_ratio
        The objective is mean(deviance) / 2 + alpha (l1_ratio ‖w‖₁ + (1 - l1_ratio) ‖w‖₂² / 2).
    power
        The Tweedie family's variance is proportional to the mean to this power.
    theta
        The negative binomial's variance is μ + μ² / theta. By default it is estimated.

    Attributes
    ----------
    theta_
        For the negative binomial: theta, as given or as estimated by maximum likelihood.

    Examples
    --------
    >>> GLM("poisson").fit([[0], [1], [2]], [1, 2, 4]).predict([[3]]).round(6)
    array([8.])
    """

    family: str = "gaussian"
    link: str | None = None
    alpha: float = 0.0
    l1_ratio: float = 0.0
    power: float | None = None
    theta: float | None = None


class Classifier(ClassifierMixin, Probabilities, Penalised):
    _classifies = True
    score = Penalised.score  # The mixin's would collect the predictions.


@with_shared_parameters
@dataclass(eq=False, repr=False)
class LogisticRegression(Classifier):
    """Logistic regression on any labels; multinomial for three classes or more.

    Parameters
    ----------
    C
        The inverse of the penalty's strength, as in scikit-learn. By default there is no penalty.
    l1_ratio
        The L1 share of the penalty.
    class_weight
        A factor for each label's rows, or "balanced".
    alpha
        In place of `C`: the penalty's strength against the mean loss, as in `GLM`.

    Examples
    --------
    >>> model = LogisticRegression().fit([[1], [2], [3], [4]], ["no", "yes", "no", "yes"])
    >>> model.predict([[0], [5]]).tolist()
    ['no', 'yes']
    """

    C: float = np.inf
    l1_ratio: float = 0.0
    class_weight: Mapping[Any, float] | str | None = None
    alpha: float | None = field(default=None, kw_only=True)

    def _own_options(self) -> dict[str, Any]:
        if self.alpha is not None:
            if np.inf != self.C:
                raise ValueError("Give C or alpha, not both: each sets the penalty's strength.")
            return {"family": make_family("binomial")}
        if np.inf != self.C:
            require_number("C", self.C, 1e-300)
        return {"family": make_family("binomial"), "alpha": 1 / self.C, "alpha_is_total": True}
