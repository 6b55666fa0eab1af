"""Coefficients as pandas DataFrames."""

from __future__ import annotations

from typing import Any

import numpy as np

from glr_dask.models.model import Model, checked_level


def output_names(model: Model) -> tuple[str, list[Any]] | None:
    """What the rows of the coefficients stand for, if there is more than the one."""
    if model.classes is not None and len(model.classes) > 2:
        return "class", model.classes.tolist()
    if model.design.several_targets:
        return "target", [name.replace("<y>", "y") for name in model.design.roles.targets]
    return None


def coefficient_table(model: Model, level: float = 0.95) -> Any:
    import pandas as pd

    level, covariance = checked_level(level), model.covariance
    coef, errors = model.coefficients.ravel(), model.std_errors().ravel()
    with np.errstate(all="ignore"):
        statistic = coef / errors
    margin = errors * (np.nan if covariance is None else covariance.critical_value(level))
    columns = {
        "coef": coef,
        "std_error": errors,
        "statistic": statistic,
        "p_value": statistic if covariance is None else covariance.p_values(statistic),
        "ci_low": coef - margin,
        "ci_high": coef + margin,
    }
    outputs = output_names(model)
    if outputs is None:
        return pd.DataFrame(columns, pd.Index(model.terms, name="term"))
    index = pd.MultiIndex.from_product([outputs[1], model.terms], names=[outputs[0], "term"])
    return pd.DataFrame(columns, index)


def group_table(model: Model, values: np.ndarray) -> Any:
    import pandas as pd

    assert model.groups is not None
    keys, by = model.groups.keys, model.design.roles.keys
    index = (
        pd.Index(keys, name=by[0]) if len(by) == 1 else pd.MultiIndex.from_tuples(keys, names=by)
    )
    return pd.DataFrame(values, index, model.terms, copy=True)
