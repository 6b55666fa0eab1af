"""What runs inside a task, and the order in which summaries are added."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from glr_dask.errors import ClusterError
from glr_dask.execution.plan import Chunk
from glr_dask.execution.summing import add
from glr_dask.execution.tuning import tuned
from glr_dask.version import __version__

Summary = TypeVar("Summary")
Value = TypeVar("Value")


def halves(values: Sequence[Value]) -> tuple[Sequence[Value], Sequence[Value]]:
    """A sum is the sum of its two halves, however tasks share the work: always the same bits."""
    middle = len(values) // 2
    return values[:middle], values[middle:]


def version_error(ours: str, who: str, theirs: str) -> ClusterError:
    return ClusterError(
        f"This client has glr_dask {ours}, but {who} has {theirs}. Install the same version on "
        "the client, the scheduler and every worker."
    )


class Sealed(Generic[Value]):
    """Keeps Dask from looking inside a value, and its repr out of logs and dashboards."""

    def __init__(self, value: Value) -> None:
        self._value, self._version = value, __version__

    def open(self) -> Value:
        if self._version != __version__:  # A worker may have joined since the roll call.
            raise version_error(self._version, "a worker", f"glr_dask {__version__}")
        return self._value


@dataclass(frozen=True, eq=False, repr=False)
class Result(Generic[Summary]):
    """What a task gives: the summary of so many rows."""

    n_rows: int
    summary: Summary

    def __add__(self, other: Result[Summary]) -> Result[Summary]:
        return Result(self.n_rows + other.n_rows, add(self.summary, other.summary))

    def __sizeof__(self) -> int:
        """A cluster places, moves and spills values by size, but cannot see into our classes."""
        buffers: list[pickle.PickleBuffer] = []
        rest = pickle.dumps(self.summary, protocol=5, buffer_callback=buffers.append)
        return len(rest) + sum(memoryview(buffer).nbytes for buffer in buffers)


def summarised(
    summarise: Callable[[Iterable[Chunk]], Summary], chunks: Iterable[Chunk]
) -> Result[Summary]:
    n_rows = 0

    def counted() -> Iterator[Chunk]:
        nonlocal n_rows
        for chunk in chunks:
            n_rows += getattr(chunk, "n_rows", 0)
            yield chunk

    summary = summarise(counted())
    return Result(n_rows, summary)


def summarise_parts(
    summarise: Sealed[Callable[[Iterable[Chunk]], Summary]],
    reads: Sealed[Sequence[Callable[..., Iterable[Chunk]]]],
    *inputs: Any,
) -> Result[Summary]:
    """The sum of the summaries of neighbouring partitions, which have the same inputs."""
    with tuned():
        return _sum(summarise.open(), reads.open(), inputs)


def _sum(
    summarise: Callable[[Iterable[Chunk]], Summary],
    reads: Sequence[Callable[..., Iterable[Chunk]]],
    inputs: Sequence[Any],
) -> Result[Summary]:
    if len(reads) == 1:
        return summarised(summarise, reads[0](*inputs))
    left, right = halves(reads)
    return _sum(summarise, left, inputs) + _sum(summarise, right, inputs)


def add_results(left: Result[Summary], right: Result[Summary]) -> Result[Summary]:
    with tuned():
        return left + right


def finish_result(
    finish: Sealed[Callable[[Summary], Value]], result: Result[Summary]
) -> Result[Value]:
    with tuned():
        return Result(result.n_rows, finish.open()(result.summary))


def count_only(result: Result[Summary]) -> Result[None]:
    return Result(result.n_rows, None)


def summary_of(result: Result[Summary]) -> Summary:
    return result.summary


def constant(value: Value) -> Value:
    return value
