"""The query gives `predict`'s values, in DuckDB and in SQLite."""

import sqlite3
import warnings
from contextlib import closing

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse as sp
import sqlglot
from click.testing import CliRunner
from numpy.testing import assert_allclose
from scipy import special

import glr_dask as glr
from glr_dask.cli import main
from glr_dask.design.syntax import FUNCTIONS
from glr_dask.losses import links
from glr_dask.models.sql import arithmetic, query, syntax
from tests.helpers import sample_frame

ODD = ["it's", 'a"b', "x'); DROP TABLE t; --", "back\\", "new\nline", "7", "07", "", "é\0%", "NULL"]
ODD_NAME = 'odd "name"; --'


def rows_of(n, seed):
    frame, i = sample_frame(n, seed), np.arange(n)
    return frame.assign(
        id=i,
        k=i % 4 + 2**60,
        half=i % 3 / 2,
        flag=i % 5 < 2,
        big=1e9 + frame.a,
        share=special.expit(frame.y),
        amount=np.exp(frame.y / 4),
        day=pd.Timestamp("2026-01-01") + pd.to_timedelta(i % 3, "D"),
        moment=pd.Timestamp("2026-01-01") + pd.to_timedelta(i * 7_654_321_987, "us"),
        **{ODD_NAME: np.array(ODD, object)[i * 7 % len(ODD)]},
    ).astype({"k": "Int64", "flag": "boolean"})


def with_gaps(frame):
    """Each feature is missing in rows of its own."""
    frame = frame.copy()
    for row, name in enumerate(["a", "b", "c", "k", "half", "flag", "day", "moment", ODD_NAME]):
        frame.loc[row::40, name] = None
    return frame


TRAIN = rows_of(240, 0)
NEW = with_gaps(rows_of(40, 1))
NEW.loc[10, "c"], NEW.loc[11, "k"], NEW.loc[12, ODD_NAME], NEW.loc[13, "half"] = "new", 7, "It's", 9
NEW.loc[14, "day"], NEW.loc[15, "a"], NEW.loc[16, "a"] = pd.Timestamp("2027-01-01"), np.inf, 0
NEW.loc[17, "b"], NEW.loc[18, "b"], NEW.loc[19, "a"] = -1, 0, 30


def run(model, frame, dialect, **options):
    sql = model.to_sql("my table", dialect, **options)
    if dialect == "duckdb":
        table = pa.Table.from_pandas(frame)
        if "b" in frame:  # NaN, as well as NULL.
            table = table.set_column(frame.columns.get_loc("b"), "b", pa.array(frame.b.to_numpy()))
        with duckdb.connect(config={"threads": 1}) as connection:
            connection.register("my table", table)
            return connection.sql(sql).to_arrow_table().sort_by("id").to_pydict()
    with closing(sqlite3.connect(":memory:")) as connection:
        frame.to_sql("my table", connection, index=False)
        cursor = connection.execute(sql)
        columns = zip(*cursor.fetchall(), strict=True)
        return dict(zip((each[0] for each in cursor.description), map(list, columns), strict=True))


def each_row(method, frame):
    """What a method gives for each row alone, or None for an error."""

    def answers(rows):
        try:
            return list(method(rows))
        except glr.DataError:
            half = len(rows) // 2
            return answers(rows[:half]) + answers(rows[half:]) if half else [None]

    return answers(frame)


def check(model, frame=NEW):
    is_classifier = model.model_.classes is not None
    expected = each_row(model.predict_proba if is_classifier else model.predict, frame)
    width = max(np.size(row) for row in expected)
    expected = np.array([np.full(width, np.nan) if r is None else np.ravel(r) for r in expected])
    assert np.isfinite(expected).mean() > 0.2
    for dialect in ("duckdb", "sqlite"):
        found = run(model, frame, dialect, probabilities=is_classifier)
        assert list(found)[: frame.shape[1]] == list(frame)
        values = list(found.values())[frame.shape[1] + is_classifier :]
        assert_allclose(np.array(values, float).T, expected, 1e-9, 1e-11, err_msg=dialect)
        assert [v is None for v in found[list(found)[-1]]] == np.isnan(expected[:, -1]).tolist()
        if is_classifier:
            labels = [None if pd.isna(v) else v for v in each_row(model.predict, frame)]
            assert found["prediction"] == labels


def fitted(estimator, *arguments, rows=TRAIN, **roles):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return estimator.fit(rows, *arguments, **roles)


