"""Standard errors and fit figures against R's and NIST's published values."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glr_dask as glr
from tests.helpers import write_files

R_CASES = [
    "gaussian_plain",
    "gaussian_weighted",
    "gaussian_collinear",
    "gaussian_cluster",
    "binomial_logit",
    "binomial_probit",
    "poisson_offset",
    "gamma_log",
    "inverse_gaussian_log",
    "tweedie_1_5_log",
    "negative_binomial",
]
NIST_CASES = ["norris", "pontius", "noint1", "noint2", "filip", "longley"]
NIST_CASES += [f"wampler{i}" for i in range(1, 6)]


def assert_column(model, column, expected):
    found = model.coef_table()[column].drop(model.report_.aliased)
    expected = {name: value for name, value in expected.items() if value is not None}
    assert found.to_dict() == pytest.approx(expected, rel=1e-5, abs=1e-12)


@pytest.mark.parametrize("name", R_CASES)
def test_figures_equal_rs(shared_data, tmp_path, name):
    cases = json.loads((shared_data / "r" / "glm.json").read_text())
    (case,) = (case for case in cases if case["id"] == name)
    files = write_files(pd.read_csv(shared_data / "r" / case["data"]), tmp_path, 4)
    settings = {key: case.get(key) for key in ("family", "link", "features", "power", "theta")}

    def fit(cluster=None, **options):
        with warnings.catch_warnings():
            if name == "gaussian_collinear":
                warnings.simplefilter("ignore", glr.CollinearityWarning)
            return glr.GLM(**settings, **options).fit(
                files, case["target"], case["weights"], offset=case["offset"], cluster=cluster
            )

    model = fit()
    assert model.report_.aliased == (["trials"] if name == "gaussian_collinear" else [])
    assert_column(model, "coef", case["coef"])
    assert_column(model, "std_error", case["std_error"])
    for figure in ("deviance", "null_deviance", "dispersion", "aic", "df_residual"):
        expected = np.nan if case[figure] is None else case[figure]
        assert_allclose(getattr(model, f"{figure}_"), expected, rtol=1e-5, err_msg=figure)
    assert model.report_.n_rows == case["n"]
    for kind in ("hc0", "hc1"):
        if kind in case:
            assert_column(fit(cov_type=kind.upper()), "std_error", case[kind])
    if "cluster" in case:
        assert_column(fit(case["cluster"]), "std_error", case["cluster_se"])
    if "std_error_pearson" in case:
        quasi = fit(dispersion="pearson")
        assert_column(quasi, "std_error", case["std_error_pearson"])
        assert_allclose(quasi.dispersion_, case["pearson_dispersion"], rtol=1e-5)


@pytest.mark.parametrize("name", NIST_CASES)
def test_errors_have_seven_of_nists_certified_digits(shared_data, tmp_path, name):
    case = json.loads((shared_data / "nist" / "certified.json").read_text())[name]
    frame = pd.read_csv(shared_data / "nist" / f"{name}.csv")
    model = glr.LinearRegression(degree=case["degree"] or 1, fit_intercept=case["intercept"])
    model.fit(write_files(frame, tmp_path), "y")
    expected = np.array(case["std_error"], float)
    # Where the certified errors are zero, only an absolute comparison has a meaning.
    slack = 0 if expected.any() else 1e-12
    assert_allclose(model.coef_table()["std_error"], expected, rtol=1e-7, atol=slack)
    assert_allclose(model.dispersion_**0.5, float(case["residual_sd"]), rtol=1e-7, atol=slack)
    assert_allclose(1 - model.deviance_ / model.null_deviance_, float(case["r_squared"]), 1e-7)
