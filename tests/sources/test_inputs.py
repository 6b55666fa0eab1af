"""Every kind of input gives the same fit, and is read once."""

from collections import Counter
from decimal import Decimal

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import glr_dask as glr
from glr_dask.sources.opening import open_source
from glr_dask.sources.source import Request
from tests.clusters import threaded_client
from tests.helpers import write_files
from tests.input_helpers import FRAME, assert_like, solve, unknown, write_tables

NUMBERS = FRAME[["a", "b", "y"]]
X, Y = NUMBERS[["a", "b"]].to_numpy(), NUMBERS["y"].to_numpy()
ARROW = pa.Table.from_pandas(FRAME)

TABLES = {
    "pandas": lambda _: FRAME,
    "pandas categorical": lambda _: FRAME.astype(
        {"c": pd.CategoricalDtype(["west", "unused", "south", "north"])}
    ),
    "pandas objects": lambda _: FRAME.astype(object),
    "pandas nullable": lambda _: FRAME.convert_dtypes(),
    "pandas on Arrow": lambda _: FRAME.convert_dtypes(dtype_backend="pyarrow"),
    "pandas sparse": lambda _: FRAME.astype({"a": pd.SparseDtype(float, 0)}),
    "Polars": lambda _: pl.from_pandas(FRAME),
    "Polars categorical": lambda _: pl.from_pandas(FRAME).cast({"c": pl.Categorical}),
    "Polars enum": lambda _: pl.from_pandas(FRAME).cast({"c": pl.Enum(["west", "south", "north"])}),
    "Arrow table": lambda _: pa.concat_tables([ARROW[:7], ARROW[7:7], ARROW[7:]]),
    "Arrow views": lambda _: ARROW.set_column(2, "c", ARROW["c"].cast(pa.string_view())),
    "Arrow batch": lambda _: ARROW.to_batches()[0],
    "Arrow dataset in memory": lambda _: ds.dataset(ARROW),
    "Arrow dataset of files": ds.dataset,
    "Arrow dataset, filtered": lambda folder: ds.dataset(folder).filter(ds.field("b") > -99),
    "Dask": lambda _: dd.from_pandas(FRAME, npartitions=7),
    "Dask, unknown categories": lambda _: dd.from_pandas(FRAME, 5).astype({"c": "category"}),
    "Dask, empty partitions": lambda _: dd.from_map(
        FRAME.iloc.__getitem__, [slice(0), slice(1), slice(0), slice(1, None)]
    ),
    "Dask from Parquet": dd.read_parquet,
    "folder": lambda folder: folder,
    "glob": lambda folder: f"{folder}/*.parquet",
    "URL": lambda folder: f"file://{folder}",
    "list": lambda folder: sorted(folder.iterdir()),
    "scan": glr.scan_parquet,
}


@pytest.mark.parametrize("kind", TABLES)
def test_every_kind_of_table(kind, tmp_path):
    model = assert_like(TABLES[kind](write_files(FRAME, tmp_path, 5)), FRAME)
    assert model.terms_ == ["a", "b", "c[south]", "c[west]"]
    assert model.report_.n_passes == 1


def sparse_blocks(chunks, kind=sp.csr_array):
    return da.from_array(X, chunks).map_blocks(kind, meta=kind((0, 0)))


ARRAYS = {
    "NumPy": lambda: X,
    "Fortran order": lambda: np.asfortranarray(X),
    "big-endian": lambda: X.astype(">f8"),
    "objects": lambda: X.astype(object),
    "nested list": X.tolist,
    "CSR": lambda: sp.csr_matrix(X),
    "COO": lambda: sp.coo_array(X),
    "Dask": lambda: da.from_array(X, (50, 2)),
    "column chunks": lambda: da.from_array(X, (70, 1)),
    "empty chunks": lambda: da.from_array(X, ((0, 1, 0, 239, 0), 2)),
    "unknown sizes": lambda: unknown(da.from_array(X, (60, 1))),
    "sparse blocks": lambda: sparse_blocks((50, 2)),
    "sparse column chunks": lambda: sparse_blocks((50, 1), sp.csc_matrix),
    "Dask values": lambda: dd.from_pandas(NUMBERS[["a", "b"]], 4).values,
    "Dask frame": lambda: dd.from_pandas(NUMBERS[["a", "b"]], 4),
}
TARGETS = {
    "NumPy": lambda: Y,
    "list": Y.tolist,
    "pandas": lambda: pd.Series(Y, index=np.arange(len(Y))[::-1]),
    "Polars": lambda: pl.Series(Y),
    "Arrow": lambda: pa.chunked_array([Y[:9], Y[9:]]),
    "other chunks": lambda: da.from_array(Y, ((3, 0, 200, 37),)),
    "unknown sizes": lambda: unknown(da.from_array(Y, ((3, 0, 200, 37),))),
    "Dask series": lambda: dd.from_pandas(pd.Series(Y), 5),
}


