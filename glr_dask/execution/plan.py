"""How an input is divided into tasks."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeVar

Chunk_co = TypeVar("Chunk_co", covariant=True)
Chunk = TypeVar("Chunk")

Graph = Mapping[Hashable, Any]
"""Dask's tasks, by key."""


@dataclass(frozen=True)
class Placement:
    """The worker that should run a task. Unless it is `strict`, another may step in."""

    worker: str
    strict: bool = False


@dataclass(frozen=True, eq=False)
class Partition(Generic[Chunk_co]):
    """The work of one task: `read(*values of the graph keys in inputs)` yields its chunks."""

    read: Callable[..., Iterable[Chunk_co]]
    inputs: Sequence[Hashable] = ()
    size: float = 1.0
    n_rows: int | None = None
    placement: Placement | None = None


@dataclass(frozen=True, eq=False)
class Plan(Generic[Chunk_co]):
    """The partitions of an input, in row order, and the Dask graph that their inputs come from.

    Up to `parts_per_task` neighbours may share a task, which changes no bit of their sum.
    """

    parts: Sequence[Partition[Chunk_co]]
    graph: Graph = field(default_factory=dict)
    in_memory: bool = False
    keeper: Keeper | None = None
    parts_per_task: int = 1


class Keeper(Protocol):
    """Keeps a plan's rows between passes, and so knows where its tasks should run."""

    def arranged(self, plan: Plan[Chunk], from_source: bool) -> Plan[Chunk]:
        """The plan for the next pass. With `from_source`, no task counts on finding its rows."""


class LostRowsError(Exception):
    """A task counted on rows that are no longer kept. The pass starts again from the source."""
