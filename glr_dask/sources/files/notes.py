"""Whether a `.txt` or `.json` file holds rows like its neighbour's, or is a note or settings."""

from __future__ import annotations

import re

from glr_dask.errors import DataError
from glr_dask.sources.columns import Kind, kind_of, loose
from glr_dask.sources.files.file import File
from glr_dask.sources.files.filesystem import StorageError
from glr_dask.sources.files.opened import Opened

_HEAD_BYTES = 1 << 16
_FIRST_IN_LIST = re.compile(r"\ufeff?\s*\[\s*\{([^{}]*)\}")


def has_rows_like(file: File, neighbour: File) -> bool:
    """A table must have most of the neighbour's columns, and a lone JSON object all of them.

    A list of the columns' types or meanings has them too, but no numbers where the data has.
    """
    try:
        own = _opened(file)
        keys = _keys_in_list(file) if own is None else own.default_columns()
        if not keys or (own and not own.contents.has_rows) or not (data := _opened(neighbour)):
            return False
    except FileNotFoundError:  # A note may be rewritten at any time.
        return False
    names, columns = {loose(key): key for key in keys}, data.default_columns()
    shared = {column: names[loose(column)] for column in columns if loose(column) in names}
    if len(shared) <= (len(columns) // 2 if file.format == "CSV" else max(len(columns) - 1, 0)):
        return False
    if own is None:  # Reading it will say what is wrong.
        return True
    pairs = shared.items()
    has_rows = any(_is_number(data, theirs) and _is_number(own, ours) for theirs, ours in pairs)
    if has_rows and file.format not in ("CSV", neighbour.format):
        raise DataError(
            f"{file.url} may be one more row, or may describe the data, as a list of means does. "
            "End its name with .jsonl if it is data, or start it with _ if it is not."
        )
    return has_rows


def _opened(file: File) -> Opened | None:
    try:
        return Opened(file)
    except StorageError:
        raise
    except DataError:
        return None


def _is_number(opened: Opened, column: str) -> bool:
    try:
        return kind_of(opened.type_of(column, as_category=False)) is Kind.NUMBER
    except DataError:  # Its numbers need an option, which reading it will name.
        return True


def _keys_in_list(file: File) -> list[str]:
    """Those of the first object, if the file is a JSON list of objects."""
    head = file.read(range(min(file.size, _HEAD_BYTES))).decode(errors="replace")
    first = _FIRST_IN_LIST.match(head)
    return re.findall(r'"([^"]*)"\s*:', first[1]) if first else []
