"""Formulas, parsed by formulaic. Only its parser is used: its evaluation is not safe on chunks."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from glr_dask.design.expressions import MAX_DEGREE, Expression
from glr_dask.design.quoting import TEXT, with_quotes, without_quotes
from glr_dask.errors import listing

_MAX_LENGTH = 100_000
_MAX_EXPANSION = 50_000


Product = list[str | Expression]
"""A term's factors, each a column's name or an expression. The intercept has none."""

_FORM = "'target ~ terms', with perhaps '| effects' and then '| endogenous ~ instruments'"


@dataclass(frozen=True)
class Formula:
    """`targets ~ terms | absorbed | endogenous ~ instruments`."""

    targets: list[str | Expression]
    terms: list[Product]
    intercept: bool
    absorbed: list[list[str]]
    endogenous: list[Product]
    instruments: list[Product]


def parse_formula(text: str) -> Formula:
    if not isinstance(text, str) or len(text) > _MAX_LENGTH:
        raise ValueError(f"formula must be a string of up to {_MAX_LENGTH:,} characters.")
    # Inside a function, formulaic trips over some quoted names and texts, so it gets stand-ins.
    plain, quoted = without_quotes(text)
    plain = re.sub(TEXT, lambda match: f"'text{match[0].encode().hex()}'", plain)
    if "`" in plain:
        raise ValueError(f"The formula {text[:200]!r} has a back quote that is never closed.")
    signs, pieces = _split(plain)
    if signs not in ("~", "~|", "~|~", "~||~") or not all(map(str.strip, pieces)):
        raise ValueError(f"The formula {text!r} must have the form {_FORM}.")
    if signs in ("~|", "~||~"):
        pieces[2] = pieces[2].replace("^", ":")  # As fixest combines effects.
    parsed = [_products(piece, i == 1, text, quoted) for i, piece in enumerate(pieces)]
    targets, terms = parsed[:2]
    effects = parsed[2] if signs in ("~|", "~||~") else []
    endogenous, instruments = parsed[-2:] if signs.endswith("|~") else ([], [])

    if not targets or any(len(factors) != 1 for factors in targets):
        raise ValueError(f"The left side of {text!r} must be a column, or a function of columns.")
    if not (terms or effects or endogenous):
        raise ValueError(f"The formula {text!r} has no terms. Write 1 for the intercept alone.")
    if any(target in [*terms, *endogenous, *instruments] for target in targets):
        raise ValueError(f"The formula {text!r} has its target on both sides.")
    if signs.endswith("|~"):
        _check_instruments(terms, endogenous, instruments)
    return Formula(
        targets=[factors[0] for factors in targets],
        terms=list(filter(None, terms)),
        intercept=[] in terms,
        absorbed=[list(map(_absorbed_column, effect)) for effect in effects if effect],
        endogenous=list(filter(None, endogenous)),
        instruments=list(filter(None, instruments)),
    )


def _split(plain: str) -> tuple[str, list[str]]:
    """The signs `~` and `|` that stand outside all brackets, and the pieces between them."""
    depth, places = 0, []
    for match in re.finditer(r"[][(){}|~]", plain):
        depth += (match[0] in "([{") - (match[0] in ")]}")
        if match[0] in "~|" and not depth:
            places.append(match.start())
    pieces = [plain[start + 1 : end] for start, end in pairwise([-1, *places, len(plain)])]
    return "".join(plain[place] for place in places), pieces


def _products(piece: str, intercept: bool, text: str, quoted: dict[str, str]) -> list[Product]:
    """The terms of one piece of the formula `text`."""
    from formulaic import Formula as Parsed
    from formulaic.parser import DefaultFormulaParser
    from formulaic.parser.algos import tokenize
    from formulaic.parser.types import Token

    parser = DefaultFormulaParser(include_intercept=intercept, feature_flags=set())
    with _parsing(text, quoted):
        codes = [token.token for token in tokenize(piece) if token.kind is Token.Kind.PYTHON]
    # Even its parser may pass code to eval, so it gets only code that is allowed.
    for code in codes:
        Expression(_restored(code, quoted))
    with _parsing(text, quoted):
        explodes = _expansion(parser.get_ast(piece)) > _MAX_EXPANSION
        parsed: Any = None if explodes else Parsed(piece, _parser=parser)
    if explodes:
        raise ValueError(
            f"The formula expands to over {_MAX_EXPANSION:,} products, which is the limit. "
            "Write fewer interactions."
        )
    return [_factors(term, quoted) for term in parsed]


def _restored(code: str, quoted: dict[str, str]) -> str:
    """With the names and the texts as they were typed."""
    named = with_quotes(code, quoted)
    return re.sub("'text([0-9a-f]+)'", lambda match: bytes.fromhex(match[1]).decode(), named)


def _absorbed_column(factor: str | Expression) -> str:
    name = factor if isinstance(factor, str) else factor.categorical
    if name is None:
        raise ValueError(
            f"The formula's effects, after |, must be columns or their combinations, as in "
            f"worker + firm:year. Put {factor} among the terms."
        )
    return name


def _check_instruments(
    terms: list[Product], endogenous: list[Product], instruments: list[Product]
) -> None:
    if not any(endogenous) or not any(instruments):
        raise ValueError(
            "The formula's last part needs endogenous terms and instruments, as in school ~ near."
        )
    counts = Counter(map(frozenset, filter(None, [*terms, *endogenous, *instruments])))
    if repeated := [":".join(sorted(map(str, term))) for term, n in counts.items() if n > 1]:
        raise ValueError(
            f"The formula has {listing(repeated)} in two parts. A term is exogenous, endogenous or "
            "an instrument: name it once. Exogenous terms are their own instruments."
        )


@contextmanager
def _parsing(text: str, quoted: dict[str, str]) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # On odd input the parser raises more kinds than its own.
        reason = _restored(str(error).split("\n")[0], quoted)
        raise ValueError(f"The formula {text[:200]!r} cannot be parsed: {reason}") from None


def _factors(term: Any, quoted: dict[str, str]) -> Product:
    if str(term) == "1" and term.factors[0].eval_method.value == "literal":
        return []
    factors: Product = [
        quoted.get(factor.expr, factor.expr)
        if factor.eval_method.value == "lookup"
        else Expression(_restored(factor.expr, quoted))
        for factor in term.factors
    ]
    for factor in factors:
        if isinstance(factor, Expression) and not factor.columns:
            raise ValueError(f"The formula's term {factor.text!r} uses no column.")
    return factors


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
            if parts[0] == 1 and int(power) > 1:
                base = getattr(node.args[0], "token", "x")
                raise ValueError(
                    f"{symbol} crosses terms, so {base}{symbol}{power} is just {base}. For its "
                    f"power, write I({base}**{power})."
                )
            size = parts[0] ** int(power) if int(power) <= MAX_DEGREE else float("inf")
        elif symbol in (":", "*"):
            size = parts[0] * parts[1] + (sum(parts) if symbol == "*" else 0)
        else:
            size = sum(parts) or 1.0
        if size > _MAX_EXPANSION:
            return size
        sizes[id(node)] = size
    return sizes[id(root)]
