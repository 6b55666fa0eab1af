"""Rows kept between passes: read once, within the budget, the same bits, and freed."""

import os
import signal
import weakref
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import dask
import numpy as np
import psutil
import pytest
from distributed import Client
from numpy.testing import assert_allclose, assert_array_equal

from glr_dask.execution import cluster, internals, shelves, spilling
from glr_dask.execution.keeping import KeptRows
from glr_dask.execution.passes import gather, reduce
from glr_dask.execution.plan import Partition, Plan
from glr_dask.execution.summing import total
from tests.clusters import eventually, local_cluster, threaded_client

N_PARTS, PART_BYTES = 12, 3 * 8000


@dataclass(frozen=True)
class Block:
    values: np.ndarray
    n_rows: int = 1000

    @property
    def nbytes(self):
        return self.values.nbytes


def note(log, event):
    with open(log, "a") as file:
        file.write(f"{event}\n")


def events(log):
    return Counter(Path(log).read_text().split())


def chunks_of(log, number):
    note(log, "read")
    rng = np.random.default_rng(number)
    return [rng.normal(size=1000) * 10.0 ** rng.integers(8) for _ in range(3)]


def files(log):
    return Plan([Partition(partial(chunks_of, log, i)) for i in range(N_PARTS)])


def collection(log):
    graph = {("rows", str(log), i): (partial(chunks_of, log, i),) for i in range(N_PARTS)}
    return Plan([Partition(iter, [key]) for key in graph], graph)


def encode(chunks):
    return map(Block, chunks)


def tripled(log, block):
    note(log, "recode")
    return Block(3 * block.values)


def add_up(blocks):
    return total(block.values for block in blocks)


def expected(recode=lambda block: block):
    return reduce(files(os.devnull), lambda chunks: add_up(map(recode, encode(chunks))), "test")


def held():
    """This process's bytes in memory, and its open files that have no name."""
    nameless = [f for f in Path("/proc/self/fd").glob("*") if "(deleted)" in os.path.realpath(f)]
    return shelves.bytes_in_memory(), len(nameless)


@pytest.fixture
def log(tmp_path):
    return tmp_path / "log"


@pytest.fixture(scope="module")
def running():
    with local_cluster() as workers, Client(workers, set_as_default=False) as client:
        yield client


@pytest.fixture
def client(running):
    running.wait_for_workers(2, timeout=30)
    with running.as_current():
        yield running


@pytest.mark.parametrize("source", [files, collection])
@pytest.mark.parametrize("budget", [0, 2.5 * PART_BYTES, 1e9])
def test_rows_are_read_and_recoded_once(source, budget, log, monkeypatch):
    monkeypatch.setattr(shelves, "BUDGET_BYTES", budget)
    before = held()
    with KeptRows(source(log), encode) as rows:
        for _ in range(2):
            assert_array_equal(reduce(rows.plan, add_up, "test"), expected())
        rows.recode(partial(tripled, log))
        for _ in range(3):
            found = reduce(rows.plan, add_up, "test")
            assert_array_equal(found, expected(partial(tripled, os.devnull)))
        assert held()[0] == min(budget // 8000 * 8000, N_PARTS * PART_BYTES)
        assert held()[1] - before[1] <= 7
    assert events(log) == {"read": N_PARTS, "recode": 3 * N_PARTS}
    assert held() == before


@pytest.mark.parametrize("source", [files, collection])
@pytest.mark.parametrize("why", ["not wanted", "disk is full", "folder is memory", "no folder"])
def test_what_cannot_be_spilled_is_read_again(source, why, log, monkeypatch):
    monkeypatch.setattr(shelves, "BUDGET_BYTES", 2.5 * PART_BYTES)
    if why == "disk is full":
        monkeypatch.setattr(spilling, "DISK_SHARE", -1)
    if why == "folder is memory":
        mounts = [mount._replace(fstype="tmpfs") for mount in psutil.disk_partitions(all=True)]
        monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)
    folder = str(log.parent / "absent") if why == "no folder" else None
    settings = dask.config.set(scheduler="synchronous", temporary_directory=folder)
    with settings, KeptRows(source(log), encode, spill=why != "not wanted") as rows:
        reduce(rows.plan, add_up, "test")
        rows.recode(partial(tripled, os.devnull))
        found = reduce(rows.plan, add_up, "test")
        assert shelves.bytes_in_memory() == 2 * PART_BYTES
    assert_array_equal(found, expected(partial(tripled, os.devnull)))
    assert events(log)["read"] == 2 * N_PARTS - 2


def test_fits_share_one_budget_unless_they_persist(log, monkeypatch):
    monkeypatch.setattr(shelves, "BUDGET_BYTES", N_PARTS * PART_BYTES)
    counts = []
    with (
        KeptRows(files(log), encode, spill=False) as first,
        KeptRows(files(log), encode, spill=False) as second,
        KeptRows(files(log), encode, spill=False, persist=True) as persisted,
    ):
        for rows in (first, first, second, second, persisted, persisted):
            reduce(rows.plan, add_up, "test")
            counts.append(events(log)["read"] / N_PARTS)
    assert counts == [1, 1, 2, 3, 4, 4]


