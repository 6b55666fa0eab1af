"""Tests, effects and checks of models with absorbed effects, instruments and other losses."""

import numpy as np
import pandas as pd
import pyfixest as pf
import pytest
import statsmodels.formula.api as smf
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn.metrics import mean_pinball_loss

import glr_dask as glr
from tests.helpers import sample_frame

FRAME = sample_frame(600).assign(firm=np.arange(600) % 20, year=np.arange(600) // 100)


@pytest.mark.parametrize(("family", "y"), [("gaussian", "y"), ("poisson", "count")])
def test_absorbed_effects_answer_as_their_dummies_do(family, y, tmp_path):
    def fitted(terms):
        return glr.GLM(family, formula=f"{y} ~ {terms}", tol=1e-9).fit(FRAME)

    fitted("a * c + b | firm + year").save(tmp_path / "model.json")
    absorbed, dummies = glr.load(tmp_path / "model.json"), fitted("a * c + b + C(firm) + C(year)")
    # With effects, fixest's rule for small samples applies to a Poisson model too.
    factor = 599 / dummies.df_residual_ if family == "poisson" else 1
    tests = absorbed.anova().statistic
    assert_allclose(tests * factor, dummies.anova().statistic[tests.index], rtol=1e-5)

    found, expected = (m.marginal_effects(FRAME, ["a", "b", "c"]) for m in (absorbed, dummies))
    assert_allclose(found.effect, expected.effect, rtol=1e-5)
    assert_allclose(
        found.std_error,
        expected.std_error * factor**0.5,
        rtol=0.02 if family == "poisson" else 1e-6,
    )

    ours = glr.likelihood_ratio_test(fitted("b | firm"), absorbed)
    theirs = glr.likelihood_ratio_test(fitted("b + C(firm)"), dummies)
    assert (ours.statistic, ours.df) == pytest.approx((theirs.statistic, theirs.df))

    assert "Absorbed: firm, 20 levels" in repr(absorbed.summary())
    assert "firm, year" in repr(glr.compare([absorbed, dummies]))
    assert absorbed.evaluate(FRAME) == pytest.approx(dummies.evaluate(FRAME), rel=1e-5)
    bands = (m.plot_term("c", ax=Figure().subplots()).collections[0] for m in (absorbed, dummies))
    assert_allclose(*(band.get_segments()[-1] for band in bands), rtol=0.05)
    with pytest.raises(ValueError, match="absorbed"):
        absorbed.predict_interval(FRAME)


def test_a_summary_shows_the_slopes_beside_thousands_of_levels():
    frame = sample_frame(21_000).assign(unit=np.arange(21_000) % 7_000)
    model = glr.LinearRegression(formula="y ~ C(unit) + a").fit(frame)
    assert model.summary().table[-1][0] == "a"
    assert model.wald_test("a").p_value == pytest.approx(model.coef_table().p_value["a"])
    assert model.anova().df.to_dict() == {"unit": 0, "a": 1}


@pytest.mark.filterwarnings("ignore:::pyfixest")
def test_instruments():
    formula = "y ~ label | firm | b ~ a"
    model = glr.LinearRegression(formula=formula).fit(FRAME, cluster="firm")
    expected = pf.feols(formula, FRAME, vcov={"CRV1": "firm"})
    assert model.wald_test("b").p_value == pytest.approx(expected.pvalue()["b"], rel=1e-5)
    found = model.marginal_effects(FRAME.drop(columns="a"), "b").loc["b", ["effect", "std_error"]]
    assert_allclose(found, [expected.coef()["b"], expected.se()["b"]], rtol=1e-5)
    assert "First stage of b: F" in repr(model.summary())
    assert list(model.effects_) == ["firm"]
    with pytest.raises(ValueError, match="instruments"):
        glr.likelihood_ratio_test(glr.LinearRegression(formula="y ~ label").fit(FRAME), model)


def test_several_quantiles(tmp_path):
    model = glr.QuantileRegression([0.1, 0.9], features=["a", "c"]).fit(FRAME, "y")
    table, predicted = model.coef_table(), model.predict(FRAME)
    losses = [
        mean_pinball_loss(FRAME.y, p, alpha=q) for p, q in zip(predicted.T, [0.1, 0.9], strict=True)
    ]
    assert model.evaluate(FRAME)["pinball"] == pytest.approx(np.mean(losses))
    assert model.wald_test("a", 0.9).p_value == pytest.approx(table.p_value[0.9, "a"])
    assert_allclose(model.marginal_effects(FRAME), table.drop("Intercept", level="term"), rtol=1e-6)
    assert "nan" not in repr(model.summary())
    model.predict_parquet(FRAME, tmp_path / "scored")
    assert list(pd.read_parquet(tmp_path / "scored")) == ["prediction_0.1", "prediction_0.9"]


def test_the_likelihood_ratio_of_two_estimated_thetas():
    formulas = ["count ~ b", "count ~ b + c"]
    small, large = (smf.negativebinomial(formula, FRAME).fit(disp=0) for formula in formulas)
    ours = [glr.GLM("negative_binomial", formula=formula).fit(FRAME) for formula in formulas]
    found = glr.likelihood_ratio_test(*ours)
    assert (found.statistic, found.df) == pytest.approx((2 * (large.llf - small.llf), 2), rel=1e-5)
