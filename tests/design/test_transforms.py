"""Transforms against SciPy, patsy, pandas and R's published values."""

import re
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import BSpline, CubicSpline

import glr_dask as glr
from glr_dask.design.transforms.transform import TRANSFORMS
from glr_dask.summaries.histogram import MAX_BINS
from tests.helpers import sample_frame, write_files


@pytest.fixture(scope="module")
def frame():
    frame, rng = sample_frame(600), np.random.default_rng(3)
    frame = frame.assign(x=rng.lognormal(size=600), zip=rng.integers(700, 1200, 600))
    return frame.assign(y=frame.y + np.sin(frame.x)).sort_values("x", ignore_index=True)


@pytest.fixture(scope="module")
def files(frame, tmp_path_factory):
    return write_files(frame, tmp_path_factory.mktemp("transforms"), 5)


def fit(formula, data, **settings):
    return glr.LinearRegression(formula=formula, **settings).fit(data)


def knots_of(model):
    return model.model_.design.knots


def reloaded(model, folder):
    model.save(folder / "model.json")
    return glr.load(folder / "model.json")


@pytest.mark.parametrize(
    ("term", "degree"),
    [
        ("bs(x, df=6)", 3),
        ("bs(x, knots=[0.5, 2], degree=2)", 2),
        ("bs(x, 4, degree=1)", 1),
        ("bs(x)", 3),
    ],
)
def test_b_splines_equal_scipys_and_go_on_straight(frame, files, tmp_path, term, degree):
    model = reloaded(fit(f"y ~ {term}", files), tmp_path)
    knots = knots_of(model)["x"]
    if "knots" not in term:
        assert_allclose(knots, np.quantile(frame.x, np.linspace(0, 1, len(knots))))
    padded = np.pad(knots, degree, "edge")
    basis = BSpline.design_matrix(frame.x, padded, degree).toarray()[:, 1:]
    expected = sm.OLS(frame.y, sm.add_constant(basis)).fit()
    assert_allclose(model.coef_table()[["coef", "std_error"]].T, [expected.params, expected.bse])
    assert_allclose(model.predict(frame), expected.fittedvalues)

    curve = BSpline(padded, np.r_[0, model.coef_] + model.intercept_, degree)
    ends, steps = knots[[0, -1]], np.array([-3.0, 5.0])
    beyond = model.predict(pd.DataFrame({"x": ends + steps}))
    assert_allclose(beyond, curve(ends) + steps * curve(ends, nu=1))
    assert model.report_.n_passes == 2


@pytest.mark.parametrize("term", ["ns(x, df=4)", "ns(x, knots=[1])", "ns(x)"])
def test_natural_splines_span_scipys(frame, files, term):
    model = fit(f"y ~ {term}", files)
    knots = knots_of(model)["x"]
    basis = CubicSpline(knots, np.eye(len(knots)), bc_type="natural")(frame.x)
    assert_allclose(model.predict(frame), sm.OLS(frame.y, basis).fit().fittedvalues)


def test_natural_splines_have_the_coefficients_of_r():
    """`lm(weight ~ ns(height, df = 5), data = women)`, the example of R's help page."""
    weight = [115, 117, 120, 123, 126, 129, 132, 135, 139, 142, 146, 150, 154, 159, 164]
    model = fit(
        "weight ~ ns(height, df=5)", pd.DataFrame({"weight": weight, "height": range(58, 73)})
    )
    expected = [114.7447, 15.9474, 25.1695, 33.2582, 50.7894, 45.0363]
    assert_allclose(model.coef_table()["coef"], expected, atol=1e-4)


def orthogonal(x, degree):
    q, r = np.linalg.qr(np.vander(x - x.mean(), degree + 1, increasing=True))
    return (q * np.sign(np.diag(r)))[:, 1:]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("center(x) * c", "center(x) * c"),
        ("scale(log(x)) + I(center(a)**2)", "standardize(np.log(x), ddof=1) + I(center(a)**2)"),
        ("poly(x, 4)", "orthogonal(x, 4)"),
        ("poly(zip + 1e9, 3)", "orthogonal(zip, 3)"),
        ("bs(x, df=4) * c", "bs(x, df=4) * c"),
        ("bs(x, df=4):bs(a, df=3)", "bs(x, df=4):bs(a, df=3)"),
        ("bs(scale(x), df=4)", "bs(x, df=4)"),
        ("cut(x, [0.5, 2, 10]) * a", "pd.cut(x, [-np.inf, 0.5, 2, 10, np.inf]) * a"),
        ("qcut(x, 5) + qcut(zip, 3)", "pd.qcut(x, 5) + pd.qcut(zip, 3)"),
        ("C(zip // 100):a", "C(zip // 100):a"),
        (
            "I(c == 'west'):a + I('south' != c)",
            "I(1.0 * (c == 'west')):a + I(1.0 * (c != 'south'))",
        ),
    ],
)
def test_terms_equal_patsys_in_any_order(frame, files, tmp_path, ours, theirs):
    basis = patsy.dmatrix(theirs, frame)
    expected = sm.OLS(frame.y, np.asarray(basis)).fit()
    for data in (files, frame.sample(frac=1, random_state=0)):
        model = reloaded(fit(f"y ~ {ours}", data), tmp_path)
        assert_allclose(np.sort(model.coef_table()["coef"]), np.sort(expected.params), rtol=1e-6)
        assert_allclose(model.predict(frame), expected.fittedvalues, rtol=1e-7)