@pytest.mark.parametrize("kind", ARRAYS)
def test_every_kind_of_array_with_every_kind_of_target(kind):
    for make_target in TARGETS.values():
        assert_like(ARRAYS[kind](), NUMBERS, target=make_target())


def test_wide_sparse_input():
    rng = np.random.default_rng(0)
    dense = rng.normal(size=(600, 80)) * (rng.random((600, 80)) < 0.1)
    clean = pd.DataFrame(dense).assign(y=rng.normal(size=600))
    blocks = da.from_array(dense, (170, 33)).map_blocks(sp.csr_array, meta=sp.csr_array((0, 0)))
    for data in (sp.csc_array(dense), blocks):
        assert_like(data, clean, target=clean["y"])


CUTS = st.lists(st.integers(0, len(Y)), max_size=5).map(
    lambda ends: tuple(np.diff([0, *sorted(ends), len(Y)]).tolist())
)


@settings(max_examples=20)
@given(CUTS, CUTS, st.booleans(), st.booleans())
def test_any_partitioning_of_arrays(rows, target_rows, hide, hide_target):
    data, target = da.from_array(X, (rows, 1)), da.from_array(Y, (target_rows,))
    target = unknown(target) if hide_target else target
    assert_like(unknown(data) if hide else data, NUMBERS, target=target)


class Loader:
    def __init__(self):
        self.calls = []

    def __call__(self, i):
        self.calls.append(i)
        return FRAME.iloc[60 * i : 60 * i + 60]

    def __dask_tokenize__(self):
        return id(self)

    def frame(self):
        return dd.from_map(self, range(4), meta=FRAME[:0])

    def delayed_frame(self):
        return dd.from_delayed([dask.delayed(self)(i) for i in range(4)], meta=FRAME[:0])

    def array(self, n_rows=60):
        blocks = (dask.delayed(self)(i)[["a", "b", "y"]].to_numpy() for i in range(4))
        return da.concatenate([da.from_delayed(block, (n_rows, 3), float) for block in blocks])


SPLITS = {
    "frame and name": (Loader.frame, lambda d: (d, "y")),
    "frame and series": (Loader.frame, lambda d: (d[["a", "b", "c"]], d["y"])),
    "delayed frame and series": (Loader.delayed_frame, lambda d: (d[["a", "c"]], d["y"], d.b**2)),
    "array": (Loader.array, lambda d: (d[:, :2], d[:, 2])),
    "array, other chunks": (
        Loader.array,
        lambda d: (d[:, :2].rechunk((50, 1)), d[:, 2].rechunk(77)),
    ),
    "unknown sizes": (lambda loader: loader.array(np.nan), lambda d: (d[:, :2], d[:, 2])),
}


@pytest.mark.parametrize("split", SPLITS)
def test_each_block_is_loaded_once_and_prediction_is_lazy(split):
    loader, (load, cut) = Loader(), SPLITS[split]
    arguments = cut(load(loader))
    model = glr.LinearRegression().fit(*arguments)
    assert sorted(loader.calls) == [0, 1, 2, 3]
    predicted = model.predict(arguments[0])
    assert len(loader.calls) == 4
    assert len(predicted.compute()) == len(FRAME)
    assert Counter(loader.calls) == dict.fromkeys(range(4), 2)


@pytest.fixture
def decoded(monkeypatch):
    """The columns and the row count of each batch that Arrow decodes."""
    batches, original = [], pq.ParquetFile.iter_batches

    def iter_batches(*arguments, **options):
        for batch in original(*arguments, **options):
            batches.append((tuple(batch.schema.names), len(batch)))
            yield batch

    monkeypatch.setattr(pq.ParquetFile, "iter_batches", iter_batches)
    return batches


def test_a_frame_and_series_cut_from_parquet_line_up(tmp_path):
    frame = dd.read_parquet(write_files(FRAME.assign(unused=0.0), tmp_path, 12))
    assert_like(frame[["a", "b", "c"]], FRAME, target=frame["y"])
    some = frame[frame["a"] > 0]
    assert_like(some[["a", "b"]], NUMBERS[NUMBERS["a"] > 0], target=some["y"].values)


def test_a_row_group_of_small_pages_is_streamed(tmp_path):
    big = pd.DataFrame(np.random.default_rng(0).random((2_500_000, 2)), columns=["a", "y"])
    options = {"data_page_size": 10_000, "write_batch_size": 256, "use_dictionary": False}
    source = open_source(write_tables(tmp_path, big, row_group_size=len(big), **options), {})
    (part,), before = source.plan(Request(("a", "y"))).parts, pa.total_allocated_bytes()
    total, peak = 0.0, 0
    for chunk in part.read():
        total += chunk.table.column("y").to_numpy().sum()
        peak = max(peak, pa.total_allocated_bytes() - before)
    assert total == pytest.approx(big["y"].sum(), rel=1e-12)
    assert peak < 10e6


def test_parquet_rows_are_decoded_once_and_only_the_needed_columns(tmp_path, decoded):
    model = glr.LinearRegression(features=["a"]).fit(write_files(FRAME, tmp_path), "y")
    predicted = model.predict(tmp_path)
    assert dask.is_dask_collection(predicted)
    assert decoded == [(("a", "y"), 80)] * 3


