"""Tables as text and as HTML. Whatever a name holds, it stays text."""

from __future__ import annotations

from dataclasses import dataclass
from html import escape
from numbers import Integral
from typing import Any

import numpy as np


@dataclass(frozen=True, repr=False)
class Summary:
    """A title, a table whose first row is its header, and lines of figures below it."""

    title: str
    table: list[list[str]]
    lines: list[str]

    def __repr__(self) -> str:
        lines = map(_printable, self.lines)
        return "\n".join([_printable(self.title), "", *_aligned(self.table), "", *lines]).rstrip()

    def _repr_html_(self) -> str:
        def row(cells: list[str], tag: str) -> str:
            rest = "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells[1:])
            return f'<tr><th style="text-align: left">{escape(cells[0])}</th>{rest}</tr>'

        body = "".join(row(cells, "td") for cells in self.table[1:])
        # The class keeps MathJax from reading names with dollar signs as mathematics.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{escape(self.title)}</b></p>'
            f"<table><thead>{row(self.table[0], 'th')}</thead><tbody>{body}</tbody></table>"
            f"<p>{'<br>'.join(map(escape, self.lines))}</p></div>"
        )


def _printable(text: str) -> str:
    """Control characters in a name must not reach the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def numbers(values: Any) -> str:
    return ", ".join(f"{value:.6g}" for value in np.ravel(values))


def p_values(values: Any) -> str:
    return ", ".join("<1e-300" if p < 1e-300 else f"{p:.3g}" for p in np.ravel(values))


def cells_of(frame: Any) -> list[list[str]]:
    """A DataFrame's header and rows."""
    table = [[", ".join(name or "" for name in frame.index.names), *map(str, frame.columns)]]
    for key, *values in frame.itertuples(name=None):
        title = ", ".join(map(str, key)) if isinstance(key, tuple) else str(key)
        table.append([title, *map(_cell, frame.columns, values)])
    return table


def _cell(column: str, value: object) -> str:
    if isinstance(value, float):
        return p_values(value) if column == "p_value" else numbers(value)
    return f"{value:,}" if isinstance(value, Integral) and column.startswith("n_") else str(value)


def _aligned(cells: list[list[str]]) -> list[str]:
    table = [list(map(_printable, row)) for row in cells]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
        for row in table
    ]


def as_text(frame: Any) -> str:
    return "\n".join(_aligned(cells_of(frame)))
