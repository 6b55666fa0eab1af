"""Marginal effects, against statsmodels and against differences of predictions."""

import warnings
from copy import copy

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import glr_dask as glr
from tests.helpers import sample_frame, write_files

FRAME = sample_frame(600).assign(flag=np.arange(600) // 200 % 2, w=np.arange(600) % 3)
FRAME["amount"] = np.exp(FRAME.y / 4)
COLUMNS = ["effect", "std_error"]


@pytest.mark.parametrize(
    ("family", "link", "y", "oracle"),
    [
        ("binomial", "logit", "label", smf.logit),
        ("poisson", "log", "count", smf.poisson),
    ],
)
def test_against_statsmodels(tmp_path, family, link, y, oracle):
    formula = f"{y} ~ a + b + flag"
    model = glr.GLM(family, link, formula=formula, tol=1e-10).fit(FRAME)
    found = model.marginal_effects(write_files(FRAME.drop(columns=y), tmp_path))
    expected = oracle(formula, FRAME).fit(disp=0).get_margeff(dummy=True).summary_frame()
    assert_allclose(found, expected.loc[found.index], rtol=1e-5)


def test_a_multinomial():
    model = glr.LogisticRegression(features=["a", "y"], tol=1e-10).fit(FRAME, "c")
    expected = sm.MNLogit(FRAME.c, sm.add_constant(FRAME[["a", "y"]])).fit(disp=0).get_margeff()
    found = model.marginal_effects(FRAME)
    assert_allclose(found.effect, expected.margeff.T.ravel(), rtol=1e-5)
    assert_allclose(found.std_error, expected.margeff_se.T.ravel(), rtol=1e-5)


def delta_method(fitted, high, low, width):
    """The mean difference of two sets of predictions, and its error from a numerical gradient."""

    def effect(parameters):
        changed = copy(fitted._results)
        changed.params = np.asarray(parameters)
        return np.mean(changed.predict(high) - changed.predict(low)) / width

    steps = 1e-4 * np.diag(fitted.bse)
    gradient = [
        (effect(fitted.params + h) - effect(fitted.params - h)) / (2 * h.sum()) for h in steps
    ]
    return effect(fitted.params), np.sqrt(gradient @ fitted.cov_params() @ gradient)


@pytest.mark.parametrize(
    ("family", "link", "y"),
    [
        ("Gaussian", "Identity", "y"),
        ("Binomial", "Probit", "label"),
        ("Gamma", "InversePower", "amount"),
    ],
)
def test_through_every_term(family, link, y):
    formula = f"{y} ~ a * c + a:b + I(a**2) + np.log(b) + flag * a + I(b > 5) + np.exp(a / 3):b"
    name = {"InversePower": "inverse"}.get(link, link.lower())
    model = glr.GLM(family.lower(), name, formula=formula, tol=1e-10).fit(FRAME)
    with warnings.catch_warnings(action="ignore"):
        theirs = getattr(sm.families, family)(getattr(sm.families.links, link)())
        fitted = smf.glm(formula, FRAME, family=theirs).fit(tol=1e-13)
    rows = FRAME.assign(a=FRAME.a.mask(FRAME.index < 3, [0, 1e-13, -1e-7] * 200))
    found = model.marginal_effects(rows)[COLUMNS]
    assert set(found.index) == {"a", "b", "flag", "c[south]", "c[west]"}
    for feature, high, low, width in [
        ("a", {"a": rows.a + 1e-5}, {"a": rows.a - 1e-5}, 2e-5),
        ("b", {"b": rows.b + 1e-5}, {"b": rows.b - 1e-5}, 2e-5),
        ("flag", {"flag": 1}, {"flag": 0}, 1),
        ("c[west]", {"c": "west"}, {"c": "north"}, 1),
    ]:
        expected = delta_method(fitted, rows.assign(**high), rows.assign(**low), width)
        assert_allclose(found.loc[feature], expected, rtol=1e-4)


def test_a_logarithm_of_very_skewed_amounts_and_a_jump_at_the_data():
    frame = FRAME.assign(x=np.exp(6 * FRAME.a))
    model = glr.LinearRegression(formula="y ~ log(x) + w + I(w >= 1)").fit(frame)
    expected = [model.coef_[0] * (1 / frame.x).mean(), model.coef_[1]]
    assert_allclose(model.marginal_effects(frame).effect, expected, rtol=1e-7)


def test_splines_bands_and_comparisons():
    formula = "count ~ bs(b, df=5) + poly(a, 2) + cut(y, [-1, 1]) + I(c == 'west')"
    model = glr.GLM("poisson", formula=formula).fit(FRAME)
    found = model.marginal_effects(FRAME).effect

    def mean(**columns):
        return model.predict(FRAME.assign(**columns)).mean()

    expected = [
        (mean(b=FRAME.b + 1e-5) - mean(b=FRAME.b - 1e-5)) / 2e-5,
        (mean(a=FRAME.a + 1e-5) - mean(a=FRAME.a - 1e-5)) / 2e-5,
        mean(c="west") - mean(c="north"),
        mean(y=0) - mean(y=-2),
        mean(y=2) - mean(y=-2),
    ]
    assert_allclose(found, expected, rtol=1e-6)


def test_segments_weights_and_gaps(tmp_path):
    frame = FRAME.assign(a=FRAME.a.mask(FRAME.index % 11 == 0))
    model = glr.GLM("poisson", formula="count ~ a * c", missing="drop").fit(frame, None, "w")
    found = model.marginal_effects(write_files(frame[::-1], tmp_path), ["a", "c"], by="flag")
    rows = frame.dropna().query("flag == 1")
    repeated = rows.loc[rows.index.repeat(rows.w)].assign(w=1)
    assert found.index.get_level_values("flag").is_monotonic_increasing
    pd.testing.assert_frame_equal(found.loc[1], model.marginal_effects(repeated))


def test_a_linear_models_effects_are_its_coefficients():
    model = glr.LinearRegression(features=["a", "c"]).fit(FRAME.assign(a=FRAME.a + 1e8), ["y", "b"])
    expected = model.coef_table().drop("Intercept", level="term")
    assert_allclose(model.marginal_effects(FRAME), expected, rtol=1e-5)
    by_position = glr.LinearRegression(features=["b", "a"]).fit(FRAME, "y")
    found = by_position.marginal_effects(FRAME[["b", "a"]].to_numpy(), "a")
    assert found.effect.to_dict() == pytest.approx({"a": by_position.coef_[1]})


def test_a_penalised_model_has_no_errors_and_bad_names_are_refused():
    model = glr.Ridge(features=["a", "c"]).fit(FRAME, "y")
    found = model.marginal_effects(FRAME)
    assert found.effect["c[west]"] == pytest.approx(model.coef_[3] - model.coef_[1])
    assert found.std_error.isna().all()
    with pytest.raises(ValueError, match="no term uses"):
        model.marginal_effects(FRAME, ["b"])
