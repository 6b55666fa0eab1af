"""A formula's expressions in SQL, with NumPy's answers where an engine would stop or differ."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from dataclasses import dataclass

from sqlglot import exp

from glr_dask.design.expressions import Expression
from glr_dask.models.sql.inputs import FINITE, NOT_NAN, Inputs
from glr_dask.models.sql.syntax import Sql, constant, formula, number

# Over the arguments x and y. `inf` is infinity, and `rest` is C's fmod(x, y).
_LN = "CASE WHEN x > 0 THEN LN(x) WHEN x = 0 THEN -inf END"
_MODULO = "CASE WHEN rest <> 0 AND (rest < 0) <> (y < 0) THEN rest + y ELSE rest END"
_FORMULAS: dict[object, str] = {
    **{"I": "x", ast.UAdd: "x", ast.USub: "-x", "abs": "ABS(x)", "square": "x * x"},
    **{ast.Add: "x + y", ast.Sub: "x - y", ast.Mult: "x * y"},
    **{"exp": "EXP(x)", "tanh": "TANH(x)", "floor": "FLOOR(x)", "ceil": "CEIL(x)"},
    **{name: f"{name.upper()}({FINITE})" for name in ("sin", "cos", "tan")},
    ast.Div: "CASE WHEN y = 0 THEN x * inf ELSE x / y END",
    ast.Pow: "CASE WHEN x = 0 AND y < 0 THEN inf WHEN x >= 0 OR y = FLOOR(y) THEN POWER(x, y) END",
    ast.Mod: _MODULO,
    ast.FloorDiv: f"CASE WHEN y = 0 THEN x * inf ELSE ROUND((x - {_MODULO}) / y) END",
    "log": _LN,
    "log2": f"{_LN} / 0.6931471805599453",
    "log10": f"{_LN} / 2.302585092994046",
    "log1p": (
        "CASE WHEN ABS(x) < 1e-4 THEN x * (1 - x * (0.5 - x * (1 - 0.75 * x) / 3)) "
        "WHEN x > -1 THEN LN(1 + x) WHEN x = -1 THEN -inf END"
    ),
    "expm1": "CASE WHEN ABS(x) < 1e-4 THEN x * (1 + x * (0.5 + x / 6)) ELSE EXP(x) - 1 END",
    "sqrt": "CASE WHEN x >= 0 THEN SQRT(x) END",
}
_COMPARISONS = {
    ast.Eq: "=",
    ast.NotEq: "<>",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
}
# These would hide a NaN among their arguments.
_CHOICES: dict[object, str] = {
    **{
        operator: f"CASE WHEN x {sign} y THEN 1.0 WHEN NOT x {sign} y THEN 0.0 END"
        for operator, sign in _COMPARISONS.items()
    },
    "minimum": "CASE WHEN x <= y THEN x WHEN x > y THEN y END",
    "maximum": "CASE WHEN x >= y THEN x WHEN x < y THEN y END",
    "sign": "CASE WHEN x > 0 THEN 1.0 WHEN x < 0 THEN -1.0 WHEN x = 0 THEN 0.0 END",
}
_HAVE_FMOD = ("duckdb", "sqlite", "mysql", "snowflake", "spark", "databricks")


@dataclass(frozen=True, eq=False)
class Arithmetic:
    """One expression. `fills` are the numbers that stand for some columns' missing values."""

    expression: Expression
    inputs: Inputs
    fills: Mapping[str, float]

    def columns(self) -> list[Sql]:
        """Each column that it makes, NULL unless it is finite. Bands give their position."""
        tree = self.expression.tree
        if self.expression.transform is not None:
            return list(map(self._finite, self._transformed(tree)))
        if self.expression.is_categorical:
            assert isinstance(tree, ast.Call)
            tree = tree.args[0]
        return [self._finite(self._value(tree))]

    def _transformed(self, call: ast.expr) -> list[Sql]:
        transform = self.expression.transform_at(call)
        assert transform is not None
        assert isinstance(call, ast.Call)
        x = self._finite(self._value(call.args[0]))
        return [formula(text, x=x) for text in transform.sql("x")]

    def _finite(self, sql: Sql) -> Sql:
        named = self.inputs.query.named
        return named(formula(FINITE, x=named(sql)))

    def _value(self, node: ast.expr) -> Sql:
        match node:
            case ast.Name():
                name = self.expression.name_of(node)
                return self.inputs.number(name, self.fills.get(name))
            case ast.Constant(int(value) | float(value)):
                return number(value)
            case ast.Compare(ast.Name() as column, [operator], [ast.Constant(str(text))]):
                return self._compared(column, operator, text)
            case ast.Compare(ast.Constant(str(text)), [operator], [ast.Name() as column]):
                return self._compared(column, operator, text)
            case ast.UnaryOp(operator, operand):
                return self._applied(type(operator), [operand])
            case ast.BinOp(left, operator, right) | ast.Compare(left, [operator], [right]):
                return self._applied(type(operator), [left, right])
            case ast.Call(ast.Name("missing"), [ast.Name() as column]):
                return self._is_missing(self.expression.name_of(column))
            case ast.Call() if self.expression.transform_at(node) is not None:
                return self._transformed(node)[0]
            case ast.Call(ast.Name(name) | ast.Attribute(_, name), operands):
                return self._applied(name, operands)
        raise ValueError(f"{self.expression.text} has no form in SQL.")

    def _compared(self, column: ast.Name, operator: ast.cmpop, text: str) -> Sql:
        name = self.expression.name_of(column)
        key, (known,) = self.inputs.comparable(name, [text])
        yes, no = ("1.0", "0.0") if isinstance(operator, ast.Eq) else ("0.0", "1.0")
        gap = no if name in self.inputs.design.imputed else "NULL"
        return formula(
            f"CASE WHEN missing THEN {gap} WHEN x = known THEN {yes} ELSE {no} END",
            missing=self.inputs.is_missing(name),
            x=key,
            known=constant(known),
        )

    def _is_missing(self, name: str) -> Sql:
        gap = "1.0" if name in self.inputs.design.imputed else "NULL"
        template = f"CASE WHEN missing THEN {gap} ELSE 0 * ABS(x) END"
        return formula(template, missing=self.inputs.is_missing(name), x=self.inputs.number(name))

    def _applied(self, function: object, operands: list[ast.expr]) -> Sql:
        query = self.inputs.query
        values = [query.named(self._value(operand)) for operand in operands]
        if function in _CHOICES:
            values = [
                value if isinstance(node, ast.Name | ast.Constant) else formula(NOT_NAN, x=value)
                for node, value in zip(operands, values, strict=True)
            ]
        pieces = dict(zip("xy", map(query.named, values), strict=False))
        if function in (ast.Mod, ast.FloorDiv):
            pieces["rest"] = query.named(self._rest(**pieces))
        is_sqlite = query.dialect == "sqlite"
        pieces["inf"] = (
            exp.Literal(this="9e999", is_string=False)
            if is_sqlite
            else formula("CAST('Infinity' AS DOUBLE)")
        )
        return formula((_FORMULAS | _CHOICES)[function], **pieces)

    def _rest(self, x: Sql, y: Sql) -> Sql:
        y = formula("NULLIF(y, 0)", y=y)
        if self.inputs.query.dialect in _HAVE_FMOD:  # The function: SQLite's % is for integers.
            return exp.Anonymous(this="MOD", expressions=[x.copy(), y])
        # The product's rounding error is taken off too, or 1 % 0.1 would be 0 (Dekker, 1971).
        named = self.inputs.query.named
        x, y = (named(formula("CAST(x AS DOUBLE)", x=each)) for each in (x, y))
        times = named(formula("FLOOR(x / y)", x=x, y=y))
        (a, b), (c, d) = self._halves(y), self._halves(times)
        exact = "(x - y * n) - (a * c - y * n + a * d + b * c + b * d)"
        return formula(exact, x=x, y=y, n=times, a=a, b=b, c=c, d=d)

    def _halves(self, x: Sql) -> tuple[Sql, Sql]:
        """Two numbers of 26 bits that add up to x, so that their products are exact."""
        named = self.inputs.query.named
        high = named(formula("134217729 * x - (134217729 * x - x)", x=x))
        return high, named(formula("x - high", x=x, high=high))
