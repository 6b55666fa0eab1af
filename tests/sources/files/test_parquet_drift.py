"""Files that differ from one another, and columns and sizes that are refused."""

import tempfile
import tracemalloc
from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import glr_dask as glr
from tests.input_helpers import FRAME, assert_like, solve, write_tables

TYPES = {
    "whole": ["int8", "uint16", "int64", "float32", "float64", pa.decimal128(22, 2)],
    "part": ["float16", "float32", "float64", pa.decimal128(9, 3), pa.decimal256(40, 5)],
    "flag": ["bool", "int8", "int64", "float64"],
    "text": ["string", "large_string", "binary", "string_view", pa.dictionary("int8", "string")],
    "when": [
        *(pa.timestamp("s"), pa.timestamp("ms", "UTC"), pa.timestamp("us", "Asia/Tokyo")),
        *(pa.timestamp("ns", "-03:30"), pa.date32()),
    ],
    "y": ["float64"],
}
if int(pa.__version__.partition(".")[0]) < 21:  # It cannot write them.
    TYPES["text"].remove("string_view")
NULLS = ["null", "int32", "string", "float64", pa.timestamp("ms")]
SPELLINGS = [str, str.upper, str.title, " {} ".format]


def whole_table(seed, n_rows=120):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "whole": rng.integers(100, size=n_rows),
            "part": rng.integers(-80, 80, size=n_rows) / 8,
            "flag": rng.integers(2, size=n_rows),
            "text": rng.choice(["a", "B", "é", "z z"], n_rows),
            "when": rng.integers(19_000, 21_000, size=n_rows),
            "y": rng.normal(size=n_rows),
        }
    )


def typed(frame, name, kind):
    values = frame[name].to_numpy()
    if name == "when":
        return pa.array(values.astype("datetime64[D]").astype("datetime64[s]")).cast(kind)
    return pa.array(values, pa.string() if name == "text" else None).cast(kind)


@pytest.mark.parametrize("name", list(TYPES)[:-1])
def test_a_column_changes_its_type(name, tmp_path):
    clean = whole_table(0)[[name, "y"]]
    for step in (1, -1):
        parts = zip(np.array_split(range(120), len(TYPES[name])), TYPES[name][::step], strict=True)
        tables = [
            pa.table({name: typed(clean.iloc[rows], name, kind), "y": clean["y"].iloc[rows]})
            for rows, kind in parts
        ]
        assert_like(write_tables(tmp_path, *tables), clean)


@given(st.data())
def test_any_table_in_any_files_with_any_drift(data):
    def pick(choices):
        return data.draw(st.sampled_from(choices))

    whole = whole_table(data.draw(st.integers(0, 999)))
    ends = [0, *sorted(data.draw(st.lists(st.integers(0, 120), max_size=4))), 120]
    named, clean = (
        pick([True, False]),
        whole.astype(dict.fromkeys(["whole", "flag", "when"], float)),
    )
    with tempfile.TemporaryDirectory() as folder:
        for i, (start, stop) in enumerate(zip(ends, ends[1:], strict=False)):
            columns = {name: typed(whole[start:stop], name, pick(TYPES[name])) for name in TYPES}
            if stop - start < 20 and (lost := pick([None, *TYPES])):
                clean.loc[start : stop - 1, lost] = None
                columns[lost] = pa.nulls(stop - start, pick(NULLS))
                if named and pick([True, False]):
                    del columns[lost]
            if named and pick([True, False]):
                columns["added"] = pa.array([[1, 2]] * (stop - start), pa.list_(pa.int8()))
            order = data.draw(st.permutations(list(columns)))
            pq.write_table(
                pa.table({pick(SPELLINGS)(name): columns[name] for name in order}),
                Path(folder, f"{i}.parquet"),
                row_group_size=pick([7, 1000]),
                write_statistics=pick([True, False]),
            )
        features = [pick(SPELLINGS)(name) for name in list(TYPES)[:-1]] if named else None
        model = glr.LinearRegression(features=features, missing="drop")
        predicted = model.fit(folder, pick(SPELLINGS)("y")).predict(folder).compute()
    expected, fitted = solve(clean)
    order = ["whole", "part", "flag", "text[a]", "text[z z]", "text[é]", "when"]
    found = dict(zip(map(str.lower, model.terms_), model.coef_, strict=True))
    np.testing.assert_allclose([found[term] for term in order], expected[1:], rtol=1e-8, atol=1e-11)
    has_target = clean["y"].notna()
    np.testing.assert_allclose(predicted[has_target], fitted[has_target], atol=1e-8)
    assert model.report_.n_dropped == len(clean) - len(clean.dropna())


