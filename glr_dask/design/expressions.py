"""The row-wise arithmetic that a formula may hold. It is interpreted here, and never executed."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from keyword import iskeyword
from typing import Any

import numpy as np

FUNCTIONS: dict[str, Any] = {
    "I": np.positive,
    **{
        name: getattr(np, name)
        for name in (
            *("log", "log2", "log10", "log1p", "exp", "expm1", "sqrt", "square", "abs", "sign"),
            *("sin", "cos", "tan", "tanh", "floor", "ceil", "minimum", "maximum"),
        )
    },
}
_OPERATORS: dict[type, Any] = {
    **{ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide},
    **{ast.Pow: np.power, ast.Mod: np.mod, ast.FloorDiv: np.floor_divide},
    **{ast.USub: np.negative, ast.UAdd: np.positive, ast.Eq: np.equal, ast.NotEq: np.not_equal},
    **{ast.Lt: np.less, ast.LtE: np.less_equal, ast.Gt: np.greater, ast.GtE: np.greater_equal},
}
_NEED_ALL_ROWS = {"center", "scale", "standardize", "poly", "bs", "cr", "cc", "cs", "lag", "rank"}
_NEED_ALL_ROWS |= {"mean", "std", "var", "sum", "min", "max", "median", "cumsum", "diff", "shift"}
_ADVICE = {
    "C": "C() takes one column and stands alone. Pin a level with reference={column: level}.",
    "factor": "write C(column) to treat a column as categories.",
    "offset": "pass the column to fit, as offset=.",
}
_MAX_NODES = 200
MAX_DEGREE = 30
TEXT = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""  # A pattern for text in quotes.

Lookup = Callable[[str], np.ndarray]


def without_quotes(text: str) -> tuple[str, dict[str, str]]:
    """The text with an identifier for each back-quoted name, and the names behind the new ones."""
    stand_ins: dict[str, str] = {}

    def identifier(match: re.Match[str]) -> str:
        name = match[1]
        if name is None:
            return match[0]
        if not (name.isascii() and name.isidentifier()) or iskeyword(name):
            name = stand_ins.setdefault(name, f"_quoted_{len(stand_ins)}_")
        return f" {name} "

    plain = re.sub(f"`([^`]*)`|{TEXT}", identifier, text)
    return plain, {new: name for name, new in stand_ins.items()}


def with_quotes(text: str, quoted: Mapping[str, str]) -> str:
    """The reverse of `without_quotes`."""
    return re.sub(r"_quoted_\d+_", lambda match: f"`{quoted.get(match[0], match[0])}`", text)


@dataclass(frozen=True)
class Expression:
    """Python syntax over columns, in which odd names stand in back quotes."""

    text: str

    def __post_init__(self) -> None:
        if self.categorical is None:
            self.columns  # noqa: B018 - Interpreting it once refuses whatever is not allowed.

    def __str__(self) -> str:
        return self.text

    @cached_property
    def _parsed(self) -> tuple[ast.expr, dict[str, str]]:
        plain, quoted = without_quotes(self.text)
        try:
            tree = ast.parse(plain.strip(), mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise ValueError(f"The formula's term {self.text!r} cannot be parsed.") from None
        if sum(1 for _ in ast.walk(tree)) > _MAX_NODES:
            raise ValueError(f"The formula's term {self.text[:40]!r}... is too long.")
        return tree, quoted

    def _name(self, node: ast.Name) -> str:
        return self._parsed[1].get(node.id, node.id)

    @property
    def categorical(self) -> str | None:
        """The column of `C(column)`."""
        match self._parsed[0]:
            case ast.Call(ast.Name("C"), [ast.Name() as column], []):
                return self._name(column)
        return None

    @property
    def factors(self) -> list[str] | None:
        """The columns, with repeats, of a plain product such as `I(a**2 * b)`."""
        return self._factors(self._parsed[0])

    def _factors(self, node: ast.expr) -> list[str] | None:
        match node:
            case ast.Name():
                return [self._name(node)]
            case ast.Call(ast.Name("I"), [inner], []):
                return self._factors(inner)
            case ast.BinOp(base, ast.Pow(), ast.Constant(int(power))) if 0 < power <= MAX_DEGREE:
                found = self._factors(base)
                return found * power if found and len(found) * power <= MAX_DEGREE else None
            case ast.BinOp(left, ast.Mult(), right):
                first, second = self._factors(left), self._factors(right)
                return first + second if first and second else None
        return None

    @cached_property
    def columns(self) -> tuple[str, ...]:
        seen: dict[str, np.ndarray] = {}
        self.evaluate(lambda name: seen.setdefault(name, np.ones(1)))
        if not seen:
            raise ValueError(f"The formula's term {self.text!r} uses no column.")
        return tuple(seen)

    def evaluate(self, column: Lookup) -> np.ndarray:
        with np.errstate(all="ignore"):
            return self._value(self._parsed[0], column)

    def _value(self, node: ast.expr, column: Lookup) -> np.ndarray:
        match node:
            case ast.Name():
                return np.asarray(column(self._name(node)), float)
            case ast.Constant(int(number) | float(number)) if abs(number) < 1e308:
                return np.asarray(number, float)
            case ast.UnaryOp(operator, operand):
                function, operands = _OPERATORS.get(type(operator)), [operand]
            case ast.BinOp(left, operator, right) | ast.Compare(left, [operator], [right]):
                function, operands = _OPERATORS.get(type(operator)), [left, right]
            case ast.Call(ast.Name(name) | ast.Attribute(ast.Name("np"), name), operands, []):
                function = FUNCTIONS.get(name)
            case _:
                function, operands = None, []
        if function is None or function.nin != len(operands):
            raise ValueError(f"The formula's term {self.text!r} is not allowed: {_reason(node)}")
        values = [self._value(each, column) for each in operands]
        result = np.asarray(function(*values), float)
        if isinstance(node, ast.Compare):  # NumPy would turn an undefined value into 0 or 1.
            return np.where(np.isnan(values[0]) | np.isnan(values[1]), np.nan, result)
        return result


def _reason(node: ast.expr) -> str:
    name = ast.unparse(node.func).rsplit(".", 1)[-1] if isinstance(node, ast.Call) else ""
    if name in _NEED_ALL_ROWS:
        return (
            f"{name}() depends on other rows, so its value would change with the chunking. "
            "Compute the column beforehand, or write the constants out, as in I(x - 3.5)."
        )
    if name in _ADVICE:
        return _ADVICE[name]
    if name in FUNCTIONS:
        count = "1 argument" if FUNCTIONS[name].nin == 1 else "2 arguments"
        return f"{name}() or np.{name}() takes {count}, without keywords."
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitXor):
        return "inside a function, write a power with ** rather than ^."
    return (
        f"use numbers, arithmetic, comparisons and the functions {', '.join(FUNCTIONS)}. Put a "
        "column's name in back quotes if it holds dots, spaces or other signs."
    )
