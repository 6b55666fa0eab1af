"""Fits on worker processes, and what happens when they fail."""

import logging
import os
import re
import signal
import sys
import threading
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask.utils import key_split
from distributed import Client
from numpy.testing import assert_allclose, assert_array_equal

import glr_dask as glr
from glr_dask.errors import ClusterError
from glr_dask.execution import cluster
from glr_dask.execution.passes import lazily, reduce
from glr_dask.execution.plan import Partition, Plan
from glr_dask.execution.progress import Progress
from glr_dask.fitting.dataset import Dataset
from tests.clusters import FEATURES, eventually, least_squares, local_cluster, write_sample
from tests.helpers import coefficients, sample_frame, write_files


@pytest.fixture(scope="module")
def running():
    with local_cluster() as workers, Client(workers) as client:
        yield client


@pytest.fixture
def client(running):
    running.wait_for_workers(2, timeout=60)
    return running


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_sample(tmp_path_factory.mktemp("data"))


def is_empty(client):
    held = client.run(lambda dask_worker: len(dask_worker.data))
    return not client.cluster.scheduler.tasks and not any(held.values())


def after_first_pass(monkeypatch, action):
    original = Dataset.note_rows

    def note_rows(self, tally):
        original(self, tally)
        if self.n_passes == 1:
            action()

    monkeypatch.setattr(Dataset, "note_rows", note_rows)


SOLVERS = {
    "normal": (glr.LinearRegression, "y", {"refine": True, "cov_type": "HC1"}),
    "newton": (glr.LogisticRegression, "label", {}),
    "gradient": (glr.ElasticNet, "y", {"alpha": 0.05}),
}


@pytest.mark.parametrize("persist", [False, True])
@pytest.mark.parametrize("solver", SOLVERS)
def test_cluster_gives_the_local_bits_at_every_run(client, data, solver, persist):
    kind, target, settings = SOLVERS[solver]
    model = kind(features=FEATURES, solver=solver, persist=persist, **settings)
    first, second = (coefficients(model.fit(data, target)) for _ in range(2))
    with dask.config.set(scheduler="threads"):
        local = coefficients(model.fit(data, target))
    assert_array_equal(first, second)
    assert_array_equal(first, local)
    assert eventually(lambda: is_empty(client))


def test_rows_are_read_only_by_workers(client, data, tmp_path, monkeypatch):
    frame = pd.read_parquet(data)
    monkeypatch.setattr("glr_dask.sources.files.reading.Reader._chunks", None)  # In this process.
    model = glr.LinearRegression(features=FEATURES).fit(data, "y", store=tmp_path / "store")
    assert_allclose(coefficients(model), least_squares(frame))
    expected = model.predict(frame)
    assert_allclose(model.predict(data).compute(), expected)
    assert model.score(data) == pytest.approx(1 - np.var(frame.y - expected) / np.var(frame.y))
    model.predict_parquet(data, tmp_path / "scored")
    assert_allclose(pd.read_parquet(tmp_path / "scored").prediction, expected)


@pytest.mark.parametrize("persist", [False, True])
def test_collections_that_live_on_the_cluster(client, persist):
    frame = sample_frame()
    held = client.persist(dd.from_pandas(frame, npartitions=3))
    model = glr.LinearRegression(features=FEATURES, persist=persist).fit(held, "y")
    assert_allclose(coefficients(model), least_squares(frame))
    assert_allclose(model.predict(held).compute(), model.predict(frame))
    X = np.c_[frame.a, frame.b, frame.c == "south", frame.c == "west"]
    arrays = client.persist([da.from_array(X, (200, 2)), da.from_array(frame.y.to_numpy(), 170)])
    model = glr.LinearRegression(persist=persist).fit(*arrays)
    assert_allclose(coefficients(model), least_squares(frame))
    assert len(held) == len(frame)  # The user's own data is not freed with ours.


