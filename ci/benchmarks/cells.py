"""A cell is a task on some data, held in some way. It is timed from the input to the answer."""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from unittest.mock import patch

import loading
import numpy as np
from datasets import CACHE, Data
from peers import BY_HAND
from tasks import Fit

OURS, READING = "glr_dask", "reading"


@dataclass(frozen=True)
class Held:
    """An input: glr_dask's arguments, a peer's (made while timed), and one sweep over it."""

    arguments: tuple
    load: Callable
    read: Callable
    features: list | None = None
    lazily: Callable | None = None


@contextmanager
def parquet(data, names):
    folder = data.parquet()
    yield Held(
        (folder, *names),
        lambda: loading.load(folder, data, names),
        lambda: loading.decode(folder, data.features + names, data.categorical),
        data.features,
        lambda: loading.load_lazily(folder, data, names),
    )


@contextmanager
def cluster(data, names):
    from distributed import Client

    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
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
    yield Held(lazy, lambda: arrays, lazy[0].sum().compute, lazily=lambda: lazy)


@dataclass(frozen=True)
class Cell:
    task: Fit
    data: Data
    holder: Callable = parquet

    @property
    def peers(self):
        return list(self.task.peers)

    def adjusted(self, scale, seed):
        return replace(self, data=replace(self.data.scaled(scale), seed=seed))

    def hold(self):
        return self.holder(self.data, self.task.columns)

    def contestant(self, name, held):
        """The function to time."""
        if name == READING:
            return held.read
        if name == OURS:
            ours = self.task.ours(self.data, held.features)
            return lambda: ours(*held.arguments)
        theirs = self.task.theirs(self.data, name)
        load = held.lazily if name == BY_HAND else held.load
        return lambda: theirs(*load())


class Command(Cell):
    """Least squares from a shell, imports and all. The peer is a script of its own."""

    def contestant(self, name, held):
        if name == READING:
            return held.read
        folder, target = held.arguments
        if name == OURS:
            options = ["--target", target, "--features", ",".join(held.features), "--json"]
            command = ["-m", "glr_dask", "fit", folder, *options, "-o", CACHE / "model.json"]
            return lambda: np.array([*json.loads(python(*command))["coefficients"].values()])
        script = (
            "import loading, peers; from datasets import Data; "
            f"arrays = loading.load({str(folder)!r}, {self.data!r}, [{target!r}]); "
            "print(peers.cholesky(*arrays).tolist())"
        )
        return lambda: np.array(json.loads(python("-c", script)))


def python(*arguments):
    command, here = [sys.executable, *arguments], Path(__file__).parent
    return subprocess.run(command, cwd=here, capture_output=True, check=True).stdout
