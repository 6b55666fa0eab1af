"""What each column of some data holds, from one pass."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from glr_dask.design.categories import to_categories, type_name, typed
from glr_dask.errors import DataError
from glr_dask.execution.summing import add, total
from glr_dask.models.passing import one_pass
from glr_dask.sources.columns import Column, Kind, kind_of, to_numbers, type_of
from glr_dask.sources.source import RawChunk, Request, Source
from glr_dask.summaries.profile import Distinct, Spread

_BATCH_CELLS = 1 << 21


@dataclass(frozen=True, eq=False)
class Profile:
    """One column. `ends` are its least and greatest value, if it has any that can be ordered."""

    n_rows: int
    n_missing: int
    ends: tuple[Any, ...] = ()
    spread: Spread | None = None
    distinct: Distinct | None = None

    @staticmethod
    def of(column: Column) -> Profile:
        array, kind = pa.array(column), kind_of(type_of(column))
        if kind in (Kind.NESTED, Kind.EMPTY):
            return Profile(len(array), array.null_count)
        if kind is Kind.NUMBER:
            return Profile._of_numbers(array)
        coded = to_categories(array)
        present = coded[coded.codes >= 0].pruned()
        texts = np.asarray(present.levels)
        if not len(texts):
            return Profile(len(array), len(array))
        ends = tuple(pd.Index(typed(texts[[0, -1]], type_name(array.type))))
        distinct = Distinct.of(pd.util.hash_array(texts, categorize=False))
        return Profile(len(array), len(array) - len(present.codes), ends, None, distinct)

    @staticmethod
    def _of_numbers(array: pa.Array) -> Profile:
        values = to_numbers(pc.drop_null(array))
        values = values[~np.isnan(values)]
        if not len(values):
            return Profile(len(array), len(array))
        ends = values.min().item(), values.max().item()
        distinct = Distinct.of(pd.util.hash_array(_comparable(values)))
        return Profile(len(array), len(array) - len(values), ends, Spread.of(values), distinct)

    def __add__(self, other: Profile) -> Profile:
        values = [*self.ends, *other.ends]
        ends: tuple[Any, ...] = ()
        with suppress(TypeError, ValueError):  # Files may disagree on the type, or have no value.
            ends = min(values), max(values)
        return Profile(
            self.n_rows + other.n_rows,
            self.n_missing + other.n_missing,
            ends,
            add(self.spread, other.spread),
            add(self.distinct, other.distinct),
        )


def _comparable(values: np.ndarray) -> np.ndarray:
    """64 bits for each number: the same for 7 and 7.0, and different for neighbouring long ids."""
    floats = values.astype(float) + 0.0
    if values.dtype.kind == "f":
        return floats.view(np.uint64)
    return np.where(np.abs(floats) < 2**53, floats.view(np.uint64), values.astype(np.uint64))


def _profiles(names: Sequence[str], chunks: Iterable[RawChunk]) -> list[Profile] | None:
    return total([Profile.of(chunk.table.column(name)) for name in names] for chunk in chunks)


def description(source: Source, names: Sequence[str], progress: bool | str) -> pd.DataFrame:
    request = Request(tuple(names), batch_rows=max(_BATCH_CELLS // max(len(names), 1), 1024))
    profiles = one_pass(source, request, partial(_profiles, names), "describe", progress)
    if not profiles or not profiles[0].n_rows:
        raise DataError(
            "There are no rows or no columns to describe. Check the path and the filter."
        )
    ends = [profile.ends or (np.nan, np.nan) for profile in profiles]
    spreads = [profile.spread or Spread(0, np.nan, np.nan) for profile in profiles]
    columns = {
        "type": list(map(str, source.common_types(names, frozenset()))),
        "n_rows": [profile.n_rows for profile in profiles],
        "n_missing": [profile.n_missing for profile in profiles],
        "mean": [spread.mean for spread in spreads],
        "std": [spread.std for spread in spreads],
        "min": np.fromiter((low for low, _ in ends), object),
        "max": np.fromiter((high for _, high in ends), object),
        "n_levels": [profile.distinct.count if profile.distinct else 0 for profile in profiles],
    }
    return pd.DataFrame(columns, pd.Index(names, name="column"))
