"""Bad input is refused with its column, its file and the remedy, or dropped if that was asked."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import glr_dask as glr
from tests.helpers import coefficients, sample_frame, write_files
from tests.input_helpers import FRAME, solve, unknown, write_tables

NUMBERS = FRAME[["a", "b", "y"]]
X, Y = NUMBERS[["a", "b"]].to_numpy(), NUMBERS["y"].to_numpy()


def spoilt(column, value):
    frame = FRAME.assign(w=1.0)
    frame.loc[200, column] = value
    return frame


@pytest.mark.parametrize(
    ("column", "value", "missing", "remedy"),
    [
        ("a", np.nan, "error", 'missing="drop"'),
        ("c", None, "error", 'missing="drop"'),
        ("y", np.nan, "error", 'missing="drop"'),
        ("w", np.nan, "error", 'missing="drop"'),
        ("b", np.inf, "drop", "infinite.*Replace"),
        ("y", -np.inf, "error", "infinite.*Replace"),
        ("w", -1, "drop", "negative.*Correct"),
    ],
)
def test_bad_values_name_the_column_the_file_and_the_remedy(
    tmp_path, column, value, missing, remedy
):
    frame, model = spoilt(column, value), glr.LinearRegression(missing=missing)
    with pytest.raises(glr.DataError, match=f"'{column}' in .*part-002.parquet.*{remedy}"):
        model.fit(write_files(frame, tmp_path), "y", "w")
    for data in (frame, pl.from_pandas(frame), dd.from_pandas(frame, 3)):
        with pytest.raises(glr.DataError, match=f"'{column}'.*{remedy}"):
            model.fit(data, "y", "w")
    if column in "abc":
        with pytest.raises(glr.DataError, match=f"'{column}' in .*part-002.parquet.*{remedy}"):
            model.fit(FRAME, "y").predict(tmp_path).compute()


def test_unequal_lengths():
    hidden = unknown(da.from_array(np.r_[1.0, Y], ((1, 240),)))
    for data, target in [
        (X, Y[1:]),
        (da.from_array(X, 50), Y[1:]),
        (da.from_array(X, 50), da.from_array(Y[1:], 50)),
        (dd.from_pandas(FRAME, 3), dd.from_pandas(FRAME["y"][1:], 3)),
        (da.from_array(X, ((0, 240), 2)), hidden),
    ]:
        with pytest.raises(glr.DataError, match="240 rows but .*y.* has 2(39|41).*Pass a value"):
            glr.LinearRegression().fit(data, target)


def test_no_rows(tmp_path):
    nothing = glr.scan_parquet(write_files(FRAME, tmp_path / "all"), [("a", ">", 99)])
    empty = FRAME[:0]
    for data in (empty, dd.from_pandas(empty, 1), write_files(empty, tmp_path / "none"), nothing):
        with pytest.raises(glr.DataError, match="no rows.*Check"):
            glr.LinearRegression().fit(data, "y")
        assert np.asarray(glr.LinearRegression().fit(FRAME, "y").predict(data)).shape == (0,)
    with pytest.raises(glr.DataError, match="no rows.*missing values in 'a'"):
        glr.LinearRegression(missing="drop").fit(FRAME.assign(a=None), "y")


def test_an_unseen_level(tmp_path):
    model = glr.LinearRegression().fit(FRAME, "y")
    with pytest.raises(glr.DataError, match="'c' in .*part-002.parquet.*'east'.*unseen="):
        model.predict(write_files(spoilt("c", "east"), tmp_path)).compute()


def test_a_mistyped_column_gets_a_suggestion(tmp_path):
    frame = FRAME.rename(columns={"a": "distance"})
    for data in (frame, dd.from_pandas(frame, 2), write_files(frame, tmp_path)):
        with pytest.raises(glr.DataError, match="'distanse'.*Did you mean 'distance'"):
            glr.LinearRegression(features=["distanse"]).fit(data, "y")


def test_an_array_cannot_accompany_parquet(tmp_path):
    with pytest.raises(glr.DataError, match="y must be the name of a column"):
        glr.LinearRegression().fit(write_files(FRAME, tmp_path), Y)


def test_constant_and_collinear_columns_are_named():
    with pytest.warns(glr.CollinearityWarning, match="'one', 'sum'"):
        model = glr.LinearRegression().fit(NUMBERS.assign(one=1, sum=X.sum(axis=1)), "y")
    np.testing.assert_allclose(coefficients(model), [*solve(NUMBERS)[0], 0, 0], rtol=1e-8)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"a": [1, 2]}, "dict, which is not a table"),
        ("", "path.*is empty"),
        (Y, "Reshape"),
        ([[1, 2], [3]], "same length"),
        (pl.LazyFrame({"a": [1]}), "collect"),
    ],
)
def test_what_is_not_a_table(data, message):
    with pytest.raises(glr.DataError, match=message):
        glr.LinearRegression().fit(data, "y")


@pytest.mark.parametrize("alpha", [1e-6, 1e3], ids=["all weights", "zero weights"])
@pytest.mark.parametrize("hold", [np.asarray, np.asfortranarray, pd.DataFrame])
def test_prediction_finds_bad_values_under_any_weight(alpha, hold):
    model, rows = glr.Lasso(alpha=alpha, missing="drop").fit(hold(X), Y), X.copy()
    rows[7, 1] = np.nan
    np.testing.assert_allclose(model.predict(hold(rows)), model.intercept_ + rows @ model.coef_)
    assert model.evaluate(hold(rows), Y)["n_rows"] == len(Y) - 1
    rows[7, 1] = np.inf
    with pytest.raises(glr.DataError, match="infinite"):
        model.predict(hold(rows))


def test_a_dropped_row_may_hold_anything(tmp_path):
    """Arrow tells NaN from null, and only a sweep over the values finds it."""
    clean = sample_frame(2_000)[["a", "c", "count"]]
    columns = {name: [*values] for name, values in clean.items()}
    for name, value in {"a": np.nan, "c": "east", "count": -1}.items():
        columns[name].append(value)
    folder = write_tables(tmp_path, pa.table(columns))
    expected = glr.GLM(family="poisson").fit(clean, "count")
    model = glr.GLM(family="poisson", missing="drop").fit(folder, "count")
    np.testing.assert_allclose(coefficients(model), coefficients(expected), rtol=1e-7)
    predicted = model.predict(folder).compute()
    np.testing.assert_allclose(predicted, [*expected.predict(clean), np.nan], rtol=1e-7)
    assert model.evaluate(folder) == pytest.approx(expected.evaluate(clean) | {"n_skipped": 1})
