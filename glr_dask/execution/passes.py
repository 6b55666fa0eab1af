"""The one map-and-reduce: summarise each part, and add the summaries in a fixed order."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, repeat
from typing import Any, cast
from uuid import uuid4

import cloudpickle
import dask.config
import dask.threaded
from dask.base import get_scheduler
from dask.task_spec import Task, TaskRef
from dask.typing import Key

from glr_dask.execution import cluster, local
from glr_dask.execution.plan import Partition, Plan
from glr_dask.execution.progress import Progress
from glr_dask.execution.summing import add
from glr_dask.execution.tuning import tuned
from glr_dask.version import __version__

Summarise = Callable[[Iterable[Any]], Any]
"""From a part's chunks to its summary. It must be pure: a task may run twice."""

_COPY_BYTES = 32 << 20


class _Function:
    """Keeps Dask from looking inside a function, and its repr out of logs and dashboards."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.version = function, __version__

    def __call__(self, *arguments: Any) -> Any:
        cluster.require_version(self.version)  # A worker may have joined since the roll call.
        with tuned():
            return self.function(*arguments)


@dataclass(frozen=True, eq=False, repr=False)
class _Result:
    """What a task gives: the summary of so many rows."""

    n_rows: int
    summary: Any

    def __sizeof__(self) -> int:
        """A cluster places, moves and spills values by size, but cannot see into our classes."""
        buffers: list[pickle.PickleBuffer] = []
        rest = pickle.dumps(self.summary, protocol=5, buffer_callback=buffers.append)
        return len(rest) + sum(memoryview(buffer).nbytes for buffer in buffers)


def _summarise(summarise: _Function, read: _Function, *inputs: Any) -> _Result:
    n_rows = 0

    def counted() -> Iterator[Any]:
        nonlocal n_rows
        for chunk in read(*inputs):
            n_rows += getattr(chunk, "n_rows", 0)
            yield chunk

    summary = summarise(counted())
    return _Result(n_rows, summary)


def _add(left: _Result, right: _Result) -> _Result:
    with tuned():
        return _Result(left.n_rows + right.n_rows, add(left.summary, right.summary))


def _finish(finish: _Function, result: _Result) -> _Result:
    return _Result(result.n_rows, finish(result.summary))


def _count_only(result: _Result) -> _Result:
    return _Result(result.n_rows, None)


def _summary_of(result: _Result) -> Any:
    return result.summary


def _constant(function: _Function) -> _Function:
    return function


class _Graph:
    """The tasks of one pass. Keys are never reused, or a cluster could answer from old files."""

    def __init__(self, plan: Plan, summarise: Summarise, name: str) -> None:
        self.plan, self.name, self.token = plan, name, uuid4().hex
        self.tasks: dict[Hashable, Any] = dict(plan.graph)
        self.client = _client_for(plan)
        self.summarisers = self._copies(_Function(summarise))
        self.sums: dict[Hashable, list[tuple[Partition, TaskRef]]] = {}

    def _copies(self, summarise: _Function) -> Iterator[_Function | TaskRef]:
        """The function for each part's task.

        A cluster crowds tasks onto the worker that holds their input, so each gets its own copy.
        But the function may carry large coefficients, so past a budget the tasks share one.
        """
        if self.client is None:
            return repeat(summarise)
        own = repeat(summarise, _COPY_BYTES // len(cloudpickle.dumps(summarise)))
        return chain(own, repeat(self.add("parameters", _constant, summarise)))

    def add(self, step: str, function: Callable[..., Any], *arguments: Any) -> TaskRef:
        key = ("-".join(filter(None, ["glr", self.name, step, self.token])), len(self.tasks))
        self.tasks[key] = Task(key, function, *arguments)
        return TaskRef(key)

    def add_part(self, part: Partition) -> TaskRef:
        inputs = (TaskRef(cast(Key, key)) for key in part.inputs)
        return self.add("", _summarise, next(self.summarisers), _Function(part.read), *inputs)

    def add_sum(self, parts: Sequence[Partition], finish: Callable[[Any], Any] | None) -> None:
        """Add neighbours pairwise: the same bits at every run, and few summaries held at once."""
        level = leaves = list(map(self.add_part, parts))
        while len(level) > 1:
            pairs = (level[i : i + 2] for i in range(0, len(level), 2))
            level = [self.add("add", _add, *pair) if pair[1:] else pair[0] for pair in pairs]
        root = self.add("finish", _finish, _Function(finish), level[0]) if finish else level[0]
        self.sums[root.key] = list(zip(parts, leaves, strict=True))

    def _add_milestones(self, root: Hashable) -> dict[Hashable, float]:
        """For each part of a sum, a key that is ready once the part is, and the part's size."""
        leaves = self.sums[root]
        if len(leaves) == 1:
            return {root: leaves[0][0].size}
        return {self.add("progress", _count_only, leaf).key: part.size for part, leaf in leaves}

    def run(self, deliver: Callable[[int, Any], None], progress: Progress | None) -> None:
        """Hand over each sum, with its number, as soon as it is done."""
        numbers = {root: number for number, root in enumerate(self.sums)}
        sizes: dict[Hashable, float] = {}
        groups = []
        for root in self.sums:
            # Tasks are dear on a cluster, so progress is followed only for someone who sees it.
            milestones = self._add_milestones(root) if progress and progress.is_seen else {}
            groups.append(list(dict.fromkeys([*milestones, root])))
            sizes |= milestones
        whole = sum(sizes.values()) or 1.0

        def arrive(key: Hashable, result: _Result) -> None:
            if progress and key in sizes:
                progress.advance(sizes[key] / whole, result.n_rows)
            if key in numbers:
                deliver(numbers[key], result.summary)

        if self.client is not None:
            keys = [key for group in groups for key in group]
            cluster.compute(self.client, self.tasks, keys, arrive)
            return
        # Asked when none is configured, Dask would import `distributed` to look for a client.
        is_configured = not self.plan.in_memory and dask.config.get("scheduler", None)
        chosen = get_scheduler() if is_configured else None
        with tuned():  # Once for the pass, instead of at every task.
            local.compute(chosen or dask.threaded.get, self.tasks, groups, arrive)


