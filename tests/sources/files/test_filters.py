"""Tuple filters select the rows that pandas selects, or stop with a clear error."""

import operator
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import glr_dask as glr
from tests.input_helpers import write_tables

COMPARISONS = {
    **{"==": operator.eq, "=": operator.eq, "!=": operator.ne},
    **{"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge},
}
VALUES = {
    "small": [-300, -1, 0, 2, 2.5, 5, 300],
    "big": [2**60 + i for i in range(4)],
    "real": [-1.5, 0.0, 0.1, 2, 7.25],
    "price": [Decimal("0.10"), Decimal("1.15"), Decimal("2.35")],
    "text": ["", "B", "a", "é"],
    "flag": [False, True],
    "at": [datetime(2026, 1, 1, 12, 0, 0, micro, UTC) for micro in (0, 1, 500_000)],
    "day": [date(2025, 12, 31), date(2026, 1, 1), date(2026, 1, 2)],
}
STORED = VALUES | {"small": [-1, 0, 2, 5], "real": [-1.5, 0.0, 0.1, 2.0, 7.25]}
ROW_NUMBER = glr.LinearRegression().fit(pd.DataFrame({"row": [0, 1, 2]}), [0, 1, 2])


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """A table with nulls in every column, and its files, in which `day` is a Hive key."""
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("filtered")
    columns = {name: rng.choice(np.array([*some, None]), 60) for name, some in STORED.items()}
    frame = pd.DataFrame(columns, dtype=object).assign(row=range(60))
    for day, rows in frame.groupby("day", dropna=False):
        table = pa.table({name: rows[name].tolist() for name in rows if name != "day"})
        table = table.set_column(0, "small", table["small"].cast("int8"))
        key = "__HIVE_DEFAULT_PARTITION__" if pd.isna(day) else day
        write_tables(folder / f"day={key}", table, row_group_size=3)
    return frame, folder


def selected(folder, filters):
    predicted = ROW_NUMBER.predict(glr.scan_parquet(folder, filters)).compute()
    return sorted(predicted.round().astype(int).tolist())


def holds(frame, column, comparison, value):
    if comparison in COMPARISONS:
        return frame[column].map(lambda v: v is not None and COMPARISONS[comparison](v, value))
    return frame[column].map(lambda v: v in value) == (comparison == "in")


def conditions(column):
    name, value = st.just(column), st.sampled_from(VALUES[column])
    return st.tuples(name, st.sampled_from(list(COMPARISONS)), value) | st.tuples(
        name, st.sampled_from(["in", "not in"]), st.lists(value, max_size=3)
    )


CONDITION = st.sampled_from(list(VALUES)).flatmap(conditions)


@settings(max_examples=120)
@given(st.lists(st.lists(CONDITION, min_size=1, max_size=2), min_size=1, max_size=2))
def test_filters_agree_with_pandas(dataset, filters):
    frame, folder = dataset
    masks = [np.all([holds(frame, *condition) for condition in each], axis=0) for each in filters]
    assert selected(folder, filters) == frame["row"][np.any(masks, axis=0)].tolist()


SCALAR = st.one_of(
    *(st.none(), st.integers(), st.floats(), st.text(max_size=4), st.binary(max_size=2)),
    *(st.dates(), st.datetimes(), st.timedeltas(), st.decimals(), st.complex_numbers()),
    st.sampled_from([10**400, np.datetime64("NaT", "s"), pd.NaT, pd.NA, np.arange(2), {}]),
)
JUNK = st.recursive(SCALAR, lambda inner: st.lists(inner, max_size=3), max_leaves=4)
NEARLY = st.tuples(
    st.sampled_from([*VALUES, "absent"]), st.sampled_from([*COMPARISONS, "in", "not in", "~"]), JUNK
)


@settings(max_examples=200)
@given(st.lists(NEARLY, min_size=1, max_size=1) | NEARLY | JUNK)
def test_any_filter_works_or_is_refused_clearly(dataset, filters):
    frame, folder = dataset
    try:
        rows = selected(folder, filters)
    except ValueError as error:
        assert type(error) in (ValueError, glr.DataError)
        assert "filter" in str(error) or "There is no column" in str(error)
    else:
        assert set(rows) <= set(frame["row"])


def test_text_may_spell_a_date_or_a_number(dataset):
    _, folder = dataset
    for column, text, value in [
        ("day", "2026-01-01", date(2026, 1, 1)),
        ("at", "2026-01-01T13:00:00.5+01:00", VALUES["at"][2]),
        ("big", str(2**60 + 1), 2**60 + 1),
    ]:
        rows = selected(folder, [(column, "==", text)])
        assert rows and rows == selected(folder, [(column, "==", value)])


def test_extremes_that_python_cannot_hold(tmp_path):
    far = pa.array([0, 2**62], pa.timestamp("us"))
    write_tables(tmp_path, pa.table({"row": [0, 1], "u": np.uint64([1, 2**63 + 5]), "t": far}))
    assert selected(tmp_path, [("u", ">", 2**63)]) == [1]
    assert selected(tmp_path, [("t", ">", "2026-01-01")]) == [1]


@pytest.mark.parametrize("kind", ["float32", pa.dictionary("int8", "float32")])
@pytest.mark.parametrize("spell", [float, str, lambda value: Decimal(str(value))])
def test_a_float32_equals_what_was_typed(tmp_path, kind, spell):
    typed = [0.1, 0.7, 19.99]
    column = pa.array(typed, "float32")
    column = column if kind == "float32" else column.dictionary_encode()
    write_tables(tmp_path, pa.table({"row": [0, 1, 2], "p": column}), row_group_size=1)
    for value in typed:
        for name, compare in COMPARISONS.items():
            expected = [i for i, other in enumerate(typed) if compare(other, value)]
            assert selected(tmp_path, [("p", name, spell(value))]) == expected
        assert selected(tmp_path, [("p", "in", [spell(value), 1e300])]) == [typed.index(value)]


@pytest.mark.parametrize("as_key", [False, True])
@pytest.mark.parametrize("first", [2**60, -(2**60), 2**63])
def test_long_integers_are_compared_exactly(tmp_path, first, as_key):
    ids = [first - 1, first, first + 1]
    for row, value in enumerate(ids):
        stored = {} if as_key else {"id": pa.array([value], "uint64" if first > 0 else "int64")}
        write_tables(
            tmp_path / f"{'id' if as_key else 'n'}={value}", pa.table({"row": [row], **stored})
        )
    for value in (float(first), first + 1, Decimal(first) + Decimal("0.5"), -1, 10**30, np.inf):
        for name, compare in COMPARISONS.items():
            expected = [row for row, other in enumerate(ids) if compare(other, value)]
            assert selected(tmp_path, [("id", name, value)]) == expected
    assert selected(tmp_path, [("id", "in", [first + 1, 0.5, -1, 2**64])]) == [2]
    assert selected(tmp_path, [("id", "==", f"{first + 1}.0")]) == [2]
