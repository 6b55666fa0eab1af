"""The data arguments of a method, each a column's name or an array, as a source and its roles."""

from __future__ import annotations

from typing import Any

from glr_dask.design.design import Roles
from glr_dask.errors import DataError
from glr_dask.sources.opening import open_source
from glr_dask.sources.source import Source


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
    named = not labels and isinstance(y, list | tuple) and y and all(isinstance(n, str) for n in y)
    given = {"y": None if named else y, "sample_weight": sample_weight, "offset": offset}
    given |= {"cluster": cluster, **keys}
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
        cluster=column("cluster"),
        keys=tuple(filter(None, map(column, keys))),
    )
