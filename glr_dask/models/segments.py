"""The segments into which some columns divide the rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from glr_dask.design.categories import to_categories, type_name, typed
from glr_dask.matrix.levels import Coded
from glr_dask.sources.columns import type_of
from glr_dask.sources.source import RawChunk


def segments_of(chunk: RawChunk, by: Sequence[str]) -> Coded:
    """Each row's segment. A missing value is a segment too, and with no columns there is one."""
    if not by:
        return Coded(np.array([None]), np.zeros(chunk.n_rows, np.intp))
    columns = []
    for name in by:
        column = chunk.table.column(name)
        coded = to_categories(column)
        values = pd.Index(typed(coded.levels, type_name(type_of(column)))).to_numpy(object)
        columns.append(Coded(np.append(values, [None]), coded.codes % (len(values) + 1)))
    return Coded.combine(columns).pruned()


@dataclass(frozen=True, eq=False)
class Union:
    """The keys of two summaries together, and where each side's stand among them."""

    keys: np.ndarray
    left: np.ndarray
    right: np.ndarray

    @staticmethod
    def of(left: np.ndarray, right: np.ndarray) -> Union:
        both = np.concatenate([left, right])
        places, distinct = pd.factorize(both, use_na_sentinel=False)
        keys = np.empty(len(distinct), object)
        keys[places] = both
        return Union(keys, places[: len(left)], places[len(left) :])

    def spread(self, values: np.ndarray, places: np.ndarray) -> np.ndarray:
        """One side's values, whose first axis is the segment, with 0 for the segments it lacks."""
        whole = np.zeros((len(self.keys), *values.shape[1:]), values.dtype)
        whole[places] = values
        return whole

    def add(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return self.spread(left, self.left) + self.spread(right, self.right)


def sums_by(segment: np.ndarray, values: np.ndarray, n_segments: int) -> np.ndarray:
    """From (outputs, rows) to (segments, outputs)."""
    if n_segments == 1:
        return values.sum(axis=1)[None]
    return np.stack([np.bincount(segment, each, n_segments) for each in values], axis=1)


def segment_index(keys: np.ndarray, by: Sequence[str]) -> Any:
    """The keys as a pandas index."""
    if len(by) > 1:
        return pd.MultiIndex.from_tuples(keys.tolist(), names=by)
    return pd.Index(keys.tolist(), object if None in keys.tolist() else None, name=by[0])
