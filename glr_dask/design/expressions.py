"""The row-wise arithmetic that a formula may hold. It is interpreted here, and never executed."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, NoReturn, Protocol

import numpy as np

from glr_dask.design.quoting import in_quotes, with_quotes, without_quotes
from glr_dask.design.syntax import FUNCTIONS, OPERATORS, count_nodes, transform_of, why_not
from glr_dask.design.transforms.bands import Bands
from glr_dask.design.transforms.transform import TRANSFORMS, Transform

_MAX_NODES = 200
MAX_DEGREE = 30


class Inputs(Protocol):
    """What an expression may ask of the columns of some rows. Each answer is in float64."""

    def number(self, name: str) -> np.ndarray: ...

    def equals(self, name: str, text: str) -> np.ndarray: ...

    def is_missing(self, name: str) -> np.ndarray: ...


@dataclass
class _Uses:
    """Inputs that note which columns are asked for, and whether as numbers or as text."""

    numbers: dict[str, None] = field(default_factory=dict)
    texts: dict[str, None] = field(default_factory=dict)

    def number(self, name: str) -> np.ndarray:
        self.numbers[name] = None
        return np.ones(1)

    def equals(self, name: str, text: str) -> np.ndarray:
        self.texts[name] = None
        return np.ones(1)

    is_missing = number


@dataclass(frozen=True)
class Expression:
    """Python syntax over columns, in which odd names stand in back quotes."""

    text: str

    def __post_init__(self) -> None:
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
        if count_nodes(tree) > _MAX_NODES:
            raise ValueError(f"The formula's term {self.text[:40]!r}... is too long.")
        return tree, quoted

    @property
    def tree(self) -> ast.expr:
        return self._parsed[0]

    def name_of(self, node: ast.Name) -> str:
        """The column that a name in the tree stands for."""
        return self._parsed[1].get(node.id, node.id)

    def _refuse(self, reason: str) -> NoReturn:
        raise ValueError(f"The formula's term {self.text!r} is not allowed: {reason}") from None

    @cached_property
    def _transforms(self) -> dict[ast.expr, Transform[Any]]:
        calls = (node for node in ast.walk(self.tree) if isinstance(node, ast.Call))
        try:
            return {c: transform_of(c) for c in calls if getattr(c.func, "id", "") in TRANSFORMS}
        except ValueError as error:
            self._refuse(str(error))

    def transform_at(self, node: ast.expr) -> Transform[Any] | None:
        return self._transforms.get(node)

    @property
    def transform(self) -> Transform[Any] | None:
        """The transform that the whole expression is a call of, if it is one."""
        return self.transform_at(self.tree)

    @property
    def width(self) -> int:
        return 1 if self.transform is None else self.transform.width

    @property
    def bands(self) -> list[str] | None:
        """For `cut` and `qcut`, the levels in their order. The values are positions among them."""
        return self.transform.labels if isinstance(self.transform, Bands) else None

    @property
    def is_categorical(self) -> bool:
        """Whether it is `C(...)`, or makes bands."""
        return isinstance(self.transform, Bands) or self._inside is not self.tree

    @property
    def _inside(self) -> ast.expr:
        match self.tree:
            case ast.Call(ast.Name("C"), [inner], []):
                return inner
        return self.tree

    @property
    def column(self) -> str | None:
        """The column, if it is nothing but one."""
        return self.name_of(self.tree) if isinstance(self.tree, ast.Name) else None

    @property
    def categorical(self) -> str | None:
        """The column of `C(column)`."""
        inner = self._inside
        return self.name_of(inner) if self.is_categorical and isinstance(inner, ast.Name) else None

    @property
    def factors(self) -> list[str] | None:
        """The columns, with repeats, of a plain product such as `I(a**2 * b)`."""
        return self._factors(self.tree)

    def _factors(self, node: ast.expr) -> list[str] | None:
        match node:
            case ast.Name():
                return [self.name_of(node)]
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
    def _uses(self) -> _Uses:
        uses = _Uses()
        with np.errstate(all="ignore"):
            self._value(self._inside if self.transform is None else _argument(self.tree), uses)
        return uses

    @property
    def numbers(self) -> tuple[str, ...]:
        """The columns that it takes as numbers."""
        return tuple(self._uses.numbers)

    @property
    def texts(self) -> tuple[str, ...]:
        """The columns that it compares with text."""
        return tuple(self._uses.texts)

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(self._uses.numbers | self._uses.texts)

    def evaluate(self, inputs: Inputs, out: np.ndarray) -> None:
        """Write the values into `out`, of shape (width, rows)."""
        assert self.is_frozen, f"{self.text} has not learnt its constants"
        with np.errstate(all="ignore"):
            if self.transform is None:
                out[0] = self._value(self._inside, inputs)
            else:
                x = self._value(_argument(self.tree), inputs)
                self.transform.apply(np.broadcast_to(x, out.shape[1:]), out)

    def _value(self, node: ast.expr, inputs: Inputs) -> np.ndarray:
        match node:
            case ast.Name():
                return inputs.number(self.name_of(node))
            case ast.Constant(int(number) | float(number)) if abs(number) < 1e308:
                return np.asarray(number, float)
            case ast.Compare(
                ast.Name() as name, [ast.Eq() | ast.NotEq()], [ast.Constant(str(text))]
            ) | ast.Compare(
                ast.Constant(str(text)), [ast.Eq() | ast.NotEq()], [ast.Name() as name]
            ):
                equal = inputs.equals(self.name_of(name), text)
                return equal if isinstance(node.ops[0], ast.Eq) else 1 - equal
            case ast.Call(ast.Name("missing"), [ast.Name() as name], []):
                return inputs.is_missing(self.name_of(name))
            case ast.Call() if node in self._transforms:
                return self._transformed(
                    self._transforms[node], self._value(_argument(node), inputs)
                )
            case ast.UnaryOp(operator, operand):
                function, operands = OPERATORS.get(type(operator)), [operand]
            case ast.BinOp(left, operator, right) | ast.Compare(left, [operator], [right]):
                function, operands = OPERATORS.get(type(operator)), [left, right]
            case ast.Call(ast.Name(name) | ast.Attribute(ast.Name("np"), name), operands, []):
                function = FUNCTIONS.get(name)
            case _:
                function, operands = None, []
        if function is None or function.nin != len(operands):
            self._refuse(why_not(node))
        values = [self._value(each, inputs) for each in operands]
        result = np.asarray(function(*values), float)
        if isinstance(node, ast.Compare):  # NumPy would turn an undefined value into 0 or 1.
            return np.where(np.isnan(values[0]) | np.isnan(values[1]), np.nan, result)
        return result

    def _transformed(self, transform: Transform[Any], x: np.ndarray) -> np.ndarray:
        if transform.width > 1 or isinstance(transform, Bands):
            self._refuse(f"{transform.name}() makes several terms, so it must stand alone.")
        out = np.zeros((1, x.size))
        if transform.is_frozen:  # Otherwise the expression is only being checked.
            transform.apply(x.ravel(), out)
        return out[0]

    @cached_property
    def is_frozen(self) -> bool:
        """Whether all its transforms have their constants."""
        return all(transform.is_frozen for transform in self._transforms.values())

    def calls(self) -> list[Call]:
        """Its transforms, the outer ones first."""
        return [
            Call(transform, self._of(_argument(node)))
            for node, transform in self._transforms.items()
        ]

    def _of(self, node: ast.expr) -> Expression:
        return Expression(with_quotes(ast.unparse(node), self._parsed[1]))

    def with_transforms(self, transforms: list[Transform[Any]]) -> Expression:
        """With other constants written into each of its `calls`."""
        copy = Expression(self.text)
        for call, transform in zip(copy._transforms, transforms, strict=True):
            assert isinstance(call, ast.Call)
            given = {name: value for name, value in asdict(transform).items() if value is not None}
            call.args[1:] = []
            call.keywords = [ast.keyword(name, ast.Name(repr(v))) for name, v in given.items()]
        return self._of(copy.tree)

    def renamed(self, columns: Mapping[str, str]) -> Expression:
        """With other names for some columns."""
        if all(old == new for old, new in columns.items()):
            return self
        copy = Expression(self.text)
        functions = {node.func for node in ast.walk(copy.tree) if isinstance(node, ast.Call)}
        functions |= {node.value for node in functions if isinstance(node, ast.Attribute)}
        for node in ast.walk(copy.tree):
            if isinstance(node, ast.Name) and node not in functions:
                node.id = in_quotes(columns.get(self.name_of(node), self.name_of(node)))
        return Expression(ast.unparse(copy.tree))


@dataclass(frozen=True)
class Call:
    """A transform, and the expression that it is applied to."""

    transform: Transform[Any]
    argument: Expression


def _argument(call: ast.expr) -> ast.expr:
    assert isinstance(call, ast.Call)
    return call.args[0]
