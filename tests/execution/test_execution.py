"""The map-and-reduce on local schedulers: order, memory, graph size, BLAS and progress."""

import logging
import multiprocessing
import os
import re
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import cloudpickle
import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from dask.callbacks import Callback
from distributed import get_worker, worker_client
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_info, threadpool_limits

import glr_dask as glr
from glr_dask.execution import progress as progress_module
from glr_dask.execution import tuning
from glr_dask.execution.passes import gather, reduce, reduce_each
from glr_dask.execution.plan import Partition, Plan
from glr_dask.execution.progress import Progress, Steps
from glr_dask.sources.memory import MemorySource
from glr_dask.sources.source import Request
from tests.clusters import FEATURES, eventually, least_squares, threaded_client, write_sample
from tests.helpers import coefficients, sample_frame


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_sample(tmp_path_factory.mktemp("data"))


def own_get(graph, keys):
    return dask.get(graph, keys)


@pytest.fixture(params=["threads", "synchronous", "own function", "executor"])
def scheduler(request):
    with ThreadPoolExecutor(2) as pool:
        chosen = {"own function": own_get, "executor": pool}.get(request.param, request.param)
        with dask.config.set(scheduler=chosen, num_workers=2):
            yield request.param


def numbers(count):
    return Plan([Partition(lambda i=i: [i]) for i in range(count)])


class Counted:
    """A summary that knows how many of its kind there have been at once."""

    alive, most = weakref.WeakSet(), 0

    def __init__(self, *_):
        Counted.alive.add(self)
        Counted.most = max(Counted.most, len(Counted.alive))

    def __add__(self, other):
        return Counted()


def test_parts_are_added_and_gathered_in_row_order(scheduler):
    assert reduce(numbers(70), tuple, "test") == tuple(range(70))
    assert gather(numbers(70), sum, "test") == list(range(70))


def test_every_scheduler_fits_and_fills_a_store(scheduler, data, tmp_path):
    expected = least_squares(pd.read_parquet(data))
    for store in (None, tmp_path):
        model = glr.LinearRegression(features=FEATURES, progress=True).fit(data, "y", store=store)
        assert_allclose(coefficients(model), expected)


def test_processes_scheduler(data, tmp_path):
    with dask.config.set(scheduler="processes", num_workers=1):
        model = glr.LinearRegression(features=FEATURES).fit(data, "y", store=tmp_path)
    assert_allclose(coefficients(model), least_squares(pd.read_parquet(data)))


@pytest.mark.parametrize("setting", [False, True])
def test_summaries_do_not_pile_up(scheduler, setting):
    Counted.most = 0
    with Progress("test", setting) as progress:
        reduce(numbers(512), Counted, "test", progress)
    assert Counted.most < 40  # Each thread holds about one for each of the tree's nine levels.


def test_results_for_each_file_are_not_kept(scheduler):
    Counted.most, delivered = 0, []
    plans = [Plan([part]) for part in numbers(512).parts]
    reduce_each(plans, Counted, "test", None, lambda number, _: delivered.append(number))
    assert sorted(delivered) == list(range(512))
    assert Counted.most < (16 if scheduler in ("threads", "synchronous") else 80)


def test_users_callbacks_still_run(data):
    finished = []
    with Callback(posttask=lambda key, *_: finished.append(key[0])):
        glr.LinearRegression(features=FEATURES).fit(data, "y")
    assert any(name.startswith("glr-moments") for name in finished)


def first_graph(path):
    class Seen(Exception):
        pass

    def get(graph, keys):
        raise Seen(graph)

    with dask.config.set(scheduler=get), pytest.raises(Seen) as seen:
        glr.LinearRegression(features=["a", "b"], progress=True).fit(path, "y")
    return seen.value.args[0]


def test_graph_of_ten_thousand_files_is_small(tmp_path):
    sample_frame(5).to_parquet(tmp_path / "0.parquet")
    for i in range(1, 10_000):
        os.link(tmp_path / "0.parquet", tmp_path / f"{i}.parquet")
    graph = first_graph(tmp_path)
    assert 32 <= len(graph) < 150
    assert len(cloudpickle.dumps(graph)) < 400 * 10_000


