"""`Statistics` and `partial_fit`."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn import linear_model

import glr_dask as glr
from tests.helpers import coefficients, sample_frame, write_files

FRAME = sample_frame(200).assign(w=lambda frame: 1.0 + frame["count"])
FEATURES = ["a", "b", "c"]


def assert_sums(statistics, frame, weight):
    columns = pd.get_dummies(frame.c, dtype=float).rename(columns="c[{}]".format)
    a, b = frame.a, frame.b
    columns = columns.assign(a=a, b=b, **{"a^2": a * a, "a:b": a * b, "b:a": a * b, "b^2": b * b})
    X, y = columns[statistics.terms].to_numpy(), frame.y.to_numpy()
    assert statistics.n_rows == len(frame)
    assert_allclose(statistics.sum_x, weight @ X, 1e-10, 1e-9)
    assert_allclose(statistics.sum_y, weight @ y, 1e-10, 1e-9)
    assert_allclose(statistics.sum_xx, X.T * weight @ X, 1e-10, 1e-9)
    assert_allclose(statistics.sum_xy, X.T * weight @ y, 1e-10, 1e-9)


def test_the_four_sums_survive_saving(tmp_path):
    found = glr.statistics(write_files(FRAME, tmp_path / "data"), "y", features=FEATURES, degree=2)
    assert found.terms == ["a", "b", "c[north]", "c[south]", "c[west]", "a^2", "a:b", "b^2"]
    assert isinstance(found.sum_y, float)
    found.save(tmp_path / "sums.npz")
    for each in (found, glr.Statistics.load(tmp_path / "sums.npz")):
        assert_sums(each, FRAME, np.ones(200))


@given(st.data(), st.integers(1, 10), st.integers(1, 2), st.booleans(), st.booleans())
def test_addition_is_associative_down_to_single_rows(data, n, degree, categorical, weighted):
    frame, features = (
        sample_frame(n, n).assign(w=np.arange(1.0, n + 1)),
        FEATURES[: 2 + categorical],
    )
    frame = frame.iloc[data.draw(st.permutations(range(n)))]

    def summed(rows):
        if len(rows) > 1:
            cut = data.draw(st.integers(1, len(rows) - 1))
            return summed(rows[:cut]) + summed(rows[cut:])
        order = data.draw(st.permutations(features))
        return glr.statistics(rows, "y", "w" if weighted else None, features=order, degree=degree)

    found = summed(frame)
    assert_sums(found, frame, frame.w.to_numpy() if weighted else np.ones(n))


def test_several_targets():
    found = glr.statistics(FRAME, ["y", "count"], features=["a", "b"])
    assert_allclose(found.sum_y, FRAME[["y", "count"]].sum())
    assert_allclose(found.sum_xy, FRAME[["a", "b"]].T @ FRAME[["y", "count"]])


def test_no_rows_are_the_zero_of_addition(tmp_path):
    nothing, some = (glr.statistics(FRAME[:n], "y", features=FEATURES) for n in (0, 200))
    nothing.save(tmp_path / "nothing.npz")
    assert_sums(
        sum([glr.Statistics.load(tmp_path / "nothing.npz"), some, nothing]), FRAME, np.ones(200)
    )
    with pytest.raises(glr.DataError, match="no rows"):
        glr.LinearRegression().fit(nothing)


@pytest.mark.parametrize(
    ("settings", "formula"),
    [
        ({}, "a + b + c"),
        ({"features": ["b"]}, "b"),
        ({"features": []}, "1"),
        ({"features": ["c", "a"], "reference": {"c": "west"}}, "a + c"),
        ({"features": ["b", "c"], "degree": 2}, "b + c + I(b**2)"),
        ({"features": ["b", "a"], "degree": 2, "fit_intercept": False}, "a*b+I(a**2)+I(b**2)-1"),
        ({"formula": "y ~ a:b + c"}, "a:b + c"),
    ],
)
def test_a_fit_on_a_subset(settings, formula):
    found = glr.statistics(FRAME, "y", "w", features=FEATURES, degree=2)
    model = glr.LinearRegression(**settings).fit(found)
    expected = smf.wls(f"y ~ {formula}", FRAME, weights=FRAME.w).fit()
    assert_allclose(model.predict(FRAME), expected.fittedvalues, atol=1e-10)
    assert_allclose(model.dispersion_, expected.scale)
    assert (model.report_.n_rows, model.report_.n_passes) == (200, 0)


def test_statistics_of_a_formula_remember_their_categoricals():
    found = glr.statistics(FRAME, formula="y ~ log(b) + a * label", categorical=["label"])
    expected = smf.ols("y ~ np.log(b) + a * C(label)", FRAME).fit().fittedvalues
    assert_allclose(glr.LinearRegression().fit(found).predict(FRAME), expected)


def test_a_penalised_fit_on_statistics():
    model = glr.Lasso(0.1, features=["b", "a"]).fit(glr.statistics(FRAME, "y"))
    expected = linear_model.Lasso(0.1, tol=1e-13).fit(FRAME[["b", "a"]], FRAME.y)
    assert_allclose(coefficients(model), coefficients(expected), atol=1e-8)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"y": "count"}, "targets"),
        ({"sample_weight": "w"}, "weights"),
        ({"offset": "w"}, "offsets"),
        ({"features": ["a"]}, "columns"),
        ({"degree": 2}, "terms"),
        ({"categorical": ["label"]}, "terms"),
    ],
)
def test_unlike_statistics_are_not_added(change, cause):
    settings = {"y": "y", "features": ["a", "label"]}
    with pytest.raises(glr.DataError, match=f"different {cause}"):
        glr.statistics(FRAME, **settings) + glr.statistics(FRAME, **settings | change)


def test_a_subset_is_refused_if_a_column_left_out_dropped_rows():
    frame = FRAME.assign(b=FRAME.b.where(FRAME.index > 9))
    found = glr.statistics(frame, "y", features=FEATURES, missing="drop")
    with pytest.raises(glr.DataError, match="dropped for missing values in 'b'"):
        glr.LinearRegression(features=["a"]).fit(found)
    assert glr.LinearRegression(features=["b"]).fit(found).report_.n_dropped == 10


@pytest.mark.parametrize(
    ("estimator", "cause"),
    [
        (glr.LinearRegression(cov_type="HC1"), "rows again"),
        (glr.LinearRegression(refine=True), "rows again"),
        (glr.GLM("poisson"), "rows again"),
        (glr.LogisticRegression(), "rows again"),
        (glr.LassoCV(), "rows"),
        (glr.PerGroup(glr.LinearRegression(), "c"), "rows"),
        (glr.LogitLinearRegression(), "this target"),
        (glr.LinearRegression(degree=2), "lack some"),
        (glr.LinearRegression(features=["count"]), "no column 'count'"),
        (glr.LinearRegression(formula="b ~ a"), "are of 'y'"),
    ],
)
def test_what_statistics_cannot_answer_is_refused(estimator, cause):
    with pytest.raises(ValueError, match=cause):
        estimator.fit(glr.statistics(FRAME, "y", features=FEATURES))


def test_ill_conditioned_statistics_warn_of_lost_digits():
    frame = FRAME.assign(b=FRAME.a + 1e-5 * FRAME.b)
    with pytest.warns(glr.PrecisionWarning, match="digits"):
        glr.LinearRegression().fit(glr.statistics(frame, "y", features=["a", "b"]))


@pytest.mark.filterwarnings("ignore::glr_dask.CollinearityWarning")
@pytest.mark.parametrize(
    "make",
    [
        lambda: glr.LinearRegression(features=FEATURES, degree=2),
        lambda: glr.LinearRegression(formula="y ~ a * c + log(b)"),
        lambda: glr.Ridge(3.0, features=FEATURES),
        lambda: glr.ElasticNet(0.05, features=FEATURES, standardize=True),
        lambda: glr.ConstrainedRegression(0.5, features=["a", "b"]),
        lambda: glr.LogitLinearRegression(features=FEATURES),
        lambda: glr.GLM(features=FEATURES, reference={"c": "north"}),
    ],
)
def test_partial_fit_is_the_fit_on_all_rows(make, tmp_path):
    frame = FRAME.sort_values("c").assign(y=1 / (1 + np.exp(-FRAME.y)))
    model = make()
    y = None if model.formula else "y"
    for batch in (frame[:1], frame[1:50], frame[:0], write_files(frame[50:], tmp_path)):
        model.partial_fit(batch, y, "w", offset="label")
    whole = make().fit(frame, y, "w", offset="label")
    assert (model.terms_, model.report_.n_rows) == (whole.terms_, 200)
    assert_allclose(model.coef_table(), whole.coef_table(), 1e-7, 1e-10)


def test_partial_fit_continues_a_fit_and_survives_a_bad_batch():
    X, y = FRAME[["a", "b"]].to_numpy(), FRAME.y.to_numpy()
    model = glr.LinearRegression().fit(X[:50], y[:50])
    for bad in (X[50:] * np.nan, X[50:, :1]):
        with pytest.raises(glr.DataError):
            model.partial_fit(bad, y[50:])
    expected = linear_model.LinearRegression().fit(X, y)
    assert_allclose(coefficients(model.partial_fit(X[50:], y[50:])), coefficients(expected))


def test_partial_fit_refusals(tmp_path):
    glr.Ridge().fit(FRAME, "y").save(tmp_path / "model.json")
    with pytest.raises(ValueError, match="Statistics"):
        glr.load(tmp_path / "model.json").partial_fit(FRAME, "y")
    with pytest.raises(ValueError, match="rows again"):
        glr.LinearRegression(features=FEATURES, cov_type="HC0").partial_fit(FRAME, "y")
    assert not hasattr(glr.GLM("poisson"), "partial_fit")


@pytest.mark.parametrize("setting", [{"reference": {"c": "west"}}, {"bounds": {"c[west]": (0, 1)}}])
def test_partial_fit_waits_for_a_level_that_a_setting_names(setting):
    frame, model = sample_frame(), glr.LinearRegression(features=["a", "c"], **setting)
    for _, rows in frame.groupby("c"):
        model.partial_fit(rows, "y")
    expected = glr.LinearRegression(features=["a", "c"], **setting).fit(frame, "y")
    assert_allclose(coefficients(model), coefficients(expected), atol=1e-10)
