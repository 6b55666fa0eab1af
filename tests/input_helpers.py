"""An independent solve, and a table to solve, for the tests of input."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

import glr_dask as glr
from glr_dask.sources.opening import open_source
from glr_dask.sources.source import Request
from tests.helpers import coefficients, sample_frame

FRAME = sample_frame(240)[["a", "b", "c", "y"]]


def solve(frame, target="y"):
    """Coefficients and fitted values by SVD on dummies. A row with a missing value gets NaN."""
    used = frame.dropna()
    columns = [np.ones(len(used))]
    for _, values in used.drop(columns=target).items():
        is_number = pd.api.types.is_numeric_dtype(values)
        columns.append(values if is_number else pd.get_dummies(values, drop_first=True))
    matrix = np.column_stack(columns).astype(float)
    solution = np.linalg.lstsq(matrix, used[target].to_numpy(float), rcond=None)[0]
    return solution, pd.Series(matrix @ solution, used.index).reindex(frame.index).to_numpy()


def assert_like(data, clean, ordered=True, target="y", **parameters):
    """Fitting and predicting `data` give what an independent solve gives on a clean frame."""
    expected, fitted = solve(clean)
    model = glr.LinearRegression(**parameters).fit(data, target)
    np.testing.assert_allclose(coefficients(model), expected, rtol=1e-8, atol=1e-10)
    assert model.report_.n_rows == len(clean.dropna())
    order = np.asarray if ordered else np.sort
    predicted = np.asarray(model.predict(data))
    np.testing.assert_allclose(order(predicted), order(fitted), rtol=1e-8, atol=1e-9)
    return model


def write_tables(folder, *tables, **options):
    """Write frames or Arrow tables as numbered files. Returns the folder."""
    folder.mkdir(parents=True, exist_ok=True)
    for i, table in enumerate(tables):
        if isinstance(table, pd.DataFrame):
            table = pa.Table.from_pandas(table, preserve_index=False).replace_schema_metadata()
        pq.write_table(table, folder / f"part-{i:03}.parquet", **options)
    return folder


def unknown(array):
    chunks = ((np.nan,) * array.numblocks[0], *array.chunks[1:])
    return array.map_blocks(np.asarray, chunks=chunks, dtype=float)


def read_columns(data, *names):
    """Some columns' values as the tasks of a pass get them."""
    plan = open_source(data, {}).plan(Request(names))
    tables = [chunk.table for part in plan.parts for chunk in part.read()]
    return {name: [v for table in tables for v in table.column(name).to_pylist()] for name in names}


def put(path, content):
    """Write text, bytes, or a frame as Parquet. Returns the path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    content = content.to_parquet(index=False) if isinstance(content, pd.DataFrame) else content
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path
