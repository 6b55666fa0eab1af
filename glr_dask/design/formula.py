"""Formulas, parsed by formulaic. Only its parser is used: its evaluation is not safe on chunks."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from glr_dask.design.expressions import MAX_DEGREE, Expression, with_quotes, without_quotes

_MAX_LENGTH = 100_000
_MAX_EXPANSION = 50_000


@dataclass(frozen=True)
class Formula:
    """Each target, and each factor of each term, is a column's name or an expression."""

    targets: list[str | Expression]
    terms: list[list[str | Expression]]
    intercept: bool


def parse_formula(text: str) -> Formula:
    from formulaic import Formula as Parsed
    from formulaic.parser import DefaultFormulaParser
    from formulaic.parser.algos import tokenize
    from formulaic.parser.types import Token

    if not isinstance(text, str) or len(text) > _MAX_LENGTH:
        raise ValueError(f"formula must be a string of up to {_MAX_LENGTH:,} characters.")
    # Inside a function, formulaic trips over some quoted names, and confuses similar ones.
    plain, quoted = without_quotes(text)
    if "`" in plain:
        raise ValueError(f"The formula {text[:200]!r} has a back quote that is never closed.")
    with _parsing(text, quoted):
        pieces = [token.token for token in tokenize(plain) if token.kind is Token.Kind.PYTHON]
    # Even its parser passes parts of the left side to eval, so it gets only code that is allowed.
    for piece in pieces:
        Expression(with_quotes(piece, quoted))
    with _parsing(text, quoted):
        explodes = _expansion(DefaultFormulaParser().get_ast(plain)) > _MAX_EXPANSION
        parsed: Any = None if explodes else Parsed(plain)
    if explodes:
        raise ValueError(
            f"The formula expands to over {_MAX_EXPANSION:,} products, which is the limit. "
            "Write fewer interactions."
        )
    sides: tuple[Any, Any] = getattr(parsed, "lhs", None), getattr(parsed, "rhs", None)
    if any(side is None or isinstance(side, tuple) for side in sides):
        raise ValueError(f"The formula {text!r} must have the form 'target ~ terms'.")
    targets, terms = ([_factors(term, quoted) for term in side] for side in sides)
    if not targets or any(len(factors) != 1 for factors in targets):
        raise ValueError(f"The left side of {text!r} must be a column, or a function of columns.")
    if not terms:
        raise ValueError(f"The formula {text!r} has no terms. Write 1 for the intercept alone.")
    if any(target in terms for target in targets):
        raise ValueError(f"The formula {text!r} has its target on both sides.")
    return Formula([factors[0] for factors in targets], [t for t in terms if t], [] in terms)


@contextmanager
def _parsing(text: str, quoted: dict[str, str]) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # On odd input the parser raises more kinds than its own.
        reason = with_quotes(str(error).split("\n")[0], quoted)
        raise ValueError(f"The formula {text[:200]!r} cannot be parsed: {reason}") from None


def _factors(term: Any, quoted: dict[str, str]) -> list[str | Expression]:
    if str(term) == "1" and term.factors[0].eval_method.value == "literal":
        return []
    return [
        quoted.get(factor.expr, factor.expr)
        if factor.eval_method.value == "lookup"
        else Expression(with_quotes(factor.expr, quoted))
        for factor in term.factors
    ]


def _expansion(root: Any) -> float:
    """An upper bound on the products that the parser would form, before it forms them."""
    nodes = [root]
    for node in nodes:
        if hasattr(node, "operator") and node.operator.symbol == ".":
            raise ValueError("'.' is not a term. For every column, give no formula or features.")
        nodes.extend(getattr(node, "args", ()))
    sizes: dict[int, float] = {}
    for node in reversed(nodes):
        parts = [sizes[id(argument)] for argument in getattr(node, "args", ())]
        symbol = node.operator.symbol if len(parts) == 2 else "+"
        if symbol in ("**", "^"):
            power = getattr(node.args[1], "token", "")
            if not power.isdecimal():
                raise ValueError(f"{symbol} must be followed by a whole number.")
            size = parts[0] ** int(power) if int(power) <= MAX_DEGREE else float("inf")
        elif symbol in (":", "*"):
            size = parts[0] * parts[1] + (sum(parts) if symbol == "*" else 0)
        else:
            size = sum(parts) or 1.0
        if size > _MAX_EXPANSION:
            return size
        sizes[id(node)] = size
    return sizes[id(root)]
