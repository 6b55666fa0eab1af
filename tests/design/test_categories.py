"""Levels and codes against plain Python, whose integers and strings compare exactly."""

from datetime import date
from decimal import Decimal
from functools import reduce
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from glr_dask.design.categories import to_categories, type_name, typed
from glr_dask.matrix.levels import as_levels, label, positions, union
from glr_dask.matrix.texts import Texts

quick = settings(max_examples=60, deadline=None, derandomize=True)


def values_of(column):
    coded = to_categories(column)
    assert coded.codes.dtype == np.int32
    assert coded.levels.tolist() == sorted(set(coded.levels.tolist()))
    levels = [*typed(coded.levels, type_name(column.type)), None]
    return [levels[code] for code in coded.codes]


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (st.integers(-128, 127), pa.int8()),
        (st.integers(10**12, 10**12 + 90), pa.int64()),
        (st.integers(-(2**63), 2**63 - 1), pa.int64()),
        (st.integers(2**63 - 3, 2**63 + 3), pa.uint64()),
        (st.integers(2**63 - 3, 2**63 + 3).map(Decimal), pa.decimal128(38, 0)),
        (st.integers(2**53 - 3, 2**53 + 3).map(Decimal), pa.decimal128(38, 9)),
        (st.floats(-9, 9), pa.float64()),
        (st.booleans(), pa.bool_()),
        (st.text(max_size=2), pa.string()),
        (
            st.sampled_from([b"\xff", rb"\xff", rb"\x5cxff", b"\\\xff", b"", "é".encode()]),
            pa.binary(),
        ),
        (st.uuids(), pa.uuid()),
        (st.dates(), pa.date32()),
        (st.datetimes().map(pd.Timestamp), pa.timestamp("us")),
    ],
)
@settings(quick, max_examples=20)
@given(data=st.data(), gaps=st.booleans(), dictionary=st.booleans())
def test_values_come_back_as_they_were(values, kind, data, gaps, dictionary):
    rows = data.draw(st.lists(st.none() | values if gaps else values, min_size=2, max_size=12))
    column = pa.array(rows, kind)
    if dictionary:  # One with repeats and nulls among its values.
        column = pa.DictionaryArray.from_arrays(np.arange(len(rows), dtype=np.int8), column)
    assert values_of(column[1:]) == rows[1:]


@pytest.mark.parametrize(
    "value",
    [date(2026, 1, 2), pd.Timestamp("2026-01-02 03:04", tz="Asia/Tokyo"), b"\xff", UUID(int=7)],
)
def test_a_value_has_the_label_of_its_level(value):
    assert to_categories(pa.array([value])).levels.tolist() == [label(value)]
    assert values_of(pa.array([value])) == [value]


def numbers(dtype, *edges):
    near = st.sampled_from(edges).flatmap(lambda edge: st.integers(edge, edge + 2))
    return st.sets(near, min_size=1).map(lambda found: np.array(sorted(found), dtype))


@quick
@given(
    st.lists(
        numbers(np.int64, -2, 2**53 - 1, 2**63 - 3)
        | numbers(np.uint64, 0, 2**63 - 2, 2**64 - 3)
        | numbers(float, -2, 2**53 - 3)
        | st.just(np.array([0.5, 1.0])),
        min_size=2,
        max_size=3,
    )
)
def test_numbers_of_any_types_never_merge(parts):
    merged, distinct = reduce(union, parts), {value for part in parts for value in part.tolist()}
    assert sorted(map(label, merged.tolist())) == sorted(map(label, distinct))
    assert as_levels(distinct).tolist() == sorted(distinct)
    for part in parts:
        assert list(map(label, merged[positions(part, merged)])) == list(map(label, part))
        known = parts[0].tolist()
        expected = [known.index(value) if value in known else -1 for value in part.tolist()]
        assert positions(part, parts[0]).tolist() == expected


@pytest.mark.parametrize("sizes", [(5, 9), (3, 6000), (40, 6000), (6000, 40), (5000, 6000)])
def test_text_is_found_and_merged_at_any_size(sizes):
    rng = np.random.default_rng(0)
    words = np.array(["", *(f"{'aé😀'[i % 3]}{i // 3}" for i in range(1 + sum(sizes)))], object)
    values, levels = (sorted(rng.choice(words, size, replace=False)) for size in sizes)
    index = {level: place for place, level in enumerate(levels)}
    sliced = Texts.of(["!", *levels])[1:]
    for asked in (values, values[::-1]):
        assert positions(Texts.of(asked), sliced).tolist() == [index.get(v, -1) for v in asked]
    assert union(Texts.of(values), sliced).tolist() == sorted({*values, *levels})


@pytest.mark.parametrize("pattern", ["{:x}", "user_é{}", "{0}é{0}", "{0:.1}/a long middle/{0}"])
def test_many_strings_are_sorted_as_python_sorts_them(pattern):
    numbers = np.random.default_rng(0).integers(10**5, size=3_000).tolist()
    rows = [pattern.format(n if pattern == "{:x}" else str(n)) for n in numbers]
    rows += ["", "é", "é\0"] if pattern == "{0}é{0}" else ["é"] if pattern == "{:x}" else []
    assert values_of(pa.array(rows)) == rows
