"""Publishing predictions, with a failure, a kill or another job at every step."""

import json
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from types import SimpleNamespace
from uuid import uuid4

import fsspec
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import glr_dask as glr
from glr_dask.sources.files.filesystem import FileSystem
from glr_dask.storage import staging
from tests.helpers import sample_frame
from tests.storage import test_atomic  # noqa: F401  (It registers renaming://.)

FRAME = sample_frame(12).assign(day=[1, 2] * 6)
MODEL = glr.LinearRegression(features=["a"], progress=False).fit(FRAME, "y")
WRITES = {"pipe_file", "cp_file", "mv", "rm", "rm_file", "makedirs"}


class Killed(BaseException):
    pass


class Place:
    """A destination. Each run writes its name in every row."""

    def __init__(self, scheme, keys, tmp_path):
        self.url, self.keys = f"{scheme}{tmp_path}/{uuid4().hex}/scored", keys
        self.files, self.root = fsspec.url_to_fs(self.url)
        if keys:  # A partition that no run touches.
            MODEL.predict_parquet(
                FRAME.assign(day=0, run="kept"), self.url, "run", partition_by=keys
            )

    def write(self, run, overwrite=True):
        rows = FRAME.assign(run=run)
        MODEL.predict_parquet(rows, self.url, "run", overwrite, partition_by=self.keys)

    def published(self):
        """The run whose rows, all and alone, stand beside the marker; None with no marker."""
        if not self.files.exists(f"{self.root}/_SUCCESS"):
            return None
        parts = [path for path in self.files.find(self.root) if path.endswith(".parquet")]
        tables = [pq.read_table(pa.BufferReader(self.files.cat_file(path))) for path in parts]
        counts = pd.concat(table.to_pandas() for table in tables).run.value_counts().to_dict()
        assert counts.pop("kept", 0) == (12 if self.keys else 0)
        ((run, n_rows),) = counts.items()
        assert n_rows == 12
        return run

    def leftovers(self):
        found = self.files.find(os.path.dirname(self.root))
        return [path for path in found if "_glr" in path or path.endswith(".tmp")]


@pytest.fixture(
    params=[("", ()), ("", ("day",)), ("memory://", ()), ("renaming://", ("day",))], ids=str
)
def new_place(request, tmp_path, monkeypatch):
    monkeypatch.setattr(staging, "_PATIENCE_SECONDS", 0.002)
    monkeypatch.setattr(os, "fsync", lambda _: None)
    return lambda: Place(*request.param, tmp_path)


def interrupted(place, step, action, lasting=False):
    """Write "new", with an action before one of its writes. Gives its error, or "no such step"."""
    steps, acting = count(), threading.Event()

    def hook(function, applies=lambda *_: True):
        def call(*arguments, **options):
            if applies(*arguments) and not acting.is_set():
                number = next(steps)
                if number == step or (lasting and number > step):
                    action(acting)
            return function(*arguments, **options)

        return call

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(FileSystem, "call", hook(FileSystem.call, lambda _, m, *__: m in WRITES))
        patch.setattr(os, "rename", hook(os.rename))
        patch.setattr(shutil, "rmtree", hook(shutil.rmtree))
        patch.setattr("glr_dask.storage.moving._COPIES", 1)
        try:
            place.write("new")
        except (OSError, Killed) as error:
            return error
    return None if next(steps) > step else "no such step"


def at_every_step(new_place, action, lasting=False):
    for step in count():
        place = new_place()
        place.write("old")
        outcome = interrupted(place, step, lambda acting, p=place: action(p, acting), lasting)
        if outcome == "no such step":
            assert step > 8
            return
        yield place, outcome


def test_a_failure_leaves_the_old_output(new_place):
    def fail(*_):
        raise PermissionError("denied")

    for place, error in at_every_step(new_place, fail):
        assert place.published() == ("old" if error else "new")
        assert not error or not place.leftovers()


def test_after_a_kill_the_next_run_finds_one_output_and_cleans_up(new_place):
    def kill(*_):
        raise Killed

    found = set()
    for place, _ in at_every_step(new_place, kill, lasting=True):
        assert place.published() in (None, "old", "new")
        with pytest.raises(FileExistsError, match="overwrite"):
            place.write("refused", overwrite=False)
        found.add(place.published())
        place.write("next")
        assert (place.published(), place.leftovers()) == ("next", [])
    assert found == {"old", "new"}