def test_bands_come_in_their_numeric_order(frame):
    model = fit("y ~ cut(zip, [800, 950.5, 1000])", frame, reference={"zip": "(950.5, 1000]"})
    bands = [re.search(r"\)\[(.*)\]$", name)[1] for name in model.terms_]
    assert bands == ["(-inf, 800]", "(800, 950.5]", "(1000, inf)"]


def test_learning_takes_one_pass_and_given_constants_none(frame, files):
    learnt = fit("y ~ bs(x, df=5) + poly(a, 2) + qcut(b, 3) + scale(zip)", files, min_count=2)
    assert learnt.report_.n_passes == 3  # The bands' rows can be counted only once they are known.
    assert (
        fit("y ~ bs(x, df=5) + poly(a, 2) + qcut(b, 3) + scale(zip)", files).report_.n_passes == 2
    )
    given = "y ~ bs(x, knots=[1], boundary=[0, 30]) + cut(a, [0]) + center(b, mean=1)"
    assert fit(given, files).report_.n_passes == 1
    stream = glr.LinearRegression(formula=given)
    for rows in (frame[::2], frame[1::2]):
        stream.partial_fit(rows)
    assert_allclose(stream.coef_, fit(given, files).coef_, rtol=1e-6)


@pytest.mark.parametrize("shape", ["skewed", "cluster"])
def test_knots_are_good_in_rank_and_the_same_bits_for_any_division(tmp_path, shape):
    rng, n = np.random.default_rng(0), 6 * MAX_BINS
    x = rng.normal(size=n) * rng.lognormal(sigma=8, size=n)
    if shape == "cluster":
        x[: n // 2] = 1000.1 + rng.normal(size=n // 2) * 1e-7
    rows = pd.DataFrame({"x": x, "y": rng.normal(size=n)})
    inputs = [rows, write_files(rows.sort_values("x"), tmp_path, 7)]
    first, second = (
        knots_of(glr.Ridge(formula="y ~ bs(x, df=8, degree=1)").fit(d))["x"] for d in inputs
    )
    assert_array_equal(first, second)
    assert_allclose(np.searchsorted(np.sort(x), first) / n, np.linspace(0, 1, 9), atol=0.0025)


def test_ties_leave_distinct_knots_and_no_empty_band(frame):
    heaped = frame.assign(x=np.where(frame.index < 400, 0, frame.x))
    model = fit("y ~ bs(x, df=6)", heaped)
    assert (np.diff(knots_of(model)["x"]) > 0).all() and not model.report_.aliased
    assert len(fit("y ~ qcut(x, 5)", heaped).terms_) == 2


def test_only_the_rows_used_are_learnt_from(frame):
    rows = frame.assign(a=frame.a.mask(frame.index > 500), w=np.minimum(frame.index % 4, 2))
    used = rows.dropna()
    model = glr.LinearRegression(formula="y ~ ns(x, 3) + scale(a)", missing="drop")
    model.set_params(weight_type="frequency").fit(rows, sample_weight="w")
    assert_allclose(model.coef_, fit(model.formula, used.loc[used.index.repeat(used.w)]).coef_)


def test_groups_and_folds_share_the_knots_of_all_rows(frame, files):
    knots = np.quantile(frame.x, [0, 0.5, 1]).tolist()
    given = f"count ~ ns(x, knots={knots[1:2]}, boundary={knots[::2]})"
    for make in (
        lambda formula: glr.PerGroup(glr.GLM("poisson", formula=formula), "c"),
        lambda formula: glr.GLMCV("poisson", formula=formula, alphas=3),
    ):
        learnt, expected = (make(f).fit(files).predict(frame) for f in ("count ~ ns(x, 2)", given))
        assert_allclose(learnt, expected, rtol=1e-6)


def test_a_store_reads_old_files_again_only_if_the_constants_change(frame, tmp_path):
    data, model = tmp_path / "data", glr.LinearRegression(formula="y ~ bs(x, knots=[1])")
    write_files(frame[:-1], data / "first", 3)
    for name, rows, n_read in [("a", frame[:9], 4), ("b", frame[9:20], 1), ("c", frame[-1:], 6)]:
        write_files(rows, data / name, 1)
        assert model.fit(data, store=tmp_path / "store").report_.files_read == n_read
        assert_allclose(model.coef_, fit(model.formula, data).coef_)
    assert model.fit(data, store=tmp_path / "store").report_.files_read == 0


@pytest.mark.parametrize("name", TRANSFORMS)
def test_sql_gives_what_the_transform_does(frame, name):
    arguments = {"bs": ", df=6", "ns": ", df=4", "poly": ", 5", "cut": ", [1, 2]"}.get(name, "")
    (expression,) = fit(f"y ~ {name}(x{arguments})", frame).model_.design.expressions.values()
    x = np.r_[frame.x[::9], -4, 1, 2, 99, np.nan]
    expected = np.empty((expression.width, len(x)))
    expression.transform.apply(x, expected)
    query = f"select {', '.join(expression.transform.sql('x'))} from (select ? as x)"
    with closing(sqlite3.connect(":memory:")) as database:
        found = np.array([database.execute(query, [value]).fetchone() for value in x], float)
    assert_allclose(found[:-1].T, expected[:, :-1], rtol=1e-9, atol=1e-12)
    assert np.isnan(found[-1]).all()


@pytest.mark.parametrize(
    ("term", "reason"),
    [
        ("bs(x, knots=[2, 1])", "increasing order"),
        ("bs(x, knots=[1, 999])", "inside the range"),
        ("bs(x, df=2)", "df must be"),
        ("bs(x, df=9, knots=[1])", "not both"),
        ("bs(x, dof=4)", "df, knots, degree"),
        ("bs(x, df=a)", "written out"),
        ("bs(c, df=4)", "text"),
        ("bs(label, df=4)", "distinct values"),
        ("poly(label, 2)", "distinct values"),
        ("qcut(label, 4)", "distinct values"),
        ("scale(0 * x)", "distinct values"),
        ("cut(x, 5)", r"qcut\(x, 5\)"),
        ("cut(x, [3, 3])", "increasing order"),
        ("log(bs(x))", "stand alone"),
        ("center(log(a))", "must be finite"),
        ("C(zip * 1e14)", "too long"),
        ("I(c > 'n')", "== or !="),
    ],
)
def test_bad_terms_are_refused_with_the_reason(frame, term, reason):
    with pytest.raises(ValueError, match=reason):
        fit(f"y ~ {term}", frame)


def test_statistics_refuse_terms_that_learn(frame):
    with pytest.raises(ValueError, match="center.* all the rows at once"):
        glr.statistics(frame, formula="y ~ center(x)")
    with pytest.raises(ValueError, match="min_count.* all the rows at once"):
        glr.LinearRegression(features=["c"], min_count=5).partial_fit(frame, "y")
    for settings in ({"min_count": 5}, {"missing": "impute"}):
        with pytest.raises(ValueError, match="rows"):
            glr.LinearRegression(**settings).fit(glr.statistics(frame, "y"))


def test_roles_may_be_expressions_numbers_and_exposures(frame, files, tmp_path):
    formula, family = "count ~ a", sm.families.Poisson()
    expected = smf.glm(
        formula, frame, family=family, exposure=frame.x, var_weights=1 / frame.b
    ).fit()
    model = glr.GLM("poisson", formula=formula)
    for data, role in [
        (frame, {"exposure": frame.x}),
        (files, {"exposure": "x / 2", "offset": np.log(2)}),
        (files, {"offset": "log(x)"}),
        (files, {"exposure": "x"}),
    ]:
        model.fit(data, sample_weight="1 / b", **role)
        assert_allclose(model.coef_table()["coef"], expected.params, rtol=1e-6)
    model = reloaded(model, tmp_path)
    assert_allclose(model.predict(frame), expected.fittedvalues, rtol=1e-6)
    assert_allclose(
        model.predict(frame[["a"]], offset=0), expected.fittedvalues / frame.x, rtol=1e-6
    )
    assert_allclose(model.predict(frame, offset="log(2 * x)"), 2 * model.predict(frame))
    with pytest.raises(glr.DataError, match=r"offset 'log\(x\)'.*offset=0"):
        model.predict(frame[["a"]])
    assert glr.GLM("poisson").fit(frame[["a", "x", "count"]], "count", exposure="x").terms_ == ["a"]
    with pytest.raises(ValueError, match="log link"):
        glr.LinearRegression().fit(frame, "y", exposure="x")
    with pytest.raises(glr.DataError, match="no column 'yeers'"):
        model.fit(frame, offset="log(yeers)")