def test_row_groups_that_cannot_pass_are_not_decoded(tmp_path, decoded):
    write_tables(tmp_path, FRAME.assign(i=range(240)), row_group_size=40)
    scan = glr.scan_parquet(tmp_path, [("i", ">=", 190)])
    assert glr.LinearRegression(features=["a"]).fit(scan, "y").report_.n_rows == 50
    assert sum(n_rows for _, n_rows in decoded) == 80


def test_small_files_are_grouped_and_big_ones_split(tmp_path):
    def n_tasks(path):
        return len(open_source(path, {}).plan(Request(("a", "y"))).parts)

    assert n_tasks(write_files(FRAME, tmp_path / "small", 60)) <= 10
    big = pd.DataFrame(np.random.default_rng(0).random((400_000, 2)), columns=["a", "y"])
    folder = write_tables(tmp_path / "big", big, row_group_size=30_000, use_dictionary=False)
    assert n_tasks(folder) >= 3
    assert_like(folder, big)


def test_prediction_matches_columns_by_name_and_keeps_a_dask_index():
    model, (_, fitted) = glr.LinearRegression().fit(FRAME, "y"), solve(FRAME)
    other = FRAME[["c", "b", "a"]].rename(columns={"a": " A"}).set_axis(FRAME.index * 3)
    np.testing.assert_allclose(model.predict(other), fitted)
    predicted = model.predict(dd.from_pandas(other, 3)).compute()
    pd.testing.assert_series_equal(predicted, pd.Series(fitted, other.index, name="prediction"))


def test_a_feature_cannot_stand_in_for_one_spelt_alike():
    model = glr.LinearRegression().fit(NUMBERS.rename(columns={"b": "A"}), "y")
    with pytest.raises(glr.DataError, match="no column 'A'"):
        model.predict(NUMBERS)


def test_dates_and_durations_are_days():
    days = np.arange(240) % 50 + 20_000
    clean = pd.DataFrame({"t": days, "y": Y})
    instants = days.astype("datetime64[D]").astype("datetime64[ns]")
    zoned = pd.Series(instants).dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
    for column in (instants, zoned, pd.Series(instants).dt.date, pd.to_timedelta(days, "D")):
        assert_like(clean.assign(t=column), clean)
    assert_like(instants[:, None], clean, target=Y)


def test_python_objects_in_a_dask_frame():
    clean = FRAME.round({"a": 2})
    objects = clean.astype({"c": object}).assign(a=[Decimal(str(a)) for a in clean["a"]])
    with dask.config.set({"dataframe.convert-string": False}):
        assert_like(dd.from_pandas(objects, 3), clean)


def test_categoricals_of_numbers_and_intervals(tmp_path):
    codes = FRAME.assign(c=pd.Categorical(FRAME["c"].map({"north": 1, "south": 5, "west": 70})))
    for data in (codes, write_files(codes, tmp_path)):
        assert assert_like(data, FRAME).terms_[2:] == ["c[5]", "c[70]"]
    bins = FRAME.assign(c=pd.cut(codes["c"].astype(int), [0, 2, 6, 99]))
    assert assert_like(bins, FRAME).terms_[2:] == ["c[(2, 6]]", "c[(6, 99]]"]


def test_unused_polars_columns_may_have_any_type():
    extra = pl.Series("wide", range(240), pl.Int128)
    assert_like(pl.from_pandas(FRAME).with_columns(extra), FRAME, features=["a", "b", "c"])


def test_prediction_lines_up_an_offset_that_is_chunked_differently():
    model = glr.LinearRegression().fit(FRAME[["a", "c"]], Y, offset=X[:, 1])
    offset = da.from_array(X[:, 1], ((40, 200),))
    predicted = model.predict(dd.from_pandas(FRAME, 2), offset=offset).compute()
    expected = solve(FRAME[["a", "c"]].assign(y=Y - X[:, 1]))[1] + X[:, 1]
    np.testing.assert_allclose(predicted, expected)


def test_predictions_are_not_written_among_a_dask_frames_files(tmp_path):
    folder, model = write_files(FRAME, tmp_path / "data"), glr.LinearRegression().fit(FRAME, "y")
    frame = dd.read_parquet(folder)
    for data in (frame, frame[frame["a"] > 0], dd.read_parquet(folder, filesystem="arrow")):
        with pytest.raises(FileExistsError):
            model.predict_parquet(data, folder / "scored")
    model.predict_parquet(frame, tmp_path / "scored")
    np.testing.assert_allclose(pd.read_parquet(tmp_path / "scored")["prediction"], solve(FRAME)[1])


def test_frames_on_a_cluster(tmp_path):
    with threaded_client():
        frame = dd.read_parquet(write_files(FRAME, tmp_path))
        for data in (frame, frame.persist()):
            assert_like(data[["a", "b", "c"]], FRAME, target=data["y"])
        assert_like(ds.dataset(tmp_path), FRAME)
