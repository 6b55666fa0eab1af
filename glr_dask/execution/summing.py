"""Adding summaries. A summary is any immutable value with `+`; None is the summary of no rows."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any


def add(left: Any, right: Any) -> Any:
    """The sum of two summaries. Dicts add by key, and lists by position."""
    if left is None or right is None:
        return right if left is None else left
    if isinstance(left, dict):
        return left | {key: add(left.get(key), value) for key, value in right.items()}
    if isinstance(left, list):
        return [add(a, b) for a, b in zip(left, right, strict=True)]
    return left + right


def total(summaries: Iterable[Any]) -> Any:
    """The sum of summaries, from left to right."""
    result = None
    for summary in summaries:
        result = add(result, summary)
    return result
