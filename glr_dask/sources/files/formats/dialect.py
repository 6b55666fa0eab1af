"""How a CSV file is written. DuckDB's sniffer finds the separator, the quotes and the width."""

from __future__ import annotations

import csv
import os
import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, islice
from typing import Any

_SNIFFED_BYTES = 16 << 10
_TITLE_ROWS = 50
_VALUE = re.compile(r"[-+]?[.,]?\d[\d.,:/eE+\- ]*|NA|NaN")
_SETTINGS: dict[str, Any] = {
    "threads": 1,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
}

_known: dict[tuple[object, ...], Dialect] = {}
"""Files that start with the same header are sniffed once."""


@dataclass(frozen=True)
class Dialect:
    separator: str
    quote: str
    escape: str | None
    width: int


@dataclass(frozen=True)
class Header:
    """The columns' names, and the number of characters up to the first row of data."""

    dialect: Dialect
    names: list[str]
    line: str
    end: int


def find_header(head: str, separator: str | None) -> Header:
    """Raises `OSError` if the text is no table."""
    if not head.strip():
        raise OSError("it is empty")
    key = (head.partition("\n")[0], '\\"' in head, "'" in head, separator)
    header = _header(head, _known.get(key) or _sniff(head, separator))
    if header.end == len(header.line) and header.dialect.width > 1 and len(_known) < 1000:
        _known[key] = header.dialect
    return header


def _sniff(head: str, separator: str | None) -> Dialect:
    import duckdb

    lines = re.split(r"\r?\n", head)[: max(head.count("\n", 0, _SNIFFED_BYTES), 3)]
    n_quotes = list(accumulate(line.replace('\\"', "").count('"') for line in lines))
    n_lines = max((i + 1 for i, n in enumerate(n_quotes) if n % 2 == 0), default=len(lines))
    query = (
        "SELECT Delimiter, Quote, len(Columns) FROM sniff_csv(?, header=true, all_varchar=true, "
    )
    query += "comment='', ignore_errors=?" + ("" if separator is None else ", delim=?") + ")"
    found = []
    with tempfile.TemporaryDirectory() as folder, duckdb.connect(config=_SETTINGS) as connection:
        with open(path := os.path.join(folder, "head.csv"), "w", encoding="utf-8", newline="") as f:
            f.writelines(f"{line}\n" for line in lines[:n_lines] if line.strip())
        # One ragged row makes the strict sniffer see a single column. The parser will name it.
        for is_lenient in (False, True):
            try:
                given = [path, is_lenient, *filter(None, [separator])]
                found += connection.execute(query, given).fetchall()
            except duckdb.Error:
                continue
            if found[-1][2] > 1:
                break
    if not found:
        raise OSError("no separator was found; name it with scan_csv(..., separator=';')")
    delimiter, quote, width = max(found, key=lambda row: row[2])
    delimiter = separator or (delimiter if width > 1 else ",")
    # In text that is only quoted where needed, an apostrophe is far more often just that.
    quote = "'" if quote == "'" and '"' not in head and f"{delimiter}'" in head else '"'
    inner = rf'\\"(?!{re.escape(delimiter)}|\r|\n|"(?!{re.escape(delimiter)}|\r|\n)|$)'
    return Dialect(delimiter, quote, "\\" if re.search(inner, head) else None, width)


def _header(head: str, dialect: Dialect) -> Header:
    """Spreadsheets pad a title to the full width. The header is the fullest row above the data."""
    candidates: list[Header] = []
    for row in islice(_rows(head, dialect), _TITLE_ROWS):
        filled = list(filter(None, row.names))
        is_data = 2 * len(filled) > dialect.width and any(map(_VALUE.fullmatch, filled))
        if is_data and any(any(other.names) for other in candidates):
            break
        if len(row.names) == dialect.width or is_data:
            candidates.append(row)
        if is_data or len(filled) == len(row.names) == dialect.width:
            break
    if not any(any(row.names) for row in candidates):
        raise OSError("it has no header")
    return max(candidates, key=lambda row: len(list(filter(None, row.names))))


def _rows(head: str, dialect: Dialect) -> Iterator[Header]:
    start = end = 0

    def lines() -> Iterator[str]:
        nonlocal end
        for line in re.finditer(r"[^\r\n]*(\r\n|\r|\n)|[^\r\n]+", head):
            end = line.end()
            yield line[0]

    reader = csv.reader(
        lines(),
        delimiter=dialect.separator,
        quotechar=dialect.quote,
        escapechar=dialect.escape,
        skipinitialspace=True,
    )
    try:
        for cells in reader:
            yield Header(dialect, [cell.strip() for cell in cells], head[start:end], end)
            start = end
    except csv.Error as error:
        raise OSError(error) from None
