"""The ways in which a user holds data. Each is a context manager that gives a `Held`."""

import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from unittest.mock import patch

import fsspec
import loading
import pyarrow as pa
import pyarrow.parquet as pq
from fsspec.spec import AbstractBufferedFile

import glr_dask as glr


@dataclass(frozen=True)
class Held:
    """An input: glr_dask's arguments, a peer's (made while timed), and one sweep over it."""

    arguments: tuple
    load: Callable
    read: Callable
    features: list | None = None


@contextmanager
def parquet(data, names):
    folder = data.parquet()
    yield Held(
        (folder, *names),
        lambda: loading.load(folder, data, names),
        lambda: loading.decode(folder, data.features + names, data.categorical),
        data.features,
    )


@contextmanager
def few_columns(data, names):
    """Only the first five features are used."""
    folder, used = data.parquet(), replace(data, width=5)
    yield Held(
        (folder, *names),
        lambda: loading.load(folder, used, names),
        lambda: loading.decode(folder, used.features + names),
        used.features,
    )


@contextmanager
def cluster(data, names):
    """Two workers, at Dask's default settings."""
    from distributed import Client

    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    # Starting workers sets thread limits in our own environment, which later cells would inherit.
    with parquet(data, names) as held, patch.dict(os.environ), Client(**options):
        yield held


@contextmanager
def numpy(data, names):
    arrays = data.arrays(names)
    yield Held(arrays, lambda: arrays, arrays[0].sum)


def _split(frame, data, names):
    return frame[data.features], *(frame[name].to_numpy() for name in names)


@contextmanager
def pandas(data, names):
    frame = data.table(data.rows).select(data.features + names).to_pandas()
    arrays = _split(frame, data, names)
    yield Held((frame, *names), lambda: arrays, lambda: frame.sum(skipna=False), data.features)


@contextmanager
def dask_frame(data, names):
    import dask.dataframe as dd

    frame = dd.read_parquet(data.parquet(), columns=data.features + names)
    sizes = frame.map_partitions(lambda part: part.shape[0])
    yield Held(
        (frame, *names), lambda: _split(frame.compute(), data, names), sizes.compute, data.features
    )


@contextmanager
def dask_array(data, names):
    """The in-memory peers get the NumPy arrays for nothing."""
    import dask
    import dask.array as da

    arrays = data.arrays(names)
    rows = -(-data.rows // 16)
    lazy = dask.persist(*(da.from_array(array, (rows, *array.shape[1:])) for array in arrays))
    yield Held(lazy, lambda: arrays, lazy[0].sum().compute)


@contextmanager
def polars(data, names):
    import polars as pl

    frame = pl.from_arrow(data.table(data.rows).select(data.features + names))

    def load():
        return frame.select(data.features).to_numpy(), *(frame[name].to_numpy() for name in names)

    yield Held((frame, *names), load, frame.sum, data.features)


def _by_table(source, read, data, names):
    """An input that a peer reads, by `read`, as an Arrow table."""
    return Held((source, *names), lambda: loading.unpack(read(), data, names), read, data.features)


@contextmanager
def csv(data, names):
    import polars as pl

    def write(table, folder, part):
        pl.from_arrow(table).write_csv(folder / f"part-{part:05}.csv")

    def read():
        return pl.scan_csv(folder / "*.csv").select(data.features + names).collect().to_arrow()

    folder = data.files("csv", write)
    yield _by_table(folder, read, data, names)


@contextmanager
def delta(data, names):
    """A peer asks the log for the files, and reads them as plain Parquet."""
    from deltalake import DeltaTable, write_deltalake

    def read():
        return pq.read_table(DeltaTable(folder).file_uris(), columns=data.features + names)

    folder = data.files("delta", lambda rows, path, _: write_deltalake(path, rows, mode="append"))
    yield _by_table(folder, read, data, names)


@contextmanager
def filtered(data, names):
    """Hive folders, with a condition on the folders and another on the rows."""
    conditions = [("fold", "<", 4), ("weight", ">", 1)]

    def read():
        return pq.read_table(folder, columns=data.features + names, filters=conditions)

    folder = data.files("hive", lambda rows, path, _: pq.write_to_dataset(rows, path, ["fold"]))
    yield _by_table(glr.scan_parquet(folder, conditions), read, data, names)


class Distant(fsspec.AbstractFileSystem):
    """Local files, where each request waits as one to an object store does."""

    protocol, root_marker, delay = "distant", "/", 0.025

    def _describe(self, path):
        status, kind = path.stat(), "directory" if path.is_dir() else "file"
        return {"name": str(path), "size": status.st_size, "type": kind, "mtime": status.st_mtime}

    def info(self, path, **_):
        time.sleep(self.delay)
        return self._describe(Path(self._strip_protocol(path)))

    def ls(self, path, detail=True, **_):
        time.sleep(self.delay)
        path = Path(self._strip_protocol(path))
        found = sorted(path.iterdir()) if path.is_dir() else [path]
        return list(map(self._describe if detail else str, found))

    def cat_file(self, path, start=None, end=None, **_):
        time.sleep(self.delay)
        with open(self._strip_protocol(path), "rb") as file:
            start, end, _ = slice(start, end).indices(os.fstat(file.fileno()).st_size)
            file.seek(start)
            return file.read(max(end - start, 0))

    def _open(self, path, mode="rb", **options):
        return AbstractBufferedFile(self, path, mode, **options)


@contextmanager
def remote(data, names):
    """A peer fetches whole files, one request each, 32 at a time."""
    fsspec.register_implementation(Distant.protocol, Distant, clobber=True)
    url, store = f"{Distant.protocol}://{data.parquet()}", Distant()

    def fetch(file):
        content = pa.BufferReader(store.cat_file(file))
        return pq.ParquetFile(content).read(data.features + names, use_threads=False)

    def read():
        with ThreadPoolExecutor(32) as pool:
            return pa.concat_tables(pool.map(fetch, store.ls(url, detail=False)))

    yield _by_table(url, read, data, names)
