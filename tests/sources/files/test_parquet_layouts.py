"""Folders as writers leave them: Hive keys, stray files, odd paths, tables and broken files."""

from urllib.parse import quote

import dask.dataframe as dd
import deltalake
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

import glr_dask as glr
from tests.helpers import sample_frame, write_files
from tests.input_helpers import FRAME, assert_like, write_tables

CUTS = {"north": "Fair & 5%", "south": "Très=bon", "west": "Very Good"}
KEYED = FRAME.assign(c=FRAME["c"].map(CUTS), k=np.arange(240) % 2 + 9)[["a", "b", "c", "k", "y"]]
FEATURES = ["a", "b", "c", "k"]


def write_duckdb(frame, folder, keys, options=""):
    with duckdb.connect() as connection:
        connection.register("rows", pa.Table.from_pandas(frame, preserve_index=False))
        by = f"PARTITION_BY ({', '.join(keys)}){options}"
        connection.execute(f"COPY rows TO '{folder}' (FORMAT parquet, {by})")


def write_spark(frame, folder, keys):
    for values, rows in frame.groupby(keys, dropna=False):
        texts = ["__HIVE_DEFAULT_PARTITION__" if pd.isna(v) else quote(str(v), " ") for v in values]
        leaf = folder.joinpath(*map("{}={}".format, keys, texts))
        leaf.mkdir(parents=True)
        rows.drop(columns=keys).to_parquet(leaf / "part-0.c000.snappy.parquet", index=False)
        (leaf / ".part-0.c000.snappy.parquet.crc").write_bytes(b"crc")
    (folder / "_SUCCESS").touch()
    write_files(frame, folder / "_temporary" / "0", 1)


WRITERS = {
    "DuckDB": write_duckdb,
    "DuckDB, keys stored too": lambda *a: write_duckdb(*a, ", WRITE_PARTITION_COLUMNS true"),
    "Polars": lambda f, folder, keys: pl.from_pandas(f).write_parquet(folder, partition_by=keys),
    "pandas": lambda f, folder, keys: f.to_parquet(folder, partition_cols=keys, index=True),
    "Dask": lambda f, folder, keys: dd.from_pandas(f, 2).to_parquet(folder, partition_on=keys),
    "Spark": write_spark,
}


@pytest.mark.parametrize("writer", WRITERS)
def test_hive_datasets(writer, tmp_path):
    folder = tmp_path / "data"
    WRITERS[writer](KEYED, folder, ["c", "k"])
    model = assert_like(folder, KEYED, ordered=False)
    assert model.terms_ == ["a", "b", "c[Très=bon]", "c[Very Good]", "k"]

    rows = KEYED[KEYED["c"] == "Very Good"]
    (own,) = folder.glob("c=Very*")
    for part in (own, glr.scan_parquet(folder, [("c", "==", "Very Good")])):
        assert_like(part, rows, ordered=False)
        np.testing.assert_allclose(
            np.sort(model.predict(part).compute()), np.sort(model.predict(rows))
        )
    schema = pa.Schema.from_pandas(KEYED, preserve_index=False)
    assert_like(ds.dataset(folder, schema, partitioning="hive"), KEYED, ordered=False)


@pytest.mark.parametrize("key", ["c", "k"])
@pytest.mark.parametrize("writer", WRITERS)
def test_a_null_key_is_a_missing_value(writer, key, tmp_path):
    frame, folder = KEYED.astype({"k": "Int64"}), tmp_path / "data"
    frame.loc[:30, key] = None
    WRITERS[writer](frame, folder, [key])
    model = assert_like(folder, frame, ordered=False, features=FEATURES, missing="drop")
    assert model.report_.missing_by_column == {key: 31}
    with pytest.raises(glr.DataError, match=f"'{key}' in .*{key}=.*missing"):
        glr.LinearRegression().fit(folder, "y")


@pytest.mark.parametrize("levels", [("007", "08", "x"), ("1.1", "1.10", "x"), ("1", "1e3", "x")])
def test_a_keys_type_does_not_depend_on_the_folders_read(levels, tmp_path):
    frame = FRAME.assign(c=FRAME["c"].map(dict(zip(CUTS, levels, strict=True))))
    write_spark(frame, tmp_path, ["c"])
    scan = glr.scan_parquet(tmp_path, [("c", "!=", "x")])
    model = assert_like(scan, frame[frame["c"] != "x"], ordered=False, categorical=["c"])
    assert model.terms_[2:] == [f"c[{levels[1]}]"]
    predicted = model.predict(tmp_path / f"c={levels[1]}").compute()
    np.testing.assert_allclose(predicted, model.predict(frame[frame["c"] == levels[1]]))


