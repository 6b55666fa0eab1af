"""What `execution.internals` takes for granted. A failure here means that Dask has changed."""

import ast
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import pytest
from dask.callbacks import Callback
from dask.task_spec import Task, TaskRef
from distributed import get_worker, secede

import glr_dask
from glr_dask.execution import internals
from glr_dask.execution.internals import Shuffles
from tests.clusters import threaded_client
from tests.input_helpers import FRAME

CHAIN = {"a": Task("a", int, "1"), "b": Task("b", abs, TaskRef("a")), "c": Task("c", int, "3")}


@pytest.fixture(scope="module")
def client():
    with threaded_client(memory_limit=10**12, set_as_default=False) as client:
        yield client


@pytest.fixture
def frame():
    return dd.from_pandas(FRAME, 3)


def test_no_other_file_imports_a_private_module_of_dask():
    files = {
        file.name
        for file in Path(glr_dask.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8")))
        if isinstance(node, ast.ImportFrom) and node.module.startswith(("dask", "distributed"))
        if "._" in node.module or "dask_expr" in node.module
    }
    assert files == {"internals.py"}


def test_needed_tasks():
    assert internals.needed(CHAIN, ["b"]).keys() == {"a", "b"}
    assert internals.needed({"b": CHAIN["b"]}, ["b"]).keys() == {"b"}
    assert internals.needed({"a": 1, "b": (abs, "a"), "c": 2}, ["b"]).keys() == {"a", "b"}


def test_a_local_scheduler_reports_each_value_to_us_and_to_the_user():
    ours, users = {}, []
    with Callback(posttask=lambda key, *_: users.append(key)):
        dask.threaded.get(CHAIN, "b", **internals.listening(ours.__setitem__))
    assert ours == {"a": 1, "b": 1} and users == ["a", "b"]


def test_annotations_of_layers_reach_the_scheduler_key_by_key(client):
    with dask.annotate(retries=lambda key: key[1] + 1):
        array = da.ones(2, chunks=1)
    graph = internals.merged(array.dask, CHAIN)
    keys = [*array.__dask_keys__(), "c"]
    annotated = internals.annotated(dict(graph), internals.annotations_of(graph))
    futures = client.get(annotated, keys, sync=False)
    client.gather(futures)
    assert [client.cluster.scheduler.tasks[key].retries for key in keys] == [1, 2, 0]


def test_a_task_can_leave_the_pool_once_and_knows_its_memory(client):
    def task():
        with internals.outside_the_pool():
            with pytest.raises(KeyError):
                secede()
            with internals.outside_the_pool():
                return internals.worker_memory_limit(), get_worker().memory_manager.memory_limit

    ours, theirs = client.submit(task).result(60)
    assert ours == theirs > 0


def test_frames_that_are_optimised_together_share_their_work(frame):
    made = frame.map_partitions(lambda block: block + block)
    (left, right), graph = internals.optimised_together([made[["a", "b"]], made["y"]])
    assert len(left) == len(right) == 3
    assert internals.needed(graph, left).keys() & internals.needed(graph, right).keys()


@pytest.mark.parametrize("method", ["disk", "tasks", "p2p"])
def test_every_shuffle_is_known_by_its_names(frame, method):
    other = dd.from_pandas(FRAME[["a"]], 2)
    with dask.config.set({"dataframe.shuffle.method": method}):
        moved = [frame.shuffle("c"), frame.merge(other, on="a", broadcast=False)]
        moved.append(frame.merge(other, on="a", broadcast=True))
        for each in [*moved, frame, frame.repartition(npartitions=2)]:
            (keys,), graph = internals.optimised_together([each])
            assert bool(Shuffles.behind(graph, keys).names) == any(each is m for m in moved)


def test_shared_partitions(frame):
    assert internals.share_partitions([frame, frame["a"] + 1])
    assert not internals.share_partitions([frame, dd.from_pandas(FRAME["a"] + 1, 3)])


def test_unknown_categories_have_a_placeholder(frame):
    unknown = dd.utils.make_meta(frame["a"].astype("category"))
    assert internals.has_unknown_categories(unknown.cat.categories)
    assert not internals.has_unknown_categories(["north"])


def test_inputs_of_each_reader(frame, tmp_path):
    readers = {"csv": dd.read_csv, "json": dd.read_json, "orc": dd.read_orc}
    for kind, read in (readers | {"parquet": dd.read_parquet}).items():
        getattr(FRAME[["a"]], f"to_{kind}")(path := tmp_path / f"rows.{kind}")
        lazy = read(str(path), orient="columns") if kind == "json" else read(str(path))
        assert [found.path for found in internals.inputs_of(lazy + 1)] == [str(path)]
    assert not list(internals.inputs_of(frame))
