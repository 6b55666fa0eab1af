"""A method's data arguments (names, expressions or arrays) as a source and its roles."""

from __future__ import annotations

from collections.abc import Mapping
from math import isfinite
from numbers import Real
from typing import Any

import pandas as pd
import scipy.sparse as sp
from pandas.api.types import is_list_like

from glr_dask.design.design import Roles
from glr_dask.design.lookup import role_expression
from glr_dask.design.quoting import in_quotes
from glr_dask.errors import DataError
from glr_dask.matrix.levels import label
from glr_dask.sources.opening import open_source
from glr_dask.sources.source import Source

_MAX_WAYS = 4


def _are_names(value: Any) -> bool:
    return (
        isinstance(value, list | tuple) and bool(value) and all(isinstance(n, str) for n in value)
    )


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def as_table(X: Any) -> Any:
    """A dict of single values is one row, and a list of dicts is several. Other input stays."""
    if isinstance(X, Mapping) and not sp.issparse(X) and not all(map(is_list_like, X.values())):
        X = [X]
    if isinstance(X, list | tuple) and X and all(isinstance(row, Mapping) for row in X):
        return pd.DataFrame(list(map(dict, X)), dtype=object)  # Objects keep long ids whole.
    return X


def open_data(
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    offset: Any = None,
    cluster: Any = None,
    labels: bool = False,
    exposure: Any = None,
    **keys: Any,
) -> tuple[Source, Roles]:
    """With `labels`, a list of strings for `y` holds labels rather than names of columns."""
    named = not labels and _are_names(y)
    # A long list of strings holds each row's cluster.
    ways = _are_names(cluster) and len(cluster) <= _MAX_WAYS
    numbers = {"sample_weight": sample_weight, "offset": offset, "exposure": exposure}
    given = {role: _constant(role, v) if _is_number(v) else v for role, v in numbers.items()}
    given = {"y": None if named else y, **given, "cluster": None if ways else cluster, **keys}
    arrays = {f"<{role}>": v for role, v in given.items() if not isinstance(v, str | None)}
    source = open_source(as_table(X), arrays)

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
        offset=_whole_offset(source, column("offset"), column("exposure")),
        clusters=tuple(cluster) if ways else columns("cluster"),
        keys=tuple(filter(None, map(column, keys))),
    )


def _constant(role: str, number: Any) -> str:
    """As an expression. A bare number could be the name of a column."""
    if not isfinite(number):
        raise ValueError(f"{role} must be finite, not {number!r}.")
    return f"I({label(float(number))})"


def _whole_offset(source: Source, offset: str | None, exposure: str | None) -> str | None:
    """The offset plus the logarithm of the exposure."""

    def spelt(role: str) -> str:
        return role if role_expression(source, role) else in_quotes(source.find(role))

    if exposure is None:
        return offset
    logarithm = f"log({spelt(exposure)})"
    return logarithm if offset is None else f"{logarithm} + ({spelt(offset)})"
