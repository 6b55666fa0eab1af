"""Rows that are encoded once and kept between passes, on threads or on a cluster's workers.

The first pass fills the shelves as it streams. On a cluster each worker is the home of a run of
neighbouring partitions, and its shelves are the result of a task, so that Dask frees them when the
fit ends or its client goes. Whatever is not on a shelf is read again, and gives the same items.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, pairwise
from typing import Any, Generic, Self
from uuid import uuid4

from glr_dask.execution import shelves as shelving
from glr_dask.execution.passes import client_for
from glr_dask.execution.plan import Chunk, Partition, Placement, Plan
from glr_dask.execution.shelves import Item, Recipe, Shelves, shelves_for

_SHORT_SECONDS = 5.0  # Passes that follow each other faster than this have few, large tasks.
_TASKS_PER_THREAD = 4


@dataclass(frozen=True, eq=False)
class _Member:
    """One of the source's partitions. Without `read`, it can only come from its shelf."""

    number: int
    read: Callable[..., Iterable[Any]] | None = None
    n_inputs: int = 0


def _read(members: Sequence[_Member], shelves: Shelves[Item], *inputs: Any) -> Iterator[Item]:
    supply = iter(inputs)
    for member in members:
        read = member.read and partial(member.read, *islice(supply, member.n_inputs))
        yield from shelves.items(member.number, read)


