"""Parquet as other writers store it, damaged, or in row groups that must not be held whole."""

import subprocess
import sys
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import glr_dask as glr
from glr_dask.sources.files import reading
from glr_dask.sources.files.formats import parquet
from glr_dask.sources.opening import open_source
from glr_dask.sources.source import Request
from tests.input_helpers import FRAME, assert_like, put, write_tables


@pytest.fixture(autouse=True)
def no_file_is_small(monkeypatch):
    monkeypatch.setattr(parquet, "SMALL_BYTES", 0)


@pytest.mark.parametrize("encoding", ["DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_text_of_version_2(tmp_path, encoding):
    options = {"use_dictionary": False, "column_encoding": {"c": encoding}, "row_group_size": 99}
    assert_like(write_tables(tmp_path, FRAME, data_page_version="2.0", **options), FRAME)


def test_a_decimals_damaged_length(tmp_path):
    rows = pa.table({"y": [Decimal("1.5"), Decimal("2.5")]})
    pq.write_table(rows, path := tmp_path / "p.parquet", store_schema=False)
    put(path, path.read_bytes().replace(b"\x15\x0e\x15\x02\x15\x02", b"\x15\x0e\x15\x22\x15\x02"))
    with pytest.raises(glr.DataError, match="corrupt"):
        glr.LinearRegression().fit(path, "y")


def test_a_footer_that_says_no_rows(tmp_path):
    count = b"\x16\xe0\x03\x19"  # The file's 240 rows, just before its list of row groups.
    whole = FRAME.to_parquet()
    start = whole.index(count, len(whole) - 8 - int.from_bytes(whole[-8:-4], "little"))
    path = put(tmp_path / "p.parquet", whole[:start] + b"\x16\x80\x00\x19" + whole[start + 4 :])
    assert pq.read_metadata(path).num_rows == 0
    assert_like(path, FRAME)


EVERY_BIT = """
import sys
import pyarrow as pa, pyarrow.parquet as pq
import glr_dask as glr
from glr_dask.sources.files.formats import parquet
from glr_dask.sources.opening import open_source
from glr_dask.sources.source import Request

path, parquet.SMALL_BYTES = sys.argv[1], 0
pq.write_table(pa.table({"x": [0.5, 1.5], "s": ["a", "b"]}), path, store_schema=False)
whole, refused = open(path, "rb").read(), 0
for place in range(len(whole) - 8 - int.from_bytes(whole[-8:-4], "little"), len(whole) - 40):
    for bit in (1, 4):
        with open(path, "wb") as file:
            file.write(whole[:place] + bytes([whole[place] ^ bit]) + whole[place + 1 :])
        try:
            source = open_source(glr.scan_parquet(path, [("x", ">", 0)]), {})
            source.column_type("s")
            for part in source.plan(Request(("x", "s"), frozenset("s"))).parts:
                list(part.read())
        except glr.DataError:
            refused += 1
print(refused)
"""


def test_no_damage_to_a_footer_ends_the_process(tmp_path):
    command = [sys.executable, "-c", EVERY_BIT, tmp_path / "p.parquet"]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    assert int(ended.stdout) > 50


@pytest.mark.parametrize("page_bytes", [8000, 1 << 18])
@pytest.mark.parametrize("scheme", ["file", "remote"])
def test_a_row_group_is_not_held_whole_nor_mapped(
    tmp_path, remote, monkeypatch, scheme, page_bytes
):
    for module in (parquet, reading):
        monkeypatch.setattr(module, "MOST_HELD", 1 << 20)
    values, path = np.random.default_rng(0).random(1_000_000), tmp_path / "p.parquet"
    pq.write_table(pa.table({"y": values}), path, data_page_size=page_bytes, use_dictionary=False)
    (part,) = open_source(f"{scheme}://{path}", {}).plan(Request(("y",), batch_rows=20_000)).parts
    before, total = pa.total_allocated_bytes(), 0.0
    for chunk in part.read():
        assert pa.total_allocated_bytes() - before < values.nbytes / 4
        total += chunk.table.column("y").to_numpy().sum()
    assert total == pytest.approx(values.sum())

    with pytest.raises(glr.DataError, match="p.parquet was changed"):
        for _ in part.read():
            if scheme == "remote":
                remote.marks = lambda path: {"ETag": "another"}
            path.write_bytes(b"")
        list(part.read())
