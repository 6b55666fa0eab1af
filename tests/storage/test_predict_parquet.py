"""Predictions as a dataset, and the dataset forms that the store and scoring must both take."""

import json
import os
from uuid import uuid4

import dask.array as da
import dask.dataframe as dd
import fsspec
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
import statsmodels.formula.api as smf
from fsspec.implementations.memory import MemoryFileSystem
from numpy.testing import assert_allclose

import glr_dask as glr
from glr_dask.storage import output
from tests.helpers import sample_frame, write_files


@pytest.fixture
def frame():
    return sample_frame(300).assign(id=np.arange(300))[["id", "a", "b", "c", "y"]]


@pytest.fixture
def data(frame, tmp_path):
    return write_files(frame, tmp_path / "data")


@pytest.fixture
def model(frame):
    return glr.LinearRegression(features=["a", "b", "c"]).fit(frame, "y")


@pytest.fixture(params=["local", "object store"])
def destination(request, tmp_path):
    local = request.param == "local"
    return str(tmp_path / "out" / "scored") if local else f"memory://{uuid4().hex}/scored"


def contents(url):
    files, root = fsspec.url_to_fs(str(url))
    return {path: files.cat_file(path) for path in files.find(root)}


def drifting(frame, folder):
    """Columns reordered, recased, retyped, added and absent, beside clutter and an empty file."""
    first, second, third, fourth = (frame.iloc[i : i + 75] for i in range(0, 300, 75))
    frame.iloc[:0].to_parquet(folder / "0.parquet")
    first.astype({"id": "int16"}).to_parquet(folder / "1.parquet")
    second.iloc[:, ::-1].rename(columns=str.upper).to_parquet(folder / "2.PARQUET")
    third.astype({"c": "category", "a": "Float64"}).assign(new=1).to_parquet(folder / "3.pq")
    pl.from_pandas(fourth).write_parquet(folder / "no-extension")
    for name in ("_SUCCESS", ".1.parquet.crc", "README.md"):
        (folder / name).write_text("clutter")
    (folder / "_temporary").mkdir()
    first.to_parquet(folder / "_temporary" / "again.parquet")
    return folder


def hive(frame, folder):
    frame.to_parquet(folder, partition_cols=["c"])
    return folder


def one_file(frame, folder):
    frame.to_parquet(folder / "all [1].parquet", row_group_size=7)
    return folder / "all [1].parquet"


def filtered(frame, folder):
    write_files(pd.concat([frame, frame.assign(id=-1, y=0.0)]), folder)
    return glr.scan_parquet(folder, [("id", ">=", 0)])


def linked(frame, folder):
    real = write_files(frame, folder / "real")
    (folder / "links").mkdir()
    for path in real.iterdir():
        (folder / "links" / path.name).symlink_to(path)
    return folder / "links"


def in_memory_store(frame, folder):
    url = f"memory://{uuid4().hex}"
    frame.to_parquet(f"{url}/all.parquet")
    return url


