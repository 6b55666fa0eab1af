"""How files are read: ahead of need, small ones together, and in tasks that the data decides."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.ipc
import pytest

import glr_dask as glr
from glr_dask.sources.files import ahead, fetching, formats, tasks
from glr_dask.sources.files.filters import EVERYTHING
from glr_dask.sources.files.formats.contents import Batch, Contents, Section
from glr_dask.sources.files.reading import FilePiece
from glr_dask.sources.files.stamps import Stamp
from glr_dask.sources.opening import open_source
from glr_dask.sources.source import Provenance, Request
from tests.input_helpers import FRAME, assert_like, put, read_columns
from tests.sources.files.stores import Meeting


@pytest.fixture
def wide(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).random((80_000, 8)), columns=list("abcdefgy"))
    for day in range(4):
        put(tmp_path / f"day={day}" / "p.parquet", frame[20_000 * day :][:20_000])
    return frame


@pytest.mark.parametrize("scheme", ["remote", "async-remote"])
def test_requests_of_every_kind_are_in_flight_together(tmp_path, wide, remote, monkeypatch, scheme):
    monkeypatch.setattr(tasks, "_TASK_BYTES", (1 << 30, 1 << 30))
    listings, footers, ranges, stamps = (Meeting(3) for _ in range(4))
    remote.before = lambda kind, path: kind == "ls" and "day=" in path and listings.attend()
    (part,) = open_source(f"{scheme}://{tmp_path}", {}).plan(Request(("a", "y"))).parts
    remote.requests.clear()

    def before(kind, path):
        is_footer = remote.requests["read"] <= 4
        (stamps if kind == "info" else footers if is_footer else ranges).attend()

    remote.before = before
    found = np.concatenate([chunk.table.column("y") for chunk in part.read()])
    np.testing.assert_array_equal(found, wide["y"])
    assert all(meeting.met.is_set() for meeting in (listings, footers, ranges, stamps))
    assert remote.requests["read"] == 4 * 3  # The footer and two columns.
    assert remote.requests["bytes"] < sum(p.stat().st_size for p in tmp_path.glob("*/*")) / 3


def test_long_ranges_are_fetched_in_parts(tmp_path, wide, remote, monkeypatch):
    monkeypatch.setattr(fetching, "_REQUEST_BYTES", 50_000)
    wide.to_csv(tmp_path / "day=0" / "p.csv", columns=["y"])
    for name, rows in [("p.parquet", wide[:20_000]), ("p.csv", wide)]:
        assert read_columns(f"remote://{tmp_path}/day=0/{name}", "y")["y"] == rows["y"].tolist()


def test_reading_ahead_holds_a_bounded_number_of_bytes():
    asked = []
    items = (asked.append(i) or i for i in range(100))
    for i in ahead.ahead(int, items, lambda i: 40 << 20):
        assert len(asked) <= i + 3
    assert len(asked) == 100


def test_small_files_are_joined_but_keep_their_rows_identity(tmp_path):
    for i in range(12):
        rows = FRAME[20 * i :][:20]
        put(
            tmp_path / f"k={i // 2}/{i % 2}.parquet",
            rows.astype({"a": "float32"}) if i == 11 else rows,
        )
    source = open_source(glr.scan_parquet(tmp_path, [("b", ">", 4)]), {})
    request = Request(("a", "c", "k", "y"), frozenset("ck"))
    single, joined = (
        [
            chunk
            for part in source.plan(replace(request, joined=joins)).parts
            for chunk in part.read()
        ]
        for joins in (False, True)
    )
    assert (len(single), len(joined)) == (12, 2)

    def identities(chunks):
        return [(c.origin, c.stream, list(c.positions)) for whole in chunks for c in whole.parts()]

    assert identities(joined) == identities(single)
    for name in request.columns:
        one, other = (
            [v for c in cs for v in c.table.column(name).to_pylist()] for cs in (single, joined)
        )
        assert one == other


@pytest.mark.parametrize(
    ("n_files", "size", "least", "most"),
    [
        (20, 27 << 20, 16, 32),
        (128, 64 << 20, 128, 256),
        (5000, 20_000, 24, 40),
        (10**4, 10**7, 2000, 2100),
    ],
)
def test_the_number_of_tasks_grows_with_the_data(tmp_path, n_files, size, least, most):
    (file,) = open_source(put(tmp_path / "p.parquet", FRAME), {}).listed
    pieces = [FilePiece(replace(file, stamp=Stamp(size)), EVERYTHING, 0)] * n_files
    groups = tasks.grouped(pieces, tasks.task_bytes(pieces))
    assert least <= len(groups) <= most
    assert sum(map(len, groups)) == n_files


@pytest.mark.parametrize(
    "change",
    [
        lambda rows: rows[["b", "a", "c", "y"]],
        lambda rows: rows.rename(columns=str.upper),
        lambda rows: rows.astype({"c": "category"}),
    ],
    ids=["order", "case", "dictionary"],
)
def test_one_of_many_tiny_files_differs_or_is_damaged(tmp_path, change):
    for i in range(12):
        rows = FRAME[20 * i :][:20]
        path = put(tmp_path / f"{i:02}.parquet", change(rows) if i == 5 else rows)
    assert_like(tmp_path, FRAME)
    with pytest.raises(glr.DataError, match="11.parquet cannot be read"):
        read_columns(put(path, path.read_bytes()[:-9]).parent, "y")


def test_provenance(tmp_path):
    paths = [put(tmp_path / f"day={day}/p.parquet", FRAME) for day in range(3)]
    source = open_source(glr.scan_parquet(tmp_path, [("day", ">", 0)]), {})
    expected = Provenance([str(tmp_path)], [["day > 0"]], 2, 2 * paths[0].stat().st_size)
    assert source.provenance() == expected
    assert open_source(FRAME, {}).provenance() is None


class Feather(Contents):
    name, suffixes = "Feather", (".feather",)

    def __init__(self, file):
        super().__init__(file)
        self.table = pa.ipc.open_file(file.open()).read_all().combine_chunks()
        self.columns, self.has_rows = self.table.column_names, len(self.table) > 0

    def type_of(self, column, as_category):
        return self.table[column].type

    def sections(self, wanted):
        (rows,) = self.table.select(wanted.columns).to_batches()
        yield Section(lambda fetched: iter([Batch(rows, 0, 1.0)]))


def test_a_new_format_gets_keys_filters_and_the_store(tmp_path, monkeypatch):
    monkeypatch.setitem(formats.FORMATS, Feather.name, Feather)
    for day in range(3):
        FRAME[80 * day :][:80].to_feather(put(tmp_path / f"t/day={day}/p.feather", ""))
    scan = glr.scan_parquet(tmp_path / "t", [("day", ">", 0), ("a", ">", 0)])
    assert_like(scan, FRAME[80:].query("a > 0"), features=["a", "b", "c"])
    fits = [glr.LinearRegression().fit(scan, "y", store=tmp_path / "store") for _ in range(2)]
    assert [fit.report_.files_read for fit in fits] == [2, 0]
