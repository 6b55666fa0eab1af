"""A value for every row, in the input's order: at once for data in memory, otherwise lazily."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any
from uuid import uuid4

import numpy as np

from glr_dask.execution.passes import check_cluster, gather, lazily
from glr_dask.execution.plan import Partition, Plan
from glr_dask.sources.source import RawChunk, Request, Source


def map_rows(
    source: Source,
    request: Request,
    function: Callable[[RawChunk], np.ndarray],
    empty: np.ndarray,
    labels: Sequence[Any],
    as_frame: bool = False,
) -> Any:
    """Apply a function whose results are like `empty`, with columns that `labels` names.

    A Dask DataFrame gives a Series or DataFrame with its own index. Other input gives an array,
    unless `as_frame` is set.
    """
    joined = partial(_join, function, empty)
    if source.in_memory or source.is_spooled:
        values = np.concatenate(gather(source.plan(request), joined, "predict") or [empty])
        return _table(values, labels) if as_frame else values

    from glr_dask.sources.dask_collections import DaskSource

    check_cluster(Plan([]))
    if isinstance(source, DaskSource) and source.is_one_frame():
        table = _table(empty, labels)
        return source.map_frame(request, joined, table if empty.ndim == 2 else table[labels[0]])
    array = _lazy_array(source.plan(request), joined, empty)
    return array.to_dask_dataframe(columns=list(labels)) if as_frame else array


def _table(values: np.ndarray, labels: Sequence[Any]) -> Any:
    import pandas as pd

    return pd.DataFrame(values, columns=labels)


def _lazy_array(
    plan: Plan[RawChunk], function: Callable[[Iterable[RawChunk]], np.ndarray], empty: np.ndarray
) -> Any:
    import dask.array as da
    from dask.task_spec import Task, TaskRef

    from glr_dask.execution.internals import extended
    from glr_dask.execution.tasks import constant

    plan = plan if plan.parts else Plan([Partition(tuple, n_rows=0)])
    tasks, keys = lazily(plan, function, "predict")
    name, rest = f"glr-predictions-{uuid4().hex}", (0,) * (empty.ndim - 1)
    blocks = {
        (name, i, *rest): Task((name, i, *rest), constant, TaskRef(key))
        for i, key in enumerate(keys)
    }
    lengths = tuple(np.nan if part.n_rows is None else part.n_rows for part in plan.parts)
    chunks = (lengths, *((width,) for width in empty.shape[1:]))
    return da.Array(extended(plan.graph, name, {**tasks, **blocks}), name, chunks, meta=empty)


def _join(
    function: Callable[[RawChunk], np.ndarray], empty: np.ndarray, chunks: Iterable[RawChunk]
) -> np.ndarray:
    return np.concatenate([empty, *map(function, chunks)])
