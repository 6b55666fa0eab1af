"""Summaries and plots."""

import sys

import matplotlib
import numpy as np
import pytest
import statsmodels.formula.api as smf
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import glr_dask as glr
from glr_dask.reporting.overview import overview
from tests.helpers import sample_frame, write_files

matplotlib.use("Agg")


@pytest.fixture(scope="module")
def frame():
    return sample_frame(3000)


@pytest.fixture
def ax():
    return Figure().subplots()


def drawn(ax, tmp_path):
    """Save the picture, and return the points of the first line with markers."""
    ax.figure.savefig(tmp_path / "plot.png", dpi=30)
    return next(line for line in ax.lines if line.get_marker() in ("o", ".")).get_xydata()


@pytest.mark.parametrize("formula", ["y ~ a + b + c", "y ~ 0 + a + b"])
def test_summary_has_r_squared_and_f(frame, formula):
    text = str(glr.LinearRegression(formula=formula).fit(frame[:50]).summary())
    expected = smf.ols(formula, frame[:50]).fit()
    assert f"R²: {expected.rsquared:.6g}, adjusted {expected.rsquared_adj:.6g}" in text
    assert (
        f"F: {expected.fvalue:.6g} on {expected.df_model:.0f} and {expected.df_resid:.0f}" in text
    )
    assert f"p-value {expected.f_pvalue:.3g}" in text
    row = next(line.split() for line in text.splitlines() if line.startswith("a "))
    assert_allclose(np.array(row[1:3], float), [expected.params["a"], expected.bse["a"]], 1e-5)


@pytest.mark.parametrize(("dispersion", "statistic"), [(None, "z"), ("pearson", "t")])
def test_summary_names_the_statistic(frame, dispersion, statistic):
    model = glr.GLM(family="poisson", formula="count ~ a", dispersion=dispersion).fit(frame)
    assert str(model.summary()).splitlines()[2].split()[3] == statistic


def test_a_p_value_too_small_for_a_float_is_not_shown_as_zero(frame):
    model = glr.LinearRegression(formula="I(y + 100 * a) ~ a").fit(frame)
    assert str(model.summary()).count("<1e-300") == 2


def test_names_are_escaped_in_html_and_in_text(frame):
    odd = frame.rename(columns={"y": "<i>y", "a": "<b>&a"}).replace({"west": "west\x1b[1m\n<u>"})
    odd["<s>"] = odd["<b>&a"]
    with pytest.warns(glr.CollinearityWarning):
        summary = glr.LinearRegression().fit(odd, "<i>y").summary()
    html = summary._repr_html_()
    assert all(f"&lt;{tag}&gt;" in html for tag in "ibus")
    assert not any(tag in html for tag in ("<i>", "<b>&a", "<u>", "<s>"))
    assert r"c[west\x1b[1m\n<u>]" in str(summary)


def test_a_long_table_is_cut_short(frame, ax, tmp_path):
    model = glr.LinearRegression(formula="y ~ C(id)").fit(frame.assign(id=frame.index % 250))
    assert "50 more rows" in str(model.summary())
    assert len(drawn(model.plot_coefficients(ax=ax), tmp_path)) == 40
    assert "of 249" in ax.get_title()


def test_coefficient_plot_shows_the_table(frame, ax, tmp_path):
    model = glr.LinearRegression(features=[r"$\a$", "c"])
    model.fit(frame.rename(columns={"a": r"$\a$"}), "y")
    table = model.coef_table(0.995)[1:]
    assert_allclose(drawn(model.plot_coefficients(0.995, ax), tmp_path)[:, 0], table["coef"])
    assert_allclose(
        np.array(ax.collections[0].get_segments())[..., 0], table[["ci_low", "ci_high"]]
    )
    assert "99.5%" in ax.get_title()


def test_path_and_curve_show_the_validation(frame, ax, tmp_path):
    model = glr.LassoCV(features=["a", "b"], alphas=10).fit(frame, "y")
    curve = drawn(model.plot_cv(ax), tmp_path)
    assert_allclose(curve, np.c_[model.alphas_, model.cv_deviance_.mean(axis=1)])
    lines = {line.get_label(): line.get_ydata() for line in model.plot_path().lines}
    assert_allclose(np.c_[lines["a"], lines["b"]], model.coef_path_)
    assert len(overview(model.model_).axes) == 3


def test_calibration_of_few_predictions_is_exact(frame, ax, tmp_path):
    model = glr.LogisticRegression(features=["c"]).fit(frame[:500], "label")
    files = write_files(frame.assign(w=frame["b"].abs()), tmp_path / "data")
    points = drawn(model.plot_calibration(files, sample_weight="w", ax=ax), tmp_path)
    rows = frame.assign(p=model.predict_proba(frame)[:, 1].round(12))
    observed = rows.groupby("p").apply(lambda g: np.average(g["label"], weights=g["b"].abs()))
    assert_allclose(points, np.c_[observed.index, observed])


def test_binned_residuals_of_many_files_are_those_of_sorted_rows(ax, tmp_path):
    frame = sample_frame(20_000).eval("y = y + a**2")
    model = glr.LinearRegression(features=["a", "b"]).fit(frame, "y")
    files = write_files(frame, tmp_path / "data", 4)
    points = drawn(model.plot_residuals(files, bins=10, ax=ax), tmp_path)
    rows = frame.assign(p=model.predict(frame)).eval("r = y - p").sort_values("p")
    tenths = rows.groupby(np.arange(len(rows)) // 2000)
    assert_allclose(points, tenths[["p", "r"]].mean(), atol=0.02)
    bars = np.array(ax.collections[0].get_segments())[..., 1]
    assert_allclose(np.diff(bars)[:, 0], 4 * tenths["r"].sem(), 0.03)


def test_several_classes_each_get_a_series(frame, ax):
    model = glr.LogisticRegression(features=["a", "y"]).fit(frame, "c")
    legend = model.plot_calibration(frame, ax=ax).get_legend()
    assert [text.get_text() for text in legend.get_texts()] == ["north", "south", "west"]
    labels = [text.get_text() for text in model.plot_coefficients().get_yticklabels()]
    assert labels == ["south: a", "south: y", "west: a", "west: y"]


@pytest.mark.parametrize("bins", [0, 2.5])
def test_bad_bin_counts_are_refused(frame, bins):
    with pytest.raises(ValueError, match="bins"):
        glr.LinearRegression().fit(frame, "y").plot_residuals(frame, bins=bins)


def test_a_missing_matplotlib_is_explained(frame, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match="`plot` extra"):
        glr.LinearRegression().fit(frame, "y").plot_coefficients()
