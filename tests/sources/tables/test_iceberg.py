"""An Iceberg table gives the fit of its live rows, and a refit reads only its new files."""

import json
import shutil
import struct
import zlib

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.types import DoubleType
from pyroaring import BitMap

import glr_dask as glr
from tests.input_helpers import FRAME, assert_like, put
from tests.sources.tables.test_delta import arrow, files_read


@pytest.fixture
def table(tmp_path):
    with SqlCatalog("test", uri="sqlite:///:memory:", warehouse=tmp_path.as_uri()) as catalog:
        catalog.create_namespace("shop")
        yield catalog.create_table("shop.orders", arrow(FRAME).schema)


FORMS = {
    "table": lambda table: table,
    "folder": lambda table: table.location(),
    "metadata": lambda table: table.metadata_location,
}


@pytest.mark.filterwarnings("ignore:Delete operation did not match")
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_appends_deletes_and_changes_of_schema(table, tmp_path, form):
    store = tmp_path / "store"
    table.update_spec().add_identity("c").commit()
    table.append(arrow(FRAME[:100]))
    assert files_read(form(table), FRAME[:100], store) == 3
    table.update_schema().add_column("new", DoubleType()).commit()
    table.append(arrow(FRAME[100:].assign(new=1.0)))
    assert files_read(form(table), FRAME, store) == 3
    table.delete(f"a == {FRAME['a'][150]}")
    live = FRAME.drop(150)
    assert files_read(form(table), live, store) == 1
    for old, new in [("a", "x"), ("b", "a"), ("x", "b")]:
        table.update_schema().rename_column(old, new).commit()
    files_read(form(table), live.assign(a=live["b"], b=live["a"]), store)
    with pytest.raises(FileExistsError):
        model = glr.LinearRegression().fit(FRAME, "y")
        model.predict_parquet(form(table), tmp_path / "shop" / "orders" / "scored")


def test_a_scan_keeps_its_snapshot_columns_and_filter(table, tmp_path):
    table.append(arrow(FRAME))
    snapshot = table.current_snapshot().snapshot_id
    table.append(arrow(FRAME.assign(y=0.0)))
    for levels in [("north", "west"), ("north", "south")]:
        scan = table.scan(f"b > 4 and c in {levels}", ("a", "y"), snapshot_id=snapshot)
        live = FRAME[(FRAME["b"] > 4) & FRAME["c"].isin(levels)][["a", "y"]]
        assert_like(scan, live)
        assert [files_read(scan, live, tmp_path / "store") for _ in range(2)] == [1, 0]
    with pytest.raises(glr.DataError, match="limit"):
        glr.LinearRegression().fit(table.scan(limit=9), "y")


def add_deletes(table, path, content, kind=FileFormat.PARQUET):
    entry = DataFile.from_args(
        content=content,
        file_path=str(path),
        file_format=kind,
        partition=next(iter(table.scan().plan_files())).file.partition,
        record_count=2,
        file_size_in_bytes=path.stat().st_size,
    )
    entry.spec_id = 0
    with table.transaction() as change, change.update_snapshot().fast_append() as snapshot:
        snapshot.append_data_file(entry)


def puffin(data_file, positions):
    bits = b"\xd1\xd3\x39\x64" + struct.pack("<QI", 1, 0) + BitMap(positions).serialize()
    blob = struct.pack(">I", len(bits)) + bits + struct.pack(">I", zlib.crc32(bits))
    entry = {"type": "deletion-vector-v1", "fields": [], "snapshot-id": -1, "sequence-number": -1}
    entry |= {"offset": 4, "length": len(blob), "properties": {"referenced-data-file": data_file}}
    footer = json.dumps({"blobs": [entry]}).encode()
    return b"PFA1" + blob + b"PFA1" + footer + struct.pack("<II", len(footer), 0) + b"PFA1"


def test_delete_files_and_imported_files(table, tmp_path):
    table.add_files([path := str(put(tmp_path / "imported.parquet", FRAME))])
    table.update_schema().rename_column("a", "x").commit()
    live = FRAME.rename(columns={"a": "x"})
    assert files_read(table, live, tmp_path / "store") == 1
    positions = pa.table({"file_path": [path, path, "another"], "pos": [3, 200, 5]})
    pq.write_table(positions, tmp_path / "positions")
    add_deletes(table, tmp_path / "positions", DataFileContent.POSITION_DELETES)
    assert len(table.scan().to_arrow()) == 238
    assert files_read(table, live.drop([3, 200]), tmp_path / "store") == 1
    vector = put(tmp_path / "vector", puffin(path, [3, 9, 200]))
    add_deletes(table, vector, DataFileContent.POSITION_DELETES, FileFormat.PUFFIN)
    assert len(table.scan().to_arrow()) == 237
    assert files_read(table, live.drop([3, 9, 200]), tmp_path / "store") == 1
    add_deletes(table, put(tmp_path / "equal", FRAME[:1]), DataFileContent.EQUALITY_DELETES)
    with pytest.raises(glr.DataError, match="Iceberg table .* equality deletes"):
        glr.LinearRegression().fit(table, "y")


def test_a_folder_whose_current_version_is_in_doubt(table):
    table.append(arrow(FRAME))
    current = table.metadata_location.removeprefix("file://")
    shutil.copy(current, current.replace(".metadata.json", "0.metadata.json"))
    with pytest.raises(glr.DataError, match="which version is current"):
        glr.LinearRegression().fit(table.location(), "y")
