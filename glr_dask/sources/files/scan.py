"""Paths with the options for reading them."""

from __future__ import annotations

import codecs
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from glr_dask.errors import DataError, require_choice
from glr_dask.sources.files.file import TextOptions
from glr_dask.sources.files.filesystem import FileSystem
from glr_dask.sources.files.filters import EVERYTHING, Filter, parse_filters

PathLike = str | os.PathLike[str]


@dataclass(frozen=True, repr=False)
class Scan:
    """Paths with their options. The files are listed afresh at each use."""

    paths: tuple[str, ...]
    rule: Filter = EVERYTHING
    storage_options: Mapping[str, Any] = field(default_factory=dict)
    text_options: TextOptions | None = None

    def __repr__(self) -> str:
        roots = (FileSystem(path, self.storage_options) for path in self.paths)
        return f"Scan({[files.url(files.root) for files in roots]})"


def scan_parquet(
    path: PathLike | Sequence[PathLike],
    filters: Any = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Scan:
    """Describe files or a table that need a filter or credentials. Nothing is read yet.

    Parameters
    ----------
    path
        A file, folder, glob or URL, or a list of them. It may hold CSV and JSON Lines too, or be
        a Delta or Iceberg table.
    filters
        Conditions such as ``[("date", ">=", "2026-01-01"), ("region", "in", ["N", "S"])]``, all
        of which a row must meet; or a list of such lists, of which it must meet one.
    storage_options
        Passed to the URL's fsspec file system.

    Examples
    --------
    >>> recent = scan_parquet("sales/", filters=[("date", ">=", "2026-01-01")])
    """
    paths: Sequence[PathLike] = [path] if isinstance(path, str | os.PathLike) else list(path)
    if not paths or "" in paths:
        raise DataError("A path, or the list of them, is empty. Pass a file or a folder.")
    return Scan(tuple(os.fspath(p) for p in paths), parse_filters(filters), storage_options or {})


def scan_csv(
    path: PathLike | Sequence[PathLike],
    filters: Any = None,
    storage_options: Mapping[str, Any] | None = None,
    *,
    separator: str | None = None,
    decimal: str = ".",
    thousands: str | None = None,
    encoding: str = "utf-8",
    day_first: bool | None = None,
    text: str | Sequence[str] = (),
) -> Scan:
    """Describe text files, with what cannot be told from them. Nothing is read yet.

    Parameters
    ----------
    path, filters, storage_options
        As for `scan_parquet`. A file with no known extension is read as CSV.
    separator
        The character between fields. By default it is found in each file.
    decimal
        ``"."`` or ``","``.
    thousands
        ``","`` if 1,234 is a whole number. Needed only if no other number in a file shows it.
    encoding
        Any that Python knows, such as ``"cp1252"``. A byte-order mark overrules it.
    day_first
        Whether 01/02/2026 is the first of February. Needed only if no date in a file shows it.
    text
        Columns to read as text, even if they start like numbers or dates.

    Examples
    --------
    >>> sales = scan_csv("umsatz.csv", decimal=",", encoding="cp1252", day_first=True)
    """
    require_choice("decimal", decimal, [".", ","])
    require_choice("thousands", thousands, [None, "," if decimal == "." else "."])
    require_choice("day_first", day_first, [None, True, False])
    if separator is not None and not (
        isinstance(separator, str) and len(separator.encode()) == 1 and separator not in '"\r\n'
    ):
        raise ValueError(f"separator must be one character, such as ';', not {separator!r}.")
    try:
        encoding = codecs.lookup(encoding).name.removesuffix("-sig")
    except (LookupError, TypeError):
        raise ValueError(f"encoding must be one such as 'cp1252', not {encoding!r}.") from None
    names = (text,) if isinstance(text, str) else tuple(text)
    options = TextOptions(separator, decimal, encoding, day_first, names, thousands)
    return replace(scan_parquet(path, filters, storage_options), text_options=options)
