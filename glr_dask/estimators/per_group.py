"""One model for each group."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if

from glr_dask.design.building import as_names
from glr_dask.estimators.arguments import open_data
from glr_dask.estimators.base import Estimator, StorePath, concluded
from glr_dask.estimators.fitted import Fitted
from glr_dask.fitting.groups import ByGroup
from glr_dask.fitting.pipeline import fit_model
from glr_dask.fitting.statistics import Statistics
from glr_dask.reporting.table import group_table


@dataclass(eq=False, repr=False)
class PerGroup(Fitted):
    """Fits `estimator` to the rows of each value of the column or columns `by`, with no shuffle.

    Attributes
    ----------
    coefficients_, std_errors_
        DataFrames with a row for each group, sorted. A group that could not be fitted has NaN,
        and is named in `report_.skipped`.
    """

    estimator: Estimator
    by: str | Sequence[str]

    @property
    def _settings(self) -> Estimator:
        return self.estimator

    def __sklearn_tags__(self) -> Tags:
        """Scorers ask whether it is a classifier or a regressor."""
        return get_tags(self.estimator)

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        cluster: Any = None,
        store: StorePath = None,
    ) -> Self:
        """Fit every group. The arguments are those of the estimator's `fit`."""
        started, estimator = time.perf_counter(), self.estimator
        if not isinstance(estimator, Estimator):
            raise ValueError("PerGroup needs a glr_dask estimator.")
        options = estimator._options()
        if isinstance(X, Statistics):
            raise ValueError("PerGroup needs the rows, since statistics are not kept by group.")
        if not isinstance(self.by, str | list | tuple) or not self.by:
            raise ValueError("by must name at least one column, in a string or a list.")
        source, roles = open_data(X, y, sample_weight, offset, cluster, estimator._classifies)
        roles = replace(roles, keys=tuple(as_names(self.by)))
        with estimator._dataset(source, roles, options, store) as dataset:
            outcome = fit_model(dataset, options, ByGroup(), estimator._warm_start(self))
        self.model_ = concluded(outcome.model, started)
        return self

    @property
    def coefficients_(self) -> Any:
        return group_table(self._model, self._model.coefficients)

    @property
    def std_errors_(self) -> Any:
        return group_table(self._model, self._model.std_errors())

    @property
    def classes_(self) -> np.ndarray:
        if self._model.classes is None:
            raise AttributeError("Only classifiers have classes_.")
        return self._model.classes

    @available_if(lambda self: self.estimator._classifies)
    def predict_proba(self, X: Any, *, offset: Any = None) -> Any:
        """Each row's probability of each of `classes_`, by its group's model."""
        return self._probabilities(X, offset)

    def _description(self) -> dict[str, Any]:
        parameters = {"estimator": self.estimator._description(), "by": self.by}
        return {"estimator": "PerGroup", "parameters": parameters}