def test_later_files_are_not_cut_to_the_first_files_types(tmp_path):
    early = pd.DataFrame({"a": [1, 2, 4], "b": np.float32([0.5, 3, 1]), "f": [True, False, True]})
    late = FRAME[["a", "b"]].assign(f=np.arange(240) % 8, y=FRAME["y"])
    clean = pd.concat([early.assign(y=1.0).astype(float), late], ignore_index=True)
    assert_like(write_tables(tmp_path, early.assign(y=1.0), late), clean)


def test_decimals_round_as_their_text_does(tmp_path):
    texts = ["0.10", "1.15", "2.35", "1234567.89"] * 3
    floats = pd.DataFrame({"d": list(map(float, texts)), "y": FRAME["y"][:12]})
    write_tables(tmp_path, floats[:6], floats[6:].assign(d=list(map(Decimal, texts[6:]))))
    model = glr.LinearRegression(categorical=["d"]).fit(tmp_path, "y")
    assert model.terms_ == ["d[1.15]", "d[2.35]", "d[1234567.89]"]


def write_with_duckdb(frame, path):
    with duckdb.connect() as connection:
        connection.from_arrow(pa.Table.from_pandas(frame)).write_parquet(str(path))


@pytest.mark.parametrize("column", ["a", "c"])
@pytest.mark.parametrize(
    "write",
    [
        pd.DataFrame.to_parquet,
        write_with_duckdb,
        lambda frame, path: pl.from_pandas(frame).write_parquet(path),
        lambda frame, path: pl.from_pandas(frame).write_parquet(path, statistics=False),
        lambda frame, path: frame.dropna(axis=1).to_parquet(path),
    ],
    ids=["pandas", "DuckDB", "Polars", "no statistics", "absent"],
)
def test_a_column_without_values_in_the_first_file_follows_missing(write, column, tmp_path):
    write(FRAME[:40].assign(**{column: None}), tmp_path / "0.parquet")
    write_tables(tmp_path, FRAME[40:])
    clean, features = FRAME.assign(**{column: FRAME[column][40:]}), ["a", "b", "c"]
    model = assert_like(tmp_path, clean, features=features, missing="drop")
    assert model.report_.missing_by_column == {column: 40}
    with pytest.raises(glr.DataError, match=f"'{column}' in .*/0.parquet.*missing=\"drop\""):
        glr.LinearRegression(features=features).fit(tmp_path, "y")


@pytest.mark.parametrize("added", ["new", "A"])
@pytest.mark.parametrize("step", [1, -1])
def test_default_features_need_the_same_columns_in_every_file(step, added, tmp_path):
    write_tables(tmp_path, *[FRAME[:99], FRAME[99:].assign(**{added: FRAME["b"] ** 2})][::step])
    with pytest.raises(glr.DataError, match=r"part-00.*differ in their columns.*features=\["):
        glr.LinearRegression(missing="drop").fit(tmp_path, "y")
    assert_like(tmp_path, FRAME, ordered=False, features=["a", "b", "c"])


@pytest.mark.parametrize("step", [1, -1])
def test_a_column_does_not_stand_in_for_another_spelt_alike(step, tmp_path):
    frame = FRAME.rename(columns={"b": "A"})
    write_tables(tmp_path, *[frame[:99], frame[99:].drop(columns="A")][::step])
    clean = frame.assign(A=frame["A"][:99])
    assert_like(tmp_path, clean, ordered=False, features=["a", "A", "c"], missing="drop")


def test_names_as_the_user_typed_them(tmp_path):
    write_tables(tmp_path, FRAME.rename(columns={"c": "Region ", "a": " a"}))
    model = glr.LinearRegression(
        features=["A", "b ", "region"], categorical=["REGION"], reference={"region": "west"}
    )
    assert model.fit(tmp_path, "Y").terms_ == ["a", "b", "Region[north]", "Region[south]"]


def test_unused_nested_columns_and_the_intercept_alone(tmp_path):
    nested = FRAME.assign(tags=[[1, 2]] * 240, **{"s": [{"a": 1, "b": "x"}] * 240})
    write_tables(tmp_path, nested[["s", "tags", *FRAME]])
    assert_like(tmp_path, FRAME, features=["a", "b", "c"])
    assert_like(tmp_path, FRAME[["y"]], features=[])
    for features in (None, ["s"]):
        with pytest.raises(glr.DataError, match="'s'.*nested.*leave it out"):
            glr.LinearRegression(features=features).fit(tmp_path, "y")


