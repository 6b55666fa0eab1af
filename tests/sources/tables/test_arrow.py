"""Arrow Datasets, filtered or not, and streams that are never held whole."""

import gc
import tempfile

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from numpy.testing import assert_allclose

import glr_dask as glr
from glr_dask.sources.opening import open_source
from glr_dask.sources.source import Request
from glr_dask.sources.tables import stream
from tests.helpers import coefficients, sample_frame
from tests.input_helpers import FRAME, assert_like, put, solve, write_tables


def test_a_filtered_dataset_reads_as_the_unfiltered_one(tmp_path):
    clean = FRAME.assign(a=np.r_[FRAME["a"][:99].astype("float32"), FRAME["a"][99:]])
    put(tmp_path / "k=0/p.parquet", clean[:99].astype({"a": "float32"}))
    put(tmp_path / "k=1/p.parquet", clean[99:].rename(columns=str.upper))
    put(tmp_path / "k=2/p.parquet", b"never opened")
    dataset = ds.dataset(tmp_path, partitioning="hive").filter(ds.field("k") < 2)
    dataset = dataset.filter((ds.field("b") > 4) | ds.field("c").isin(["west"]))
    assert_like(dataset, clean.query("b > 4 or c == 'west'"), features=["a", "b", "c"])


def test_a_dataset_of_some_row_groups(tmp_path):
    whole = ds.dataset(write_tables(tmp_path, FRAME, row_group_size=60))
    fragments = next(whole.get_fragments()).split_by_row_group()[1::2]
    some = ds.FileSystemDataset(fragments, whole.schema, whole.format, whole.filesystem)
    assert_like(some, FRAME[np.arange(240) // 60 % 2 == 1])


@pytest.mark.parametrize("folders", [["."], ["k=0", "k=1"], ["2026/01", "2027/01"]])
@pytest.mark.parametrize("kind", ["parquet", "csv"])
def test_scores_are_not_written_inside_a_dataset(tmp_path, monkeypatch, folders, kind):
    monkeypatch.chdir(tmp_path)
    for folder in folders:
        put(tmp_path / "t" / folder / f"p.{kind}", FRAME if kind == "parquet" else FRAME.to_csv())
    dataset, model = ds.dataset("t", format=kind), glr.LinearRegression().fit(FRAME, "y")
    for data in (dataset, dataset.filter(ds.field("a") > 0)):
        with pytest.raises(FileExistsError):
            model.predict_parquet(data, "t/scored")
        model.predict_parquet(data, "scored", overwrite=True)


def test_scores_may_go_beside_a_dataset_of_one_named_file(tmp_path):
    put(tmp_path / "job.py", "")
    dataset = ds.dataset(put(tmp_path / "p.parquet", FRAME))
    glr.LinearRegression().fit(dataset, "y").predict_parquet(dataset, tmp_path / "scored")
    assert ds.dataset(tmp_path / "scored").count_rows() == len(FRAME)


def test_a_stream_serves_a_fit_of_many_passes(monkeypatch, tmp_path):
    monkeypatch.setattr(stream, "_FILE_BYTES", 4000)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    frame, model = sample_frame(), glr.LogisticRegression(features=["a", "b", "c"])
    expected, table = coefficients(model.fit(frame, "label")), pa.table(frame)
    with duckdb.connect() as connection:
        for data in (table.to_reader(70), connection.from_arrow(table)):
            assert_allclose(coefficients(model.fit(data, "label")), expected, rtol=1e-6)
        assert_like(connection.from_arrow(pa.table(FRAME)), FRAME)
    del data
    gc.collect()
    assert not list(tmp_path.glob("glr-stream*"))


def test_a_stream_with_an_array_and_one_that_was_used_up():
    reader, model = pa.table(FRAME.drop(columns="y")).to_reader(50), glr.LinearRegression()
    assert_allclose(coefficients(model.fit(reader, FRAME["y"].to_numpy())), solve(FRAME)[0])
    with pytest.raises(glr.DataError, match="only once"):
        model.predict(reader)


def test_a_stream_is_not_held_whole(monkeypatch):
    monkeypatch.setattr(stream, "_FILE_BYTES", 1 << 18)
    before, held = pa.total_allocated_bytes(), []

    def batches():
        for _ in range(100):
            held.append(pa.total_allocated_bytes() - before)
            yield pa.record_batch({"y": pa.repeat(1.5, 10_000)})

    reader = pa.RecordBatchReader.from_batches(pa.schema({"y": "float64"}), batches())
    plan = open_source(reader, {}).plan(Request(("y",)))
    assert sum(chunk.n_rows for part in plan.parts for chunk in part.read()) == 1_000_000
    assert max(*held, pa.total_allocated_bytes() - before) < 1 << 20
