"""The public functions `statistics` and `load`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from importlib import import_module
from inspect import signature
from typing import Any

from glr_dask.estimators.arguments import open_data
from glr_dask.estimators.fitted import Fitted
from glr_dask.estimators.gaussian import LinearRegression
from glr_dask.fitting.pipeline import gather_statistics
from glr_dask.fitting.statistics import Statistics
from glr_dask.models.model import Model
from glr_dask.storage.codec import UnknownKindError
from glr_dask.storage.documents import reading_model


def statistics(
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    offset: Any = None,
    features: Sequence[str] | None = None,
    categorical: Sequence[str] | None = None,
    reference: Mapping[str, Any] | None = None,
    degree: int = 1,
    formula: str | None = None,
    missing: str = "error",
    progress: bool | str = "auto",
) -> Statistics:
    """Sum the sufficient statistics of some rows in one pass.

    Parameters
    ----------
    X, y, sample_weight, offset
        As for an estimator's `fit`.
    features, categorical, degree, formula, missing, progress
        As for `LinearRegression`.
    reference
        Changes nothing: statistics keep every level, and the estimator that is fitted on them
        drops one.

    Examples
    --------
    >>> both = statistics([[1], [2]], [3, 5]) + statistics([[3]], [7])
    >>> LinearRegression().fit(both).coef_.round(9)
    array([2.])
    """
    estimator = LinearRegression(
        features=features,
        categorical=categorical,
        reference=reference,
        degree=degree,
        formula=formula,
        missing=missing,
        progress=progress,
    )
    source, roles = open_data(X, y, sample_weight, offset)
    with estimator._dataset(source, roles, estimator._options()) as dataset:
        return gather_statistics(dataset)


def load(path: str | os.PathLike[str], storage_options: Mapping[str, Any] | None = None) -> Any:
    """Read the estimator that `save` wrote. Loading runs no code from the file.

    Parameters
    ----------
    path
        A path or URL.
    storage_options
        For fsspec, such as credentials.

    Examples
    --------
    >>> predictions = load("model.json").predict(frame)
    """
    with reading_model(path, storage_options) as content:
        estimator = _estimator(content)
        if not isinstance(content["model"], Model):
            raise TypeError("it holds no model")
        estimator.model_ = content["model"]
        return estimator


def _estimator(description: Mapping[str, Any]) -> Fitted:
    """A parameter that only a later release has is left out."""
    kind = vars(import_module("glr_dask.estimators")).get(description["estimator"])
    if not (isinstance(kind, type) and issubclass(kind, Fitted)):
        raise UnknownKindError(description["estimator"])
    known = signature(kind).parameters
    parameters = {name: value for name, value in description["parameters"].items() if name in known}
    if "estimator" in parameters:
        parameters["estimator"] = _estimator(parameters["estimator"])
    return kind(**parameters)