def test_another_job_may_run_while_one_stands_still(new_place):
    def other_job(place, acting):
        acting.set()
        place.write("other")
        acting.clear()

    for place, error in at_every_step(new_place, other_job):
        assert error is None or isinstance(error, FileExistsError)
        assert place.published() in (["other"] if error else ["new", "other"])
        assert place.leftovers() == []


def test_of_jobs_that_start_together_one_wins(new_place, monkeypatch):
    monkeypatch.setattr(staging, "_PATIENCE_SECONDS", 2)
    place, start = new_place(), threading.Barrier(3)

    def job(run):
        start.wait()
        with suppress(FileExistsError):
            place.write(run, overwrite=False)
            return run

    with ThreadPoolExecutor(3) as pool:
        winners = list(filter(None, pool.map(job, "abc")))
    assert (winners, place.leftovers()) == ([place.published()], [])


def test_a_copy_that_only_starts_is_waited_for(tmp_path):
    class Slow(MemoryFileSystem):
        """Like Azure. Here a copy ends when its target is next asked about."""

        protocol, pending = "slow", {}  # noqa: RUF012

        @classmethod
        def _strip_protocol(cls, path):
            return super()._strip_protocol(path.removeprefix("slow://"))

        def cp_file(self, source, target):
            self.pipe_file(target, b"")
            self.pending[target] = source

        def size(self, path):
            size = super().size(path)
            if path in self.pending:
                super().cp_file(self.pending.pop(path), path)
            return size

    fsspec.register_implementation("slow", Slow, clobber=True)
    place = Place("slow://", (), tmp_path)
    for run in ("old", "new"):
        place.write(run)
        assert place.published() == run


def test_what_version_1_left_on_an_object_store_is_replaced(tmp_path):
    place, old, killed = Place("memory://", (), tmp_path), "0" * 16, "1" * 16
    part = "part-000000-000-glr{}.parquet".format
    marker = {"format": "glr_dask predictions", "version": 1, "files": [part(old)]}
    place.files.pipe_file(f"{place.root}/_SUCCESS", json.dumps(marker).encode())
    for name in (part(old), part(killed), f"_glr-staging-{killed}/{part(killed)}"):
        place.files.pipe_file(f"{place.root}/{name}", b"rows")
    place.write("new")
    assert (place.published(), place.leftovers()) == ("new", [])


@pytest.mark.parametrize("keys", [(), ("day",)])
@pytest.mark.parametrize("late", [".parquet", "/_SUCCESS"])
def test_a_copy_that_lands_after_the_next_job_is_taken_back(tmp_path, monkeypatch, keys, late):
    place, copy = Place("memory://", keys, tmp_path), MemoryFileSystem.cp_file

    def stall(self, source, target):
        if not target.endswith(late):
            return copy(self, source, target)
        in_flight = self.cat_file(source)
        monkeypatch.setattr(MemoryFileSystem, "cp_file", copy)
        place.write("other")
        return self.pipe_file(target, in_flight)

    place.write("old")
    monkeypatch.setattr(staging, "_PATIENCE_SECONDS", 0.002)
    monkeypatch.setattr("glr_dask.storage.moving._COPIES", 1)
    monkeypatch.setattr(MemoryFileSystem, "cp_file", stall)
    with pytest.raises(FileExistsError, match="Another job"):
        place.write("new")
    assert (place.published(), place.leftovers()) == ("other", [])
    listed = json.loads(place.files.cat_file(f"{place.root}/_SUCCESS"))["files"]
    assert [f"{place.root}/{name}" for name in listed] == place.files.glob(f"{place.root}/**/part*")


def test_a_slow_request_does_not_cost_a_job_its_turn(tmp_path, monkeypatch):
    def sleep(seconds):
        clock.now += seconds
        if clock.now > 20:
            held.append(slow._has("claim"))
            slow._drop("claim")

    files, held = FileSystem(f"memory://{tmp_path}/scored"), []
    slow = staging.Staging.of(files, files.root)
    clock = SimpleNamespace(now=0.0, sleep=sleep, monotonic=lambda: clock.now)
    monkeypatch.setattr(staging, "time", clock)
    slow._claim()
    with staging.Staging.of(files, files.root)._turn():
        assert held == [True]
