"""One pass over new rows, with the columns that some predictors need."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

from glr_dask.execution.passes import check_cluster, reduce
from glr_dask.execution.progress import Progress
from glr_dask.models.prediction import Predictor
from glr_dask.sources.source import RawChunk, Request, Source

Result = TypeVar("Result")


def joint_request(predictors: Sequence[Predictor]) -> Request:
    """The columns that any of the predictors needs."""
    requests = [predictor.encoder.design.request() for predictor in predictors]
    return replace(
        min(requests, key=lambda request: request.batch_rows),
        columns=tuple(dict.fromkeys(name for request in requests for name in request.columns)),
        categories=frozenset().union(*(request.categories for request in requests)),
    )


def with_columns(request: Request, names: Sequence[str]) -> Request:
    """A Hive key such as 007 keeps its spelling, unless the model needs it as a number."""
    added = [name for name in names if name not in request.columns]
    return replace(
        request, columns=(*request.columns, *added), categories=request.categories | set(added)
    )


def one_pass(
    source: Source,
    request: Request,
    summarise: Callable[[Iterable[RawChunk]], Result],
    name: str,
    shown: bool | str,
) -> Result | None:
    def read() -> Result | None:
        plan = source.plan(request)
        check_cluster(plan)
        with Progress(name, shown) as progress:
            return reduce(plan, summarise, name, progress)

    return source.aligned(read)