@pytest.mark.parametrize("spell", ["{:.3f}".format, lambda v: f"{v:.1f}".replace(".", ",")])
def test_numbers_stored_as_text(spell, tmp_path):
    write_tables(tmp_path, FRAME.assign(a=[*FRAME["a"][1:].map(spell), "n/a"]))
    with pytest.raises(glr.DataError, match=r"'a' holds numbers stored as text.*categorical=\["):
        glr.LinearRegression().fit(tmp_path, "y")
    with pytest.raises(glr.DataError, match="'a' holds text.*Convert"):
        glr.LinearRegression().fit(tmp_path, "a")
    with pytest.raises(glr.DataError, match="'a' in .*part-000.parquet holds text"):
        glr.LinearRegression().fit(FRAME, "y").predict(tmp_path).compute()


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("values", [FRAME["a"].astype(str), [[1.0]] * 240], ids=["text", "list"])
def test_a_number_in_some_files_only(values, step, tmp_path):
    write_tables(tmp_path, *[FRAME, FRAME.assign(a=values)][::step])
    model = glr.LinearRegression(missing="drop")
    with pytest.raises(glr.DataError, match="'a'.*(one type everywhere|nested)"):
        model.fit(tmp_path, "y")
    with pytest.raises(glr.DataError, match="'a' in .*part-00.*one type everywhere"):
        model.fit(FRAME, "y").predict(tmp_path).compute()


def test_duplicate_names(tmp_path):
    table = pa.Table.from_pandas(FRAME).replace_schema_metadata()
    twice = table.append_column("a", table["b"])
    for data in (write_tables(tmp_path, table, twice), twice, FRAME[["a", *FRAME]]):
        with pytest.raises(glr.DataError, match="'a'.*duplicate names.*Rename"):
            glr.LinearRegression(features=["a"]).fit(data, "y")
        with pytest.raises(glr.DataError, match="'a'.*duplicate names.*Rename"):
            np.asarray(glr.LinearRegression().fit(FRAME, "y").predict(data))


def assert_refused_early(model, data, pattern, error=glr.DataError, **arguments):
    tracemalloc.start()
    try:
        with pytest.raises(error, match=pattern):
            model.fit(data, **arguments)
        assert tracemalloc.get_traced_memory()[1] < 600e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("estimator", [glr.LinearRegression, glr.LogisticRegression])
@pytest.mark.parametrize(("n_files", "kind"), [(1, "str"), (20, "str"), (1, "category")])
def test_an_identifier_as_a_default_feature(estimator, n_files, kind, tmp_path):
    frame = pd.DataFrame({"id": [f"u{i}" for i in range(20_000)], "y": np.arange(20_000) % 2})
    size = len(frame) // n_files
    parts = (frame[i : i + size].astype({"id": kind}) for i in range(0, len(frame), size))
    write_tables(tmp_path, *parts)
    assert_refused_early(estimator(), tmp_path, r"'id'.*identifier.*features=\[", y="y")


def test_sizes_that_explode():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.random((3000, 200))).add_prefix("x").assign(y=1.0, g=range(3000))
    names = [f"x{j}" for j in range(200)]
    assert_refused_early(glr.LinearRegression(degree=9), frame, "limit of 6,000.*Lower", y="y")
    formula = "y ~ " + " * ".join(names[:40])
    assert_refused_early(glr.LinearRegression(formula=formula), frame, "formula", ValueError)
    by_group = glr.PerGroup(glr.LinearRegression(features=names), "g")
    assert_refused_early(by_group, frame, "groups.*limit", y="y")
    assert_refused_early(glr.LassoCV(features=names), frame, "folds.*limit", y="y", folds="g")


def test_a_column_of_nan_does_not_decide_the_type(tmp_path):
    void = pa.Table.from_pandas(FRAME[:9]).set_column(2, "c", pa.array([np.nan] * 9))
    write_tables(tmp_path, void, FRAME[9:])
    assert_like(tmp_path, FRAME.assign(c=FRAME["c"][9:]), missing="drop")


def test_an_identifier_in_small_files_is_refused_before_the_rest_is_read(tmp_path):
    ids = (pd.DataFrame({"id": [f"{i}u{j}" for j in range(900)], "y": 1.0}) for i in range(6))
    (write_tables(tmp_path, *ids) / "unread.parquet").touch()
    with pytest.raises(glr.DataError, match="identifier"):
        glr.LinearRegression().fit(tmp_path, "y")