def _client_for(plan: Plan) -> Any:
    return None if plan.in_memory else cluster.active_client()


def check_cluster(plan: Plan) -> Any:
    """Make sure, before the first pass, that the workers can run it. Gives their client, if any."""
    client = _client_for(plan)
    if client is not None:
        cluster.roll_call(client)
    return client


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
        result = _summarise(_Function(summarise), _Function(plan.parts[0].read))
        if progress is not None:
            progress.advance(1.0, result.n_rows)
        return result.summary if finish is None else finish(result.summary)
    graph = _Graph(plan, summarise, name)
    graph.add_sum(plan.parts, finish)
    sums: dict[int, Any] = {}
    graph.run(sums.__setitem__, progress)
    return sums[0]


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
        for plan in plans:
            graph.add_sum(plan.parts, None)
        graph.run(deliver, progress)


def gather(
    plan: Plan, summarise: Summarise, name: str, progress: Progress | None = None
) -> list[Any]:
    """Each part's summary, in row order."""
    if plan.in_memory and len(plan.parts) == 1:
        return [reduce(plan, summarise, name, progress)]
    results: dict[int, Any] = {}
    plans = [replace(plan, parts=[part]) for part in plan.parts]
    reduce_each(plans, summarise, name, progress, results.__setitem__)
    return [results[i] for i in range(len(plans))]


def lazily(plan: Plan, function: Summarise, name: str) -> tuple[Mapping[Hashable, Any], list[Any]]:
    """A graph that applies a function to each part, and the keys of the results."""
    graph = _Graph(plan, function, name)
    keys = [graph.add("result", _summary_of, graph.add_part(part)).key for part in plan.parts]
    return graph.tasks, keys


@contextmanager
def persisted(
    plan: Plan, convert: Callable[[Any], Any], progress: Progress | None = None
) -> Iterator[Plan]:
    """A plan whose chunks are converted once and kept in memory until the context ends.

    A cluster loads them during the first pass. It keeps the tasks that made them too, so it
    rebuilds what a dead worker held.
    """
    keep, client = partial(_converted, convert), _client_for(plan)
    if client is None:
        kept = gather(plan, keep, "load", progress)
        parts = [
            Partition(partial(iter, chunks), (), part.size)
            for part, chunks in zip(plan.parts, kept, strict=True)
        ]
        try:
            yield Plan(parts, in_memory=True)
        finally:
            for chunks in kept:  # An error's traceback would hold on to them.
                chunks.clear()
        return
    graph = _Graph(plan, keep, "load")
    keys = [graph.add_part(part).key for part in plan.parts]
    parts = [Partition(_summary_of, [key], p.size) for p, key in zip(plan.parts, keys, strict=True)]
    with cluster.submitted(client, graph.tasks, keys) as futures:
        yield Plan(parts, futures)


def _converted(convert: Callable[[Any], Any], chunks: Iterable[Any]) -> list[Any]:
    return list(map(convert, chunks))
