"""The one map-and-reduce: summarise each part, and add the summaries in a fixed order."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any
from uuid import uuid4

import dask.threaded
from dask.base import get_scheduler
from dask.callbacks import Callback
from dask.task_spec import Task, TaskRef

from glr_dask.sources import cluster
from glr_dask.sources.blas import one_blas_thread
from glr_dask.sources.progress import Progress
from glr_dask.sources.source import Part, Plan
from glr_dask.summing import total

Summarise = Callable[[Iterable[Any]], Any]
"""From a part's chunks to its summary. It must be pure: a task may run twice."""


class _Graph:
    """The tasks of one pass. Keys are never reused, or a cluster could answer from old files."""

    def __init__(self, plan: Plan, function: Summarise, name: str) -> None:
        self.tasks: dict[Hashable, Any] = dict(plan.graph)
        self.in_memory, self.name, self.token = plan.in_memory, name, uuid4().hex
        self.ticks: dict[Hashable, float] = {}
        self.client = None if plan.in_memory else cluster.active_client()
        # The function may carry large coefficients, so the tasks share one copy of it.
        self.function = self.add("parameters", _constant, _Opaque(function))

    def add(self, step: str, function: Callable[..., Any], *arguments: Any) -> TaskRef:
        key = (f"glr-{self.name}{step and '-'}{step}-{self.token}", len(self.tasks))
        self.tasks[key] = Task(key, function, *arguments)
        return TaskRef(key)

    def leaf(self, part: Part) -> TaskRef:
        inputs = map(TaskRef, part.inputs)
        return self.add("", _summarise, self.function, _Opaque(part.read), *inputs)

    def tree(self, parts: Sequence[Part], finish: Callable[[Any], Any] | None = None) -> Hashable:
        """Add neighbours pairwise: the same bits at every run, and few summaries held at once."""
        level = [self.leaf(part) for part in parts]
        for part, leaf in zip(parts, level, strict=True):
            self.ticks[self.add("progress", _row_count, leaf).key] = part.size
        while len(level) > 1:
            pairs = (level[i : i + 2] for i in range(0, len(level), 2))
            level = [self.add("add", _add, *pair) if pair[1:] else pair[0] for pair in pairs]
        return self.add("finish", _finish, _Opaque(finish), level[0]).key

    def run(
        self,
        keys: Sequence[Hashable],
        deliver: Callable[[Hashable, Any], None],
        progress: Progress | None = None,
    ) -> None:
        """Compute the keys, handing over each value as it arrives and keeping none."""
        wanted, size = set(keys), sum(self.ticks.values())

        def arrive(key: Hashable, value: Any, *_: Any) -> None:
            if key in wanted:
                wanted.discard(key)
                deliver(key, value)
            elif progress is not None and key in self.ticks:
                progress.advance(self.ticks[key] / size, value)

        with one_blas_thread():
            if self.client is not None:
                watched = self.ticks if progress is not None and progress.setting else ()
                cluster.compute(self.client, self.tasks, [*keys, *watched], arrive)
                return
            get = None if self.in_memory else get_scheduler()
            ends = [self.add("release", _discard, TaskRef(key)).key for key in keys[1:]]
            callbacks = [*Callback.active, (None, None, None, arrive, None)]
            if get is not None and not getattr(get, "__module__", "").startswith("dask."):
                ends = list(keys[1:])  # A scheduler of the user's own may ignore callbacks.
            outputs = [keys[0], *ends, *self.ticks]
            values = (get or dask.threaded.get)(self.tasks, outputs, callbacks=callbacks)
            for key, value in zip(outputs, values, strict=True):
                if key in wanted:
                    arrive(key, value)


