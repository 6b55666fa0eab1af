"""The file formats. To add one, subclass `Contents` in a new file here."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from json import JSONDecodeError

import pyarrow as pa

from glr_dask.discovery import subclasses_in
from glr_dask.errors import DataError
from glr_dask.sources.files.file import File
from glr_dask.sources.files.filesystem import StorageError
from glr_dask.sources.files.formats.contents import Contents
from glr_dask.sources.files.formats.lines import CODECS, split_suffix
from glr_dask.sources.files.formats.parquet import Parquet

FORMATS = subclasses_in(__name__, Contents, "name")  # type: ignore[type-abstract]

UNREAD = "unread"
"""The format of a file that stands where data should, but is none that we read."""

_PANDAS_READERS = {".xlsx": "excel", ".xls": "excel", ".feather": "feather", ".arrow": "feather"}
_PANDAS_READERS |= {".orc": "orc", ".dta": "stata", ".sav": "spss", ".sas7bdat": "sas"}
DAMAGE = (pa.ArrowException, OSError, EOFError, UnicodeError, JSONDecodeError)


def _suffix(name: str) -> str:
    stem, suffix = split_suffix(name)
    return posixpath.splitext(stem)[1] if suffix in CODECS else suffix


def format_named(name: str) -> str | None:
    """The format that a file's extension stands for."""
    if name.endswith(".parquet"):
        return Parquet.name
    suffix = _suffix(name)
    return next((kind.name for kind in FORMATS.values() if suffix in kind.suffixes), None)


def format_of(file: File) -> type[Contents]:
    if file.format == UNREAD:
        raise DataError(
            f"{posixpath.dirname(file.url)} holds no data that can be read, only files such as "
            f"{posixpath.basename(file.path)}, so its rows would be lost. Write them as .parquet, "
            ".csv or .jsonl, or remove the folder, or filter it out."
        )
    return FORMATS[file.format]


@contextmanager
def reading(file: File) -> Iterator[None]:
    try:
        yield
    except DAMAGE as error:
        raise explained(file, error) from None


def explained(file: File, error: Exception) -> Exception:
    """A library's error as one that names the file and the remedy."""
    if isinstance(error, StorageError | PermissionError | MemoryError):
        return error
    file.require_unchanged()
    if isinstance(error, FileNotFoundError):
        return DataError(
            f"{file.url} does not exist. On a cluster, every worker must see it at this path."
        )
    advice = (
        "It is empty, truncated, corrupt or in another format. Write it again, or move it away."
    )
    if reader := _PANDAS_READERS.get(_suffix(file.path)):
        advice = f"Read it with pandas.read_{reader}({file.url!r}) and pass that."
    reason = file.files.scrub(str(error).strip())
    return DataError(f"{file.url} cannot be read as {file.format}. {advice} ({reason})")
