"""The public functions `describe`, `compare` and `likelihood_ratio_test`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from glr_dask.design.building import as_names
from glr_dask.errors import require_choice
from glr_dask.estimators.predicting import Predicting
from glr_dask.inference.likelihood_ratio import likelihood_ratio
from glr_dask.inference.wald import Significance
from glr_dask.models.model import Model
from glr_dask.reporting.comparison import Comparison
from glr_dask.reporting.description import description
from glr_dask.sources.opening import open_source


def describe(
    X: Any, columns: Sequence[str] | None = None, *, progress: bool | str = "auto"
) -> pd.DataFrame:
    """What each column holds, from one pass in bounded memory.

    Parameters
    ----------
    X
        The data, in any form that `fit` takes.
    columns
        By default, all.
    progress
        As for the estimators.

    Returns
    -------
    A row for each column, with `type`, `n_rows`, `n_missing` (null or NaN), `mean`, `std`, `min`,
    `max` and `n_levels`. That counts the distinct values: exactly up to 65,536, and then to 1%.

    Examples
    --------
    >>> glr.describe("sales/").loc["price", "n_missing"]
    0
    """
    require_choice("progress", progress, ("auto", True, False))
    source = open_source(X, {})
    names = source.default_columns() if columns is None else map(source.find, as_names(columns))
    return description(source, list(dict.fromkeys(names)), progress)


def compare(
    models: Iterable[Predicting] | Mapping[str, Predicting],
    terms: str | Sequence[str] | None = None,
) -> Comparison:
    """Models side by side: text when printed, HTML in a notebook, numbers from `.to_frame()`.

    Parameters
    ----------
    models
        Fitted models, in a list or under the names of their columns.
    terms
        The features or terms to show. By default, all.

    Examples
    --------
    >>> print(glr.compare({"plain": plain, "with effects": within}, terms="price"))
    """
    if not isinstance(models, Iterable):
        raise ValueError("models must be a list or a dict of fitted models.")
    if not isinstance(models, Mapping):
        models = {f"({number})": model for number, model in enumerate(models, 1)}
    return Comparison({name: _model_of(model) for name, model in models.items()}, terms)


def likelihood_ratio_test(small: Predicting, large: Predicting) -> Significance:
    """Test a model against one that contains it. No row is read.

    Parameters
    ----------
    small, large
        Unpenalised models of one family, fitted to the same rows.

    Returns
    -------
    `statistic`, `df` and `p_value`, from χ². The test takes no account of robust errors.

    Examples
    --------
    >>> glr.likelihood_ratio_test(without_region, with_region).p_value
    """
    shapes_estimated = all(getattr(each, "theta", 0) is None for each in (small, large))
    return likelihood_ratio(_model_of(small), _model_of(large), shapes_estimated)


def _model_of(estimator: object) -> Model:
    if not isinstance(estimator, Predicting):
        raise ValueError(f"A fitted glr_dask model is needed, not a {type(estimator).__name__}.")
    return estimator._model
