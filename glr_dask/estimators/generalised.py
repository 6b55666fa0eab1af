"""Generalised linear models and logistic regression."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags

from glr_dask.estimators.base import Penalised
from glr_dask.estimators.gaussian import Regressor
from glr_dask.fitting.options import require_number
from glr_dask.losses.families import make_family
from glr_dask.models.prediction import Predictor


class WithFamily(Regressor, Penalised):
    family: str
    link: str | None
    power: float | None
    theta: float | None

    _several_targets = False

    def _own_options(self) -> dict[str, Any]:
        return {"family": make_family(self.family, self.link, power=self.power, theta=self.theta)}

    def _is_one_pass(self) -> bool:
        return self.family == "gaussian" and self.link in (None, "identity")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.family != "gaussian"
        return tags


@dataclass(eq=False, repr=False)
class GLM(WithFamily):
    """A generalised linear model, with an optional elastic-net penalty.

    Parameters
    ----------
    family
        "gaussian", "binomial", "poisson", "gamma", "inverse_gaussian", "tweedie" (give `power`)
        or "negative_binomial" (give `theta`).
    link
        By default "identity" for the Gaussian family, "logit" for the binomial, and else "log".
    alpha, l1_ratio
        The objective is mean(deviance) / 2 + alpha (l1_ratio ‖w‖₁ + (1 - l1_ratio) ‖w‖₂² / 2).
    """

    family: str = "gaussian"
    link: str | None = None
    alpha: float = 0.0
    l1_ratio: float = 0.0
    power: float | None = None
    theta: float | None = None


@dataclass(eq=False, repr=False)
class LogisticRegression(ClassifierMixin, Penalised):
    """Logistic regression on any labels; multinomial for three classes or more.

    Parameters
    ----------
    C
        The inverse of the penalty's strength, as in scikit-learn. By default there is no penalty.
    l1_ratio
        The L1 share of the penalty.
    class_weight
        A factor for each label's rows, or "balanced".
    """

    C: float = np.inf
    l1_ratio: float = 0.0
    class_weight: Mapping[Any, float] | str | None = None

    _classifies = True
    score = Penalised.score  # The mixin's would collect the predictions.

    def _own_options(self) -> dict[str, Any]:
        if np.inf != self.C:
            require_number("C", self.C, 1e-300)
        return {"family": make_family("binomial"), "alpha": 1 / self.C, "alpha_is_total": True}

    @property
    def classes_(self) -> np.ndarray:
        assert self._model.classes is not None
        return self._model.classes

    def predict_proba(self, X: Any, *, offset: Any = None) -> Any:
        """Each row's probability of each of `classes_`."""
        return self._probabilities(X, offset)

    def decision_function(self, X: Any, *, offset: Any = None) -> Any:
        """The log-odds of the second class, or a score for each of three or more classes."""
        classes = self.classes_.tolist()
        shape, labels = (0, ["decision"]) if len(classes) == 2 else ((0, len(classes)), classes)
        return self._map(X, offset, Predictor.decision, np.empty(shape), labels)
