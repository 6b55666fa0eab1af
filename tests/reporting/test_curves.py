"""`plot_term` and calibration, read back from the axes."""

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import glr_dask as glr
from tests.helpers import sample_frame

FRAME = sample_frame(2_000)


def drawn(model, feature, **options):
    ax = model.plot_term(feature, ax=Figure().subplots(), **options)
    return ax, *ax.lines[-1].get_data()


@pytest.mark.parametrize("terms", ["bs(b, df=5)", "log(b)", "b + I(b**2)", "b + cut(b, [4, 6])"])
def test_a_curve_is_the_ratio_of_predictions(terms):
    model = glr.GLM("poisson", formula=f"count ~ {terms} + a + c").fit(FRAME)
    _, x, y = drawn(model, "b")
    predicted = model.predict(FRAME.iloc[[0] * len(x)].assign(b=x))
    assert_allclose(y, predicted / predicted[y == 1], rtol=1e-9)
    assert 0 < x[0] < FRAME.b.quantile(0.1) < FRAME.b.quantile(0.9) < x[-1] < 10


def test_a_curves_interval():
    formula = "y ~ a + I(a**2) + c"
    ax, x, y = drawn(glr.LinearRegression(formula=formula).fit(FRAME), "a", limits=(-1, 3))
    (base,) = x[y == 0]
    test = smf.ols(formula, FRAME).fit().t_test(f"{3 - base} * a + {9 - base**2} * I(a ** 2)")
    corners = ax.collections[0].get_paths()[0].vertices
    assert x[[0, -1]].tolist() == [-1, 3]
    assert_allclose(np.unique(corners[corners[:, 0] == 3, 1]), test.conf_int()[0])


def test_levels():
    model = glr.GLM("poisson", formula="count ~ a + c", tol=1e-9).fit(FRAME)
    fitted = smf.glm("count ~ a + c", FRAME, family=sm.families.Poisson()).fit()
    ax, factors, _ = drawn(model, "c")
    assert [text.get_text() for text in ax.get_yticklabels()] == ["north", "south", "west"]
    assert_allclose(factors, np.exp([0, *fitted.params[1:3]]))
    ends = ax.collections[0].get_segments()[-1][:, 0]
    assert_allclose(ends, np.exp(fitted.conf_int().loc["c[T.west]"]), rtol=1e-6)
    with pytest.raises(ValueError, match="No term uses"):
        model.plot_term("b")


def test_calibration_is_of_rates_and_not_of_exposure():
    rng = np.random.default_rng(0)
    frame = FRAME.assign(log_years=rng.normal(1, 1, 2_000))
    frame["claims"] = rng.poisson(np.exp(frame.log_years + (frame.c == "west")))
    model = glr.GLM("poisson", features=["c"]).fit(frame, "claims", offset="log_years")
    ax = model.plot_calibration(frame, ax=Figure().subplots())
    rates = frame.claims.groupby(frame.c).sum() / np.exp(frame.log_years).groupby(frame.c).sum()
    assert_allclose(np.array(ax.containers[0][0].get_data(), float), [np.sort(rates)] * 2, 1e-5)
