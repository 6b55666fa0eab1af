"""`half_life` equals the same weights written out, with or without a store."""

import shutil
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from sklearn.base import clone

import glr_dask as glr
from tests.helpers import sample_frame

ABC = {"features": ["a", "b", "c"]}
START = pd.Timestamp("2026-01-01")


def rows_of(day, n=80):
    hours = pd.to_timedelta(np.arange(n) * 24 / n, "h")
    return sample_frame(n, abs(day)).assign(
        at=START + pd.Timedelta(days=day) + hours, w=1 + day % 3
    )


def write(folder, day):
    path = folder / f"date={START + pd.Timedelta(days=day):%Y-%m-%d}"
    path.mkdir(parents=True)
    rows_of(day).to_parquet(path / "part.parquet")
    return path


def halved(times, days):
    return 0.5 ** ((times.max() - times) / pd.Timedelta(days=days))


@pytest.mark.parametrize(
    "length", ["36h", "1.5 days", 1.5, timedelta(hours=36), np.timedelta64(36, "h")]
)
def test_a_weight_halves_for_each_half_life_before_the_newest_row_used(length):
    rows = pd.concat(map(rows_of, range(6)), ignore_index=True)
    rows.loc[450:, "a"], rows.loc[430:, "w"], rows.loc[3, "at"] = np.nan, 0, pd.NaT
    model = glr.LinearRegression(**ABC, missing="drop", half_life=("at", length)).fit(
        rows, "y", "w"
    )
    used = rows[:430].dropna()
    expected = smf.wls("y ~ a + b + c", used, weights=used.w * halved(used["at"], 1.5)).fit()
    assert_allclose(model.predict(used.drop(columns="at")), expected.fittedvalues)
    assert_allclose(sorted(model.coef_table().std_error), sorted(expected.bse))
    assert_allclose(model.deviance_, expected.ssr)


def test_other_families_and_a_column_of_numbers():
    rows = sample_frame(300)[["a", "count"]].assign(week=np.arange(300) // 30)
    model = glr.GLM("poisson", half_life=("week", 2)).fit(rows, "count")
    weights = 0.5 ** ((9 - rows.week) / 2)
    expected = smf.glm("count ~ a", rows, family=sm.families.Poisson(), var_weights=weights).fit()
    assert model.terms_ == ["a"]
    assert_allclose(model.predict(rows), expected.fittedvalues, 1e-6)


@pytest.mark.parametrize("column", ["at", "date"])
@pytest.mark.parametrize(
    ("estimator", "y", "arguments", "reads_all"),
    [
        (glr.LinearRegression(**ABC), "y", {}, False),
        (glr.Ridge(5, **ABC, degree=2), "y", {}, False),
        (glr.LassoCV(**ABC, alphas=4), "y", {"folds": "label"}, False),
        (glr.PerGroup(glr.LinearRegression(features=["a"]), "c"), "y", {}, False),
        (glr.PerGroup(glr.LinearRegression(**ABC), "label"), "y", {}, False),
        (glr.LinearRegression(features=["a"], absorb=["c", "label:count"]), "y", {}, False),
        (glr.LinearRegression(formula="y ~ 1 | a ~ b"), None, {}, False),
        (glr.GLM("poisson", **ABC, tol=1e-9), "count", {}, True),
    ],
)
def test_the_store_reads_only_new_files(tmp_path, column, estimator, y, arguments, reads_all):
    data, prefix = tmp_path / "data", "estimator__" * isinstance(estimator, glr.PerGroup)
    decaying = clone(estimator).set_params(**{f"{prefix}half_life": (column, "2d")})

    def files_read():
        rows = pd.read_parquet(data).astype({"date": "datetime64[us]"})
        expected = clone(estimator).fit(rows, y, rows.w * halved(rows[column], 2), **arguments)
        found = decaying.fit(data, y, "w", store=tmp_path / "store", **arguments)
        assert_allclose(found.model_.coefficients, expected.model_.coefficients, 1e-7, 1e-9)
        assert_allclose(found.model_.std_errors(), expected.model_.std_errors(), 1e-6)
        for figure in ("aic_", "cv_deviance_"):
            assert_allclose(getattr(found, figure, 0), getattr(expected, figure, 0), 1e-7)
        return found.report_.files_read

    for day in range(2):
        write(data, day)
    assert files_read() == 2
    newest = write(data, 5)
    assert files_read() == (3 if reads_all else 1)
    write(data, 3)
    assert files_read() == (4 if reads_all else 1)
    shutil.rmtree(newest)
    assert files_read() == (3 if reads_all else 0)


def test_decades_of_rows_under_a_short_half_life(tmp_path):
    data, model = tmp_path / "data", glr.LinearRegression(**ABC, half_life=("at", "1d"))

    def files_read():
        rows = pd.read_parquet(data)
        expected = smf.wls("y ~ a + b + c", rows, weights=halved(rows["at"], 1)).fit()
        model.fit(data, "y", store=tmp_path / "store")
        assert_allclose(model.predict(rows), expected.fittedvalues, 1e-8)
        assert model.report_.n_rows == len(rows)
        return model.report_.files_read

    write(data, -20_000)
    assert files_read() == 1
    newest = write(data, 0)
    write(data, -9_000)
    assert files_read() == 2
    assert files_read() == 0
    shutil.rmtree(newest)
    assert files_read() == 1  # Its sums were taken when all its rows had the least weight.


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        *((bad, "positive duration") for bad in ["14d", ("at", "0d"), ("at", "3m"), ("at", -1)]),
        (("a", "14d"), "numbers, not dates"),
        (("c", "14d"), "text"),
        (("when", "14d"), "no column 'when'"),
    ],
)
def test_a_bad_setting_is_refused(setting, message):
    with pytest.raises(ValueError, match=message):
        glr.LinearRegression(features=["b"], half_life=setting).fit(rows_of(0), "y")


def test_statistics_keep_no_times_but_a_saved_model_keeps_its_setting(tmp_path):
    model, rows = glr.LinearRegression(**ABC, half_life=("at", "1d")), rows_of(0)
    with pytest.raises(ValueError, match="half_life.*store="):
        model.partial_fit(rows, "y")
    with pytest.raises(ValueError, match="half_life.*store="):
        model.fit(glr.statistics(rows, "y", **ABC))
    loaded = glr.load(tmp_path / "m") if model.fit(rows, "y").save(tmp_path / "m") else None
    assert loaded.half_life == ("at", "1d")
    assert loaded.evaluate(rows.drop(columns="at")) == model.evaluate(rows)


@pytest.mark.parametrize(
    "make",
    [
        lambda **given: glr.LinearRegression(**ABC, **given),
        lambda **given: glr.LassoCV(**ABC, alphas=3, **given),
        lambda **given: glr.PerGroup(glr.LinearRegression(**ABC, **given), "w"),
    ],
)
def test_it_may_be_given_to_fit_for_that_fit_alone(make):
    rows = pd.concat(map(rows_of, range(6)), ignore_index=True)
    expected = make().fit(rows, "y", halved(rows["at"], 2)).predict(rows)
    for model in (make(), make(half_life=("at", "9d"))):
        assert_allclose(model.fit(rows, "y", half_life=("at", "2d")).predict(rows), expected)
    model = make().fit(rows, "y", half_life=("at", "2d"))
    assert_allclose(model.fit(rows, "y").predict(rows), make().fit(rows, "y").predict(rows))
