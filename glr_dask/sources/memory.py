"""Tables and arrays that are already in memory, and the arrays that accompany them."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from glr_dask.errors import DataError
from glr_dask.execution.plan import Partition, Plan
from glr_dask.sources.columns import Column, Names, index_columns, type_of
from glr_dask.sources.source import Columns, RawChunk, Request, Source, array_names

_MAX_PARTS = 256


def is_pandas(value: Any, *kinds: str) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, tuple(getattr(pandas, k) for k in kinds))


def as_column(values: Any, name: str) -> Column | pa.ChunkedArray:
    """A vector of any library, as NumPy numbers or as an Arrow array."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if hasattr(values, "to_arrow"):
        return values.to_arrow()
    if not is_pandas(values, "Series", "Index", "Categorical"):
        is_text = isinstance(values, list | tuple) and any(isinstance(v, str) for v in values)
        values = np.array(values, object) if is_text else _unmasked(values)
    elif is_pandas(values.dtype, "SparseDtype"):
        values = np.asarray(values)
    elif is_pandas(getattr(values.dtype, "categories", None), "IntervalIndex"):
        values = sys.modules["pandas"].Categorical(values).rename_categories(str)  # From `cut`.
    if isinstance(values.dtype, np.dtype) and values.dtype.kind in "biuf":
        return _native(np.asarray(values))
    if values.dtype.kind == "c":
        raise DataError(f"Complex data not supported: pass the parts of {name!r} as real columns.")
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError) as error:
        raise DataError(
            f"Column {name!r} mixes types of values ({error}). Convert it to numbers or to text."
        ) from None


def as_columns(values: Any, name: str) -> dict[str, Column | pa.ChunkedArray]:
    """An array that accompanies X. The columns of a table of targets are numbered."""
    if sp.issparse(values):
        values = values.toarray()
    if not hasattr(values, "to_arrow") or len(values.shape) > 1:
        if isinstance(values, pa.Array | pa.ChunkedArray):
            return {name: values}
        if not isinstance(values, list | tuple) and not hasattr(values, "ndim"):
            values = np.asarray(values)
        if np.ndim(values) == 2:
            return {f"{name}{j}": as_column(c, name) for j, c in enumerate(_unmasked(values).T)}
        if np.ndim(values) != 1:
            raise DataError(f"{name} must be a column name, or an array with a value for each row.")
    return {name: as_column(values, name)}


def _unmasked(values: Any) -> np.ndarray:
    if isinstance(values, np.ma.MaskedArray):
        return np.ma.filled(values.astype(float), np.nan)
    return np.asarray(values)


def _native(array: np.ndarray) -> np.ndarray:
    return array if array.dtype.isnative and array.itemsize <= 8 else array.astype(float)


def as_matrix(values: Any) -> np.ndarray | sp.csr_array:
    """A two-dimensional array. One that is not all numbers keeps its objects."""
    try:
        matrix = values if sp.issparse(values) else _unmasked(values)
    except ValueError as error:
        raise DataError(f"The rows of X must all have the same length: {error}") from None
    if matrix.ndim == 0:
        raise DataError(
            f"X is of type {type(values).__name__}, which is not a table. Pass a Parquet path or a "
            "list of them, a DataFrame, an Arrow Table or Dataset, or an array."
        )
    if matrix.ndim != 2:
        raise DataError(
            f"X must have rows and columns, but has shape {matrix.shape}. Reshape your data with "
            "X.reshape(-1, 1) for a single feature, or X.reshape(1, -1) for a single row."
        )
    if matrix.dtype.kind == "c":
        raise DataError("Complex data not supported: pass the parts of X as real columns.")
    if sp.issparse(matrix):
        matrix = sp.csr_array(matrix, dtype=float)
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        return matrix
    if matrix.dtype.kind in "biuf":
        return _native(matrix)
    return matrix if matrix.dtype.kind in "mM" else np.array(values, object)


