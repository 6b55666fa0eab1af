"""How an input is divided into tasks."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, eq=False)
class Partition:
    """The work of one task: `read(*values of the graph keys in inputs)` yields its chunks."""

    read: Callable[..., Iterable[Any]]
    inputs: Sequence[Hashable] = ()
    size: float = 1.0
    n_rows: int | None = None


@dataclass(frozen=True, eq=False)
class Plan:
    """The parts of an input, in row order, and the Dask graph that their inputs come from."""

    parts: Sequence[Partition]
    graph: Mapping[Hashable, Any] = field(default_factory=dict)
    in_memory: bool = False