FORMS = {
    "drifting": drifting,
    "hive": hive,
    "partition folders": lambda frame, folder: sorted(hive(frame, folder).iterdir()),
    "one file": one_file,
    "glob": lambda frame, folder: f"{write_files(frame, folder)}/*.parquet",
    "overlapping list": lambda frame, folder: [folder, *write_files(frame, folder).iterdir()],
    "file URL": lambda frame, folder: write_files(frame, folder).as_uri(),
    "filtered": filtered,
    "links": linked,
    "object store": in_memory_store,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_dataset_form_works_with_the_store_and_scoring(frame, tmp_path, form):
    (tmp_path / "data").mkdir()
    data = FORMS[form](frame, tmp_path / "data")
    for _ in range(2):
        model = glr.LinearRegression(features=["a", "b", "c"])
        model.fit(data, "y", store=tmp_path / "store")
    assert (model.report_.files_read, model.report_.n_rows) == (0, 300)
    model.predict_parquet(data, tmp_path / "scored", keep=["id", "c"])
    found = pd.read_parquet(tmp_path / "scored").sort_values("id")
    assert list(found) == ["id", "c", "prediction"]
    assert (found.id.tolist(), found.c.tolist()) == (frame.id.tolist(), frame.c.tolist())
    assert_allclose(found.prediction, smf.ols("y ~ a + b + c", frame).fit().fittedvalues)


@pytest.mark.parametrize(
    "convert",
    [
        pd.DataFrame,
        pl.from_pandas,
        pa.table,
        lambda frame: ds.dataset(pa.table(frame)),
        lambda frame: dd.from_pandas(frame, npartitions=4),
    ],
)
def test_tables_are_scored_in_row_order(frame, model, destination, convert):
    frame = frame.assign(
        when=pd.date_range("2026-01-01", periods=300, tz="UTC"),
        maybe=pd.array([None, 2**60 + 1] * 150, "Int64"),
        flag=frame.a > 0,
        kind=frame.c.astype("category"),
    )
    kept = ["id", "c", "when", "maybe", "flag", "kind"]
    model.predict_parquet(convert(frame), destination, kept)
    files, root = fsspec.url_to_fs(destination)
    found = pq.read_table(root, filesystem=files)
    assert found.select(kept).to_pydict() == pa.table(frame[kept]).to_pydict()
    assert_allclose(found["prediction"], model.predict(frame))


def test_arrays_and_several_targets(frame, tmp_path):
    X = frame[["a", "b"]].to_numpy()
    model = glr.LinearRegression().fit(X, frame[["y", "id"]].to_numpy())
    model.predict_parquet(da.from_array(X, (70, 1)), tmp_path / "scored", keep="x1")
    assert_allclose(pd.read_parquet(tmp_path / "scored"), np.c_[X[:, 1], model.predict(X)])


def test_a_classifier_adds_probabilities_and_keeps_rows_it_cannot_predict(frame, tmp_path):
    model = glr.LogisticRegression(features=["a", "y"], missing="drop").fit(frame, "c")
    frame.loc[:99, "a"] = np.nan
    counts = model.predict_parquet(write_files(frame, tmp_path / "data"), tmp_path / "scored")
    assert counts == {"n_rows": 200, "n_skipped": 100}
    found = pd.read_parquet(tmp_path / "scored")
    assert list(found) == ["prediction", *(f"probability_{c}" for c in model.classes_)]
    assert found[:100].isna().all(axis=None)
    assert found.prediction[100:].tolist() == model.predict(frame[100:]).tolist()
    assert_allclose(found.iloc[100:, 1:], model.predict_proba(frame[100:]))


def test_hive_keys_are_kept_as_spelt(frame, model, tmp_path):
    write_files(frame, tmp_path / "data" / "date=2026-01-02" / "shop=007")
    model.predict_parquet(tmp_path / "data", tmp_path / "scored", keep=["date", "shop"])
    row = pd.read_parquet(tmp_path / "scored").iloc[0]
    assert (str(row["date"]), row["shop"]) == ("2026-01-02", "007")


def test_no_rows_are_an_error_that_leaves_the_earlier_scores(frame, model, data, destination):
    model.predict_parquet(data, destination)
    before = contents(os.path.dirname(destination))
    for nothing in (glr.scan_parquet(data, [("id", "<", 0)]), frame[:0]):
        with pytest.raises(glr.DataError, match="no rows"):
            model.predict_parquet(nothing, destination, overwrite=True)
    assert contents(os.path.dirname(destination)) == before


def test_an_overwrite_replaces_only_the_partitions_that_it_writes(frame, model, destination):
    def write(rows, **options):
        return model.predict_parquet(rows, destination, ["id"], partition_by="day", **options)

    write(frame.assign(day=frame.id % 3))
    write(frame[:7].assign(day=3))
    with pytest.raises(FileExistsError, match="for 'day=1'"):
        write(frame[:5].assign(day=1))
    write(frame[:5].assign(day=1), overwrite=True)
    with pytest.raises(FileExistsError, match="not partitioned by 'c'"):
        model.predict_parquet(frame, destination, overwrite=True, partition_by="c")
    found = pd.read_parquet(destination)
    assert found.day.value_counts().to_dict() == {0: 100, 1: 5, 2: 100, 3: 7}
    assert_allclose(found.prediction, model.predict(frame)[found.id])


def test_any_text_names_a_partition_inside_the_destination(frame, model, tmp_path):
    frame = frame.assign(key=["../up", "a=b c%20", None, "", "é/ü"] * 60)
    model.predict_parquet(frame, tmp_path / "scored", ["id"], partition_by=["key", "c"])
    assert [path.name for path in tmp_path.iterdir()] == ["scored"]
    found = ds.dataset(tmp_path / "scored", partitioning="hive").to_table().sort_by("id")
    assert found.select(["key", "c"]).to_pydict() == pa.table(frame[["key", "c"]]).to_pydict()


def test_each_file_names_its_model(model, data, tmp_path):
    model.save(tmp_path / "m.json")
    checksum = json.loads((tmp_path / "m.json").read_text())["checksum"]
    for each in (model, glr.load(tmp_path / "m.json")):
        each.predict_parquet(data, tmp_path / "scored", overwrite=True, partition_by="c")
        footers = [pq.read_metadata(p).metadata for p in tmp_path.glob("scored/*/*.parquet")]
        assert {footer[b"glr_dask.model"].decode() for footer in footers} == {checksum}


def test_a_task_writes_several_files_when_they_grow(frame, model, data, tmp_path, monkeypatch):
    monkeypatch.setattr(output, "_FILE_BYTES", 100)
    model.predict_parquet(data, tmp_path / "scored", ["id"])
    assert len(list((tmp_path / "scored").glob("*.parquet"))) == 3
    assert pd.read_parquet(tmp_path / "scored").id.tolist() == frame.id.tolist()


def test_earlier_predictions_need_overwrite(frame, model, data, destination):
    model.predict_parquet(data, destination)
    with pytest.raises(FileExistsError, match="overwrite"):
        model.predict_parquet(data, destination)
    model.predict_parquet(frame[:5], destination, overwrite=True)
    assert len(pd.read_parquet(destination)) == 5
    found = {os.path.basename(p): v for p, v in contents(os.path.dirname(destination)).items()}
    marker = found.pop("_SUCCESS")
    assert json.loads(marker)["files"] == list(found) if "://" in destination else not marker


def test_local_predictions_that_lost_their_marker_still_need_overwrite(model, data, tmp_path):
    model.predict_parquet(data, tmp_path / "scored")
    (tmp_path / "scored" / "_SUCCESS").unlink()
    with pytest.raises(FileExistsError, match="overwrite"):
        model.predict_parquet(data, tmp_path / "scored")


@pytest.mark.parametrize("name", ["/notes.txt", "/_SUCCESS", "/sub/part-0.parquet", "/.keep", ""])
def test_what_we_did_not_write_is_never_replaced(model, data, destination, name):
    with fsspec.open(destination + name, "w") as file:
        file.write("mine")
    with pytest.raises(FileExistsError):
        model.predict_parquet(data, destination, overwrite=True)
    assert list(contents(destination).values()) == [b"mine"]


def test_overlap_with_the_input_is_refused(model, data, tmp_path):
    (tmp_path / "alias").symlink_to(data)
    before = contents(data)
    for source, place in [
        (data, data),
        (data, data / "scored"),
        (data, tmp_path),
        (data, tmp_path / "alias" / "scored"),
        (data.as_uri(), data / "scored"),
        (data, f"local://{tmp_path}/elsewhere/..//data/scored"),
        (tmp_path / "alias", data / "scored"),
        (f"{data}/*", data / "nested" / "scored"),
        (f"{data}/**/*.parquet", data / "scored"),
        (ds.dataset(data), data),
        (dd.read_parquet(data), data / "scored"),
    ]:
        with pytest.raises(FileExistsError, match="overlaps"):
            model.predict_parquet(source, place, overwrite=True)
    assert contents(data) == before
    model.predict_parquet(f"{data}/*.parquet", data / "scored")


def test_a_failed_run_keeps_the_previous_output(frame, model, data, destination):
    model.predict_parquet(data, destination)
    before = contents(os.path.dirname(destination))
    frame.assign(c="unheard of").to_parquet(data / "z.parquet")
    for place in (destination, destination + "-new"):
        with pytest.raises(glr.DataError, match="z.parquet"):
            model.predict_parquet(data, place, overwrite=True)
    assert contents(os.path.dirname(destination)) == before


def test_a_failed_commit_keeps_the_previous_output(model, data, destination, monkeypatch):
    model.predict_parquet(data, destination)
    before = contents(os.path.dirname(destination))

    def failing(function, applies):
        def call(*arguments, **options):
            if applies(*arguments):
                raise PermissionError("denied")
            return function(*arguments, **options)

        return call

    rename = failing(os.rename, lambda old, new: new == destination and "previous" not in old)
    write = failing(MemoryFileSystem.pipe_file, lambda _, path, __: path.endswith("_SUCCESS"))
    monkeypatch.setattr(os, "rename", rename)
    monkeypatch.setattr(MemoryFileSystem, "pipe_file", write)
    with pytest.raises(PermissionError):
        model.predict_parquet(data, destination, overwrite=True)
    assert contents(os.path.dirname(destination)) == before


def test_the_remains_of_a_run_killed_long_ago_are_removed(model, data, tmp_path):
    old, recent = (tmp_path / f"_glr-staging-{digit * 16}" for digit in "01")
    for folder in (old, recent):
        folder.mkdir()
    for folder in (old, data):
        os.utime(folder, (0, 0))
    model.predict_parquet(data, tmp_path / "scored")
    assert {path.name for path in tmp_path.iterdir()} == {"data", "scored", recent.name}


@pytest.mark.parametrize("convert", [pd.DataFrame, lambda frame: dd.from_pandas(frame, 3)])
def test_an_index_can_be_kept(frame, model, tmp_path, convert):
    model.predict_parquet(convert(frame.set_index("id")), tmp_path / "scored", keep=["id"])
    assert pd.read_parquet(tmp_path / "scored").id.tolist() == frame.id.tolist()


def test_bad_keep(frame, model, tmp_path):
    for key, cause in [("items", "nested"), ("_day", "readers skip")]:
        with pytest.raises(ValueError, match=cause):
            model.predict_parquet(
                frame.assign(items=[[1]] * 300, _day=1), tmp_path, partition_by=key
            )
    with pytest.raises(glr.DataError, match="Did you mean 'id'"):
        model.predict_parquet(frame, tmp_path / "scored", keep=["idd"])
    with pytest.raises(ValueError, match="has already"):
        model.predict_parquet(frame.assign(prediction=1), tmp_path / "scored", ["prediction"])


def test_polars_reads_the_folder(frame, model, data, tmp_path):
    model.predict_parquet(data, tmp_path / "scored")
    assert len(pl.read_parquet(tmp_path / "scored")) == len(frame)


def test_overwriting_keeps_the_folder_private(model, data, tmp_path, monkeypatch):
    (tmp_path / "scored").mkdir(mode=0o700)
    monkeypatch.chdir(tmp_path / "scored")
    model.predict_parquet(data, ".", overwrite=True)
    assert (tmp_path / "scored").stat().st_mode & 0o777 == 0o700
    assert not list(tmp_path.glob("_glr*"))


@pytest.mark.parametrize("overwrite", [False, True])
def test_partitions_that_stay_must_have_the_same_columns(model, frame, destination, overwrite):
    model.predict_parquet(frame.assign(day=1), destination, "id", partition_by="day")
    before, rows = contents(destination), frame.assign(day=2)
    for data, keep in [(rows, ["id", "a"]), (rows, []), (rows.assign(id="text"), ["id"])]:
        with pytest.raises(FileExistsError, match="day=1, whose columns differ"):
            model.predict_parquet(data, destination, keep, overwrite, partition_by="day")
        assert contents(destination) == before
    model.predict_parquet(frame.assign(day=1), destination, "a", True, partition_by="day")
    assert contents(destination) != before