@pytest.mark.parametrize("writer", WRITERS)
def test_date_and_boolean_keys(writer, tmp_path):
    days = np.arange(240) % 3 + 20_454  # From 2026-01-01.
    clean = FRAME[["a", "y"]].assign(date=days, flag=FRAME["b"] > 5)
    dated = clean.assign(date=pd.to_datetime(days, unit="D").date)
    if writer == "Dask":  # It would turn Python dates into text.
        dated = dated.astype({"date": pd.ArrowDtype(pa.date32())})
    WRITERS[writer](dated, tmp_path / "data", ["date", "flag"])
    scan = glr.scan_parquet(tmp_path / "data", [("date", ">=", "2026-01-02")])
    assert_like(scan, clean[days > 20_454], ordered=False)


def test_a_stored_index_is_a_feature_only_by_name(tmp_path):
    FRAME.set_index("b").to_parquet(tmp_path / "one.parquet")
    assert_like(tmp_path, FRAME.drop(columns="b"))
    assert_like(tmp_path, FRAME, features=["a", "b", "c"])


def test_files_beside_the_data(tmp_path):
    write_tables(tmp_path, pa.table({"other": pa.array([], "int8")}), FRAME[:99], FRAME[:0])
    FRAME[99:].to_parquet(tmp_path / "part-009")
    write_files(FRAME, tmp_path / "_temporary")
    for name in ("_SUCCESS", ".part-009.crc", "x.crc", "README", "README.md", "manifest.json"):
        (tmp_path / name).write_text("{}")
    for path in (tmp_path, f"{tmp_path}/*", f"{tmp_path}/**"):
        assert_like(path, FRAME)


@pytest.mark.parametrize("name", ["two words", "données", "sales [2026]", "100%25 (new)"])
def test_odd_paths(name, tmp_path):
    folder = write_files(FRAME, tmp_path / name)
    write_files(FRAME[:50], tmp_path / "sales 2")
    (folder / "part-002.parquet").rename(folder / f"part-{name}.parquet")
    for path in (folder, f"{folder}/", f"{folder}/*.parquet", sorted(folder.iterdir())):
        assert_like(path, FRAME)


def test_overlapping_paths_count_once(tmp_path, monkeypatch):
    folder = write_files(FRAME, tmp_path / "data")
    (tmp_path / "link").symlink_to(folder)
    monkeypatch.chdir(tmp_path)
    assert_like([folder, "data/part-001.parquet", "link", "data/../data/*.parquet"], FRAME)


def assert_refused(path, pattern, **parameters):
    """Fitting and predicting both stop."""
    model = glr.LinearRegression(**parameters)
    with pytest.raises(glr.DataError, match=pattern):
        model.fit(path, "y")
    with pytest.raises(glr.DataError, match=pattern):
        model.fit(FRAME, "y").predict(path).compute()


DAMAGE = {
    "zero bytes": lambda data: b"",
    "truncated": lambda data: data[:-40],
    "footer": lambda data: data[:-300] + b"\xff" * 292 + data[-8:],
    "one bit of a page": lambda data: data[:200] + bytes([data[200] ^ 1]) + data[201:],
}


