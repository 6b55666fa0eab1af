"""One row at a time gives what a whole table does, and needs neither Dask nor Numba."""

import gc
import subprocess
import sys
import tracemalloc
import weakref
from datetime import date
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

import glr_dask as glr
from glr_dask.models.prediction import Predictor
from tests.helpers import sample_frame, write_files


@pytest.fixture(scope="module")
def frame():
    rows = np.arange(300)
    days = pd.Timestamp("2026-01-01") + pd.to_timedelta(rows % 9, "D")
    return sample_frame(300).assign(k=2**62 + rows % 4, n=rows % 7, flag=rows % 5 == 0, day=days)


ORDINARY = [
    (glr.LinearRegression(features=["a", "b", "c", "n"], degree=2), "y"),
    (glr.LinearRegression(features=["a", "c"]), ["y", "b"]),
    (glr.LinearRegression(formula="y ~ a * c * C(flag) + C(k) + C(n // 2) + cut(b, [1])"), None),
    (glr.GLM("poisson", formula="count ~ bs(a, df=4) + poly(b, 2) + I(c == 'west')"), None),
    (glr.LogisticRegression(features=["a", "n"], categorical=["n"], C=1), "c"),
    (glr.LinearRegression(formula="y ~ ns(a, 2) | k + c:n"), None),
]


def one_by_one(method, rows):
    """From frames and from dicts."""
    yield np.concatenate([method(rows.iloc[[i]]) for i in range(len(rows))])
    yield np.concatenate([method(row) for row in rows.to_dict("records")])


@pytest.mark.parametrize(("estimator", "y"), ORDINARY)
def test_an_ordinary_row_is_never_made_into_a_chunk(frame, estimator, y, monkeypatch, tmp_path):
    model = estimator.fit(frame, y, **{"exposure": "b"} if isinstance(estimator, glr.GLM) else {})
    model.save(tmp_path / "model.json")
    model = glr.load(tmp_path / "model.json")
    method = getattr(model, "predict_proba", model.predict)
    expected = method(frame)[:12]
    assert_allclose(method(frame[:12].to_dict("records")), expected)
    monkeypatch.delattr(Predictor, "linear")
    for found in one_by_one(method, frame[:12]):
        assert found.shape == expected.shape
        assert_allclose(found, expected, rtol=1e-12)


@pytest.mark.parametrize(
    "estimator",
    [
        glr.LinearRegression(formula="y ~ a + c + C(k)", missing="drop", unseen="nan"),
        glr.LinearRegression(formula="y ~ a + c + day", missing="drop", unseen="zero"),
        glr.LinearRegression(formula="y ~ ns(a, 2) + c + C(n)", missing="impute", min_count=55),
        glr.LinearRegression(formula="y ~ a | c:k", missing="impute", unseen="zero"),
        glr.PerGroup(glr.Ridge(formula="y ~ a", missing="drop", unseen="nan"), ["c", "k"]),
    ],
)
def test_gaps_new_levels_and_groups_act_as_in_a_table(frame, estimator):
    model, rows = estimator.fit(frame.assign(c=frame.c.mask(frame.index > 250))), frame[:8].copy()
    rows.loc[1, "a"], rows.loc[2, "c"], rows.loc[3, "c"], rows.loc[4, "k"] = np.nan, None, "new", 5
    for found in one_by_one(model.predict, rows):
        assert_allclose(found, model.predict(rows), rtol=1e-12)


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ({"a": 1}, "no column 'c'"),
        ({"a": "1", "c": "west"}, "holds text"),
        ({"a": None, "c": "west"}, "missing values"),
        ({"a": np.inf, "c": "west"}, "infinite"),
        ({"a": 1, "c": "West"}, "unseen level 'West'"),
    ],
)
def test_a_bad_row_gets_the_usual_error(frame, row, reason):
    with pytest.raises(glr.DataError, match=reason):
        glr.LinearRegression(features=["a", "c"]).fit(frame, "y").predict(row)


def test_a_row_takes_no_memory_by_the_level_and_the_model_can_be_freed():
    rows = pd.DataFrame({"c": [f"v{i}" for i in range(40_000)], "y": np.arange(40_000.0)})
    model = glr.Ridge(features=["c"], unseen="zero").fit(rows, "y")
    asked = [{"c": "v123"}, {"c": "new"}]
    expected = model.predict(asked)
    model.predict(asked[0])
    tracemalloc.start()
    found = np.concatenate([model.predict(row) for row in asked])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(found, expected)
    assert peak < len(rows)
    alive = weakref.ref(model.model_)
    del model
    gc.collect()
    assert alive() is None


def test_a_service_imports_neither_dask_nor_numba(frame, tmp_path):
    model = glr.GLM("poisson", formula="count ~ bs(a, df=4) + c", unseen="zero").fit(frame)
    model.save(tmp_path / "model.json")
    rows = [{"a": 0.5, "c": "west"}, {"a": 0.5, "c": "new"}]
    code = f"""
import sys, glr_dask
model = glr_dask.load(sys.argv[1])
print(*(model.predict(row)[0] for row in {rows}))
assert not {{"dask", "numba"}} & sys.modules.keys()
"""
    printed = subprocess.check_output([sys.executable, "-c", code, tmp_path / "model.json"])
    assert_allclose(list(map(float, printed.split())), model.predict(rows))


@pytest.mark.parametrize(
    "values",
    [
        [False, True],
        [date(2026, 1, 2), date(2026, 1, 10)],
        list(pd.to_datetime(["2026-01-02 00:00", "2026-01-02 03:04"])),
        list(pd.to_datetime(["2026-01-02 00:00", "2026-01-02 03:04"]).tz_localize("Asia/Tokyo")),
        [b"A", b"\xff"],
        [UUID(int=1), UUID(int=2**127)],
        [2**63 - 1, 2**63],
    ],
)
def test_labels_and_keys_come_back_as_the_type_they_were(frame, tmp_path, values):
    rows = frame[["a", "y"]].assign(v=pd.Series(values)[frame.label.astype(int)].array)
    files = write_files(rows, tmp_path / "data", 2)
    glr.LogisticRegression(features=["a"]).fit(files, "v").save(tmp_path / "labels.json")
    model = glr.load(tmp_path / "labels.json")
    expected = [values[int(chance > 0.5)] for chance in model.predict_proba(rows)[:, 1]]
    assert list(model.classes_) == values
    assert list(model.predict(rows)) == list(model.predict(files).compute()) == expected
    assert model.score(files) == np.mean(rows.v == pd.Series(expected))
    model.predict_parquet(files, tmp_path / "scored")
    assert pq.read_table(tmp_path / "scored")["prediction"].to_pylist() == expected

    for by in ("v", ["v", "k"]):
        groups = glr.PerGroup(glr.LinearRegression(features=["a"]), by)
        groups.fit(rows.assign(k=1), "y").save(tmp_path / "groups.json")
        index = glr.load(tmp_path / "groups.json").coefficients_.index
        assert index.get_level_values("v").tolist() == values
    pinned = glr.LinearRegression(formula="y ~ C(v)", reference={"v": values[1]}).fit(files)
    assert_allclose(pinned.predict({"v": values[1]}), pinned.intercept_)
