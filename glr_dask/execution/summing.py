"""Adding summaries. A summary is an immutable value with `+`; None is the summary of no rows."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import TypeVar, cast

Summary = TypeVar("Summary")


def add(left: Summary, right: Summary) -> Summary:
    """The sum of two summaries. Dicts add by key, and lists by position."""
    if left is None or right is None:
        return right if left is None else left
    if isinstance(left, dict) and isinstance(right, dict):
        return cast(Summary, left | {key: add(left.get(key), each) for key, each in right.items()})
    if isinstance(left, list) and isinstance(right, list):
        return cast(Summary, [add(a, b) for a, b in zip(left, right, strict=True)])
    return left + right  # type: ignore[operator]


def total(summaries: Iterable[Summary]) -> Summary:
    """The sum of summaries, from left to right; None if there are none."""
    result = cast(Summary, None)
    for summary in summaries:
        result = add(result, summary)
    return result


def complements(parts: Sequence[Summary]) -> list[Summary]:
    """For each of two summaries or more, the sum of the others. Subtracting would cancel digits."""
    before = list(accumulate(parts[:-1], add))
    after = list(accumulate(parts[:0:-1], add))[::-1]
    return [after[0], *map(add, before, after[1:]), before[-1]]
