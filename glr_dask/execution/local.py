"""Running a graph on one of Dask's local schedulers, or on a `get` function of the user's."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, cast

import dask.config
import dask.threaded
from dask.base import get_scheduler, named_schedulers
from dask.system import CPU_COUNT
from dask.task_spec import Task, TaskRef
from dask.typing import Key

from glr_dask.execution.internals import listening, needed
from glr_dask.execution.plan import Graph

Deliver = Callable[[Hashable, Any], None]

_BATCH = 64  # The most results held for a scheduler that only returns them all at once.


def thread_count() -> int:
    return int(dask.config.get("num_workers", None) or CPU_COUNT)


def compute(
    graph: Graph, groups: Sequence[Sequence[Hashable]], deliver: Deliver, in_memory: bool
) -> None:
    """Hand over each key's value, keeping none. The keys of a group share their work."""
    get: Callable[..., Any] = dask.threaded.get if in_memory else _chosen_scheduler()
    keys = [key for group in groups for key in group]
    if get is dask.threaded.get and not dask.config.get("pool", None):
        # Dask's own pool is dead in a forked process.
        pool = ThreadPoolExecutor(thread_count(), "glr")
        try:
            _as_they_finish(partial(get, pool=pool), graph, keys, deliver)
            pool.shutdown()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
    elif get in named_schedulers.values():
        _as_they_finish(get, graph, keys, deliver)
    else:
        for start in range(0, len(groups), _BATCH):
            keys = [key for group in groups[start : start + _BATCH] for key in group]
            for key, value in zip(keys, get(needed(graph, keys), keys), strict=True):
                deliver(key, value)


def _chosen_scheduler() -> Callable[..., Any]:
    # Asked when none is configured, Dask would import `distributed` to look for a client.
    chosen = dask.config.get("scheduler", None)
    is_local = chosen and chosen not in ("distributed", "dask.distributed")
    return cast(Callable[..., Any], get_scheduler() if is_local else dask.threaded.get)


def _as_they_finish(
    get: Callable[..., Any], graph: Graph, keys: Sequence[Hashable], deliver: Deliver
) -> None:
    """A scheduler keeps what it is asked for. So ask for tasks that drop the values, and listen."""
    drops = {key: Task(("glr-drop", key), _drop, TaskRef(cast(Key, key))) for key in keys}

    def listen(key: Hashable, value: object) -> None:
        if key in drops:
            deliver(key, value)

    ends = {task.key: task for task in drops.values()}
    get({**graph, **ends}, list(ends), **listening(listen))


def _drop(value: object) -> None:
    return None
