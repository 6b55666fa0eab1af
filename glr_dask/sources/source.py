"""What every kind of input provides. To add a kind, subclass `Source` and list it in `opening`."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from glr_dask.execution.plan import Plan
from glr_dask.sources.columns import Column, Kind, decoded, kind_of
from glr_dask.sources.files.filesystem import scheme_of


@dataclass(frozen=True)
class Request:
    """The columns that a pass needs. Those in `categories` will be used as categories.

    `uniform` demands that all files have the same columns, used or not. `joined` lets one chunk
    hold the rows of many small files.
    """

    columns: tuple[str, ...]
    categories: frozenset[str] = frozenset()
    batch_rows: int = 65_536
    uniform: bool = False
    joined: bool = False


@lru_cache(maxsize=4)
def array_names(width: int) -> tuple[str, ...]:
    return tuple(f"x{j}" for j in range(width))


class Table(Protocol):
    """Some rows' values, under the names that were asked for."""

    def column(self, name: str) -> Column: ...

    def numbers(self, names: tuple[str, ...]) -> list[Any] | None:
        """Columns with no nulls in strips of shape (columns, rows), if that needs no conversion."""


@dataclass(frozen=True, eq=False)
class Columns:
    """A `Table` of separate columns and perhaps an `array`, whose own are x0, x1 and so on."""

    columns: Mapping[str, Column]
    array: np.ndarray | sp.csr_array | None = None

    def column(self, name: str) -> Column:
        if name in self.columns or self.array is None:
            return self.columns[name]
        if isinstance(self.array, np.ndarray):
            return self.array[:, int(name[1:])]
        return self.array[:, [int(name[1:])]].toarray().ravel()

    def numbers(self, names: tuple[str, ...]) -> list[Any] | None:
        if self.array is None:
            columns = [self.columns[name] for name in names]
            return (
                [c[None] for c in columns] if all(type(c) is np.ndarray for c in columns) else None
            )
        if names == array_names(self.array.shape[1]):
            return [self.array.T]
        return [self.array[:, [int(name[1:]) for name in names]].T]


@dataclass(frozen=True, eq=False)
class RawChunk:
    """Some rows, and where they come from.

    `stream` and `positions` identify each row, however the work is divided: they are a file or
    partition, and the places in it. `share` is roughly the chunk's part of the whole input.

    A chunk that joins small files has no positions of its own: `parts` gives each file's chunk.
    """

    n_rows: int
    table: Table
    origin: str = "the data"
    stream: str = ""
    positions: range | np.ndarray = range(0)
    share: float = 1.0
    separate: Callable[[], Sequence[RawChunk]] | None = None

    def parts(self) -> Sequence[RawChunk]:
        return [self] if self.separate is None else self.separate()


@dataclass(frozen=True)
class Provenance:
    """What an input that is made of files consists of. The counts are those left by the filters."""

    paths: list[str]
    filters: list[list[str]]
    n_files: int
    n_bytes: int


class Source:
    """A table that can be read again and again."""

    in_memory = False
    is_spooled = False  # Whether its rows are in temporary files that only this process has.
    volatile = False  # Whether only the rows themselves can show that they have changed.
    array_width: int | None = None  # Set for arrays, whose columns have no names of their own.
    is_sparse = False
    companions: Sequence[str] = ()  # The columns made of the arrays that came with the data.
    storage_options: Mapping[str, Any] = {}

    def default_columns(self) -> Sequence[str]:
        """The columns that are features unless the user says otherwise."""
        raise NotImplementedError

    def find(self, name: str) -> str:
        """Our spelling of a column's name. A `DataError` if there is no such column."""
        raise NotImplementedError

    def column_type(self, name: str, as_category: bool = False) -> pa.DataType | np.dtype:
        raise NotImplementedError

    def plan(self, request: Request) -> Plan:
        raise NotImplementedError

    def want_numbers(self, name: str) -> None:  # noqa: B027
        """Say that a column can only be meant as numbers, which settles it for a text file."""

    def kind(self, name: str, as_category: bool = False) -> Kind:
        return kind_of(self.column_type(name, as_category))

    def common_types(self, names: Sequence[str], categories: frozenset[str]) -> list[pa.DataType]:
        """For each column, a type that holds its values in every part."""
        types = map(self.column_type, names)
        return [pa.from_numpy_dtype(t) if isinstance(t, np.dtype) else decoded(t) for t in types]

    def provenance(self) -> Provenance | None:
        """The input's paths, filters and size, if it is read file by file."""
        return None

    def locations(self) -> Sequence[str]:
        """The URLs of the files and folders that the input is read from, with no credentials."""
        return ()

    def options_for(self, url: str | os.PathLike[str]) -> Mapping[str, Any]:
        """An output on the same kind of object store as the input uses the same credentials."""
        scheme = scheme_of(os.fspath(url))
        shared = scheme and any(scheme_of(root) == scheme for root in self.locations()[:1])
        return self.storage_options if shared else {}

    def aligned(self, first_pass: Callable[[], Any]) -> Any:
        """Run a pass that makes its own plan; again, if it shows that X and y need lining up."""
        return first_pass()
