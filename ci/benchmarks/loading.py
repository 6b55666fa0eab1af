"""The quickest ways we know to get Parquet to a peer, and the cost of merely reading it."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow.parquet as pq
from datasets import Gappy


def on_threads(function, folder):
    """Apply a function to each file, on as many threads as Dask uses."""
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return list(pool.map(function, sorted(folder.rglob("*.parquet"))))


def batches(file, columns, text=()):
    reader = pq.ParquetFile(file, pre_buffer=False, buffer_size=1 << 18, read_dictionary=text)
    return reader.iter_batches(32_768, columns=columns, use_threads=False)


def decode(folder, columns, text=()):
    on_threads(lambda file: sum(map(len, batches(file, columns, text))), folder)


def load(files, data, names):
    table = pq.read_table(files, columns=data.features + names, read_dictionary=data.categorical)
    return unpack(table, data, names)


def unpack(table, data, names):
    """The features, as a matrix or a DataFrame with categoricals, then the named columns."""
    if data.null_share and not isinstance(data, Gappy):
        table = table.drop_null()
    if data.levels:
        x = table.select(data.features).to_pandas()
        for name in data.categorical:
            x[name] = x[name].cat.reorder_categories(sorted(x[name].cat.categories))
    else:
        x = np.empty((data.width, len(table)), data.dtype).T
        for j, name in enumerate(data.numeric):
            pieces = [piece.to_numpy(zero_copy_only=False) for piece in table[name].chunks]
            np.concatenate(pieces, out=x[:, j])
    return x, *(table[name].to_numpy() for name in names)
