"""`PerGroup` against a separate fit of each group."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from sklearn import linear_model

import glr_dask as glr
from tests.helpers import coefficients, sample_frame, write_files

pytestmark = pytest.mark.filterwarnings("error::glr_dask.SkippedGroupsWarning")


@pytest.fixture
def frame():
    rng = np.random.default_rng(1)
    frame = sample_frame(1200)
    return frame.assign(
        g=rng.choice([3, 10, 200], 1200, p=[0.2, 0.3, 0.5]),
        h=rng.choice(["x", "y"], 1200),
        w=rng.integers(1, 4, 1200),
        o=rng.normal(size=1200) / 5,
        size=np.exp(frame.y / 3),
    )


def spelt(name):
    return name.replace("[T.", "[").replace("I(a ** 2)", "a^2")


def glm(formula, family, **options):
    return lambda rows: smf.glm(formula, rows, family=family).fit(tol=1e-12, **options)


AB, ABC = {"features": ["a", "b"]}, {"features": ["a", "b", "c"]}
CASES = {
    "plain": (glr.LinearRegression(**AB), {}, lambda r: smf.ols("y ~ a + b", r).fit()),
    "mean": (glr.LinearRegression(features=[]), {}, lambda r: smf.ols("y ~ 1", r).fit()),
    "levels": (glr.LinearRegression(**ABC), {}, lambda r: smf.ols("y ~ a + b + c", r).fit()),
    "origin": (
        glr.LinearRegression(**AB, fit_intercept=False),
        {},
        lambda r: smf.ols("y ~ a + b - 1", r).fit(),
    ),
    "square": (
        glr.LinearRegression(features=["a"], degree=2),
        {},
        lambda r: smf.ols("y ~ a + I(a**2)", r).fit(),
    ),
    "weights": (
        glr.LinearRegression(**AB),
        {"sample_weight": "w", "offset": "o"},
        lambda r: smf.wls("I(y - o) ~ a + b", r, weights=r.w).fit(),
    ),
    "frequencies": (
        glr.LinearRegression(**AB, weight_type="frequency"),
        {"sample_weight": "w"},
        lambda r: smf.ols("y ~ a + b", r.loc[r.index.repeat(r.w)]).fit(),
    ),
    "refined": (
        glr.LinearRegression(**AB, refine=True),
        {},
        lambda r: smf.ols("y ~ a + b", r).fit(),
    ),
    "robust": (
        glr.LinearRegression(**ABC, cov_type="HC1"),
        {},
        lambda r: smf.ols("y ~ a + b + c", r).fit(cov_type="HC1"),
    ),
    "clustered": (
        glr.LinearRegression(**AB),
        {"cluster": "count"},
        lambda r: smf.ols("y ~ a + b", r).fit(cov_type="cluster", cov_kwds={"groups": r["count"]}),
    ),
    "poisson": (
        glr.GLM("poisson", **ABC),
        {"y": "count"},
        glm("count ~ a + b + c", sm.families.Poisson()),
    ),
    "gamma": (
        glr.GLM("gamma", **AB),
        {"y": "size"},
        glm("size ~ a + b", sm.families.Gamma(sm.families.links.Log())),
    ),
    "binomial": (
        glr.GLM("binomial", **ABC),
        {"y": "label"},
        glm("label ~ a + b + c", sm.families.Binomial()),
    ),
}


@pytest.mark.parametrize("by", [["g"], ["h", "g"]])
@pytest.mark.parametrize("case", CASES)
def test_each_group_matches_statsmodels(frame, tmp_path, case, by):
    estimator, roles, oracle = CASES[case]
    model = glr.PerGroup(estimator, by).fit(write_files(frame, tmp_path), **{"y": "y"} | roles)
    groups = frame.groupby(by if len(by) > 1 else by[0])
    assert model.coefficients_.index.tolist() == list(groups.groups)
    predicted = pd.Series(model.predict(frame))
    for key, rows in groups:
        expected = oracle(rows)
        tolerance = 2e-5 if isinstance(estimator, glr.GLM) else 1e-9
        for found, wanted in [(model.coefficients_, "params"), (model.std_errors_, "bse")]:
            wanted = getattr(expected, wanted).rename(spelt)[found.columns]
            assert_allclose(found.loc[key], wanted, tolerance, tolerance / 10)
        fitted = expected.predict(rows) + (rows.o if "offset" in roles else 0)
        assert_allclose(predicted[rows.index], fitted, tolerance, tolerance)


def test_passes_are_shared(frame, tmp_path):
    data = write_files(frame, tmp_path)
    assert glr.PerGroup(glr.LinearRegression(**ABC), "g").fit(data, "y").report_.n_passes == 1
    model = glr.PerGroup(glr.GLM("poisson", **AB), ["g", "h"]).fit(data, "count")
    assert model.report_.n_passes <= model.n_iter_ + 3


@pytest.mark.parametrize(
    ("ours", "theirs", "y"),
    [
        (glr.Ridge(5.0, **AB), linear_model.Ridge(5.0), "y"),
        (glr.Lasso(0.2, **AB), linear_model.Lasso(0.2, tol=1e-12), "y"),
        (glr.LogisticRegression(0.1, **AB), linear_model.LogisticRegression(C=0.1, tol=1e-10), "h"),
    ],
)
def test_penalties_apply_within_each_group(frame, ours, theirs, y):
    model = glr.PerGroup(ours, "g").fit(frame, y)
    for key, rows in frame.groupby("g"):
        theirs.fit(rows[["a", "b"]], rows[y])
        assert_allclose(model.coefficients_.loc[key], coefficients(theirs), atol=1e-5)
        if y == "h":
            expected = theirs.predict_proba(rows[["a", "b"]])
            assert_allclose(model.predict_proba(rows), expected, atol=1e-5)


def test_groups_far_apart_keep_their_digits(frame, tmp_path):
    frame["a"] = frame.a.round(3) + frame.g * 1e7
    data = write_files(frame.sort_values("g"), tmp_path, 5)
    model = glr.PerGroup(glr.LinearRegression(**AB), "g").fit(data, "y")
    for key, rows in frame.groupby("g"):
        expected = smf.ols("y ~ a + b", rows.assign(a=rows.a - key * 1e7)).fit()
        assert_allclose(model.coefficients_.loc[key][1:], expected.params[1:], 1e-8)
        assert_allclose(model.predict(rows), expected.fittedvalues, atol=1e-7)


@pytest.mark.parametrize("case", ["plain", "levels", "poisson"])
def test_small_groups_are_reported_and_stop_nothing(frame, tmp_path, case):
    estimator, roles, _ = CASES[case]
    roles = {"y": "y"} | roles
    expected = glr.PerGroup(estimator, "g").fit(frame[3:], **roles).coefficients_
    frame.loc[:2, "g"] = [1, 7, 7]
    with pytest.warns(glr.SkippedGroupsWarning, match="1, 7"):
        glr.PerGroup(estimator, "g").fit(frame, **roles).save(tmp_path / "model.json")
    model = glr.load(tmp_path / "model.json")
    assert list(model.report_.skipped) == [1, 7]
    assert model.coefficients_.loc[[1, 7]].isna().all(axis=None)
    assert_allclose(model.coefficients_.dropna(), expected, 1e-6)
    assert np.isnan(model.predict(frame)).tolist() == [True] * 3 + [False] * 1197
    assert model.evaluate(frame)["n_rows"] == 1197
    with pytest.raises(glr.DataError, match="No group"):
        glr.PerGroup(estimator, "g").fit(frame[:3], **roles)


def test_a_group_with_one_class_is_skipped(frame):
    frame.loc[frame.g == 3, "label"] = 1
    with pytest.warns(glr.SkippedGroupsWarning):
        model = glr.PerGroup(glr.LogisticRegression(**AB), "g").fit(frame, "label")
    assert "one class" in model.report_.skipped[3]


def test_a_completely_separated_group_does_not_fail_the_rest(frame):
    frame.loc[frame.g == 3, "label"] = (frame.a > 0).astype(int)
    with pytest.warns(glr.SkippedGroupsWarning), pytest.warns(glr.SeparationWarning):
        model = glr.PerGroup(glr.LogisticRegression(**AB), "g").fit(frame, "label")
    assert model.converged_
    assert list(model.report_.skipped) == [3]


def test_a_group_with_no_starting_point_is_skipped(frame):
    frame = frame.assign(o=np.where(frame.g == 3, -50.0, 0.0))
    with pytest.warns(glr.SkippedGroupsWarning):
        model = glr.PerGroup(glr.GLM("gamma", "inverse", features=[]), "g")
        model.fit(frame, "size", offset="o")
    assert list(model.report_.skipped) == [3]
    assert_allclose(model.coefficients_.Intercept[1:], 1 / frame.groupby("g")["size"].mean()[1:])


@pytest.mark.parametrize("case", ["levels", "poisson"])
@pytest.mark.parametrize("absent", ["north", "south"])
def test_a_level_that_a_group_lacks_is_aliased(frame, case, absent):
    estimator, roles, oracle = CASES[case]
    frame = frame[(frame.g != 3) | (frame.c != absent)]
    with pytest.warns(glr.CollinearityWarning, match="at least one group"):
        model = glr.PerGroup(estimator, "g").fit(frame, **{"y": "y"} | roles)
    rows = frame[frame.g == 3]
    expected = oracle(rows)
    assert_allclose(model.predict(rows), expected.fittedvalues, 1e-5)
    assert_allclose(model.std_errors_.loc[3, "a"], expected.bse["a"], 1e-5)


def test_unseen_groups(frame):
    model = glr.PerGroup(glr.LinearRegression(**AB), "g").fit(frame, "y")
    with pytest.raises(glr.DataError, match="'g'.*unseen level 4"):
        model.predict(frame.assign(g=4))
    model.set_params(estimator__unseen="nan")
    assert np.isnan(model.predict(frame.assign(g=4))).all()


@pytest.mark.parametrize("by", ["g", ["g", "h"]])
def test_groups_match_by_value_in_any_type(frame, by):
    model = glr.PerGroup(glr.LinearRegression(**AB), by).fit(frame, "y")
    for kind in (float, str, "category"):
        assert_allclose(model.predict(frame.astype({"g": kind})), model.predict(frame))


def test_the_by_column_is_no_default_feature_and_may_be_missing(frame):
    frame = frame[["a", "h", "y"]].assign(h=frame.h.where(frame.index > 4))
    model = glr.PerGroup(glr.LinearRegression(missing="drop"), "h").fit(frame, "y")
    assert (list(model.coefficients_), model.report_.n_dropped) == (["Intercept", "a"], 5)
    assert np.isnan(model.predict(frame[:5])).all()


@pytest.mark.parametrize(
    ("estimator", "by", "y", "cause"),
    [
        (glr.LassoCV(), "g", "y", "fixed penalty"),
        (linear_model.Ridge(), "g", "y", "glr_dask estimator"),
        (glr.Ridge(), [], "y", "at least one column"),
        (glr.Ridge(), "gg", "y", "no column 'gg'"),
        (glr.LogisticRegression(**AB), "g", "c", "two classes"),
        (glr.LogisticRegression(**AB, class_weight="balanced"), "g", "h", "balance"),
    ],
)
def test_refusals(frame, estimator, by, y, cause):
    with pytest.raises(ValueError, match=cause):
        glr.PerGroup(estimator, by).fit(frame, y)
