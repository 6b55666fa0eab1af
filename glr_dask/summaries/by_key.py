"""First-pass summaries by fold or group, held within the limit on memory."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from glr_dask.execution.summing import add
from glr_dask.matrix.block import DesignBlock
from glr_dask.summaries.moments import Margins, require_room


def keyed(summarise: Callable[[DesignBlock], Any], block: DesignBlock) -> ByKey:
    """An ungrouped fit is the case of the one key None."""
    summaries: dict[Any, Any] = {}
    for key, rows in block.by_key():
        summaries[key] = summarise(rows)
        if len(summaries) == 1 and block.key is not None:
            _require_room(len(block.key.levels), summaries[key])
    return ByKey(summaries)


@dataclass(frozen=True, eq=False)
class ByKey:
    summaries: dict[Any, Any]

    def __add__(self, other: ByKey) -> ByKey:
        count = len(self.summaries.keys() | other.summaries.keys())
        for side in (self, other):
            _require_room(count, next(iter(side.summaries.values())))
        return ByKey(add(self.summaries, other.summaries))


def _require_room(count: int, summary: Any) -> None:
    moments = getattr(summary, "moments", summary)
    if count > 1 and not isinstance(moments, Margins):
        require_room(count, moments.layout.width, "folds or groups")
