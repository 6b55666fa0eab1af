"""Columns that name things: long ids, periods and Hive keys keep their identity."""

from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

import glr_dask as glr
from tests.helpers import coefficients, sample_frame, write_files


def with_ids(first, kind):
    ids = pa.array([Decimal(first + i % 3) for i in range(60)], kind)
    return pa.table(sample_frame(60)[["a", "y"]]).append_column("k", ids)


def test_long_decimal_ids_are_separate_groups():
    model = glr.PerGroup(glr.LinearRegression(features=["a"]), "k")
    model.fit(with_ids(2**60, pa.decimal128(38, 0)), "y")
    assert model.coefficients_.index.tolist() == [2**60, 2**60 + 1, 2**60 + 2]
    with pytest.raises(glr.DataError, match="'k' .* too long"):
        model.fit(with_ids(2**70, pa.decimal128(38, 0)), "y")


@pytest.mark.parametrize("first", [2**60, 2**70])
@pytest.mark.parametrize("spell", [int, str, Decimal])
def test_a_filter_picks_one_long_decimal_id(tmp_path, first, spell):
    pq.write_table(with_ids(first, pa.decimal128(38, 0)), tmp_path / "ids.parquet")
    for condition in [("k", "==", spell(first + 1)), ("k", "in", [spell(first + 1)])]:
        scan = glr.scan_parquet(tmp_path, [condition])
        assert glr.statistics(scan, "y", features=["a"]).n_rows == 20


@pytest.mark.parametrize(
    ("value", "kinds"),
    [
        (Decimal(1234567890123456789), [pa.decimal128(20, 0), pa.decimal128(22, 0)]),
        (Decimal("19.99"), [pa.decimal128(9, 2), pa.decimal128(12, 2)]),
        (pd.Timestamp("2026-01-02 03:04"), [pa.timestamp("ns"), pa.timestamp("us")]),
        ([1, 2], [pa.list_(pa.int64()), pa.large_list(pa.int64())]),
    ],
)
def test_kept_values_survive_drifting_types(tmp_path, value, kinds):
    table = pa.table(sample_frame(10)[["a", "y"]])
    (tmp_path / "data").mkdir()
    for i, kind in enumerate(kinds):
        part = table.append_column("k", pa.array([value] * 10, kind))
        pq.write_table(part, tmp_path / "data" / f"{i}.parquet")
    model = glr.LinearRegression().fit(table, "y")
    model.predict_parquet(tmp_path / "data", tmp_path / "scored", keep=["k"])
    assert pq.read_table(tmp_path / "scored")["k"].to_pylist() == [value] * 20


@pytest.mark.parametrize("categorical", [None, ["month"]])
def test_a_period_is_its_first_day(tmp_path, categorical):
    months = pd.period_range("2026-01", periods=4, freq="M")[np.arange(60) % 4]
    frame, model = sample_frame(60), glr.LinearRegression(features=["a", "month"])
    model.set_params(categorical=categorical).fit(frame.assign(month=months.start_time), "y")
    expected, terms = coefficients(model), model.terms_
    for data in (frame.assign(month=months), write_files(frame.assign(month=months), tmp_path)):
        assert_allclose(coefficients(model.fit(data, "y")), expected)
        assert model.terms_ == terms


def test_a_calendar_interval_is_refused(tmp_path):
    rows = "SELECT range::DOUBLE AS y, to_days(range::INT) AS wait FROM range(9)"
    duckdb.sql(f"COPY ({rows}) TO '{tmp_path}/a.parquet'")
    with pytest.raises(glr.DataError, match="'wait' has the type .*interval"):
        glr.LinearRegression().fit(tmp_path, "y")


def partitioned(folder, values):
    for seed, value in enumerate(values):
        write_files(sample_frame(30, seed)[["a", "y"]], folder / f"k={value}", 1)
    return folder


@pytest.mark.parametrize(
    ("values", "wanted"),
    [(["1.1", "1.10", "1.2"], "1.10"), (["00501", "501"], "00501"), (["09", "10"], "9")],
)
def test_a_text_filter_picks_one_folder(tmp_path, values, wanted):
    scan = glr.scan_parquet(partitioned(tmp_path, values), [("k", "==", wanted)])
    assert glr.statistics(scan, "y", features=["a"]).n_rows == 30


def test_a_folder_that_looks_boolean_matches_its_level(tmp_path):
    model = glr.LinearRegression().fit(partitioned(tmp_path, ["false", "true", "unknown"]), "y")
    expected = model.predict(tmp_path).compute()[30:60]
    assert_allclose(model.predict(tmp_path / "k=true").compute(), expected)


@pytest.mark.parametrize("order", [["09", "10", "11"], ["11", "10", "09"]])
def test_padded_and_plain_keys_accumulate(tmp_path, order):
    model = glr.LinearRegression(categorical=["k"]).fit(partitioned(tmp_path, order), "y")
    stream = glr.LinearRegression(categorical=["k"])
    for value in order:
        stream.partial_fit(tmp_path / f"k={value}", "y")
    assert_allclose(stream.predict(tmp_path).compute(), model.predict(tmp_path).compute())
    assert stream.terms_ == model.terms_


def test_a_column_may_not_take_the_name_of_a_term():
    frame = sample_frame().assign(Intercept=1.0)
    with pytest.raises(glr.DataError, match="Two terms .* 'Intercept'"):
        glr.LinearRegression(features=["Intercept", "a"]).fit(frame, "y")


def test_ids_of_every_number_type_stay_apart_across_files(tmp_path):
    pairs = [
        np.array([-1, 2**62 + 1]),
        np.array([2**63 + 1, 2**63 + 2], np.uint64),
        np.array([1.0, 2.0]),
        np.array([Decimal(2**62 + 2), Decimal(2**62 + 3)]),
    ]
    for i, pair in enumerate(pairs):
        table = pa.table(sample_frame(600, i)[["a", "y"]])
        pq.write_table(
            table.append_column("k", pa.array(np.tile(pair, 300))), tmp_path / f"{i}.parquet"
        )
    ids = sorted(int(value) for pair in pairs for value in pair)
    model = glr.LinearRegression(features=["k"], categorical=["k"], fit_intercept=False)
    assert model.fit(tmp_path, "y").terms_ == [f"k[{value}]" for value in ids]
    for solver in ("normal", "newton"):
        groups = glr.PerGroup(glr.LinearRegression(features=[], solver=solver), "k").fit(
            tmp_path, "y"
        )
        assert groups.coefficients_.index.tolist() == ids
        assert_allclose(groups.predict(tmp_path).compute(), model.predict(tmp_path).compute())
    assert glr.LinearRegression().fit(tmp_path, "y", cluster="k").model_.covariance.df == 7
    assert glr.LassoCV(alphas=2).fit(tmp_path, "y", folds="k").cv_deviance_.shape == (2, 8)
