"""The data arguments of a method, each a column's name or an array, as a source and its roles."""

from __future__ import annotations

from typing import Any

from glr_dask.design.design import Roles
from glr_dask.errors import DataError
from glr_dask.sources.opening import open_source
from glr_dask.sources.source import Source

_MAX_WAYS = 4


def _are_names(value: Any) -> bool:
    return (
        isinstance(value, list | tuple) and bool(value) and all(isinstance(n, str) for n in value)
    )


def open_data(
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    offset: Any = None,
    cluster: Any = None,
    labels: bool = False,
    **keys: Any,
) -> tuple[Source, Roles]:
    """With `labels`, a list of strings for `y` holds labels rather than names of columns."""
    named = not labels and _are_names(y)
    # A long list of strings holds each row's cluster.
    ways = _are_names(cluster) and len(cluster) <= _MAX_WAYS
    given = {"y": None if named else y, "sample_weight": sample_weight, "offset": offset}
    given |= {"cluster": None if ways else cluster, **keys}
    arrays = {f"<{role}>": v for role, v in given.items() if not isinstance(v, str | None)}
    source = open_source(X, arrays)

    def columns(role: str) -> tuple[str, ...]:
        if f"<{role}>" in arrays:
            return tuple(name for name in source.companions if name.startswith(f"<{role}>"))
        return () if given[role] is None else (given[role],)

    def column(role: str) -> str | None:
        found = columns(role)
        if len(found) > 1:
            raise DataError(
                f"{role} must hold one value for each row, but has {len(found)} columns."
            )
        return found[0] if found else None

    return source, Roles(
        tuple(y) if named else columns("y"),
        weight=column("sample_weight"),
        offset=column("offset"),
        clusters=tuple(cluster) if ways else columns("cluster"),
        keys=tuple(filter(None, map(column, keys))),
    )
