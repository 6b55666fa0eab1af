"""One model for each group."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from sklearn.utils import Tags, get_tags

from glr_dask.design.building import as_names
from glr_dask.estimators.base import Estimator, StorePath, concluded
from glr_dask.estimators.fitted import Fitted
from glr_dask.estimators.probabilities import Probabilities
from glr_dask.fitting.groups import ByGroup
from glr_dask.fitting.pipeline import fit_model
from glr_dask.fitting.statistics import Statistics
from glr_dask.reporting.table import group_table


@dataclass(eq=False, repr=False)
class PerGroup(Probabilities, Fitted):
    """Fits `estimator` to the rows of each value of the column or columns `by`, with no shuffle.

    Parameters
    ----------
    estimator
        Any estimator of this package but a constrained or cross-validated one.
    by
        The name of a column, or a list of names.

    Attributes
    ----------
    coefficients_, std_errors_
        DataFrames with a row for each group, sorted. A group that could not be fitted has NaN,
        and is named in `report_.skipped`.

    Examples
    --------
    >>> import pandas as pd
    >>> from glr_dask import LinearRegression
    >>> rows = pd.DataFrame({"shop": list("aabb"), "x": [0, 1, 0, 1], "y": [1, 3, 1, 6]})
    >>> PerGroup(LinearRegression(), by="shop").fit(rows, "y").coefficients_["x"].round().tolist()
    [2.0, 5.0]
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
        exposure: Any = None,
        cluster: Any = None,
        store: StorePath = None,
        half_life: tuple[str, str | float] | None = None,
    ) -> Self:
        """Fit every group.

        Parameters
        ----------
        X, y, sample_weight, offset, exposure, cluster, store, half_life
            As for the estimator's `fit`.
        """
        started, estimator = time.perf_counter(), self.estimator
        if not isinstance(estimator, Estimator):
            raise ValueError("PerGroup needs a glr_dask estimator.")
        options = estimator._options()
        if isinstance(X, Statistics):
            raise ValueError("PerGroup needs the rows, since statistics are not kept by group.")
        if not isinstance(self.by, str | list | tuple) or not self.by:
            raise ValueError("by must name at least one column, in a string or a list.")
        source, roles = estimator._open_data(X, y, sample_weight, offset, exposure, cluster)
        roles = replace(roles, keys=tuple(as_names(self.by)))
        with estimator._dataset(source, roles, options, store, half_life=half_life) as dataset:
            outcome = fit_model(dataset, options, ByGroup(), estimator._warm_start(self))
        self.model_ = concluded(outcome.model, started)
        return self

    @property
    def coefficients_(self) -> Any:
        return group_table(self._model, self._model.coefficients)

    @property
    def std_errors_(self) -> Any:
        return group_table(self._model, self._model.std_errors())

    def _description(self) -> dict[str, Any]:
        parameters = {"estimator": self.estimator._description(), "by": self.by}
        return {"estimator": "PerGroup", "parameters": parameters}
