"""A Delta table gives the fit of its live rows, and a refit reads only its new files."""

import json
import struct
import zlib
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from numpy.testing import assert_allclose
from pyroaring import BitMap

import glr_dask as glr
from tests.helpers import coefficients
from tests.input_helpers import FRAME, assert_like, put, read_columns, solve

ROWS = FRAME.assign(c=FRAME["c"].replace({"south": "50% & more=é"}))
Z85 = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"


def arrow(frame):
    return pa.Table.from_pandas(frame, preserve_index=False)


def files_read(data, live, store):
    model = glr.LinearRegression(features=list(live)[:-1]).fit(data, "y", store=store)
    assert_allclose(coefficients(model), solve(live)[0])
    return model.report_.files_read


@pytest.mark.parametrize("keys", [None, ["c"]])
@pytest.mark.parametrize("form", [DeltaTable, str])
def test_appends_deletes_and_a_new_column(tmp_path, form, keys):
    path, store, each = tmp_path / "my table", tmp_path / "store", 3 if keys else 1
    write_deltalake(path, arrow(ROWS.assign(y=0.0)), partition_by=keys)
    write_deltalake(path, arrow(ROWS[:100]), mode="overwrite")
    assert files_read(form(path), ROWS[:100], store) == each
    write_deltalake(path, arrow(ROWS[100:].assign(new=1)), mode="append", schema_mode="merge")
    assert files_read(form(path), ROWS, store) == each
    DeltaTable(path).delete(f"a = {ROWS['a'][5]}")
    assert files_read(form(path), ROWS.drop(5), store) == 1
    assert_like(DeltaTable(path, version=1), ROWS[:100], ordered=False)
    scan = glr.scan_parquet(path, [("c", "!=", "west"), ("new", "==", 1)])
    assert_like(scan, ROWS[100:].query("c != 'west'"), ordered=False, features=["a", "b", "c"])


def commit(path, version, *actions):
    put(path / "_delta_log" / f"{version:020}.json", "\n".join(map(json.dumps, actions)))


def protocol(*features):
    versions = {"minReaderVersion": 3, "minWriterVersion": 7}
    return {"protocol": versions | {"readerFeatures": features, "writerFeatures": features}}


def metadata(mode, **stored):
    """Each column's name of today, with the name that it was first stored under."""
    fields = [
        {"name": name, "type": "string" if old == "c" else "double", "nullable": True}
        | {
            "metadata": {
                "delta.columnMapping.id": ord(old),
                "delta.columnMapping.physicalName": f"col-{old}",
            }
        }
        for name, old in stored.items()
    ]
    return {
        "metaData": {
            "id": "0",
            "format": {"provider": "parquet", "options": {}},
            "schemaString": json.dumps({"type": "struct", "fields": fields}),
            "partitionColumns": ["c"],
            "configuration": {
                "delta.columnMapping.mode": mode,
                "delta.columnMapping.maxColumnId": "200",
            },
        }
    }


def add(path, level, deleted=()):
    rows, name = ROWS[ROWS["c"] == level], f"x y/{zlib.crc32(level.encode())}.parquet"
    if not (path / name).exists():
        fields = [
            pa.field(f"col-{n}", "double", metadata={"PARQUET:field_id": str(ord(n))})
            for n in "aby"
        ]
        pq.write_table(pa.table([rows[n] for n in "aby"], pa.schema(fields)), put(path / name, ""))
    action = {"path": name.replace(" ", "%20"), "partitionValues": {"col-c": level}}
    action |= {"size": (path / name).stat().st_size, "modificationTime": 0, "dataChange": True}
    action["stats"] = json.dumps({"numRecords": len(rows)})
    if deleted:
        bits = struct.pack("<IQI", 1681511377, 1, 0) + BitMap(deleted).serialize()
        words = struct.iter_unpack(">I", bits + bytes(-len(bits) % 4))
        text = "".join(Z85[word // 85**i % 85] for (word,) in words for i in range(4, -1, -1))
        vector = {"storageType": "i", "pathOrInlineDv": text, "sizeInBytes": len(bits)}
        action["deletionVector"] = vector | {"cardinality": len(deleted)}
    return {"add": action}


@pytest.mark.parametrize("mode", ["name", "id"])
def test_deletion_vectors_and_renamed_columns(tmp_path, mode):
    path, store = tmp_path / "t", tmp_path / "store"
    files = [add(path, level) for level in ROWS["c"].unique()]
    features = protocol("columnMapping", "deletionVectors")
    commit(path, 0, features, metadata(mode, a="a", b="b", c="c", y="y"), *files)
    assert files_read(path, ROWS, store) == 3
    commit(path, 1, {"remove": add(path, "west")["add"]}, add(path, "west", [0, 7, 8]))
    live = ROWS.drop(ROWS.index[ROWS["c"] == "west"][[0, 7, 8]])
    assert files_read(path, live, store) == 1
    commit(path, 2, metadata(mode, a="a", b="b", c="c", y="y", new="n"))
    assert files_read(path, live, store) == 0
    commit(path, 3, metadata(mode, a="b", b="a", c="c", y="y"))
    swapped = live.assign(a=live["b"], b=live["a"])
    files_read(path, swapped, store)
    assert_like(DeltaTable(path), swapped, ordered=False)
    by_the_library = pa.table(DeltaTable(path).scan())["a"].to_pylist()
    assert sorted(read_columns(path, "a")["a"]) == sorted(by_the_library)


def test_a_feature_that_we_do_not_know_is_refused(tmp_path):
    features = protocol("columnMapping", f"feature{uuid4().hex}")
    commit(tmp_path, 0, features, metadata("name", a="a", c="c", y="y"), add(tmp_path, "west"))
    with pytest.raises(glr.DataError, match="Delta table .* cannot be read"):
        glr.LinearRegression().fit(tmp_path, "y")


def test_scores_are_not_written_inside_the_table(tmp_path):
    write_deltalake(tmp_path / "t", arrow(ROWS), partition_by=["c"])
    table, model = DeltaTable(tmp_path / "t"), glr.LinearRegression().fit(ROWS, "y")
    for data in (table, table.to_pyarrow_dataset(), tmp_path / "t"):
        with pytest.raises(FileExistsError):
            model.predict_parquet(data, tmp_path / "t" / "scored")
        model.predict_parquet(data, tmp_path / "scored", keep="c", overwrite=True)
        assert sorted(pq.read_table(tmp_path / "scored")["c"].to_pylist()) == sorted(ROWS["c"])
