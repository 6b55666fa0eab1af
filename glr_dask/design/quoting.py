"""Back quotes, which let a formula hold any name of a column."""

from __future__ import annotations

import re
from collections.abc import Mapping
from keyword import iskeyword

TEXT = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""  # A pattern for text in quotes.


def in_quotes(name: str) -> str:
    """A column's name as an expression spells it."""
    is_plain = name.isascii() and name.isidentifier() and not iskeyword(name)
    return name if is_plain else _quoted(name)


def _quoted(name: str) -> str:
    return f"`{name.replace('`', '``')}`"


def without_quotes(text: str) -> tuple[str, dict[str, str]]:
    """The text with an identifier for each back-quoted name, and the names behind the new ones."""
    stand_ins: dict[str, str] = {}

    def identifier(match: re.Match[str]) -> str:
        if match[1] is None:
            return match[0]
        name = match[1].replace("``", "`")
        if in_quotes(name) != name:
            name = stand_ins.setdefault(name, f"_quoted_{len(stand_ins)}_")
        return f" {name} "

    plain = re.sub(f"`((?:[^`]|``)*)`|{TEXT}", identifier, text)
    return plain, {new: name for name, new in stand_ins.items()}


def with_quotes(text: str, quoted: Mapping[str, str]) -> str:
    """The reverse of `without_quotes`."""
    return re.sub(r"_quoted_\d+_", lambda match: _quoted(quoted.get(match[0], match[0])), text)