def test_one_big_file_is_shared_out(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).random((400_000, 3)), columns=["a", "b", "y"])
    frame.to_parquet(tmp_path / "big.parquet", row_group_size=20_000)
    names = [key[0] for key in first_graph(tmp_path)]
    assert sum(bool(re.fullmatch("glr-moments-[0-9a-f]{32}", name)) for name in names) >= 4


def blas_threads(*_):
    return tuple(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")


def test_blas_has_one_thread_in_a_pass_and_the_users_number_after():
    assert eventually(lambda: not tuning._holders)
    with threadpool_limits(3, "blas"):
        before = blas_threads()
        assert set(before) == {3}
        with ThreadPoolExecutor(3) as pool:
            passes = pool.map(lambda _: reduce(numbers(4), blas_threads, "test"), range(3))
            assert {count for counts in passes for count in counts} == {1}
        assert blas_threads() == before
        with pytest.raises(ZeroDivisionError):
            reduce(numbers(8), lambda _: 1 / 0, "test")
        assert eventually(lambda: blas_threads() == before)


def test_blas_is_restored_when_another_thread_is_the_last_to_leave():
    assert eventually(lambda: not tuning._holders)
    with threadpool_limits(3, "blas"), ThreadPoolExecutor(1) as other:
        straggler = tuning.tuned()
        with tuning.tuned():
            other.submit(straggler.__enter__).result()
        assert set(other.submit(blas_threads).result()) == {1}
        other.submit(straggler.__exit__, None, None, None).result()
        assert set(blas_threads()) == {3}


BAR = r"pass 1 \(moments\): +\d+%\|.*\| [\d,]+ rows/s, \d+ s left"


@pytest.mark.parametrize(
    ("setting", "terminal", "quiet_seconds", "drawn"),
    [
        (True, False, 1e6, True),
        ("auto", True, 0, True),
        ("auto", True, 1e6, False),
        ("auto", False, 0, False),
        (False, True, 0, False),
    ],
)
def test_bar(data, capsys, monkeypatch, setting, terminal, quiet_seconds, drawn):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    monkeypatch.setattr(progress_module, "_QUIET_SECONDS", quiet_seconds)
    glr.LinearRegression(features=FEATURES, progress=setting).fit(data, "y")
    printed = capsys.readouterr()
    assert not printed.out
    assert re.search(BAR, printed.err) if drawn else not printed.err


def test_bar_in_a_notebook_and_for_a_short_pass_of_long_work(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "ipykernel", sys)
    with Progress("pass 1 (moments)", "auto", since=-10.0) as progress:
        progress.advance(0.5, 100)
    assert re.search(BAR, capsys.readouterr().err)


def test_log_lines_take_the_place_of_the_bar(scheduler, data, caplog, monkeypatch):
    monkeypatch.setattr(progress_module, "_LOG_SECONDS", 0)
    with caplog.at_level(logging.INFO, "glr_dask"):
        glr.LinearRegression(features=FEATURES, progress=False).fit(data, "y")
        assert not caplog.messages
        glr.LinearRegression(features=FEATURES).fit(data, "y")
    *during, last = caplog.messages
    pattern = r"pass 1 \(moments\): (\d+)%, [\d,]+ rows/s, \d+ s left"
    shares = [int(re.fullmatch(pattern, line)[1]) for line in during]
    assert len(shares) == 4 and shares == sorted(set(shares)) and shares[-1] == 100
    assert last.startswith("pass 1 (moments): 100%, 2,800 rows in")


def test_steps_stand_in_for_their_short_passes(caplog, capsys, monkeypatch):
    def walk(setting):
        with Steps("alpha", 4, setting) as steps:
            for number in range(4):
                with Progress("pass", setting, within=steps) as progress:
                    assert progress.is_seen == (number == 0)
                    reduce(numbers(1), tuple, "test")
                steps.reach(number + 1)

    monkeypatch.setattr(progress_module, "_QUIET_SECONDS", 1e6)
    monkeypatch.setattr(progress_module, "_LOG_SECONDS", 0)
    with caplog.at_level(logging.INFO, "glr_dask"):
        walk("auto")
    shown = list(dict.fromkeys(line.partition(",")[0] for line in caplog.messages))
    assert shown[:2] + shown[-1:] == ["alpha 1 of 4: 0%", "alpha 2 of 4: 25%", "alpha 4 of 4: 100%"]
    walk(True)
    assert "alpha 1 of 4" in capsys.readouterr().err


def test_data_in_memory_has_tasks_for_many_cores():
    source = MemorySource(np.zeros((100_001, 1)), {})
    lengths = [part.n_rows for part in source.plan(Request(("x0",), batch_rows=100)).parts]
    assert len(lengths) == 256 and sum(lengths) == 100_001 and np.ptp(lengths) == 1


def test_a_few_rows_in_memory_need_neither_dask_nor_blas_settings():
    script = """if True:
        import sys, numpy
        from glr_dask.execution import tuning
        from glr_dask.sources.mapping import map_rows
        from glr_dask.sources.memory import MemorySource
        from glr_dask.sources.source import Request

        source, first = MemorySource([[3.0]], {}), lambda chunk: chunk.table.column("x0")
        assert map_rows(source, Request(("x0",)), first, numpy.empty(0), ["p"]) == [3]
        assert not {"dask", "distributed"} & set(sys.modules)
        assert not tuning._libraries.cache_info().currsize
    """
    subprocess.run([sys.executable, "-c", script], check=True)


def fit_and_check(data):
    model = glr.LinearRegression(features=FEATURES).fit(data, "y")
    assert_allclose(coefficients(model), least_squares(pd.read_parquet(data)))


@pytest.mark.parametrize("with_client", [False, True])
def test_fit_in_a_forked_process(data, with_client):
    with threaded_client() if with_client else nullcontext():
        fit_and_check(data)
        child = multiprocessing.get_context("fork").Process(target=fit_and_check, args=[data])
        child.start()
        child.join(60)
        status = child.exitcode
        child.kill()
    assert status == 0


def test_fit_inside_worker_client(data):
    def task():
        with worker_client():
            fit_and_check(data)
        return "done"

    with threaded_client() as client:
        assert client.submit(task).result(60) == "done"


def test_fit_where_run_handlers_are_blocked(data):
    blocked = {
        "distributed.scheduler.blocked-handlers": ["run_function"],
        "distributed.worker.blocked-handlers": ["run", "run_coroutine"],
    }
    with dask.config.set(blocked), threaded_client() as client:
        with pytest.raises(ValueError, match="disallowed"):
            client.run_on_scheduler(os.getpid)
        fit_and_check(data)
        model = glr.LogisticRegression(features=FEATURES, persist=True).fit(data, "label")
    assert model.report_.n_rows == 2800


def test_annotations_are_honoured(data):
    def fail_at_first(block, block_id=None):
        state = get_worker().state
        assert state.total_resources == {"GPU": 1}
        tried = vars(get_worker()).setdefault("tried", set())
        tried ^= {block_id}
        assert block_id not in tried
        return block

    X = np.random.default_rng(0).random((40, 2))
    with dask.annotate(retries=1, resources={"GPU": 1}):
        lazy = da.from_array(X, (10, 2)).map_blocks(fail_at_first, meta=X[:0])
    with threaded_client(resources={"GPU": 1}) as client:
        model = glr.LinearRegression(refine=False).fit(lazy, X @ [1, 2])
        assert eventually(lambda: not client.cluster.scheduler.tasks)  # Their retries are used up.
        assert_allclose(model.coef_, [1, 2])
        predicted = model.predict(lazy)
        assert predicted.dask.layers[lazy.name].annotations["retries"] == 1
        assert_allclose(predicted.compute(optimize_graph=False), X @ [1, 2])
        with dask.annotate(priority=3, resources={"GPU": 1}):
            fit_and_check(data)
            glr.LogisticRegression(features=FEATURES, persist=True).fit(data, "label")