class KeptRows(Generic[Item]):
    """A context in which `plan` yields the items that `encode` makes of each partition's chunks.

    Items past the process's budget go to a temporary file if `spill` says so, and are otherwise
    read again. With `persist` there is no budget. Items must not be changed in place, and their
    arrays should be contiguous, as they are when they come back from a file.
    """

    def __init__(
        self,
        source: Plan[Chunk],
        encode: Callable[[Iterable[Chunk]], Iterable[Item]],
        *,
        spill: bool | Callable[[Item], bool] = True,
        persist: bool = False,
    ) -> None:
        self._source: Plan[object] = source
        if isinstance(spill, bool):
            spill = partial(_always, spill)
        self._shelves = shelves_for(
            Recipe(uuid4().hex, encode, (), shelving.BUDGET_BYTES, spill, persist)
        )
        if not source.in_memory:
            self._shelves.folder = _temporary_folder()
        self._client = client_for(source)
        self._futures = ExitStack()
        self._anchors: dict[str, Any] = {}  # For each worker, the future of its shelves.
        self._held: Mapping[str, set[int]] = {}
        self._last_pass = -float("inf")
        self.join(len(source.parts))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._shelves.close()
        with self._futures:
            if self._anchors:
                from glr_dask.execution import cluster

                # Releasing them is not enough: on a worker, an error's traceback may hold them.
                cluster.tell_each(self._client, self._anchors, Shelves.close)

    def recode(self, function: Callable[[Item], Item]) -> None:
        """From now on every item is `function(item)`. The next pass applies it to those kept."""
        recipe = self._shelves.recipe
        shelves_for(replace(recipe, recodings=(*recipe.recodings, function)))
        self._anchors = {}

    def join(self, n_parts: int) -> None:
        """From now on `plan` has at most so many partitions, and a pass as few summaries.

        This decides the order of additions, so choose the number from the data alone. A Dask
        collection's partitions stay apart: to join them, they would have to be computed again.
        """
        count = len(self._source.parts)
        is_collection = any(part.inputs for part in self._source.parts)
        n_parts = max(count if is_collection else min(n_parts, count), 1)
        ends = [count * i // n_parts for i in range(n_parts + 1)]
        runs = [range(start, stop) for start, stop in pairwise(ends) if stop > start]
        self._runs: dict[Partition[Any], range] = {self._partition(run): run for run in runs}

    @property
    def plan(self) -> Plan[Item]:
        """The plan of the items. A pass may take any of its partitions."""
        return Plan(list(self._runs), self._source.graph, self._source.in_memory, self)

    def _members(self, run: range) -> list[_Member]:
        parts = self._source.parts
        return [_Member(i, parts[i].read, len(parts[i].inputs)) for i in run]

    def _partition(self, run: range) -> Partition[Item]:
        parts = self._source.parts[run.start : run.stop]
        return Partition(
            partial(_read, self._members(run), self._shelves),
            [key for part in parts for key in part.inputs],
            sum(part.size for part in parts),
        )

    def arranged(self, plan: Plan[Chunk], from_source: bool) -> Plan[Chunk]:
        """The plan for the next pass: each task where its rows are, with no needless inputs."""
        is_short = time.monotonic() - self._last_pass < _SHORT_SECONDS
        self._last_pass = time.monotonic()
        if self._client is None:
            from glr_dask.execution.local import thread_count

            parts = plan.parts if from_source else list(map(self._on_threads, plan.parts))
            arranged, n_tasks = replace(plan, parts=parts), _TASKS_PER_THREAD * thread_count()
        else:
            arranged, n_tasks = self._on_cluster(plan, from_source)
        return replace(arranged, parts_per_task=-(-len(plan.parts) // n_tasks) if is_short else 1)

    def _on_threads(self, part: Partition[Chunk]) -> Partition[Chunk]:
        run = self._runs.get(part)
        if run is None or not all(number in self._shelves.full for number in run):
            return part
        read = partial(_read, list(map(_Member, run)), self._shelves)
        return replace(part, read=read, inputs=())  # type: ignore[arg-type]

    def _on_cluster(self, plan: Plan[Chunk], from_source: bool) -> tuple[Plan[Chunk], int]:
        """The plan, and how many tasks keep the workers evenly busy."""
        from glr_dask.execution import cluster
        from glr_dask.execution.internals import merged

        workers = cluster.usable_workers(self._client)
        self._anchor(list(workers))
        if from_source:
            self._held = {}
        elif any(part.inputs for part in plan.parts):
            self._take_stock(list(workers))
        threads = [worker for worker, count in workers.items() for _ in range(count)]
        parts = [self._placed(part, threads) for part in plan.parts]
        futures = {future.key: future for future in self._anchors.values()}
        n_tasks = len(threads) * (1 if len(threads) == len(workers) else _TASKS_PER_THREAD)
        return replace(plan, parts=parts, graph=merged(plan.graph, futures)), n_tasks

    def _anchor(self, workers: Sequence[str]) -> None:
        """Open shelves on the workers that lack them, or lack the latest recipe."""
        from glr_dask.execution import cluster

        new = [worker for worker in workers if worker not in self._anchors]
        if new:
            opening = cluster.on_each(self._client, new, _open_on_worker, self._shelves.recipe)
            self._anchors |= self._futures.enter_context(opening)

    def _take_stock(self, workers: Sequence[str]) -> None:
        """Learn which worker holds what, unless all is known to be kept."""
        from glr_dask.execution import cluster

        self._held = {worker: self._held.get(worker, set()) for worker in workers}
        if len(set().union(*self._held.values())) < len(self._source.parts):
            anchors = {worker: self._anchors[worker] for worker in workers}
            self._held = cluster.ask_each(self._client, anchors, _numbers_held)

    def _placed(self, part: Partition[Chunk], threads: Sequence[str]) -> Partition[Chunk]:
        run = self._runs.get(part)
        if run is None:
            return part
        middle = (run.start + run.stop) * len(threads) // (2 * len(self._source.parts))
        worker, members, inputs = threads[middle], self._members(run), part.inputs
        # A collection's partition is first read wherever Dask computes it, and then stays there.
        placement = None if inputs else Placement(worker)
        holders = (holder for holder, numbers in self._held.items() if numbers.issuperset(run))
        if inputs and (holder := next(holders, None)):
            worker, members, inputs = holder, list(map(_Member, run)), ()
            placement = Placement(holder, strict=True)
        inputs = (self._anchors[worker].key, *inputs)
        return Partition(partial(_read, members), inputs, part.size, None, placement)  # type: ignore[arg-type]


def _always(answer: bool, item: object) -> bool:
    return answer


def _temporary_folder() -> str | None:
    import dask.config

    folder: str | None = dask.config.get("temporary-directory", None)
    return folder


def _open_on_worker(recipe: Recipe[Item]) -> Shelves[Item]:
    from glr_dask.execution.internals import worker_memory_limit

    shelves = shelves_for(recipe)
    shelves.folder = _temporary_folder()
    shelves.memory_limit = worker_memory_limit()
    return shelves


def _numbers_held(shelves: Shelves[Item]) -> set[int]:
    return set(shelves.full)
