"""Write samples of each format's present version, for every later release to open.

Run it when a format gets a new version, and keep the folders of the earlier ones. `v1` was
written by release 0.1.0. `expected.txt` has what the writing release said of each model.
"""

import json
import shutil
import warnings
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import scipy.sparse as sp

import glr_dask as glr
from glr_dask.storage import documents

HERE = Path(__file__).parent
ROWS = pd.DataFrame(
    {
        "a": [0.5, 1.0, 2.5, 3.0, 4.5, 5.0, 6.5, 7.0, 8.5, 9.0, 10.5, 11.0],
        "c": list("pqpqqpqppqqp"),
        "y": [1, 3, 2, 6, 9, 4, 12, 8, 7, 15, 21, 13],
    }
)
DATA = "memory://glr-samples/data"


def more_rows():
    i = np.arange(72)
    a, wobble = (i * 7 % 23) / 8 + 0.5, (i * 11 % 13) / 4
    return pd.DataFrame(
        {
            "a": a,
            "b": 1e6 + i * 5 % 17,
            "c": np.array(["north", "it's", "west"])[i % 3],
            "k": i % 4,
            "flag": i % 5 < 2,
            "day": pd.Timestamp("2026-01-01") + pd.to_timedelta(i // 36, "D"),
            "w": 1 + i % 7 / 2,
            "gappy": np.where(i % 10 == 3, np.nan, wobble * i % 3),
            "y": a + wobble + i % 3,
            "count": (a + wobble).astype(int),
            "share": (a + wobble) / 8,
            "label": (a + wobble > 3.3).astype(int),
        }
    )


MORE = more_rows()
SPARSE = sp.csr_array((np.arange(72 * 160).reshape(72, 160) ** 2 % 101 < 6) * 1.0)
AC = {"features": ["a", "c"]}


def models():
    """By name: an estimator, and the arguments of its fit."""
    y, count = {"y": "y"}, {"y": "count"}
    return {
        "linear": (glr.LinearRegression(formula="y ~ log(a) * c + I(b**2) + b + C(day)"), {}),
        "targets": (glr.LinearRegression(features=["a", "b"], degree=2), {"y": ["y", "count"]}),
        "clustered": (
            glr.LinearRegression(features=["a", "gappy"], missing="drop"),
            y | {"cluster": "k", "sample_weight": "w"},
        ),
        "ridge": (glr.Ridge(2.0, **AC, bounds={"a": (None, 0.5)}), y),
        "sparse": (glr.Ridge(), {"X": SPARSE, "y": MORE.y.to_numpy()}),
        "lasso": (glr.Lasso(0.05, **AC, penalty_weights={"c": 0}, reference={"c": "west"}), y),
        "elastic_net": (glr.ElasticNet(0.05, **AC, standardize=True), y),
        "constrained": (glr.ConstrainedRegression(0.5, **AC), y),
        "logit_linear": (glr.LogitLinearRegression(**AC), {"y": "share"}),
        "logistic": (glr.LogisticRegression(**AC, class_weight={0: 2.0}), {"y": "label"}),
        "flags": (glr.LogisticRegression(**AC), {"y": "flag"}),
        "multinomial": (glr.LogisticRegression(features=["a", "w"]), {"y": "c"}),
        "probit": (glr.GLM("binomial", "probit", **AC, cov_type="HC1"), {"y": "label"}),
        "poisson": (glr.GLM("poisson", **AC), count | {"offset": "share"}),
        "gamma": (glr.GLM("gamma", "inverse", **AC), y),
        "tweedie": (glr.GLM("tweedie", power=1.5, **AC), count),
        "negative_binomial": (glr.GLM("negative_binomial", theta=2.0, **AC), count),
        "glm_cv": (glr.GLMCV("poisson", alphas=[0.1, 0.01], cv=2, **AC), count),
        "lasso_cv": (glr.LassoCV(alphas=4, cv=3, **AC), y),
        "elastic_net_cv": (glr.ElasticNetCV(alphas=3, l1_ratio=[0.3, 0.9], **AC), y),
        "groups": (glr.PerGroup(glr.LinearRegression(features=["a"]), ["c", "flag"]), y),
        "logistic_groups": (
            glr.PerGroup(glr.LogisticRegression(features=["w"]), "day"),
            {"y": "label"},
        ),
    } | (models_since_version_2() if documents.VERSIONS["model"] > 1 else {})


def models_since_version_2():
    learnt = "y ~ bs(a, df=4) + poly(w, 2) + qcut(b, 3) + scale(gappy) + c"
    return {
        "learnt": (glr.Ridge(formula=learnt, missing="impute", min_count=25), {}),
        "effects": (glr.LinearRegression(formula="y ~ a | k + c:flag"), {"cluster": ["k", "b"]}),
        "instruments": (glr.LinearRegression(formula="y ~ w | c | a ~ share"), {}),
        "exposure": (
            glr.GLM("poisson", **AC, half_life=("day", "1d")),
            {"y": "count", "exposure": "w"},
        ),
        "quantiles": (glr.QuantileRegression([0.25, 0.75], **AC), {"y": "y"}),
        "huber": (glr.HuberRegression(**AC), {"y": "y"}),
        "dates": (glr.LogisticRegression(features=["a"]), {"y": "day"}),
    }


def statistics():
    """By name: the estimator that goes with some statistics, and those."""
    logit = glr.LogitLinearRegression(**AC).fit(MORE, "share")
    return {
        "weighted": (glr.LinearRegression(), glr.statistics(MORE, "y", "w", **AC, degree=2)),
        "formula": (glr.Ridge(), glr.statistics(MORE, formula="y ~ log(a) * c + b")),
        "logit": (glr.LogitLinearRegression(), logit._statistics),
    }


def stored_fits():
    """By name: an estimator, the arguments of its fit, and a filter."""
    y, linear = {"y": "y"}, glr.LinearRegression
    return {
        "least_squares": (linear(**AC), y | {"sample_weight": "w"}, None),
        "every_column": (glr.Ridge(missing="drop"), y, None),
        "formula": (linear(formula="y ~ log(a) * c + C(part)"), {}, None),
        "filtered": (linear(**AC), y, [("part", "<", 5), ("a", ">", 0.75), ("c", "!=", "west")]),
        "logit": (glr.LogitLinearRegression(**AC), {"y": "share"}, None),
        "random_folds": (glr.LassoCV(alphas=3, cv=2, **AC), y, None),
        "given_folds": (glr.LassoCV(alphas=3, **AC), y | {"folds": "flag"}, None),
        "grouped_folds": (glr.LassoCV(alphas=3, cv=2, **AC), y | {"groups": "b"}, None),
        "stacked_groups": (glr.PerGroup(linear(features=["a"]), ["c", "flag"]), y, None),
        "groups": (glr.PerGroup(linear(**AC), "flag"), y, None),
        "poisson": (glr.GLM("poisson", **AC), {"y": "count"}, None),
        "tweedie": (glr.GLM("tweedie", power=1.5, **AC), {"y": "count"}, None),
        "logistic": (glr.LogisticRegression(**AC, class_weight={0: 2.0}), {"y": "label"}, None),
        "poisson_groups": (
            glr.PerGroup(glr.GLM("poisson", features=["a"]), "c"),
            {"y": "count"},
            None,
        ),
    }


def put_data():
    """The files that the sample stores have summarised, with the same stamps on any machine."""
    files = fsspec.filesystem("memory")
    for part in range(2):
        path = f"{DATA}/part={part}/rows.parquet"
        files.pipe_file(path, (HERE / f"rows-{part}.parquet").read_bytes())
        file = files.store[files._strip_protocol(path)]
        file.created = file.modified = datetime(2026, 1, 1, tzinfo=UTC)


FIGURES = """
    coef_ intercept_ covariance_ deviance_ null_deviance_ dispersion_ aic_ df_residual_ n_iter_
    alpha_ l1_ratio_ alphas_ coef_path_ cv_deviance_ coefficients_ std_errors_
""".split()  # noqa: SIM905
NAMES = ["terms_", "classes_", "feature_names_in_", "converged_"]


def observed(model, X):
    """All that a user can see of a model: numbers, and other values as their text."""
    numbers = {name: getattr(model, name) for name in FIGURES if hasattr(model, name)}
    texts = {name: list(np.ravel(getattr(model, name))) for name in NAMES if hasattr(model, name)}
    X = X[:6]
    if model.model_.classes is not None:
        numbers["probabilities"], texts["labels"] = model.predict_proba(X), list(model.predict(X))
    else:
        numbers["predictions"] = model.predict(X)
    if hasattr(model, "coef_"):
        table = model.coef_table()
        numbers |= {name: table[name] for name in ("std_error", "p_value", "ci_low", "ci_high")}
        has_effects = getattr(model.model_, "effects", ())
        if table.std_error.notna().all() and not has_effects and np.size(model.intercept_) == 1:
            numbers["intervals"] = model.predict_interval(X)
    if sp.issparse(X):
        del numbers["covariance_"]
    texts |= {f"report.{name}": value for name, value in asdict(model.report_).items()}
    texts |= {name: value for name, value in model.get_params().items() if name != "estimator"}
    return {
        "numbers": {name: np.asarray(value, float).tolist() for name, value in numbers.items()},
        "texts": {name: repr(value) for name, value in texts.items()},
    }


def main():
    warnings.simplefilter("ignore")
    folder = HERE / f"v{documents.VERSIONS['model']}"
    shutil.rmtree(folder, ignore_errors=True)
    said = {}
    for name, (estimator, arguments) in models().items():
        arguments = {"X": MORE} | arguments
        estimator.fit(**arguments).save(folder / f"{name}.json")
        said[name] = observed(estimator, arguments["X"])
    (folder / "expected.txt").write_text(json.dumps(said) + "\n")
    for name, (_, sums) in statistics().items():
        sums.save(folder / f"{name}.npz")
    for part in range(2):
        if not (path := HERE / f"rows-{part}.parquet").exists():
            MORE[part * 36 :][:36].to_parquet(path, index=False)
    put_data()
    for estimator, arguments, filters in stored_fits().values():
        estimator.fit(glr.scan_parquet(DATA, filters), **arguments, store=folder / "store")


if __name__ == "__main__":
    main()