def test_rewritten_file_is_not_answered_from_a_stale_task(client, tmp_path):
    model = glr.LinearRegression(features=FEATURES)
    old, new = sample_frame(seed=1), sample_frame(seed=2)
    model.fit(write_files(old, tmp_path), "y")
    held = client.persist(model.predict(tmp_path))
    assert_allclose(held.compute(), model.predict(old))
    write_files(new, tmp_path)
    assert_allclose(model.predict(tmp_path).compute(), model.predict(new))
    assert_allclose(coefficients(model.fit(tmp_path, "y")), least_squares(new))


@pytest.mark.usefixtures("rows_are_read_again")
def test_file_that_changes_between_passes_is_named(client, tmp_path, monkeypatch):
    write_files(sample_frame(), tmp_path)
    after_first_pass(
        monkeypatch, lambda: sample_frame(200).to_parquet(tmp_path / "part-001.parquet")
    )
    with pytest.raises(glr.DataError, match=r"part-001\.parquet was changed"):
        glr.LogisticRegression(features=FEATURES).fit(tmp_path, "label")


def test_data_error_on_a_worker_reaches_the_client_and_frees_the_rest(client, tmp_path):
    write_sample(tmp_path)
    sample_frame().assign(a=np.inf).to_parquet(tmp_path / "part-020.parquet")
    with pytest.raises(glr.DataError, match="part-020") as kept_traceback:
        glr.LogisticRegression(features=FEATURES, persist=True).fit(tmp_path, "label")
    assert eventually(lambda: is_empty(client)), kept_traceback


def test_tasks_have_readable_names_and_reach_every_worker(client, data):
    log = client.cluster.scheduler.transition_log
    log.clear()
    glr.LogisticRegression(features=FEATURES, progress=True).fit(data, "label")
    names = {key_split(transition[0]) for transition in list(log) if transition[2] == "memory"}
    assert {"glr-survey", "glr-survey-add", "glr-newton-step", "glr-newton-step-add"} <= names
    assert all(name.startswith(("glr-survey", "glr-newton-step", "glr-keep")) for name in names)
    parts = [Partition(lambda: [os.getpid()]) for _ in range(2)]
    assert eventually(lambda: is_empty(client))
    assert len(set(reduce(Plan(parts), tuple, "process"))) == 2


def test_large_coefficients_are_shared_between_tasks(client, monkeypatch):
    monkeypatch.setattr("glr_dask.execution.graph._COPY_BYTES", 20_000)
    large = np.ones(1000)
    plan = Plan([Partition(lambda: [1]) for _ in range(8)])
    tasks, _ = lazily(plan, lambda chunks: large.sum(), "test")
    (shared,) = (key for key in tasks if key_split(key) == "glr-test-parameters")
    assert sum(shared in task.dependencies for task in tasks.values()) == 6
    assert reduce(plan, lambda chunks: large.sum(), "test") == 8000


@pytest.mark.parametrize("setting", [False, True])
def test_wide_summaries_do_not_pile_up(client, setting):
    log = client.cluster.scheduler.transition_log
    log.clear()
    parts = [Partition(lambda: [np.ones((300, 300))]) for _ in range(128)]
    with Progress("test", setting) as progress:
        assert_array_equal(reduce(Plan(parts), sum, "wide", progress), 128)
    changes = [
        (finish == "memory") - (start == "memory")
        for key, start, finish, *_ in list(log)
        if key_split(key) in ("glr-wide", "glr-wide-add")
    ]
    assert 2 <= np.cumsum(changes).max() < 32


def test_progress_on_a_cluster(client, data, capsys, caplog):
    glr.LinearRegression(features=FEATURES, progress=True).fit(data, "y")
    assert re.search(r"pass 1 \(moments\):  2\d%", capsys.readouterr().err)
    with caplog.at_level(logging.INFO, "glr_dask"):
        glr.LinearRegression(features=FEATURES).fit(data, "y")
    assert "pass 1 (moments): 100%, 2,800 rows" in caplog.text