class _Opaque:
    """Keeps Dask from looking inside a value, and its repr out of logs and dashboards."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _constant(function: _Opaque) -> _Opaque:
    return function


def _summarise(function: _Opaque, read: _Opaque, *inputs: Any) -> list[Any]:
    n_rows = 0

    def counted() -> Iterator[Any]:
        nonlocal n_rows
        for chunk in read.value(*inputs):
            n_rows += getattr(chunk, "n_rows", 0)
            yield chunk

    with one_blas_thread():
        summary = function.value(counted())
    return [n_rows, summary]


def _row_count(result: list[Any]) -> int:
    return result[0]


def _add(*results: list[Any]) -> list[Any]:
    with one_blas_thread():
        return total(results)


def _finish(finish: _Opaque, result: list[Any]) -> Any:
    return result[1] if finish.value is None else finish.value(result[1])


def _discard(value: Any) -> None:
    return None


def check_cluster(plan: Plan) -> None:
    """Make sure, before the first pass, that the workers can run it."""
    client = None if plan.in_memory else cluster.active_client()
    if client is not None:
        cluster.roll_call(client)


def reduce(
    plan: Plan,
    summarise: Summarise,
    name: str,
    progress: Progress | None = None,
    finish: Callable[[Any], Any] | None = None,
) -> Any:
    """The sum of the parts' summaries. `finish` is applied to it before it leaves the workers."""
    if not plan.parts:
        return None
    if plan.in_memory and len(plan.parts) == 1:
        result = _summarise(_Opaque(summarise), _Opaque(plan.parts[0].read))
        if progress is not None:
            progress.advance(1.0, result[0])
        return _finish(_Opaque(finish), result)
    graph, results = _Graph(plan, summarise, name), {}  # type: ignore[var-annotated]
    key = graph.tree(plan.parts, finish)
    graph.run([key], results.__setitem__, progress)
    return results[key]


def reduce_each(
    plans: Sequence[Plan],
    summarise: Summarise,
    name: str,
    progress: Progress | None,
    deliver: Callable[[int, Any], None],
) -> None:
    """Reduce several plans of one source at once, delivering each sum as soon as it is done."""
    if plans:
        graph = _Graph(plans[0], summarise, name)
        places = {graph.tree(plan.parts): i for i, plan in enumerate(plans)}
        graph.run(list(places), lambda key, value: deliver(places[key], value), progress)


def gather(plan: Plan, summarise: Summarise, name: str, progress: Progress | None = None) -> list:
    """Each part's summary, in row order."""
    if plan.in_memory and len(plan.parts) == 1:
        return [reduce(plan, summarise, name, progress)]
    results: dict[int, Any] = {}
    plans = [replace(plan, parts=[part]) for part in plan.parts]
    reduce_each(plans, summarise, name, progress, results.__setitem__)
    return [results[i] for i in range(len(plans))]


def lazily(plan: Plan, function: Summarise, name: str) -> tuple[Mapping[Hashable, Any], list]:
    """A graph that applies a function to each part, and the keys of the results."""
    graph = _Graph(plan, function, name)
    keys = [
        graph.add("result", _finish, _Opaque(None), graph.leaf(part)).key for part in plan.parts
    ]
    return graph.tasks, keys


@contextmanager
def persisted(plan: Plan, convert: Callable[[Any], Any]) -> Iterator[Plan]:
    """A plan whose chunks are converted once and kept in memory until the context ends.

    A cluster keeps the tasks that made them too, so it rebuilds what a dead worker held.
    """
    keep = partial(_converted, convert)
    client = None if plan.in_memory else cluster.active_client()
    if client is None:
        kept = zip(plan.parts, gather(plan, keep, "load"), strict=True)
        yield Plan([Part(partial(iter, items), (), part.size) for part, items in kept], {}, True)
        return
    tasks, keys = lazily(plan, keep, "load")
    futures = client.get(tasks, keys, sync=False)
    parts = [Part(iter, [key], part.size) for part, key in zip(plan.parts, keys, strict=True)]
    try:
        yield Plan(parts, dict(zip(keys, futures, strict=True)))
    finally:
        if client.status == "running":
            client.cancel(futures)


def _converted(convert: Callable[[Any], Any], chunks: Iterable[Any]) -> list[Any]:
    return list(map(convert, chunks))
