"""`describe`, `compare`, the tables of groups, and choosing terms."""

import datetime as dt

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import glr_dask as glr
from tests.helpers import sample_frame, write_files

FRAME = sample_frame(300)


@pytest.mark.parametrize("form", ["memory", "files", "dask"])
def test_describe_agrees_with_pandas(tmp_path, form):
    frame = FRAME.assign(
        a=(FRAME.a + 1e9).mask(FRAME.index < 120),
        c=FRAME.c.mask(FRAME.index % 5 == 0),
        flag=FRAME.a > 0,
        id=2**60 + FRAME.index % 70,
        when=pd.date_range("2026-01-01", periods=300, freq="h", tz="UTC"),
    )
    forms = {
        "memory": frame,
        "files": write_files(frame, tmp_path),
        "dask": dd.from_pandas(frame, 4),
    }
    found = glr.describe(forms[form])
    assert list(found.index) == list(frame)
    assert found.n_missing.to_dict() == frame.isna().sum().to_dict()
    assert found.n_levels.to_dict() == frame.nunique().to_dict()
    assert found["min"].to_dict() == {name: frame[name].min() for name in frame}
    assert found["max"].to_dict() == {name: frame[name].max() for name in frame}
    numbers = ["a", "b", "count", "flag"]
    assert_allclose(
        found.loc[numbers, ["mean", "std"]], frame[numbers].agg(["mean", "std"]).T, 1e-6
    )
    assert found.type["b"] == "double"


def test_describe_takes_hive_keys_lists_and_empty_columns(tmp_path):
    frame = FRAME.assign(day=dt.date(2026, 1, 2), items=[[1]] * 300, nothing=None, big=np.inf)
    frame.to_parquet(tmp_path, partition_cols=["c"])
    found = glr.describe(tmp_path)
    assert found.loc["c", ["min", "max", "n_levels"]].tolist() == ["north", "west", 3]
    assert found.loc["day", "max"] == dt.date(2026, 1, 2)
    assert found.loc["big", "mean"] == np.inf
    assert found.n_missing[["items", "nothing"]].tolist() == [0, 300]


def test_describe_estimates_very_many_levels():
    found = glr.describe(pd.DataFrame({"id": np.arange(400_000) // 2}))
    assert found.n_levels["id"] == pytest.approx(200_000, rel=0.01)


def test_compare():
    frame = FRAME.rename(columns={"b": "<b>"})
    small = glr.LinearRegression(features=["a"]).fit(frame, "y")
    large = glr.LinearRegression(features=["<b>", "a", "c"]).fit(frame, "y")
    table, expected = (
        glr.compare({"small": small, "large": large}),
        smf.ols("y ~ b + a + c", FRAME).fit(),
    )
    found = table.to_frame()
    assert list(found) == ["small", "large"]
    assert_allclose(found.large["<b>"], [expected.params.b, expected.bse.b, expected.pvalues.b])
    assert found.small["<b>"].isna().all()
    assert found.large["(model)", "r2"] == pytest.approx(expected.rsquared)
    assert f"({expected.bse.b:.6g})" in repr(table)
    assert "&lt;b&gt;" in table._repr_html_()
    chosen = glr.compare([small, large], terms="c").to_frame()
    assert list(chosen.index.unique("term")) == ["c[south]", "c[west]", "(model)"]
    with pytest.raises(ValueError, match="no feature or term"):
        glr.compare([small, large], terms="d")


@pytest.mark.parametrize(("family", "y"), [("gaussian", "y"), ("poisson", "count")])
def test_each_group_has_the_table_of_its_own_fit(family, y):
    estimator = glr.GLM(family, features=["a", "b"], tol=1e-9)
    found = glr.PerGroup(estimator, ["c", "label"]).fit(FRAME, y).coef_table(0.9)
    expected = estimator.fit(FRAME.query("c == 'west' and label == 1"), y).coef_table(0.9)
    assert found.index.names == ["c", "label", "term"]
    pd.testing.assert_frame_equal(found.loc["west", 1], expected, rtol=1e-4)


def test_terms_choose_what_is_shown():
    model = glr.LinearRegression(formula="y ~ a * c + b").fit(FRAME)

    def shown(terms):
        return [row[0] for row in model.summary(terms=terms).table[1:]]

    assert shown("a") == ["a", "a:c[south]", "a:c[west]"]
    assert shown(["a:c", "c[west]"]) == ["c[west]", "a:c[south]", "a:c[west]"]
    with pytest.raises(ValueError, match="Did you mean 'c\\[west\\]'"):
        shown("c[wast]")


def test_relativities():
    frame = FRAME.assign(w=FRAME.index % 3 + 1.0)
    model = glr.GLM("poisson", formula="count ~ b + c + cut(a, [-1, 1])", reference={"c": "south"})
    found = model.fit(frame, None, "w").relativities()
    formula = "count ~ b + C(c, Treatment('south')) + pd.cut(a, [-9, -1, 1, 9])"
    fitted = smf.glm(formula, frame, family=sm.families.Poisson(), var_weights=frame.w).fit()
    expected = np.exp(np.c_[fitted.params, fitted.conf_int()])
    assert_allclose(found.iloc[[0, 2, 4, 5], :3], expected[1:5], rtol=1e-5)
    assert found.loc["c", "south"].tolist() == [1, 1, 1, frame.w[frame.c == "south"].sum()]
    assert (
        found.weight.iloc[3:].tolist()
        == frame.w.groupby(pd.cut(frame.a, [-9, -1, 1, 9]), observed=True).sum().tolist()
    )
    with pytest.raises(ValueError, match="log link"):
        glr.LinearRegression().fit(FRAME, "y").relativities()


def test_a_poisson_summary_remarks_on_overdispersion_only_if_it_is_clear():
    assert "overdispersed" in repr(glr.GLM("poisson", features=["c"]).fit(FRAME, "count").summary())
    right = glr.GLM("poisson", features=["a", "b", "c"]).fit(FRAME, "count")
    assert "overdispersed" not in repr(right.summary())
