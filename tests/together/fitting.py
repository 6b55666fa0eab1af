"""Fitting a case with glr_dask, as a user would."""

import contextlib
import warnings

import dask.dataframe as dd
import numpy as np
import polars as pl
import pyarrow as pa

import glr_dask as glr
from tests.together import drawing


def fit(case, frame, folder):
    """The fitted estimator, and the input that it was given."""
    estimator, roles = _estimator(case), _roles(case)
    parts = [frame.iloc[rows] for rows in np.array_split(np.arange(len(frame)), case.n_parts)]
    if case.route == "partial_fit":
        for part in parts[:-1]:
            with _as_it_comes():
                estimator.partial_fit(part, **roles)
        return estimator.partial_fit(parts[-1], **roles), frame
    if case.route == "store":
        roles["store"] = folder / "store"
        with _as_it_comes(), contextlib.suppress(glr.DataError):
            estimator.fit(_write(case, parts[:-1] or parts, folder / "data"), **roles)
    match case.kind:
        case "pandas":
            data = frame
        case "polars":
            data = pl.from_pandas(frame)
        case "arrow":
            data = pa.concat_tables([pa.Table.from_pandas(p, preserve_index=False) for p in parts])
        case "dask":
            data = dd.from_pandas(frame, case.n_parts)
        case _:
            data = _write(case, parts, folder / "data")
    return estimator.fit(data, **roles), data


def _as_it_comes():
    """Only the fit of all the rows is judged."""
    return warnings.catch_warnings(action="ignore")


def _write(case, parts, folder):
    """Files that are there already stay as they are."""
    folder.mkdir(exist_ok=True)
    for i, part in enumerate(parts):
        pieces = part.groupby("g") if case.kind == "hive" else [(None, part)]
        for key, rows in pieces:
            place = folder / f"g={key}" if key else folder
            path = place / f"part-{i}.{'csv' if case.kind == 'csv' else 'parquet'}"
            if not path.exists():
                place.mkdir(exist_ok=True)
                rows = rows.drop(columns="g") if key else rows
                (rows.to_csv if case.kind == "csv" else rows.to_parquet)(path, index=False)
    return folder


def _roles(case):
    roles = {
        "y": not case.by_formula and (case.targets if case.second_target else "y"),
        "sample_weight": case.weights and ("w / (1 + w)" if case.weights == "expression" else "w"),
        "offset": {"column": "log_years", "expression": "log(years)"}.get(case.offset),
        "exposure": case.offset == "exposure" and "years",
        "cluster": list(case.cluster),
        "folds": case.folds == "column" and not case.by and "fold",
        "groups": case.folds == "groups" and not case.by and "firm",
    }
    return {name: value for name, value in roles.items() if value}


def _estimator(case):
    names = ["missing", "min_count", "reference", "standardize", "penalty_weights", "bounds"]
    settings = {
        name: getattr(case, name) for name in [*names, "cov_type", "solver", "refine", "warm_start"]
    }
    settings["dispersion"] = case.pearson and "pearson"
    settings["weight_type"] = case.weights == "frequency" and "frequency"
    settings["half_life"] = case.half_life and ("date", f"{drawing.HALF_LIFE_DAYS}d")
    given = case.class_weight == "given"
    settings["class_weight"] = drawing.CLASS_WEIGHTS if given else case.class_weight
    settings = {name: value for name, value in settings.items() if value}
    kind, own = _kind(case)
    if case.by_formula:
        settings["formula"] = case.formula
    else:
        settings["features"] = [name for (name,) in case.terms]
        settings |= {"absorb": list(case.absorb) or None, "fit_intercept": not case.no_intercept}
    estimator = kind(**own, **settings)
    return glr.PerGroup(estimator, case.by) if case.by else estimator


def _kind(case):
    """The class, and its own parameters."""
    family = {"family": case.family, "link": case.link}
    family |= {"power": drawing.POWER} if case.family == "tweedie" else {}
    family |= {"theta": drawing.THETA} if case.family == "negative_binomial" else {}
    family |= {"family": "negative_binomial"} if case.family == "theta" else {}
    penalty = {"alpha": case.alpha or 0.0, "l1_ratio": case.l1_ratio or 0.0}
    search = {"alphas": 4, "cv": 3, "l1_ratio": case.l1_ratio}
    match case.family:
        case "quantile":
            return glr.QuantileRegression, {"quantile": drawing.QUANTILES[0]}
        case "quantiles":
            return glr.QuantileRegression, {"quantile": list(drawing.QUANTILES)}
        case "huber":
            return glr.HuberRegression, {"epsilon": drawing.EPSILON}
        case "labels" if case.folds:
            return glr.LogisticRegressionCV, search
        case "labels" | "multinomial":
            inverse = 1 / (case.alpha * case.n_rows) if case.alpha else np.inf
            return glr.LogisticRegression, {"C": inverse, "l1_ratio": penalty["l1_ratio"]}
    if case.folds:
        return (glr.ElasticNetCV, search) if case.is_least_squares else (glr.GLMCV, family | search)
    if case.max_l1:
        return glr.ConstrainedRegression, {"max_l1": case.max_l1}
    if case.is_least_squares:
        return (glr.ElasticNet, penalty) if case.alpha else (glr.LinearRegression, {})
    return glr.GLM, family | penalty