@pytest.mark.parametrize(
    ("missing", "unseen"),
    [("error", "error"), ("drop", "zero"), ("impute", "nan"), ("impute", "zero")],
)
@pytest.mark.parametrize(
    "formula",
    [
        f"y ~ a * c + c:C(k) + `{ODD_NAME}`:b + C(half) + C(flag) + C(day) + moment",
        "y ~ bs(a, df=5) * c + ns(b, df=3) + cut(half, [0.2, 0.5]) + qcut(moment, 3)",
        "y ~ poly(a, 3) + I(scale(b) * center(a)) + C(floor(half) // 1) + I(c == 'west')"
        f' + I("it\'s" != `{ODD_NAME}`)',
    ],
)
def test_terms_gaps_and_unseen_levels(formula, missing, unseen):
    rows = TRAIN if missing == "error" or unseen == "nan" else with_gaps(TRAIN)
    check(fitted(glr.Ridge(0.1, formula=formula, missing=missing, unseen=unseen), rows=rows))


def test_every_function_and_operator():
    calls = [f"{name}({'a, b - 5' if f.nin == 2 else 'a'})" for name, f in FUNCTIONS.items()]
    calls += [f"a {sign} (b - 5)" for sign in ("+", "-", "*", "/", "%", "//", "<", "<=", ">", ">=")]
    calls += [
        "a == 0",
        "a != 0",
        "-a",
        "b ** a",
        "(a - 9) ** 3",
        "1 // 0.1 + a",
        "np.log1p(a / 1e9)",
    ]
    calls += ["maximum(log(b), -5)", "exp(-1 / b)", "sqrt(b) > 1", "sign(a / a)", "expm1(a / 1e9)"]
    rows = TRAIN.assign(a=TRAIN.a.abs())
    frame = NEW[10:24][["id", "a", "b"]].reset_index(drop=True)
    for call in calls:
        check(fitted(glr.LinearRegression(formula=f"y ~ I({call})"), rows=rows), frame)


@pytest.mark.parametrize("sign", ["%", "//"])
def test_remainders_are_exact_in_an_engine_without_fmod(monkeypatch, sign):
    monkeypatch.setattr(arithmetic, "_HAVE_FMOD", ())
    a, b = np.meshgrid([1, -1, 0.3, 0, 7, -2.1, 1e9, np.nan], [0.1, -0.1, 0.7, 3, 1e-3, 0])
    frame = pd.DataFrame({"id": range(a.size), "a": a.ravel(), "b": b.ravel()})
    check(fitted(glr.LinearRegression(formula=f"y ~ I(a {sign} b)")), frame)


ABC = {"features": ["a", "b", "c"], "missing": "drop", "unseen": "nan"}


@pytest.mark.parametrize(
    ("estimator", "y", "roles"),
    [
        (glr.LinearRegression(features=["big"], degree=3), "y", {}),
        (glr.LinearRegression(features=[]), "y", {}),
        (glr.LinearRegression(**ABC, fit_intercept=False), ["y", "amount"], {"offset": "half"}),
        (glr.QuantileRegression([0.2, 0.8], **ABC), "y", {}),
        (glr.LinearRegression(formula="y + amount ~ a | c + k:flag", missing="drop"), None, {}),
        (glr.LinearRegression(**ABC | {"unseen": "zero"}, absorb=[ODD_NAME, "day:half"]), "y", {}),
        (glr.LinearRegression(formula="y ~ half | c | a ~ b", missing="impute"), None, {}),
        (glr.HuberRegression(**ABC), "y", {}),
        (glr.Lasso(9.0, **ABC), "y", {}),
        (glr.LogitLinearRegression(**ABC), "share", {}),
        (glr.GLM("poisson", **ABC), "count", {"exposure": "amount"}),
        (glr.GLM("poisson", features=["a", "b"], missing="impute"), "count", {"offset": "b / 9"}),
        (glr.GLM("binomial", "probit", **ABC), "label", {}),
        (glr.GLM("binomial", "cloglog", **ABC), "label", {}),
        (glr.GLM("gamma", "inverse", **ABC), "amount", {}),
        (glr.GLM("inverse_gaussian", "inverse_squared", **ABC), "amount", {}),
        (glr.LogisticRegression(**ABC), "label", {}),
        (glr.LogisticRegression(**ABC), "flag", {}),
        (glr.LogisticRegression(1.0, formula=f"`{ODD_NAME}` ~ a * c", missing="drop"), None, {}),
        (glr.PerGroup(glr.LinearRegression(**ABC, degree=2), ["flag", "day"]), "y", {}),
        (glr.PerGroup(glr.GLM("poisson", formula="count ~ a * c", unseen="zero"), "k"), None, {}),
        (glr.PerGroup(glr.LogisticRegression(features=["a"]), ODD_NAME), "label", {}),
    ],
)
def test_every_kind_of_model(estimator, y, roles):
    check(fitted(estimator, y, **roles))


def test_rare_levels_and_skipped_groups():
    rows = with_gaps(TRAIN)
    rows.loc[20:22, "c"], rows.loc[23, "k"] = "rare", 7
    settings = {"features": ["c", "k", "day"], "categorical": ["k", "day"], "missing": "impute"}
    for min_count in (4, 10):
        check(fitted(glr.LinearRegression(**settings, min_count=min_count), "y", rows=rows))
    groups = glr.PerGroup(glr.LinearRegression(**ABC | {"unseen": "zero"}), "k")
    check(fitted(groups, "y", rows=rows))


