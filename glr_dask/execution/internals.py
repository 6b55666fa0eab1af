"""All that relies on how Dask works inside. tests/execution/test_internals.py checks each fact."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from dask.callbacks import Callback
from dask.core import get_dependencies
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.utils import ensure_dict

from glr_dask.execution.plan import Graph

Annotations = dict[str, dict[Hashable, Any]]
"""For each kind of Dask annotation, such as "retries", the value for each key that has one."""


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


def extended(graph: Graph, name: str, tasks: Graph) -> Any:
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
