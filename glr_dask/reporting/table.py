"""Coefficients as pandas DataFrames."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from glr_dask.models.model import Covariance, Model, checked_level
from glr_dask.models.naming import Names, output_names, selected
from glr_dask.models.segments import segment_index


def tested(
    estimates: np.ndarray, errors: np.ndarray, covariance: Covariance | None, level: float
) -> dict[str, np.ndarray]:
    """The columns that follow some estimates: their errors, tests and confidence intervals."""
    level = checked_level(level)
    with np.errstate(all="ignore"):
        statistic = estimates / errors
    margin = errors * (np.nan if covariance is None else covariance.critical_value(level))
    return {
        "std_error": errors,
        "statistic": statistic,
        "p_value": statistic if covariance is None else covariance.p_values(statistic),
        "ci_low": estimates - margin,
        "ci_high": estimates + margin,
    }


def coefficient_table(model: Model, level: float = 0.95, terms: Names = None) -> Any:
    chosen = selected(model, terms)
    coef, errors = model.coefficients[:, chosen].ravel(), model.std_errors()[:, chosen].ravel()
    columns = {"coef": coef} | tested(coef, errors, model.covariance, level)
    outputs, names = output_names(model), [model.terms[position] for position in chosen]
    if outputs is None:
        return pd.DataFrame(columns, pd.Index(names, name="term"))
    index = pd.MultiIndex.from_product([outputs[1], names], names=[outputs[0], "term"])
    return pd.DataFrame(columns, index)


def group_table(model: Model, values: np.ndarray) -> Any:
    assert model.groups is not None
    index = segment_index(model.groups.keys, model.design.roles.keys)
    return pd.DataFrame(values, index, model.terms, copy=True)
