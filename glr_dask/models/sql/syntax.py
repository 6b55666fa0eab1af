"""Pieces of SQL: constants, and formulas over other pieces."""

from __future__ import annotations

import math
from collections.abc import Sequence
from datetime import date, datetime
from functools import lru_cache, reduce
from typing import TypeAlias
from uuid import UUID

from sqlglot import exp, parse_one

Sql: TypeAlias = "exp.Expr"

_FLAT_SUM = 16  # Longer sums are bracketed, since engines limit the depth of an expression.
_ATOMS = (exp.Column, exp.Case, exp.Cast, exp.Coalesce, exp.Null, exp.Paren, exp.Literal)


def number(value: float) -> Sql:
    """With an exponent, or engines would take it for a decimal. NULL unless it is finite."""
    if not math.isfinite(value):
        return exp.Null()
    text = repr(float(value))
    return exp.Literal(this=text if "e" in text else f"{text}e0", is_string=False)


def constant(value: object) -> Sql:
    if value is None:
        return exp.Null()
    if isinstance(value, date | UUID):
        kind = (
            "TIMESTAMP"
            if isinstance(value, datetime)
            else "UUID"
            if isinstance(value, UUID)
            else "DATE"
        )
        kind += "TZ" * bool(getattr(value, "tzinfo", None))
        return formula(f"CAST(text AS {kind})", text=constant(str(value)))
    if isinstance(value, bytes):
        return exp.Unhex(this=constant(value.hex()))
    if isinstance(value, bool):
        return exp.Boolean(this=value)
    if isinstance(value, int):
        return exp.Literal(this=str(value), is_string=False)
    if isinstance(value, float):
        return number(value)
    parts: list[Sql] = [exp.Literal(this=part, is_string=True) for part in str(value).split("\0")]
    return reduce(lambda text, part: formula("a || CHR(0) || b", a=text, b=part), parts)


def formula(template: str, **pieces: Sql) -> Sql:
    """Our own SQL text, with a piece in the place of each of its names."""

    def filled(node: Sql) -> Sql:
        if isinstance(node, exp.Column):
            return _bracketed(pieces[node.name].copy())
        is_fraction = isinstance(node, exp.Literal) and not (node.is_string or node.this.isdigit())
        return number(float(node.this)) if is_fraction else node

    return _parsed(template).transform(filled)


@lru_cache(maxsize=256)
def _parsed(template: str) -> Sql:
    return parse_one(template)


def _bracketed(piece: Sql) -> Sql:
    is_negative = isinstance(piece, exp.Literal) and piece.this.startswith("-")
    return piece if isinstance(piece, _ATOMS) and not is_negative else exp.Paren(this=piece)


def product(factors: Sequence[Sql]) -> Sql:
    pieces = [_bracketed(factor.copy()) for factor in factors]
    return reduce(lambda left, right: exp.Mul(this=left, expression=right), pieces)


def total(terms: Sequence[Sql]) -> Sql:
    if len(terms) > _FLAT_SUM:
        size = -(-len(terms) // _FLAT_SUM) if len(terms) > _FLAT_SUM**2 else _FLAT_SUM
        terms = [exp.Paren(this=total(terms[i : i + size])) for i in range(0, len(terms), size)]
    return reduce(lambda left, right: exp.Add(this=left, expression=right), terms)


def all_of(conditions: Sequence[Sql]) -> Sql:
    return exp.and_(*conditions)


def any_of(conditions: Sequence[Sql]) -> Sql:
    return exp.or_(*conditions)


def equal(left: Sql, right: Sql) -> Sql:
    return exp.EQ(this=left.copy(), expression=right)
