"""Running a graph on one of Dask's local schedulers, or on a `get` function of the user's."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, cast

from dask.base import named_schedulers
from dask.callbacks import Callback
from dask.optimization import cull
from dask.task_spec import Task, TaskRef
from dask.typing import Key

Deliver = Callable[[Hashable, Any], None]

_BATCH = 64  # The most results held for a scheduler that only returns them all at once.


def compute(
    get: Callable[..., Any],
    graph: Mapping[Hashable, Any],
    groups: Sequence[Sequence[Hashable]],
    deliver: Deliver,
) -> None:
    """Hand over each key's value, keeping none. The keys of a group share their work."""
    if get in named_schedulers.values():
        _as_they_finish(get, graph, [key for group in groups for key in group], deliver)
        return
    for start in range(0, len(groups), _BATCH):
        keys = [key for group in groups[start : start + _BATCH] for key in group]
        for key, value in zip(keys, get(cull(graph, keys)[0], keys), strict=True):
            deliver(key, value)


def _as_they_finish(
    get: Callable[..., Any],
    graph: Mapping[Hashable, Any],
    keys: Sequence[Hashable],
    deliver: Deliver,
) -> None:
    """A scheduler keeps what it is asked for. So ask for tasks that drop the values, and listen."""
    drops = {key: Task(("glr-drop", key), _drop, TaskRef(cast(Key, key))) for key in keys}

    def listen(key: Hashable, value: Any, *_: Any) -> None:
        if key in drops:
            deliver(key, value)

    ends = {task.key: task for task in drops.values()}
    callbacks = [*Callback.active, (None, None, None, listen, None)]
    # Optimising would fuse each task with the one that drops its value.
    get({**graph, **ends}, list(ends), callbacks=callbacks, optimize_graph=False)


def _drop(value: Any) -> None:
    return None
