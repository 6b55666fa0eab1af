"""How a CSV file is written. DuckDB's sniffer finds the separator and the number of fields."""

from __future__ import annotations

import csv
import re
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate, islice
from pathlib import Path
from typing import Any

_SNIFFED_BYTES = 16 << 10
_PLAIN = "header=true, all_varchar=true, comment=''"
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

    @property
    def filled(self) -> list[str]:
        return list(filter(None, self.names))


class Malformed(ValueError):
    """The text is no table. The message goes on from the file's name."""


def find_header(head: str, separator: str | None) -> Header:
    if not head.strip():
        raise OSError("it is empty")
    key = (head.partition("\n")[0], '\\"' in head, separator)
    header = _header(head, _known.get(key) or _sniff(head, separator))
    if header.end == len(header.line) and header.dialect.width > 1 and len(_known) < 1000:
        _known[key] = header.dialect
    return header


def _sniff(head: str, separator: str | None) -> Dialect:
    """The first way to see several columns: with no title, with one, or with a ragged row too."""
    import duckdb

    ways: list[dict[str, object]] = [{"skip": 0}, {}, {"ignore_errors": True}]
    if separator is not None:
        ways = [way | {"delim": separator} for way in ways]
    elif ";" in head.partition("\n")[0]:  # Decimal commas may happen to line up as well.
        ways.insert(0, {"skip": 0, "delim": ";"})
    delimiter, width = separator or ",", 1
    with tempfile.TemporaryDirectory() as folder, duckdb.connect(config=_SETTINGS) as connection:
        (path := Path(folder, "head.csv")).write_bytes(_sample(head).encode())
        for way in ways:
            options = "".join(f", {name}=${name}" for name in way)
            query = f"SELECT Delimiter, len(Columns) FROM sniff_csv($path, {_PLAIN}{options})"
            with suppress(duckdb.Error):
                (found,) = connection.execute(query, {"path": str(path), **way}).fetchall()
                if found[1] > 1:
                    delimiter, width = found
                    break
    # Sniffers guess at quotes from a few rows. Below an unquoted header, 'tis is an apostrophe.
    quote = "'" if re.match(rf"'[^'\n]*'{re.escape(delimiter)}'", head) else '"'
    end_of_field = rf"{re.escape(delimiter)}|\r|\n|$"
    is_escaped = re.search(rf'\\"(?!{end_of_field}|"(?!{end_of_field}))', head)
    return Dialect(delimiter, quote, "\\" if is_escaped else None, width)


def _sample(head: str) -> str:
    """The first lines, with one kind of line end, not cut inside quotes."""
    lines = re.split(r"\r?\n", head)[: max(head.count("\n", 0, _SNIFFED_BYTES), 3)]
    n_quotes = accumulate(line.replace('\\"', "").count('"') for line in lines)
    n_lines = max((i for i, n in enumerate(n_quotes, 1) if n % 2 == 0), default=len(lines))
    return "".join(f"{line}\n" for line in lines[:n_lines] if line.strip())


def _header(head: str, dialect: Dialect) -> Header:
    """Spreadsheets pad a title to the full width. The header is the fullest row above the data."""
    rows: list[Header] = []
    best: Header | None = None
    for row in islice(_rows(head, dialect), _TITLE_ROWS):
        if len(row.names) == dialect.width and row.filled:
            is_data = 2 * len(row.filled) > dialect.width and any(map(_is_value, row.filled))
            if best is None or (not is_data and len(row.filled) > len(best.filled)):
                best = row
            if is_data or all(row.names[1:]):  # The first column may be an index with no name.
                break
        rows.append(row)
    if best is None or _is_no_header(best, [r for r in rows if r.filled and r.end < best.end]):
        raise Malformed(
            "has no header with a name for each field of its rows. Add one, or name the marks, as "
            'in scan_csv(..., separator=";") or scan_csv(..., decimal=",").'
        )
    return best


def _is_value(cell: str) -> bool:
    return _VALUE.fullmatch(cell) is not None


def _is_no_header(row: Header, above: list[Header]) -> bool:
    """Whether it is a row of data, or the header of a second table."""
    if row.filled == list(map(str, range(len(row.filled)))):  # As pandas names an array's columns.
        return False
    n_values = sum(map(_is_value, row.filled))
    is_data = n_values == len(row.filled) or (bool(above) and 2 * n_values > len(row.filled))
    return is_data or any(len(r.filled) > 1 and {*r.filled} <= {*row.filled} for r in above)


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