def test_a_partition_that_was_read_in_part_is_not_kept(log):
    with KeptRows(files(log), encode) as rows:
        gather(rows.plan, lambda blocks: next(iter(blocks)).n_rows, "test")
        reduce(replace(rows.plan, parts=rows.plan.parts[::4]), add_up, "test")
        assert_array_equal(reduce(rows.plan, add_up, "test"), expected())
    assert events(log)["read"] == 2 * N_PARTS


def test_rows_are_freed_after_an_error(log):
    with pytest.raises(ZeroDivisionError), KeptRows(files(log), encode, persist=True) as rows:
        kept = reduce(rows.plan, lambda blocks: tuple(map(weakref.ref, blocks)), "test")
        assert all(reference() is not None for reference in kept)
        raise ZeroDivisionError
    assert [reference() for reference in kept] == [None] * 3 * N_PARTS


@pytest.mark.parametrize(("source", "count"), [(files, 5), (collection, N_PARTS)])
def test_joined_partitions_give_fewer_summaries(source, count, log):
    with KeptRows(source(log), encode) as rows:
        reduce(rows.plan, add_up, "test")
        rows.join(5)
        sums = gather(rows.plan, add_up, "test")
    assert len(sums) == count and events(log)["read"] == N_PARTS
    assert_allclose(sum(sums), expected())


@contextmanager
def finished_tasks(client):
    """The names of the tasks that end in the context."""
    transitions, names = client.cluster.scheduler.transition_log, []
    transitions.clear()
    yield names
    names += [dask.utils.key_split(t[0]) for t in list(transitions) if t[2] == "memory"]


@pytest.mark.parametrize("source", [files, collection])
def test_workers_keep_their_rows(client, source, log, monkeypatch):
    monkeypatch.setattr(shelves, "BUDGET_BYTES", 2 * PART_BYTES)
    monkeypatch.setattr(cluster, "_PIECE_BYTES", 200)
    with dask.config.set(scheduler="threads"):
        right = expected(partial(tripled, os.devnull))
    before = client.run(held)
    with pytest.raises(ZeroDivisionError) as error, KeptRows(source(log), encode) as rows:
        reduce(rows.plan, add_up, "test")
        rows.recode(partial(tripled, log))
        assert_array_equal(reduce(rows.plan, add_up, "test"), right)
        settled = events(log)
        with finished_tasks(client) as names:
            assert_array_equal(reduce(rows.plan, add_up, "test"), right)
        processes = Counter(gather(rows.plan, lambda _: os.getpid(), "test"))
        assert events(log) == settled
        assert max(n_bytes for n_bytes, _ in client.run(held).values()) == 2 * PART_BYTES
        if source is files:
            assert sorted(names) == ["glr-test", "glr-test", "glr-test-add"]
            assert len(processes) == 2
        else:
            assert settled == {"read": N_PARTS, "recode": 3 * N_PARTS}
        reduce(rows.plan, lambda blocks: [1 / 0 for _ in blocks], "test")
    assert eventually(lambda: client.run(held) == before, 10), error
    assert eventually(lambda: not client.cluster.scheduler.tasks)


def test_a_small_worker_keeps_less(log, monkeypatch):
    monkeypatch.setattr(internals, "worker_memory_limit", lambda: 10 * PART_BYTES)
    for persist, n_parts in [(False, 2), (True, 5)]:
        with threaded_client(), KeptRows(files(log), encode, persist=persist) as rows:
            reduce(rows.plan, add_up, "test")
            assert shelves.bytes_in_memory(persist) == n_parts * PART_BYTES


def test_annotations_confine_kept_rows(client, log):
    worker, process = min(client.run(os.getpid).items())
    with dask.annotate(workers=[worker]), KeptRows(files(log), encode) as rows:
        for _ in range(2):
            assert set(gather(rows.plan, lambda _: os.getpid(), "test")) == {process}


def die_once(marker, blocks):
    try:
        marker.touch(exist_ok=False)
        os.kill(os.getpid(), signal.SIGKILL)
    except FileExistsError:
        return add_up(blocks)


@pytest.mark.parametrize("source", [files, collection])
def test_a_dead_worker_changes_no_bit(client, source, log, monkeypatch):
    monkeypatch.setattr(cluster, "PATIENCE_SECONDS", 0.2)
    with KeptRows(source(log), encode) as rows:
        rows.recode(partial(tripled, log))
        first = reduce(rows.plan, add_up, "test")
        assert_array_equal(reduce(rows.plan, partial(die_once, log.parent / "x"), "test"), first)
        assert_array_equal(reduce(rows.plan, add_up, "test"), first)
    assert events(log)["read"] > N_PARTS
