"""Categoricals past the width limit, which are absorbed without being asked."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glr_dask as glr
from glr_dask.errors import TooWideError
from glr_dask.fitting import choosing, wide_levels
from tests.helpers import write_files
from tests.panels import panel

FRAME = panel().assign(y=lambda rows: rows["y"] + 100, b=lambda rows: rows["b"] + 100)


@pytest.fixture
def as_wide(monkeypatch):
    """Fit a small model as if it were past the limit, so that it can be fitted both ways."""

    def fit(estimator, limit, *arguments, **roles):
        with monkeypatch.context() as patch:
            patch.setattr(wide_levels, "MAX_WIDTH", limit)
            patch.setattr(
                "glr_dask.fitting.pipeline.methods_for",
                lambda *given: choosing.methods_for(*given)[-2:],
            )
            model = estimator.fit(*arguments, **roles)
        assert model.model_.covariance.partial
        return model

    return fit


def assert_same_model(found, expected, rows, tolerance=1e-7):
    assert found.terms_ == expected.terms_
    assert (found.report_.n_rows, found.report_.n_removed) == (len(rows), 0)
    assert found.report_.aliased == expected.report_.aliased
    assert_allclose(found.predict(rows), expected.predict(rows), tolerance, tolerance)
    for figure in ("deviance_", "null_deviance_", "aic_", "df_residual_", "dispersion_"):
        assert_allclose(getattr(found, figure), getattr(expected, figure), 1e-6, err_msg=figure)


@pytest.mark.parametrize(
    ("formula", "limit", "options"),
    [
        ("y ~ a*b + C(worker) + kind", 50, {}),
        ("y ~ a + C(worker) + kind:b", 50, {"reference": {"worker": 3_000_009}}),
        ("y ~ a + C(worker) + firm", 10, {"reference": "largest"}),
        ("y ~ 0 + b + C(worker) + kind", 50, {}),
        ("y ~ 0 + kind + b + C(worker)", 50, {}),
    ],
)
def test_least_squares_is_the_model_that_it_would_be_if_narrow(
    as_wide, tmp_path, formula, limit, options
):
    expected = glr.LinearRegression(formula=formula, unseen="zero", **options)
    found = as_wide(glr.LinearRegression(**expected.get_params()), limit, FRAME, sample_weight="w")
    found.save(tmp_path / "model.json")
    found, expected = glr.load(tmp_path / "model.json"), expected.fit(FRAME, sample_weight="w")
    assert_same_model(found, expected, FRAME)
    table = found.coef_table()
    assert_allclose(table["coef"], expected.coef_table()["coef"], 1e-7, 1e-7)
    slopes = table.dropna().index
    assert {"a", "b"} & set(slopes)
    assert_allclose(table.loc[slopes], expected.coef_table().loc[slopes], 1e-6)
    row = FRAME[FRAME["worker"] == 1_000_003].head(1)
    own = found.predict(row) - found.predict(row.assign(worker=-1))
    assert_allclose(own, table.loc["worker[1000003]", "coef"], 1e-7)


@pytest.mark.filterwarnings("ignore::glr_dask.CollinearityWarning")
@pytest.mark.parametrize("terms", ["C(worker) + C(state)", "C(state) + C(worker)"])
def test_nested_levels_are_aliased_as_in_a_narrow_model(as_wide, terms):
    found = as_wide(glr.LinearRegression(formula=f"y ~ a + {terms}"), 5, FRAME)
    expected = glr.LinearRegression(formula=f"y ~ a + {terms}").fit(FRAME)
    assert_same_model(found, expected, FRAME)
    assert_allclose(found.coef_, expected.coef_, atol=1e-7)


@pytest.mark.filterwarnings("ignore::glr_dask.SeparationWarning")
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("family", "target"), [("poisson", "count"), ("binomial", "label")])
def test_other_families_name_their_infinite_levels(as_wide, family, target, intercept):
    options = {"formula": f"{target} ~ a + C(worker) + kind", "fit_intercept": intercept}
    found = as_wide(glr.GLM(family, **options), 50, FRAME)
    expected = glr.GLM(family, **options).fit(FRAME)
    assert_same_model(found, expected, FRAME, 1e-5)
    assert found.report_.separated == expected.report_.separated != []
    finite = [name for name in found.terms_ if name not in found.report_.separated]
    assert_allclose(found.coef_table()["coef"][finite], expected.coef_table()["coef"][finite], 1e-4)


@pytest.fixture(scope="module")
def users():
    rng = np.random.default_rng(0)
    user = np.arange(19_500) % 6500
    x = rng.normal(size=len(user)) + np.sin(user)
    count = rng.poisson(np.exp(x / 2 + np.sin(user))) + (user == 0)
    return pd.DataFrame({"user": user, "x": x, "treated": user % 2, "count": count})


@pytest.mark.filterwarnings("ignore::glr_dask.SeparationWarning")
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_past_the_real_limit_the_errors_are_those_of_absorb(users, tmp_path, family):
    model = glr.GLM(family, features=["user", "x", "treated"], categorical=["user"])
    with pytest.warns(glr.CollinearityWarning):
        model.fit(write_files(users, tmp_path), "count", cluster="user")
    expected = glr.GLM(family, formula="count ~ x | user").fit(users, cluster="user")
    assert_allclose(model.coef_table().loc[["x"]], expected.coef_table(), 1e-6)
    assert len(model.coef_) == 6501
    assert model.report_.aliased == ["treated"]
    never = (users.groupby("user")["count"].sum() == 0) & (family == "poisson")
    assert model.report_.separated == [f"user[{user}]" for user in never.index[never]]


def test_levels_that_cannot_be_absorbed_are_left_to_the_other_methods(users):
    with pytest.raises(TooWideError):
        glr.LinearRegression(formula="count ~ C(user) + C(user):x", cov_type="HC1").fit(users)
    with pytest.raises(TooWideError, match="absorb"):
        glr.LinearRegression(formula="count ~ C(user) | treated").fit(users)