def test_fit_inside_a_task_gives_up_its_thread(client, data):
    def fit():
        return coefficients(glr.LinearRegression(features=FEATURES).fit(data, "y"))

    fits = [client.submit(fit, pure=False, workers=[worker]) for worker in client.nthreads()]
    for future in fits:
        assert_allclose(future.result(timeout=60), least_squares(pd.read_parquet(data)))


def test_control_c_cancels_the_outstanding_work(client, tmp_path):
    def slow(block, block_id=None):
        (tmp_path / f"started-{block_id[0]}").touch()
        eventually((tmp_path / "go").exists)
        return block

    def interrupt():
        if eventually(lambda: any(tmp_path.glob("started-*"))):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    X = da.ones((400, 1), chunks=10).map_blocks(slow, meta=np.empty((0, 1)))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt) as kept_traceback:
        glr.LinearRegression().fit(X, da.ones(400, chunks=10))
    signal.signal(signal.SIGINT, previous)
    assert eventually(lambda: not client.cluster.scheduler.tasks), kept_traceback
    (tmp_path / "go").touch()
    assert eventually(lambda: is_empty(client))
    assert len(list(tmp_path.glob("started-*"))) < 10


def test_worker_with_another_version_or_none_is_named(client, data):
    worker = min(client.nthreads())

    def pretend(version):
        import glr_dask.version as module

        module.__version__ = version or module.__version__
        sys.modules["glr_dask.version"] = module if version else None

    def restore():
        del sys.modules["glr_dask.version"]
        import glr_dask.version  # noqa: F401

    for version, message in [("0.0.0", "glr_dask 0.0.0"), (None, "no glr_dask")]:
        client.run(pretend, version, workers=[worker])
        try:
            with pytest.raises(ClusterError, match=f"{worker}' has {message}"):
                glr.LinearRegression(features=FEATURES).fit(data, "y")
        finally:
            client.run(restore, workers=[worker])


def test_task_refuses_another_version_without_a_roll_call(client, monkeypatch):
    monkeypatch.setattr("glr_dask.execution.tasks.__version__", "0.0.0")
    with pytest.raises(ClusterError, match="glr_dask 0.0.0, but a worker has"):
        reduce(Plan([Partition(lambda: [1])]), sum, "sum")


def test_silent_worker_is_not_taken_for_a_silent_scheduler(client, monkeypatch):
    cluster.roll_call(client)
    monkeypatch.setattr(cluster, "ANSWER_SECONDS", 2.0)
    pids = client.run(os.getpid)
    os.kill(min(pids.values()), signal.SIGSTOP)
    try:
        assert cluster.roll_call(client) >= set(pids)
    finally:
        os.kill(min(pids.values()), signal.SIGCONT)


def test_fit_does_not_go_on_locally_when_its_client_closes(running, data, monkeypatch):
    with Client(running.scheduler.address) as own:
        after_first_pass(monkeypatch, own.close)
        with pytest.raises(ClusterError, match="the client is closed"):
            glr.LogisticRegression(features=FEATURES).fit(data, "label")


def arm_to_die_in_a_step(marker):
    """The first worker that summarises rows for a Newton step is killed as it does so."""
    from distributed import get_worker

    from glr_dask.execution import tasks

    original = tasks.Sealed.open

    def call(self, *arguments):
        if key_split(get_worker().get_current_task()) == "glr-newton-step":
            tasks.Sealed.open = original
            try:
                Path(marker).touch(exist_ok=False)
                os.kill(os.getpid(), signal.SIGKILL)
            except FileExistsError:
                pass
        return original(self, *arguments)

    tasks.Sealed.open = call


@pytest.mark.parametrize("persist", [False, True])
def test_killed_worker_changes_no_coefficient(client, data, tmp_path, persist):
    model = glr.LogisticRegression(features=FEATURES, persist=persist)
    expected, before = coefficients(model.fit(data, "label")), set(client.nthreads())
    client.run(arm_to_die_in_a_step, tmp_path / "killed")
    assert_array_equal(coefficients(model.fit(data, "label")), expected)
    assert len(before - set(client.nthreads())) == 1
    assert model.report_.n_rows == 2800
