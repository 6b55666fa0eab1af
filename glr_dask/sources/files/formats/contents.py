"""What a file format provides. Listing, Hive keys, filters, tasks and the store come with it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import pyarrow as pa

from glr_dask.sources.files.file import Bytes, File
from glr_dask.sources.files.filters import Filter


@dataclass(frozen=True)
class Selection:
    """What a task wants of a file: some columns, of the `index`th of `count` parts of its rows.

    `types` are those that the whole input has, for a format that has none of its own. The rest are
    hints: `categories` may come as dictionaries, and rows that fail the `rule` may be left out.
    """

    columns: Sequence[str]
    types: Mapping[str, pa.DataType]
    categories: Collection[str]
    rule: Filter
    batch_rows: int
    index: int = 0
    count: int = 1


class Batch(NamedTuple):
    """Consecutive rows, and roughly their share of the file.

    They are numbered from `first`, which must not depend on how the file is divided into tasks.
    """

    rows: pa.RecordBatch
    first: int
    share: float


class Section(NamedTuple):
    """A step in reading a file. A remote file's `ranges` of bytes are fetched ahead of it.

    `read` gets the file with those bytes at hand, or None if nothing was fetched.
    """

    read: Callable[[Bytes | None], Iterator[Batch]]
    ranges: Sequence[range] = ()


class Contents(ABC):
    """An opened file. A format is a subclass with a `name`, in a file beside this one.

    It reports damage as an `OSError` or any error of Arrow's, which becomes a `DataError`.
    """

    name: ClassVar[str]
    suffixes: ClassVar[tuple[str, ...]]
    has_types: ClassVar[bool] = True
    knows_its_columns: ClassVar[bool] = True  # Or else later rows may bring more.

    columns: Sequence[str]
    has_rows: bool

    def __init__(self, file: File) -> None:
        self.file = file

    @classmethod
    def most_parts(cls, file: File) -> int:
        """The number of tasks that can share a file."""
        return 1

    def index_columns(self) -> Collection[str]:
        """Those that only number the rows, and so are no default features."""
        return ()

    def field_ids(self) -> Sequence[int | None]:
        """The numbers by which a table knows the columns, whatever their names."""
        return [None] * len(self.columns)

    def spells_numbers(self, column: str) -> bool:
        """Whether a column that was taken for codes, such as 01 to 12, can be read as numbers."""
        return False

    def read_alike(self, file: File, wanted: Selection) -> pa.RecordBatch | None:
        """A short cut: all the rows of another file, if it is small and laid out as this one."""
        return None

    @abstractmethod
    def type_of(self, column: str, as_category: bool) -> pa.DataType:
        """A column's type, which is null if it has no values here."""

    @abstractmethod
    def sections(self, wanted: Selection) -> Iterator[Section]:
        """The wanted rows in order, in steps that each need little memory."""
