"""The quickest ways we know to get Parquet to a peer, and the cost of merely reading it."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow.parquet as pq


def on_threads(function, folder):
    """Apply a function to each file, on as many threads as Dask uses."""
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return list(pool.map(function, sorted(folder.rglob("*.parquet"))))


def batches(file, columns, text=()):
    reader = pq.ParquetFile(file, pre_buffer=False, buffer_size=1 << 18, read_dictionary=text)
    return reader.iter_batches(32_768, columns=columns, use_threads=False)


def decode(folder, columns, text=()):
    on_threads(lambda file: sum(map(len, batches(file, columns, text))), folder)


def load(folder, data, names):
    """The features, as a matrix or a DataFrame with categoricals, then the named columns."""
    table = pq.read_table(folder, columns=data.features + names, read_dictionary=data.categorical)
    if data.null_share:
        table = table.drop_null()
    if data.levels:
        x = table.select(data.features).to_pandas()
        for name in data.categorical:
            x[name] = x[name].cat.reorder_categories(sorted(x[name].cat.categories))
    else:
        x = np.empty((data.width, len(table)), data.dtype).T
        for j, name in enumerate(data.numeric):
            np.concatenate([piece.to_numpy() for piece in table[name].chunks], out=x[:, j])
    return x, *(table[name].to_numpy() for name in names)


def load_lazily(folder, data, names):
    """Dask arrays of the features and the target, with a block for each file."""
    import dask
    import dask.array as da

    columns = data.numeric + names

    @dask.delayed
    def read(file):
        table = pq.read_table(file, columns=columns, use_threads=False).combine_chunks()
        return table.to_batches()[0].to_tensor(row_major=False).to_numpy()

    def block(file):
        return da.from_delayed(read(file), (pq.read_metadata(file).num_rows, len(columns)), float)

    both = da.concatenate([block(file) for file in sorted(folder.glob("*.parquet"))])
    return both[:, :-1], both[:, -1]