class MemorySource(Source):
    """A pandas, Polars or Arrow table, or an array. Columns are converted when first used."""

    in_memory = True

    def __init__(self, data: Any, companions: Mapping[str, Any], stream: str = "") -> None:
        self.stream = stream
        self.matrix: np.ndarray | sp.csr_array | None = None
        self.hidden: set[str] = set()
        if hasattr(data, "collect_schema") and not hasattr(data, "shape"):
            raise DataError("X is a lazy Polars frame. Pass its Parquet files, or X.collect().")
        if is_pandas(data, "DataFrame"):
            labels = data.columns.tolist()
            names: Sequence[str] = list(map(str, labels))
            levels = [n for n in data.index.names if n is not None and str(n) not in names]
            self.hidden = set(map(str, levels))  # An index can be asked for, but is no feature.
            names = [*names, *map(str, levels)]
            self._fetch = lambda position: (
                data[labels[position]]
                if position < len(labels)
                else data.index.get_level_values(levels[position - len(labels)])
            )
        elif hasattr(data, "collect_schema"):  # Polars has types that Arrow cannot take.
            names, self._fetch = data.columns, data.to_series
        elif hasattr(data, "__arrow_c_stream__") and len(getattr(data, "shape", "xy")) == 2:
            data = data if isinstance(data, pa.Table) else pa.table(data)
            names, self._fetch = data.column_names, data.column
            self.hidden = index_columns(data.schema)
        else:
            data = as_matrix(data)
            self.array_width, self.is_sparse = data.shape[1], sp.issparse(data)
            names, self._fetch = array_names(data.shape[1]), lambda position: data[:, position]
            self.matrix = data if data.dtype.kind in "biuf" else None
        self.n_rows, self.names = data.shape[0], Names(names, "the data")
        self.columns: dict[str, Any] = {}
        for role, values in companions.items():
            self.columns |= as_columns(values, role)
        self.companions = list(self.columns)
        for role, column in self.columns.items():
            require_length(role, len(column), self.n_rows)

    def default_columns(self) -> Sequence[str]:
        return (
            [n for n in self.names.all if n not in self.hidden] if self.hidden else self.names.all
        )

    def find(self, name: str) -> str:
        return name if name in self.columns else self.names.require(name)

    def _in_matrix(self, name: str) -> bool:
        return self.matrix is not None and name not in self.columns

    def column(self, name: str) -> Column | pa.ChunkedArray:
        if name not in self.columns:
            found = self.names.require(name)
            self.columns[name] = as_column(self._fetch(self.names.position(found)), found)
        return self.columns[name]

    def column_type(self, name: str, as_category: bool = False) -> pa.DataType | np.dtype:
        return np.dtype(float) if self._in_matrix(name) else type_of(self.column(name))

    def chunks(self, request: Request, rows: range, share: float = 1.0) -> Iterator[RawChunk]:
        """Some rows in batches. `share` is this table's part of the whole input."""
        wanted = self.columns if self.matrix is not None else request.columns
        columns = {name: self.column(name) for name in wanted}
        for start in rows[:: self._batch_rows(request)]:
            batch = range(start, min(start + self._batch_rows(request), rows.stop))
            yield RawChunk(
                len(batch),
                Columns(
                    {name: _cut(column, batch) for name, column in columns.items()},
                    None if self.matrix is None else _cut(self.matrix, batch),
                ),
                stream=self.stream,
                positions=batch,
                share=share * len(batch) / self.n_rows,
            )

    def _batch_rows(self, request: Request) -> int:
        """A batch of a sparse matrix has about as many stored values as a dense one."""
        if self.matrix is None or isinstance(self.matrix, np.ndarray):
            return request.batch_rows
        most = max(1, (1 << 21) * self.n_rows // max(self.matrix.nnz, 1))
        return min(request.batch_rows, most)

    def plan(self, request: Request) -> Plan[RawChunk]:
        if self.matrix is None:
            for name in request.columns:
                self.column(name)
        count = min(-(-self.n_rows // self._batch_rows(request)), _MAX_PARTS)
        count += count % 2 if count > 1 else 0
        ends = [self.n_rows * i // max(count, 1) for i in range(count + 1)]
        spans = map(range, ends[:-1], ends[1:])
        parts = [Partition(partial(self.chunks, request, rows), n_rows=len(rows)) for rows in spans]
        return Plan(parts, in_memory=True)


def _cut(values: Any, rows: range) -> Any:
    if isinstance(values, sp.csr_array):  # Slicing would copy.
        first, last = values.indptr[[rows.start, rows.stop]]
        part = sp.csr_array((len(rows), values.shape[1]))
        part.data, part.indices = values.data[first:last], values.indices[first:last]
        part.indptr = values.indptr[rows.start : rows.stop + 1] - first
        return part
    part = values[rows.start : rows.stop]
    if isinstance(part, pa.ChunkedArray):
        return part.chunk(0) if part.num_chunks == 1 else part.combine_chunks()
    return part


class LengthError(DataError):
    """X and an array that accompanies it have different numbers of rows."""


def require_length(role: str, length: int, n_rows: int) -> None:
    if length != n_rows:
        raise LengthError(
            f"X has {n_rows:,} rows but {role} has {length:,}: the lengths must be equal. "
            "Pass a value for each row, or the name of a column of X."
        )
