"""How a CSV file is written. DuckDB's sniffer finds the separator and the number of fields."""

from __future__ import annotations

import csv
import re
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import accumulate, dropwhile, islice
from pathlib import Path
from typing import Any

_SNIFFED_BYTES = 16 << 10
_PLAIN = "header=true, all_varchar=true, comment=''"
_TITLE_ROWS = 50
_VALUE = re.compile(r"[-+]?[.,]?\d[\d.,:/eE+\- ]*|NA|N/A|n/a|NaN|NULL|null|None")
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

    @property
    def is_data(self) -> bool:
        return 2 * len(self.filled) > len(self.names) and any(map(_is_value, self.filled))


class Malformed(ValueError):
    """The text is no table. The message goes on from the file's name."""


def find_header(head: str, separator: str | None) -> Header:
    if not head.strip():
        raise OSError("it is empty")
    key = (head.partition("\n")[0], '\\"' in head, separator)
    dialect = _known.get(key) or _sniff(head, separator)
    if header := _uneven_header(head, dialect):
        return header
    header = _header(head, dialect)
    is_plain = header.end == len(header.line) and dialect.width > 1
    if is_plain and '\\"' not in head and len(_known) < 1000:
        _known[key] = dialect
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
    is_doubled = re.search(rf'[^\s\\{re.escape(delimiter)}]""', head)  # As around a cell of JSON.
    return Dialect(delimiter, quote, "\\" if is_escaped and not is_doubled else None, width)


def _sample(head: str) -> str:
    """The first lines, with one kind of line end, not cut inside quotes."""
    lines = re.split(r"\r*\n|\r", head)[: max(head.count("\n", 0, _SNIFFED_BYTES), 3)]
    n_quotes = accumulate(line.replace('\\"', "").count('"') for line in lines)
    n_lines = max((i for i, n in enumerate(n_quotes, 1) if n % 2 == 0), default=len(lines))
    return "".join(f"{line}\n" for line in lines[:n_lines] if line.strip())


def _uneven_header(head: str, dialect: Dialect) -> Header | None:
    """R has no field above its row labels, and a last separator may be on only some lines."""
    first = list(islice(_rows(head, dialect), 3))
    if len(first) < 2 or len(first[0].filled) < 2 or not all(row.is_data for row in first[1:]):
        return None
    header, *rows = first
    names = header.names
    surplus = {len(row.names) - len(names) for row in rows}
    if surplus == {1} and not any(row.names[-1] for row in rows):
        return replace(header, names=[*names, ""])
    if surplus == {1} and all(row.line.startswith(dialect.quote) for row in first):
        return replace(header, names=["", *names])
    if surplus == {-1} and not names[-1] and not header.is_data:
        return replace(header, names=names[:-1])
    return None


def _header(head: str, dialect: Dialect) -> Header:
    """Spreadsheets pad a title to the full width. The header is the fullest row above the data."""
    rows: list[Header] = []
    best: Header | None = None
    for row in islice(_rows(head, dialect), _TITLE_ROWS):
        if len(row.names) == dialect.width and row.filled:
            if best is not None and row.is_data:
                break
            if best is None or len(row.filled) > len(best.filled):
                best = row
            if all(row.names[1:]):  # The first column may be an index with no name.
                best = _below_title(head, row) or best
                break
        rows.append(row)
    if best is None or _is_no_header(best, [r for r in rows if r.filled and r.end < best.end]):
        raise Malformed(
            "has no header with a name for each field of its rows. Add one, or name the marks, as "
            'in scan_csv(..., separator=";") or scan_csv(..., decimal=",").'
        )
    return best


def _below_title(head: str, title: Header) -> Header | None:
    """A title may be as wide as the table. Then come an empty row, names alone, and numbers."""
    below = list(islice(_rows(head[title.end :], title.dialect), 4))
    table = list(dropwhile(lambda row: not row.filled, below))
    if not 2 <= len(table) < len(below):
        return None
    names, first = table[:2]
    is_full = len(names.filled) == len(names.names) == title.dialect.width
    if is_full and first.is_data and not any(map(_is_value, names.filled)):
        return replace(names, end=title.end + names.end)
    return None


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
    with suppress(csv.Error):  # A field too long for Python is in no header.
        for cells in reader:
            yield Header(dialect, [cell.strip() for cell in cells], head[start:end], end)
            start = end