@pytest.mark.parametrize("name", ["part-000.parquet", "part-001.parquet"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_broken_file_is_never_skipped(damage, name, tmp_path):
    write_tables(tmp_path, FRAME[:120], FRAME[120:], write_page_checksum=True, compression=None)
    (tmp_path / name).write_bytes(DAMAGE[damage]((tmp_path / name).read_bytes()))
    assert_refused(tmp_path, f"{name} cannot be read as Parquet.*Write it again", missing="drop")


def test_other_formats_show_how_to_read_them(tmp_path):
    (tmp_path / "rows.xlsx").write_bytes(b"PK\x03\x04 and so on")
    assert_refused(tmp_path / "rows.xlsx", "rows.xlsx.*pandas.read_excel")
    assert_refused(tmp_path / "absent", "absent does not exist")


@pytest.mark.parametrize("keys", [None, ["c"]])
def test_a_delta_table_is_read_whole_or_not_at_all(keys, tmp_path):
    table, frame = tmp_path / "table", KEYED.copy()
    frame.loc[:9, "c"] = None
    deltalake.write_deltalake(table, KEYED.assign(y=0.0), partition_by=keys)
    deltalake.write_deltalake(table, frame[:100], partition_by=keys, mode="overwrite")
    deltalake.write_deltalake(table, frame[100:].reset_index(drop=True), mode="append")
    inner = [next(table.glob("c=Very*"))] if keys else [f"{tmp_path}/*/*.parquet"]
    for path in (tmp_path, f"{table}/**/*.parquet", f"{tmp_path}/**/*.parquet", *inner):
        assert_refused(path, "Delta table.*own path")
    dataset = deltalake.DeltaTable(table).to_pyarrow_dataset()
    for data in (dataset, table):
        assert_like(data, frame, ordered=False, missing="drop")


def test_a_column_added_to_a_delta_table_does_not_drop_the_history(tmp_path):
    deltalake.write_deltalake(tmp_path, FRAME[:100].drop(columns="b"))
    later = FRAME[100:].reset_index(drop=True)
    deltalake.write_deltalake(tmp_path, later, mode="append", schema_mode="merge")
    with pytest.raises(glr.DataError, match="differ in their columns.*'b'"):
        glr.LinearRegression(missing="drop").fit(
            deltalake.DeltaTable(tmp_path).to_pyarrow_dataset(), "y"
        )


def test_the_files_of_an_iceberg_table_are_refused(tmp_path):
    write_files(FRAME, tmp_path / "data")
    (tmp_path / "metadata").mkdir()
    (tmp_path / "metadata" / "00001-a.metadata.json").write_text("{}")
    for path in (tmp_path, tmp_path / "data", f"{tmp_path}/*/*.parquet"):
        assert_refused(path, "Iceberg table")


def test_a_datasets_schema_chooses_the_columns_but_cuts_no_digits(tmp_path):
    clean = FRAME.assign(a=np.r_[FRAME["a"][:99].astype("float32"), FRAME["a"][99:]])
    write_tables(tmp_path, clean[:99].astype({"a": "float32"}), clean[99:])
    assert_like(ds.dataset(tmp_path), clean)
    narrow = pa.schema({"b": pa.float64(), "y": pa.float64()})
    assert_like(ds.dataset(tmp_path, schema=narrow), clean[["b", "y"]])


def test_every_usable_column_from_other_writers(shared_data):
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)
    n_columns = 0
    for path in sorted((shared_data / "parquet").glob("*.parquet")):
        table = pq.read_table(path)
        for name in (f.name for f in table.schema if any(test(f.type) for test in tests)):
            values = np.array(table[name].to_pylist(), float)
            model = glr.LinearRegression(features=[], missing="drop").fit(path, name)
            assert model.report_.n_rows == np.isfinite(values).sum(), (path.name, name)
            assert model.intercept_ == pytest.approx(np.nanmean(values), rel=1e-10, abs=1e-12)

            identity = glr.LinearRegression(missing="drop").fit(
                pd.DataFrame({name: [0.0, 1, 2]}), [0.0, 1, 2]
            )
            np.testing.assert_allclose(identity.predict(path), values, rtol=1e-12, atol=1e-12)
            scan = glr.scan_parquet(path, [(name, ">", 0.5)])
            np.testing.assert_allclose(identity.predict(scan), values[values > 0.5], rtol=1e-12)
            n_columns += 1
    assert n_columns == 69


def test_keys_in_another_case_or_hidden_from_one_of_two_paths(tmp_path):
    clean = FRAME.assign(k=np.repeat(["x", "1", "y"], 80))[["a", "b", "c", "k", "y"]]
    for i, name in enumerate(["K=x", "k=1", "K=y"]):
        write_files(FRAME[80 * i : 80 * i + 80], tmp_path / name / "batch")
    assert_like([tmp_path / "k=1" / "batch", tmp_path], clean, ordered=False)


def test_a_dangling_link_and_a_hudi_table(tmp_path):
    (write_files(FRAME, tmp_path / "links") / "gone.parquet").symlink_to(tmp_path / "absent")
    assert_refused(tmp_path / "links", "gone.parquet is a link to nothing")
    (write_files(FRAME, tmp_path / "table") / ".hoodie").mkdir()
    assert_refused(tmp_path / "table", "Hudi table")


def test_the_files_of_a_delta_table_are_refused_in_any_form(tmp_path):
    for _ in range(2):
        deltalake.write_deltalake(tmp_path, sample_frame(), mode="overwrite")
    for data in (sorted(tmp_path.glob("*.parquet")), ds.dataset(tmp_path)):
        with pytest.raises(glr.DataError, match="Delta table"):
            glr.LinearRegression(features=["a"]).fit(data, "y")


def test_a_link_to_a_listed_file_counts_once(tmp_path):
    write_files(sample_frame(60), tmp_path, 2)
    (tmp_path / "latest.parquet").symlink_to("part-001.parquet")
    assert glr.statistics(tmp_path, "y", features=["a"]).n_rows == 60
