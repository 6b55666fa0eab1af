"""The Dask graph of one pass."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import chain, repeat
from typing import Any, Generic, cast
from uuid import uuid4

import cloudpickle
from dask.task_spec import Task, TaskRef
from dask.typing import Key

from glr_dask.execution import cluster, local, tasks
from glr_dask.execution.internals import annotations_of, needed
from glr_dask.execution.plan import Chunk, Partition, Placement, Plan
from glr_dask.execution.progress import Progress
from glr_dask.execution.tasks import Result, Sealed, Summary, halves
from glr_dask.execution.tuning import tuned

_COPY_BYTES = 32 << 20


class PassGraph(Generic[Chunk, Summary]):
    """Keys are never reused, or a cluster could answer from old files."""

    def __init__(
        self, plan: Plan[Chunk], summarise: Callable[[Iterable[Chunk]], Summary], name: str
    ) -> None:
        self.plan, self.name, self.token = plan, name, uuid4().hex
        self.client = None if plan.in_memory else cluster.active_client()
        self.tasks: dict[Hashable, Any] = {}
        self._inputs: set[Hashable] = set()
        self._placements: dict[Hashable, Placement] = {}
        self._summarisers = self._copies(Sealed(summarise))
        self._sums: dict[Hashable, dict[Hashable, float]] = {}  # The sizes of each sum's leaves.

    def _copies(self, summarise: object) -> Iterator[object]:
        """The function for each task that reads.

        A cluster crowds tasks onto the worker that holds their input, so each gets its own copy.
        But the function may carry large coefficients, so past a budget the tasks share one.
        """
        if self.client is None:
            return repeat(summarise)
        arrays: list[pickle.PickleBuffer] = []
        n_bytes = len(cloudpickle.dumps(summarise, protocol=5, buffer_callback=arrays.append))
        n_bytes += sum(memoryview(array).nbytes for array in arrays)
        own = repeat(summarise, _COPY_BYTES // n_bytes)
        return chain(own, repeat(self.add("parameters", tasks.constant, summarise)))

    def add(self, step: str, function: Callable[..., object], *arguments: object) -> TaskRef:
        key = ("-".join(filter(None, ["glr", self.name, step, self.token])), len(self.tasks))
        self.tasks[key] = Task(key, function, *arguments)
        return TaskRef(key)

    def add_leaf(self, parts: Sequence[Partition[Chunk]]) -> TaskRef:
        """One task that summarises partitions with the same inputs and placement."""
        first, reads = parts[0], Sealed([part.read for part in parts])
        inputs = (TaskRef(cast(Key, key)) for key in first.inputs)
        leaf = self.add("", tasks.summarise_parts, next(self._summarisers), reads, *inputs)
        self._inputs.update(first.inputs)
        if first.placement is not None:
            self._placements[leaf.key] = first.placement
        return leaf

    def add_sum(
        self, parts: Sequence[Partition[Chunk]], finish: Callable[[Summary], object] | None
    ) -> None:
        leaves: dict[Hashable, float] = {}
        root = self._add_tree(parts, leaves)
        if finish is not None:
            root = self.add("finish", tasks.finish_result, Sealed(finish), root)
        self._sums[root.key] = leaves

    def _add_tree(
        self, parts: Sequence[Partition[Chunk]], leaves: dict[Hashable, float]
    ) -> TaskRef:
        is_few = len(parts) <= self.plan.parts_per_task
        if is_few and len({(part.placement, *part.inputs) for part in parts}) == 1:
            leaf = self.add_leaf(parts)
            leaves[leaf.key] = sum(part.size for part in parts)
            return leaf
        left, right = (self._add_tree(half, leaves) for half in halves(parts))
        return self.add("add", tasks.add_results, left, right)

    def _add_milestones(self, root: Hashable) -> dict[Hashable, float]:
        """For each leaf of a sum, a key that is ready once the leaf is, and the leaf's size."""
        leaves = self._sums[root]
        if len(leaves) == 1:
            return {root: sum(leaves.values())}
        return {
            self.add("progress", tasks.count_only, TaskRef(cast(Key, leaf))).key: size
            for leaf, size in leaves.items()
        }

    def run(self, deliver: Callable[[int, Any], None], progress: Progress | None) -> None:
        """Hand over each sum, with its number, as soon as it is done."""
        numbers = {root: number for number, root in enumerate(self._sums)}
        sizes: dict[Hashable, float] = {}
        groups = []
        for root in self._sums:
            # Tasks are dear on a cluster, so progress is followed only for someone who sees it.
            milestones = self._add_milestones(root) if progress and progress.is_seen else {}
            groups.append(list(dict.fromkeys([*milestones, root])))
            sizes |= milestones
        whole = sum(sizes.values()) or 1.0

        def arrive(key: Hashable, result: Result[object]) -> None:
            if progress and key in sizes:
                progress.advance(sizes[key] / whole, result.n_rows)
            if key in numbers:
                deliver(numbers[key], result.summary)

        graph = self.tasks | (needed(self.plan.graph, self._inputs) if self._inputs else {})
        if self.client is None:
            with tuned():  # Once for the pass, instead of at every task.
                local.compute(graph, groups, arrive, self.plan.in_memory)
        else:
            keys = [key for group in groups for key in group]
            job = cluster.Job(graph, keys, self._placements, annotations_of(self.plan.graph))
            cluster.compute(self.client, job, arrive)
