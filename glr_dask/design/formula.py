"""Formulas, parsed by formulaic. Only its parser is used: its evaluation is not safe on chunks."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from glr_dask.design.expressions import Expression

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

    if not isinstance(text, str) or len(text) > _MAX_LENGTH:
        raise ValueError(f"formula must be a string of up to {_MAX_LENGTH:,} characters.")
    try:
        explodes = _expansion(DefaultFormulaParser().get_ast(text)) > _MAX_EXPANSION
        parsed: Any = None if explodes else Parsed(text)
    except Exception as error:  # On odd input the parser raises more kinds than its own.
        reason = str(error).split("\n")[0]
        raise ValueError(f"The formula {text[:200]!r} cannot be parsed: {reason}") from None
    if explodes:
        raise ValueError(
            f"The formula expands to over {_MAX_EXPANSION:,} products, which is the limit. "
            "Write fewer interactions."
        )
    sides = getattr(parsed, "lhs", None), getattr(parsed, "rhs", None)
    if any(side is None or isinstance(side, tuple) for side in sides):
        raise ValueError(f"The formula {text!r} must have the form 'target ~ terms'.")
    targets, terms = ([_factors(term) for term in side] for side in (parsed.lhs, parsed.rhs))
    if not targets or any(len(factors) != 1 for factors in targets):
        raise ValueError(f"The left side of {text!r} must be a column, or a function of columns.")
    return Formula([factors[0] for factors in targets], [t for t in terms if t], [] in terms)


def _factors(term: Any) -> list[str | Expression]:
    if str(term) == "1" and term.factors[0].eval_method.value == "literal":
        return []
    return [f.expr if f.eval_method.value == "lookup" else Expression(f.expr) for f in term.factors]


def _expansion(root: Any) -> float:
    """An upper bound on the products that the parser would form, before it forms them."""
    nodes = [root]
    for node in nodes:
        nodes.extend(getattr(node, "args", ()))
    sizes: dict[int, float] = {}
    for node in reversed(nodes):
        parts = [sizes[id(argument)] for argument in getattr(node, "args", ())]
        symbol = node.operator.symbol if len(parts) == 2 else "+"
        if symbol in ("**", "^"):
            power = str(getattr(node.args[1], "token", "1"))
            exponent = int(power) if power.isdigit() else 1
            size = parts[0] ** exponent if exponent <= 30 else float("inf")
        elif symbol in (":", "*"):
            size = parts[0] * parts[1] + (sum(parts) if symbol == "*" else 0)
        else:
            size = sum(parts) or 1.0
        if size > _MAX_EXPANSION:
            return size
        sizes[id(node)] = size
    return sizes[id(root)]
