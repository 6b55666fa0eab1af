"""Wald and likelihood ratio tests, against statsmodels."""

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import chi2

import glr_dask as glr
from tests.helpers import sample_frame

FRAME = sample_frame(500).assign(shop=np.arange(500) % 25)
FORMULA = "y ~ a * c + b + I(b ** 2)"
LINEAR = glr.LinearRegression(formula=FORMULA).fit(FRAME)


def assert_same(found, expected):
    assert_allclose([found.statistic, found.df, found.p_value], np.hstack(expected), rtol=1e-6)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("a = b", "a = b"),
        ("a + 2*b = 1, c[west] == 0", "a + 2*b = 1, c[T.west] = 0"),
        ("-(a - b) / 2 = 1e-1 - `I(b ** 2)`*3", "-a / 2 + b / 2 + 3 * I(b ** 2) = 0.1"),
        ("a = b = I(b**2), a = b", "a = b, b = I(b ** 2)"),
        ("c", "c[T.south], c[T.west]"),
        (["a:c = 0", "Intercept"], "a:c[T.south], a:c[T.west], Intercept"),
    ],
)
def test_hypotheses(ours, theirs):
    test = smf.ols(FORMULA, FRAME).fit().f_test(theirs)
    assert_same(LINEAR.wald_test(ours), [test.fvalue * test.df_num, test.df_num, test.pvalue])


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0"])
def test_anova_of_a_glm(cov_type):
    formula = "count ~ a * c + b"
    found = glr.GLM("poisson", formula=formula, cov_type=cov_type, tol=1e-9).fit(FRAME).anova()
    fitted = smf.glm(formula, FRAME, family=sm.families.Poisson()).fit(cov_type=cov_type, tol=1e-12)
    expected = fitted.wald_test_terms(scalar=True).table.drop("Intercept")
    assert sorted(found.index) == sorted(expected.index)
    columns = ["df_constraint", "statistic", "pvalue"]
    assert_allclose(found, expected.loc[found.index, columns].astype(float), rtol=1e-5)


def test_a_multinomial_tests_its_classes_together_or_alone():
    model = glr.LogisticRegression(features=["a", "y"], tol=1e-9).fit(FRAME, "c")
    fitted = sm.MNLogit(FRAME.c, sm.add_constant(FRAME[["a", "y"]])).fit(disp=0)
    slopes, covariance = fitted.params.loc["y"], fitted.cov_params().to_numpy()[2::3, 2::3]
    assert model.anova().statistic["y"] == pytest.approx(
        slopes @ np.linalg.solve(covariance, slopes)
    )
    assert model.wald_test("y", "west").p_value == pytest.approx(fitted.pvalues.loc["y", 1], 1e-5)


def test_several_targets_are_tested_one_by_one():
    both = glr.LinearRegression(features=["a", "c"]).fit(FRAME, ["y", "b"])
    alone = glr.LinearRegression(features=["a", "c"]).fit(FRAME, "b")
    assert_allclose(both.anova().loc["b"], alone.anova())
    with pytest.raises(ValueError, match="name the target"):
        both.wald_test("a")


def test_a_large_mean_does_no_harm():
    def statistic(frame):
        model = glr.LinearRegression(formula="y ~ b + I(b**2) + I(b**3)").fit(frame)
        return model.wald_test("b, I(b**2), I(b**3)").statistic

    assert statistic(FRAME.assign(b=FRAME.b + 2000)) == pytest.approx(statistic(FRAME), rel=1e-5)


@pytest.mark.filterwarnings("ignore::glr_dask.CollinearityWarning")
def test_aliased_terms_are_not_tested():
    frame = FRAME.assign(west=FRAME.c == "west", twice=2 * FRAME.a)
    model = glr.LinearRegression(formula="y ~ a + twice + west + c").fit(frame)
    assert model.anova().df.to_dict() == {"a": 1, "twice": 0, "west": 1, "c": 1}
    with pytest.raises(ValueError, match="'twice': aliased"):
        model.wald_test("a = twice")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a * b = 1", "not linear"),
        ("c[north] = 0", "reference level"),
        ("aa = 0", "Did you mean 'a'"),
        ("c = 1", "several coefficients"),
        ("a = 1, 2*a = 1", "contradicts"),
        ("a - a = 0", "no coefficient"),
        ("a / 0 = 1", "not finite"),
        ("a =", "such as"),
        ("", "such as"),
        ("(" * 999 + "a", "too deeply"),
        ("print('ran')", "no coefficient"),
    ],
)
def test_bad_hypotheses(text, cause):
    with pytest.raises(ValueError, match=cause):
        LINEAR.wald_test(text)


@given(st.lists(st.sampled_from([*"abc=,*/+-()` 01", "c[west]", "1e999"]), max_size=7).map("".join))
def test_any_text_is_tested_or_explained(text):
    try:
        assert 0 <= LINEAR.wald_test(text).p_value <= 1
    except ValueError as error:
        assert "hypothesis" in str(error)


@pytest.mark.parametrize(
    ("family", "y"), [("Gaussian", "y"), ("Poisson", "count"), ("Binomial", "label")]
)
def test_likelihood_ratio(family, y):
    formulas = [f"{y} ~ a + b", f"{y} ~ a * c + b"]
    found = glr.likelihood_ratio_test(
        *(glr.GLM(family.lower(), formula=f).fit(FRAME) for f in formulas)
    )
    small, large = (
        smf.glm(f, FRAME, family=getattr(sm.families, family)()).fit() for f in formulas
    )
    statistic = 2 * (large.llf - small.llf)
    assert_same(found, [statistic, 4, chi2.sf(statistic, 4)])


def test_a_quasi_likelihood_ratio_is_scaled():
    small, large = (
        glr.GLM("poisson", features=features, dispersion="pearson").fit(FRAME, "count")
        for features in (["a"], ["a", "c"])
    )
    expected = (small.deviance_ - large.deviance_) / large.dispersion_
    assert glr.likelihood_ratio_test(small, large).statistic == pytest.approx(expected)


@pytest.mark.parametrize(
    ("small", "rows", "cause"),
    [
        (glr.GLM(formula="y ~ a"), FRAME[1:], "different rows"),
        (glr.GLM(formula="y ~ a"), sample_frame(500, seed=1), "different rows"),
        (glr.GLM(formula="b ~ a"), FRAME, "targets differ"),
        (glr.GLM("poisson", formula="count ~ a"), FRAME, "different families"),
        (glr.GLM(formula="y ~ shop"), FRAME, "lacks 'shop'"),
        (glr.GLM(formula="y ~ a * b * c"), FRAME, "more coefficients"),
        (glr.GLM(formula="y ~ a", alpha=0.1), FRAME, "penalty"),
    ],
)
def test_models_that_cannot_be_compared(small, rows, cause):
    with pytest.raises(ValueError, match=cause):
        glr.likelihood_ratio_test(small.fit(rows), LINEAR)


def test_terms_are_found_as_the_formula_spelt_them():
    rows = FRAME.assign(lag=np.arange(len(FRAME)) % 3 - 1)
    model = glr.LinearRegression(formula="y ~ C(lag) + cut(a,[0,1])").fit(rows)
    assert list(model.coef_table(terms="C(lag)").index) == ["lag[0]", "lag[1]"]
    assert len(model.coef_table(terms=["cut(a,[0,1])"])) == 2
    assert model.wald_test("C(lag)") == model.wald_test("C(lag)[0], lag[1]")
    with pytest.raises(ValueError, match=r"names 'lag\[-1\]'.* A reference level"):
        model.wald_test("lag[-1] = 0")
