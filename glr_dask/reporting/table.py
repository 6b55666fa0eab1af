"""Coefficients as pandas DataFrames."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from glr_dask.models.model import Model, checked_level
from glr_dask.models.naming import Names, output_names, selected
from glr_dask.models.segments import segment_index


def tested(
    estimates: np.ndarray, errors: np.ndarray, df: float | np.ndarray, level: float
) -> dict[str, np.ndarray]:
    """The columns that follow some estimates. An infinite `df` gives z in place of t."""
    with np.errstate(all="ignore"):
        statistic = estimates / errors
    distinct, places = np.unique(df, return_inverse=True)
    margin = errors * special.stdtrit(distinct, (1 + checked_level(level)) / 2)[places]
    return {
        "std_error": errors,
        "statistic": statistic,
        "p_value": 2 * special.stdtr(df, -np.abs(statistic)),
        "ci_low": estimates - margin,
        "ci_high": estimates + margin,
    }


def degrees_of_freedom(model: Model) -> float:
    return np.inf if model.covariance is None else model.covariance.df


def coefficient_table(model: Model, level: float = 0.95, terms: Names = None) -> Any:
    chosen = selected(model, terms)
    coef, errors = model.coefficients[:, chosen].ravel(), model.std_errors()[:, chosen].ravel()
    index = pd.Index([model.terms[position] for position in chosen], name="term")
    df: float | np.ndarray = degrees_of_freedom(model)
    if model.groups is not None:
        index = crossed(
            segment_index(model.design.typed_keys(model.groups.keys), model.design.roles.keys),
            index,
        )
        df = np.repeat(_df_of_groups(model), len(chosen))
    elif outputs := output_names(model):
        index = crossed(pd.Index(outputs[1], name=outputs[0]), index)
    return pd.DataFrame({"coef": coef} | tested(coef, errors, df, level), index)


def crossed(outer: pd.Index, inner: pd.Index) -> pd.MultiIndex:
    """Each entry of one index with each of another."""
    repeated = outer.repeat(len(inner)), inner.take(np.tile(np.arange(len(inner)), len(outer)))
    levels = [index.get_level_values(i) for index in repeated for i in range(index.nlevels)]
    return pd.MultiIndex.from_arrays(levels)


def _df_of_groups(model: Model) -> np.ndarray:
    """A version 1 file does not say, so its errors are taken to be classical."""
    groups = model.groups
    assert groups is not None
    if groups.df is not None:
        return groups.df
    residual = groups.n_rows - np.isfinite(groups.std_errors).sum(axis=1)
    return np.where(model.family.estimates_dispersion, residual, np.inf)


def group_table(model: Model, values: np.ndarray) -> Any:
    assert model.groups is not None
    index = segment_index(model.design.typed_keys(model.groups.keys), model.design.roles.keys)
    return pd.DataFrame(values, index, model.terms, copy=True)