def test_many_levels_are_tables(monkeypatch):
    monkeypatch.setattr(query, "MAX_BRANCHES", 2)
    formula = f"y ~ a * c + `{ODD_NAME}` + cut(b, [4, 5, 6])"
    estimator = glr.Ridge(formula=formula, unseen="zero", missing="impute")
    absorbing = glr.LinearRegression(formula="y ~ a | c:k + day", unseen="zero", missing="impute")
    for each in (glr.PerGroup(estimator, ["flag", "k"]), estimator, absorbing):
        model = fitted(each, rows=with_gaps(TRAIN) if each is absorbing else TRAIN)
        assert "JOIN" in model.to_sql("t")
        check(model)


def test_sparse_columns():
    X = sp.random_array((200, 70), density=0.1, rng=0).tocsr()
    model = glr.Ridge().fit(X, X @ np.arange(70.0))
    found = run(model, pd.DataFrame(X.toarray()).add_prefix("x"), "sqlite")
    assert_allclose(found["prediction"], model.predict(X), 1e-9)


def test_a_long_sum_stays_within_the_engines_depth():
    sql = f"SELECT {syntax.total(list(map(syntax.number, range(5_000)))).sql()}"
    with closing(sqlite3.connect(":memory:")) as connection:
        assert connection.execute(sql).fetchall() == duckdb.sql(sql).fetchall() == [(12_497_500,)]


def test_sqlite_does_not_scan_the_levels_for_each_row():
    rows = pd.DataFrame({"u": [f"u{i}" for i in range(1_200)], "y": np.arange(1_200) % 7})
    model, instructions = glr.Ridge(solver="gradient").fit(rows, "y"), []
    with closing(sqlite3.connect(":memory:")) as connection:
        rows.to_sql("t", connection, index=False)
        connection.set_progress_handler(lambda: instructions.append(None), len(rows))
        found = pd.read_sql(model.to_sql("t", "sqlite"), connection)
    assert_allclose(found.prediction, model.predict(rows), 1e-9)
    assert len(instructions) < 600  # For each row, which is less than one for each level.


@pytest.mark.parametrize("link", [links.LOGIT, links.PROBIT, links.CLOGLOG, links.LOG])
def test_links_keep_their_digits_in_the_tails(link):
    eta = np.linspace(-37, 37, 741)
    rows = duckdb.execute(f"SELECT {link.sql('eta')} FROM (SELECT UNNEST(?) eta)", [eta.tolist()])
    assert_allclose(np.ravel(rows.fetchall()), link.mean(eta), 1e-10)


def test_the_columns_and_the_tables_name():
    model = fitted(glr.LogisticRegression(**ABC), "label")
    assert list(run(model, NEW, "duckdb")) == [*NEW, "prediction"]
    assert 'FROM "shop"."a""; --"' in model.to_sql('shop.a"; --')
    assert 'FROM "a.b"' in model.to_sql(["a.b"])


@pytest.mark.parametrize(
    "dialect", ["postgres", "bigquery", "snowflake", "spark", "mysql", "trino"]
)
def test_other_dialects_give_one_statement(dialect):
    model = fitted(glr.GLM("binomial", "probit", formula=f"label ~ log(b) + `{ODD_NAME}` + day"))
    (statement,) = sqlglot.parse(model.to_sql("t", dialect), dialect)
    assert set(ODD[:-2]) <= {each.this for each in statement.find_all(sqlglot.exp.Literal)}


def test_what_a_query_cannot_do_is_refused():
    model = fitted(glr.LinearRegression(**ABC), "y")
    for arguments, message in [(("",), "table must"), (("t", "duckbd"), "dialect")]:
        with pytest.raises(ValueError, match=message):
            model.to_sql(*arguments)
    with pytest.raises(ValueError, match="classifiers"):
        model.to_sql("t", probabilities=True)
    with pytest.raises(ValueError, match="array of offsets"):
        fitted(model, "y", offset=TRAIN.half.to_numpy()).to_sql("t")


def test_the_command_line_prints_the_query(tmp_path):
    model = fitted(glr.LinearRegression(**ABC), "y").save(tmp_path / "model.json")
    arguments = ["show", str(tmp_path / "model.json"), "--sql", "sales", "--dialect", "sqlite"]
    assert CliRunner().invoke(main, arguments).stdout == model.to_sql("sales", "sqlite") + "\n"


@pytest.mark.parametrize("features", [["a", "c"], ["a", "Prediction"]])
def test_an_earlier_prediction_is_replaced_in_duckdb(features):
    rows = TRAIN[["id", "a", "c", "y"]].assign(Prediction=TRAIN.b)
    model = glr.LinearRegression(features=features).fit(rows, "y")
    found = run(model, rows, "duckdb")
    assert list(found) == ["id", "a", "c", "y", "prediction"]
    assert_allclose(found["prediction"], model.predict(rows))
