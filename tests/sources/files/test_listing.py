"""Every row counts once, or the fit stops: whatever the route to the files."""

import json
import ntpath
import os
import sys
import zipfile
from types import SimpleNamespace

import fsspec
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from fsspec.implementations import local
from fsspec.implementations.memory import MemoryFileSystem
from pyarrow.fs import FSSpecHandler, LocalFileSystem, PyFileSystem, SubTreeFileSystem

import glr_dask as glr
from glr_dask.sources.files.filesystem import FileSystem
from glr_dask.sources.files.folders import ancestors
from glr_dask.sources.opening import open_source
from tests.input_helpers import FRAME, assert_like, put, read_columns


def n_rows(data):
    return len(read_columns(data, "y")["y"])


@pytest.fixture
def days(tmp_path):
    for day in range(3):
        put(tmp_path / f"t/day={day}/p.parquet", FRAME[80 * day :][:80])
    return tmp_path / "t"


@pytest.mark.parametrize("pattern", ["", "/*/*.parquet", "/**/*.parquet", "/day=*"])
@pytest.mark.parametrize("scheme", ["remote", "async-remote"])
def test_a_listing_is_retried_and_then_an_error(days, remote, scheme, pattern):
    def before(kind, path):
        if kind == "ls" and path.endswith("day=1") and failures:
            raise failures.pop()

    remote.before, failures = before, [ConnectionResetError()] * 3
    assert n_rows(f"{scheme}://{days}{pattern}") == 240
    failures = [ConnectionResetError()] * 4
    with pytest.raises(OSError, match="Cannot access .*day=1"):
        n_rows(f"{scheme}://{days}{pattern}")


@pytest.mark.parametrize("pattern", ["", "/*/*.parquet"])
def test_a_local_folder_that_cannot_be_listed(days, pattern, monkeypatch):
    def scandir(path, real=os.scandir):
        if path.endswith("day=1"):
            raise PermissionError(13, "Permission denied", path)
        return real(path)

    monkeypatch.setattr(os, "scandir", scandir)
    with pytest.raises(PermissionError, match="day=1"):
        n_rows(f"{days}{pattern}")


@pytest.mark.parametrize(
    "name", ["day=3/rows.json", "day=3/rows.log", "day=3/x.orc", "03/rows.txt"]
)
def test_a_partition_of_files_that_are_not_read(days, name):
    put(days / name, '{"y": 1}')
    with pytest.raises(glr.DataError, match=name.partition("/")[2]):
        n_rows(days)
    if "=" in name:
        assert n_rows(glr.scan_parquet(days, [("day", "<", 3)])) == 240


def test_notes_and_unfinished_copies_are_no_data(days):
    for name in ("docs/README.md", "day=3/_SUCCESS", "day=1/q.parquet._COPYING_", "config.json"):
        put(days / name, "{}")
    assert n_rows(days) == 240


def test_a_json_file_is_data_if_it_has_a_row_on_each_line(days):
    put(days / "day=3/rows.json", '{"y": 1}\n{"y": 2}\n')
    put(days / "day=3/settings.json", '{\n  "y": {}\n}\n')
    assert n_rows(days) == 242


def test_a_folder_above_the_data_may_be_forbidden(days, remote):
    def before(kind, path):
        if not path.startswith(str(days)):
            raise OSError(f"Forbidden: {path}")

    remote.before = before
    assert n_rows(f"remote://{days}") == 240


