"""A Dask array or DataFrame as a sequence of row blocks."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import scipy.sparse as sp
from dask import is_dask_collection

from glr_dask.errors import DataError
from glr_dask.execution.internals import Shuffles, optimised_together
from glr_dask.execution.passes import gather
from glr_dask.execution.plan import Graph, Partition, Plan
from glr_dask.sources.memory import as_matrix, is_pandas


def is_frame(collection: Any) -> bool:
    """Whether a value is a Dask DataFrame or Series."""
    return is_dask_collection(collection) and hasattr(collection, "map_partitions")


def empty_block(collection: Any) -> Any:
    """A value like one block of a collection, with no rows."""
    if is_frame(collection):
        from dask.dataframe.utils import make_meta

        return make_meta(collection)
    if np.isnan(collection.shape[1:]).any():
        raise DataError("The array has an unknown number of columns. Call compute_chunk_sizes().")
    from dask.array.utils import meta_from_array

    shape, is_sparse = (0, *collection.shape[1:]), sp.issparse(meta_from_array(collection))
    return sp.csr_array(shape) if is_sparse else np.empty(shape, collection.dtype)


@dataclass(frozen=True)
class Blocks:
    """A collection's keys, row block by row block, and the blocks' lengths where known."""

    keys: list[list[Hashable]]
    lengths: list[int] | None
    graph: Graph

    @staticmethod
    def of_all(collections: Sequence[Any]) -> list[Blocks]:
        """Optimised together, frames share their reads and their partitions."""
        frames = list(filter(is_frame, collections))
        if not frames:
            return list(map(Blocks.of_array, collections))
        keys, graph = optimised_together(frames)
        return [
            Blocks([[key] for key in keys.pop(0)], None, graph)
            if is_frame(collection)
            else Blocks.of_array(collection)
            for collection in collections
        ]

    @staticmethod
    def of_array(collection: Any) -> Blocks:
        # Optimising X and y apart would give each its own copy of the tasks that they share.
        keys = [row if isinstance(row, list) else [row] for row in collection.__dask_keys__()]
        lengths = None if np.isnan(collection.shape[0]) else list(map(int, collection.chunks[0]))
        return Blocks(keys, lengths, collection.__dask_graph__())

    def shuffles(self) -> Shuffles:
        return Shuffles.behind(self.graph, chain.from_iterable(self.keys))

    def measured(self) -> Blocks:
        if self.lengths is not None:
            return self
        parts = [Partition(lambda block: [block.shape[0]], row[:1]) for row in self.keys]
        return replace(self, lengths=gather(Plan(parts, self.graph), sum, "count-rows"))

    def covering(self, start: int, stop: int) -> list[tuple[list[Hashable], slice]]:
        """The blocks, and the rows of each, that hold some rows of the collection."""
        ends = np.cumsum(self.lengths or [])
        first, last = np.searchsorted(ends, [start, stop - 1], "right")
        starts = ends - (self.lengths or [])
        return [
            (self.keys[i], slice(max(start - starts[i], 0), stop - starts[i]))
            for i in range(first, last + 1)
        ]


def side_by_side(row: Sequence[Any]) -> Any:
    """One row block, from its blocks of columns."""
    if len(row) == 1:
        return row[0]
    return sp.hstack(list(map(as_matrix, row))) if sp.issparse(row[0]) else _joined(row, axis=1)


def end_to_end(pieces: Sequence[tuple[Any, slice]]) -> Any:
    """Some rows of each of several row blocks. Through NumPy, pandas' types would be lost."""
    if is_pandas(pieces[0][0], "Series", "DataFrame"):
        import pandas as pd

        return pd.concat([block.iloc[rows] for block, rows in pieces])
    return _joined([block[rows] for block, rows in pieces], axis=0)


def _joined(arrays: Sequence[Any], axis: int) -> Any:
    is_masked = any(isinstance(array, np.ma.MaskedArray) for array in arrays)
    return np.ma.concatenate(arrays, axis) if is_masked else np.concatenate(arrays, axis)
