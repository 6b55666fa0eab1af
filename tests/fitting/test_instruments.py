"""Two-stage least squares, against its textbook formulas with a dummy column for each level."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import glr_dask as glr
from tests.helpers import write_files
from tests.panels import dummies, fit_with, fixest_errors, informative, panel


@pytest.fixture(scope="module")
def frame():
    frame, rng = panel(), np.random.default_rng(5)
    z, v, hidden = rng.normal(size=(3, len(frame)))
    d = z + (frame["kind"] == "q") + frame["a"] / 2 + hidden
    e = v - z / 2 + hidden + rng.normal(size=len(frame))
    return frame.assign(z=z + 3, v=v, d=d + 7, e=e, y=frame["y"] + d - e + hidden, all=0)


@pytest.mark.parametrize("errors", ["nonrobust", "HC1", ["state"], ["firm", "worker"]], ids=str)
@pytest.mark.parametrize("effects", [[], ["worker", "year"]], ids=str)
def test_both_stages_equal_the_formulas(frame, tmp_path, effects, errors):
    formula = f"y ~ a {'| ' * bool(effects)}{' + '.join(effects)} | d + e ~ z + v + kind"
    model = glr.LinearRegression(formula=formula)
    fit_with(errors, model, write_files(frame, tmp_path), sample_weight="w")

    effects = effects or ["all"]
    rows = informative(frame, effects)
    w, rest = rows["w"].to_numpy(), np.c_[rows["a"], dummies(rows, effects)]
    Z = np.c_[rows[["z", "v"]], rows["kind"] == "q", rows["kind"] == "r", rest].astype(float)
    stages = [sm.GLM(rows[name].to_numpy(), Z, var_weights=w).fit() for name in "de"]
    predicted = np.c_[stages[0].fittedvalues, stages[1].fittedvalues, rest]
    slopes = sm.WLS(rows["y"].to_numpy(), predicted, w).fit().params
    residuals = rows["y"].to_numpy() - np.c_[rows[["d", "e"]], rest] @ slopes
    second = sm.GLM(predicted @ slopes + residuals, predicted, var_weights=w).fit()
    table = model.coef_table().loc[["d", "e", "a"]]
    assert_allclose(table["coef"], slopes[:3], 1e-8)
    assert_allclose(table["std_error"], fixest_errors(second, rows, effects, errors, 3), 1e-7)
    assert_allclose(model.predict(rows.drop(columns=["z", "v", "kind"])), rows["y"] - residuals)
    assert model.report_.n_passes == (1 if errors == "nonrobust" else 2)

    for name in "de":
        first = glr.LinearRegression(formula=f"{name} ~ a + z + v + kind | {' + '.join(effects)}")
        fit_with(errors, first, frame, sample_weight="w")
        test = first.wald_test("z = 0, v = 0, `kind[q]` = 0, `kind[r]` = 0")
        found = model.first_stage_.loc[name]
        assert_allclose(found[["f_statistic", "p_value"]], [test.statistic / 4, test.p_value], 1e-6)


def test_one_instrument_gives_the_ratio_of_covariances(frame, tmp_path):
    far = frame.assign(y=frame["y"] + 1e7, z=frame["z"] + 1e6)
    glr.GLM(formula="y ~ 1 | d ~ z").fit(far).save(tmp_path / "model.json")
    model, moments = glr.load(tmp_path / "model.json"), frame[["y", "d", "z"]].cov()["z"]
    assert_allclose(model.coef_, moments["y"] / moments["d"], 1e-8)
    assert_allclose(model.predict(far[["d"]]).mean(), far["y"].mean())
    line = stats.linregress(frame["z"], frame["d"])
    expected = [(line.slope / line.stderr) ** 2, line.rvalue**2]
    assert_allclose(model.first_stage_.loc["d", ["f_statistic", "partial_r2"]], expected, 1e-7)
    through_zero = glr.LinearRegression(formula="y ~ 0 | d ~ z").fit(frame)
    assert_allclose(through_zero.coef_, (frame.y @ frame.z) / (frame.d @ frame.z))


def test_an_endogenous_product_equals_the_same_column(frame):
    frame = frame.assign(db=frame["d"] * frame["b"], zb=frame["z"] * frame["b"])
    formulas = "y ~ b | year | d + d:b ~ z + z:b", "y ~ b | year | d + db ~ z + zb"
    found, expected = (glr.LinearRegression(formula=f).fit(frame, cluster="firm") for f in formulas)
    assert_allclose(found.coef_table(), expected.coef_table(), 1e-7)
    assert_allclose(found.first_stage_, expected.first_stage_, 1e-7)


def test_errors_do_not_vanish_when_the_fit_is_nearly_perfect(frame):
    found, expected = (
        glr.LinearRegression(formula="y ~ a | d ~ z").fit(frame.assign(y=frame.y + k * frame.a))
        for k in (1e8, 0)
    )
    assert_allclose(found.coef_table()["std_error"], expected.coef_table()["std_error"], 1e-5)


def test_a_new_level_has_no_effect_where_levels_stand_in_for_the_intercept(frame):
    model = glr.LinearRegression(formula="y ~ 0 + b + kind | d ~ z", unseen="zero").fit(frame)
    expected = frame[["b", "d"]] @ model.coef_table()["coef"][["b", "d"]]
    assert_allclose(model.predict(frame.assign(kind="new")), expected)


def test_a_weak_instrument_is_warned_of(frame):
    with pytest.warns(glr.WeakInstrumentsWarning, match="'d'"):
        glr.LinearRegression(formula="y ~ a | d ~ shift").fit(frame)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ a | d + e ~ z", "too few instruments"),
        ("y ~ a | worker | d ~ state", "too few instruments"),
        ("y ~ a | d ~ I(2 * a)", "too few instruments"),
        ("y ~ a | worker | state ~ z", "Nothing is left to instrument"),
        ("y ~ a | d + twin ~ z + v", "do not identify"),
    ],
)
def test_terms_that_are_not_identified_are_refused(frame, formula, message):
    apart = sm.OLS(frame["b"], sm.add_constant(frame[["a", "z", "v"]])).fit().resid
    with pytest.raises(glr.DataError, match=message):
        glr.LinearRegression(formula=formula).fit(frame.assign(twin=frame["d"] + apart))


@pytest.mark.parametrize(
    "estimator", [glr.GLM("poisson"), glr.Ridge(), glr.LinearRegression(cov_type="HC2")]
)
def test_other_models_take_no_instruments(frame, estimator):
    with pytest.raises(ValueError, match="cannot combine instruments"):
        estimator.set_params(formula="count ~ a | d ~ z").fit(frame)