def test_one_name_on_two_hosts_or_in_two_archives(tmp_path, remote, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, rows in {"one": FRAME[:99], "two": FRAME[99:]}.items():
        with zipfile.ZipFile(f"{name}.zip", "w") as archive:
            archive.write(put(tmp_path / name / "p.parquet", rows), "p.parquet")
    hosts = [f"remote://{host}{tmp_path}/HOST" for host in ("one", "two")]
    assert_like([*hosts, f"{hosts[0]}/p.parquet"], FRAME)
    assert_like(
        [
            "zip://*.parquet::one.zip",
            "zip://p.parquet::two.zip",
            f"zip://p.parquet::{tmp_path}/one.zip",
        ],
        FRAME,
    )


def test_an_account_is_in_the_url_and_its_aliases_share_options(monkeypatch):
    class Azure(MemoryFileSystem):
        protocol = "abfs"

        @classmethod
        def _strip_protocol(cls, path):
            container, _, rest = path.removeprefix("abfs://").partition("@")
            return f"/{container}/{rest.partition('/')[2]}" if rest else f"/{container.lstrip('/')}"

    monkeypatch.setitem(sys.modules["fsspec.registry"]._registry, "abfs", Azure)
    Azure().pipe("/lake/t/p.parquet", FRAME.to_parquet())
    url = "://lake@mine.dfs.core.windows.net/t"
    source = open_source(glr.scan_parquet(f"abfss{url}", storage_options={"anon": True}), {})
    assert source.locations() == [f"abfs{url}", f"abfs{url}/p.parquet"]
    assert source.options_for("abfss://other") == source.options_for("az://x") == {"anon": True}
    assert source.options_for("s3a://other") == {}


def test_windows_paths(monkeypatch):
    monkeypatch.setattr(local, "os", SimpleNamespace(sep="\\", path=ntpath, getcwd=lambda: "C:\\"))
    for typed, root in [(r"C:\lake\day=1", "C:/lake/day=1"), (r"\\host\share\t", "//host/share/t")]:
        files = FileSystem(typed)
        assert files.is_local
        assert files.url(files.root) == root
    assert list(ancestors("C:/lake/day=1")) == ["C:/lake/day=1", "C:/lake", "C:"]


def routes(table):
    """All the ways to a folder's Parquet files, which are in its partition day=1."""
    paths = sorted(table.rglob("*.parquet"))
    wrapped = PyFileSystem(FSSpecHandler(fsspec.filesystem("remote")))
    return [
        *(table.parent, paths[0].parent, f"{table}/**/*.parquet", f"{table.parent}/*/*/*/*", paths),
        *(f"remote://{paths[0].parent}", [f"remote://{path}" for path in paths]),
        ds.dataset(paths),
        ds.dataset(paths).filter(ds.field("a") > -99),
        ds.dataset([ds.dataset(path) for path in paths]),
        ds.dataset(list(map(str, paths)), filesystem=wrapped),
        ds.dataset(
            [path.name for path in paths],
            filesystem=SubTreeFileSystem(str(paths[0].parent), LocalFileSystem()),
        ),
    ]


@pytest.mark.parametrize(
    ("marker", "kind"),
    [
        ("_delta_log/0.json", "Delta"),
        (".hoodie/x", "Hudi"),
        ("metadata/v1.metadata.json", "Iceberg"),
    ],
)
def test_the_files_of_a_table_are_refused_by_any_route(tmp_path, remote, marker, kind):
    put(tmp_path / "t" / marker, "{}")
    one, _ = (put(tmp_path / f"t/data/01/{name}.parquet", FRAME) for name in "ab")
    for data in [*routes(tmp_path / "t"), one]:
        with pytest.raises(glr.DataError, match=f"/t is an? {kind} table"):
            n_rows(data)


def sink_log(*names, action="add"):
    entries = ({"path": f"s3a://moved/t/data/day=1/{n}.parquet", "action": action} for n in names)
    return "\n".join(["v1", *map(json.dumps, entries)])


LEFTOVERS = {
    "Spark": {
        "_spark_metadata/8": sink_log("p-tid-1-a"),
        "_spark_metadata/9.compact": sink_log("p-tid-2-a"),
        "_spark_metadata/10": sink_log("p-tid-4-a"),
        "_spark_metadata/.11.tmp": sink_log("p-tid-3-a"),
    },
    "Databricks": {
        "data/day=1/_committed_1": '{"added": ["p-tid-1-a.parquet"], "removed": []}',
        "data/day=1/_started_2": "",
        "data/day=1/_committed_2": json.dumps(
            {"added": ["p-tid-2-a.parquet"], "removed": ["p-tid-1-a.parquet"]}
        ),
        "data/day=1/_started_3": "",
    },
}


@pytest.mark.parametrize("writer", LEFTOVERS)
def test_files_that_were_never_committed_do_not_count(tmp_path, remote, writer):
    table = tmp_path / "t"
    for name, content in LEFTOVERS[writer].items():
        put(table / name, content)
    for name in ("1-a", "2-b", "3-a"):
        put(table / f"data/day=1/p-tid-{name}.parquet", FRAME.assign(y=0.0))
    put(table / "data/day=1/p-tid-2-a.parquet", FRAME[:99])
    put(table / "data/day=1/p-tid-4-a.parquet", FRAME[99:])
    for data in [table, *routes(table)]:
        assert read_columns(data, "y")["y"] == FRAME["y"].tolist()
    put(table / list(LEFTOVERS[writer])[2], "v1\n{")
    with pytest.raises(glr.DataError, match="committed files.*damaged"):
        n_rows(table)


def test_a_kept_key_has_one_type_whatever_tonights_folder(tmp_path):
    model = glr.LinearRegression().fit(FRAME, "y")
    for i, name in enumerate(["09", "10", "10.5", "__HIVE_DEFAULT_PARTITION__", "x"]):
        path = put(tmp_path / f"t/k={name}/p.parquet", FRAME)
        model.predict_parquet(path.parent, tmp_path / str(i), keep="k")
        kept = pq.read_table(tmp_path / str(i))["k"]
        assert (kept.type, kept[0].as_py()) == ("string", None if "HIVE" in name else name)


def test_rows_are_told_from_notes_by_their_columns(tmp_path):
    put(tmp_path / "sales.parquet", FRAME)
    put(tmp_path / "notes.txt", "Sales, by day\nAsk Ann, or Bob\n")
    put(tmp_path / "columns.txt", FRAME[:0].to_csv(index=False))
    put(tmp_path / "types.json", json.dumps(dict.fromkeys(FRAME, "double")))
    put(tmp_path / "settings.json", '{"y": 1, "seed": 3}')
    assert n_rows(tmp_path) == len(FRAME)
    put(tmp_path / "late.txt", FRAME[:5].to_csv(sep="\t", index=False))
    put(tmp_path / "one more.jsonl", FRAME[:1].to_json(orient="records", lines=True))
    assert n_rows(tmp_path) == len(FRAME) + 6


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("sales.txt", FRAME.to_csv(index=False), "may be a copy"),
        ("late.json", FRAME.to_json(orient="records"), "is not JSON Lines"),
        ("means.json", FRAME.mean(numeric_only=True).reindex(FRAME.columns).to_json(), "one more"),
    ],
    ids=["copy", "list", "object"],
)
def test_rows_that_cannot_be_taken_are_not_skipped(tmp_path, name, content, cause):
    put(tmp_path / "sales.parquet", FRAME)
    put(tmp_path / name, content)
    with pytest.raises(glr.DataError, match=f"{name} .*{cause}"):
        n_rows(tmp_path)
