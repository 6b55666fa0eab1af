"""All that relies on how Dask works inside. tests/execution/test_internals.py checks each fact."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from dask.base import collections_to_expr
from dask.callbacks import Callback
from dask.core import get_dependencies
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import DataNode, Task
from dask.utils import ensure_dict, key_split
from fsspec.core import OpenFile

from glr_dask.execution.plan import Graph

Annotations = dict[str, dict[Hashable, Any]]
"""For each kind of Dask annotation, such as "retries", the value for each key that has one."""


_STABLE_SHUFFLE = re.compile(
    "taskshuffle|simpleshuffle|broadcastjoin|p2pshuffle|hashjoinp2p|(shuffle|hash-join)-transfer"
)
_DISK_SHUFFLE = re.compile("barrier-[0-9a-f]{32}")


def needed(graph: Graph, keys: Iterable[Hashable]) -> dict[Hashable, Any]:
    """The tasks that some keys come from. Unlike Dask's `cull`, it lets a future be absent."""
    tasks: Any = ensure_dict(graph)
    found: dict[Hashable, Any] = {}
    waiting = list(keys)
    while waiting:
        key = waiting.pop()
        if key in tasks and key not in found:
            found[key] = tasks[key]
            waiting.extend(get_dependencies(tasks, task=tasks[key]))
    return found


def layered(graph: Graph) -> Any:
    """A graph as layers, which are what carries annotations."""
    if isinstance(graph, HighLevelGraph):
        return graph
    name = f"tasks-{id(graph)}"
    return HighLevelGraph({name: graph}, {name: set()})  # type: ignore[dict-item]


def merged(*graphs: Graph) -> Graph:
    """One graph of all the tasks, with their annotations."""
    graph: Any = HighLevelGraph.merge(*map(layered, graphs))
    return graph  # type: ignore[no-any-return]


def extended(graph: Graph, name: str, tasks: Any) -> Any:
    """A graph with one more layer, whose tasks may use any of the others."""
    below = layered(graph)
    dependencies = {**below.dependencies, name: set(below.layers)}
    return HighLevelGraph({**below.layers, name: tasks}, dependencies)


def annotations_of(graph: Graph) -> Annotations:
    found: Annotations = {}
    for layer in layered(graph).layers.values():
        for kind, value in (layer.annotations or {}).items():
            values = {key: value(key) if callable(value) else value for key in layer}
            found.setdefault(kind, {}).update(values)
    return found


def annotated(tasks: Graph, annotations: Annotations) -> Any:
    """The graph to give a client. As layers it also escapes being pickled just to be hashed."""
    by_key = {kind: values.get for kind, values in annotations.items()}
    return HighLevelGraph({"glr": MaterializedLayer(tasks, by_key)}, {"glr": set()})


def listening(listen: Callable[[Hashable, Any], None]) -> Mapping[str, Any]:
    """Arguments that make a local scheduler report each task's value, in this one call alone."""

    def after_task(key: Hashable, value: Any, *_: object) -> None:
        listen(key, value)

    callbacks = [*Callback.active, (None, None, None, after_task, None)]
    return {"callbacks": callbacks, "optimize_graph": False}  # Or tasks would be fused away.


@contextmanager
def outside_the_pool() -> Iterator[None]:
    """A fit that is itself a task gives up its worker's thread while it waits for other tasks."""
    from distributed import rejoin, secede

    try:
        secede()
    except (ValueError, KeyError, AttributeError):  # Not in a task, or it has already left.
        has_left = False
    else:
        has_left = True
    try:
        yield
    finally:
        if has_left:
            rejoin()


def worker_memory_limit() -> float:
    """Called in a task."""
    from distributed import get_worker

    return float(get_worker().memory_manager.memory_limit or "inf")


def optimised_together(frames: Sequence[Any]) -> tuple[list[list[Hashable]], Graph]:
    """Each frame's keys, and one graph in which frames share their reads and their partitions."""
    together = collections_to_expr(frames).optimize()
    return list(together.__dask_keys__()), together.__dask_graph__()


@dataclass(frozen=True)
class Shuffles:
    """The shuffles of a DataFrame's rows in a graph, by the names of their steps.

    `shape` is the same for two that give the same order, if their partitions are equally long.
    """

    names: frozenset[str] = frozenset()
    shape: frozenset[tuple[str, int]] = frozenset()

    @staticmethod
    def behind(graph: Graph, keys: Iterable[Hashable]) -> Shuffles:
        """Through tasks or P2P, the order follows from the partitions. On disk it is chance."""
        steps = Counter(
            str(key[0] if isinstance(key, tuple) else key) for key in needed(graph, keys)
        )
        on_disk = {name: name for name in steps if _DISK_SHUFFLE.match(name)}
        kinds = {name: key_split(name) for name in steps if _STABLE_SHUFFLE.search(name)} | on_disk
        shape = frozenset((kind, steps[name]) for name, kind in kinds.items())
        return Shuffles(frozenset(kinds), shape)


def share_partitions(frames: Sequence[Any]) -> bool:
    """Whether Dask takes some frames to have the same partitions, however it merges them."""
    from dask.dataframe.dask_expr._expr import are_co_aligned

    is_same_count = len({frame.npartitions for frame in frames}) == 1
    return is_same_count and bool(are_co_aligned(*(frame.expr for frame in frames)))


def claiming_its_columns(frame: Any) -> Any:
    """A frame with a dummy column, which is safe to give to `map_partitions`.

    The optimiser takes `map_partitions` to need no columns. So it reads the frame a second time
    for its other users, merges each reading's partitions differently, and pairs them regardless.
    """
    return frame.assign(**{"<unused>": False})


def has_unknown_categories(levels: Sequence[object]) -> bool:
    """Whether these are a placeholder, which is text whatever the type of the values."""
    from dask.dataframe.utils import UNKNOWN_CATEGORIES

    return list(levels) == [UNKNOWN_CATEGORIES]


@dataclass(frozen=True)
class Input:
    """A path that a DataFrame reads. Without `fs`, it is as the user gave it, with `options`."""

    path: str
    fs: Any = None
    options: Mapping[str, Any] | None = None


def inputs_of(frame: Any) -> Iterator[Input]:
    """What the `read_parquet`, `read_orc`, `read_csv` and `read_json` behind a frame read."""
    for step in frame.expr.walk():
        kind, operands = type(step).__name__, dict(zip(step._parameters, step.operands))  # noqa: B905
        if kind.startswith("ReadParquet"):
            paths = operands["path"] if isinstance(operands["path"], list) else [operands["path"]]
            fs = None if isinstance(operands["filesystem"], str) else operands["filesystem"]
            for path in paths:
                yield Input(os.fspath(path), fs, operands["storage_options"])
        elif getattr(operands.get("func"), "__name__", "") == "_read_orc":
            stripes = (stripe for part in operands["iterables"][0] for stripe in part)
            yield from (Input(path, operands["kwargs"]["fs"]) for path, _ in stripes)
        elif kind.startswith(("FromMap", "Delayeds")):
            yield from (Input(file.path, file.fs) for file in _open_files(step.operands))


def _open_files(value: object) -> Iterator[Any]:
    inside: Iterable[object] = ()
    if isinstance(value, OpenFile):
        yield value
    elif isinstance(value, Delayed):
        inside = value.dask.values()
    elif isinstance(value, Task):
        inside = value.args
    elif isinstance(value, DataNode):
        inside = [value.value]
    elif isinstance(value, list | tuple):
        inside = value
    for each in inside:
        yield from _open_files(each)
