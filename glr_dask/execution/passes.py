"""The one map-and-reduce: summarise each partition, and add the summaries in a fixed order.

A function that summarises must be pure, because a task may run twice. Dask is imported only for a
pass that needs it, so that a prediction for a few rows does not wait for it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from itertools import islice
from typing import Any, TypeVar, overload

from glr_dask.execution.plan import Chunk, Graph, LostRowsError, Plan
from glr_dask.execution.progress import Progress
from glr_dask.execution.tasks import Summary, summarised, summary_of
from glr_dask.execution.tuning import tuned

Finished = TypeVar("Finished")

_FEW_ROWS = 64  # Too few for BLAS to start threads, and not worth the time of telling it so.


def client_for(plan: Plan[object]) -> Any:
    """The `distributed.Client` that would run a plan, if any."""
    if plan.in_memory:
        return None
    from glr_dask.execution.cluster import active_client

    return active_client()


def check_cluster(plan: Plan[object]) -> Any:
    """Make sure, before the first pass, that the workers can run it. Gives their client, if any."""
    client = client_for(plan)
    if client is not None:
        from glr_dask.execution.cluster import roll_call

        roll_call(client)
    return client


@overload
def reduce(
    plan: Plan[Chunk],
    summarise: Callable[[Iterable[Chunk]], Summary],
    name: str,
    progress: Progress | None = None,
    finish: None = None,
) -> Summary | None: ...


@overload
def reduce(
    plan: Plan[Chunk],
    summarise: Callable[[Iterable[Chunk]], Summary],
    name: str,
    progress: Progress | None,
    finish: Callable[[Summary], Finished],
) -> Finished | None: ...


def reduce(
    plan: Plan[Chunk],
    summarise: Callable[[Iterable[Chunk]], Summary],
    name: str,
    progress: Progress | None = None,
    finish: Callable[[Summary], object] | None = None,
) -> object:
    """The sum of the partitions' summaries, or None if there are no partitions.

    `finish` is applied to the sum before it leaves the workers.
    """
    sums: dict[int, object] = {}
    if plan.parts:
        _run(plan, [len(plan.parts)], summarise, name, progress, sums.__setitem__, finish)
    return sums.get(0)


def reduce_each(
    plans: Sequence[Plan[Chunk]],
    summarise: Callable[[Iterable[Chunk]], Summary],
    name: str,
    progress: Progress | None,
    deliver: Callable[[int, Summary], None],
) -> None:
    """Reduce several plans of one source at once, delivering each sum as soon as it is done."""
    if plans:
        whole = replace(plans[0], parts=[part for plan in plans for part in plan.parts])
        _run(whole, [len(plan.parts) for plan in plans], summarise, name, progress, deliver)


def gather(
    plan: Plan[Chunk],
    summarise: Callable[[Iterable[Chunk]], Summary],
    name: str,
    progress: Progress | None = None,
) -> list[Summary]:
    """Each partition's summary, in row order."""
    found: dict[int, Summary] = {}
    if plan.parts:
        _run(plan, [1] * len(plan.parts), summarise, name, progress, found.__setitem__)
    return [found[number] for number in range(len(plan.parts))]


def _run(
    plan: Plan[Chunk],
    counts: Sequence[int],
    summarise: Callable[[Iterable[Chunk]], Summary],
    name: str,
    progress: Progress | None,
    deliver: Callable[[int, Any], None],
    finish: Callable[[Summary], object] | None = None,
) -> None:
    """Deliver the sum of the first `counts[0]` partitions, that of the next, and so on."""
    if plan.in_memory and len(plan.parts) == 1:
        part = plan.parts[0]
        with nullcontext() if part.n_rows is not None and part.n_rows <= _FEW_ROWS else tuned():
            result = summarised(summarise, part.read())
        if progress is not None:
            progress.advance(1.0, result.n_rows)
        deliver(0, result.summary if finish is None else finish(result.summary))
        return

    from glr_dask.execution.graph import PassGraph

    waiting = set(range(len(counts)))

    def deliver_once(number: int, summary: object) -> None:
        if number in waiting:
            waiting.remove(number)
            deliver(number, summary)

    def attempt(from_source: bool) -> None:
        arranged = plan.keeper.arranged(plan, from_source) if plan.keeper else plan
        graph, parts = PassGraph(arranged, summarise, name), iter(arranged.parts)
        for count in counts:
            graph.add_sum(list(islice(parts, count)), finish)
        graph.run(deliver_once, progress)

    try:
        attempt(from_source=False)
    except LostRowsError:
        attempt(from_source=True)


def lazily(
    plan: Plan[Chunk], function: Callable[[Iterable[Chunk]], object], name: str
) -> tuple[Graph, list[Any]]:
    """Tasks that apply a function to each partition of `plan.graph`, and their results' keys."""
    from glr_dask.execution.graph import PassGraph

    graph = PassGraph(plan, function, name)
    leaves = [graph.add_leaf([part]) for part in plan.parts]
    return graph.tasks, [graph.add("result", summary_of, leaf).key for leaf in leaves]
