"""The functions and operators that an expression may use, and what to say of all others."""

from __future__ import annotations

import ast
from inspect import signature
from typing import Any

import numpy as np

from glr_dask.design.transforms.transform import TRANSFORMS, Transform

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
OPERATORS: dict[type, Any] = {
    **{ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide},
    **{ast.Pow: np.power, ast.Mod: np.mod, ast.FloorDiv: np.floor_divide},
    **{ast.USub: np.negative, ast.UAdd: np.positive, ast.Eq: np.equal, ast.NotEq: np.not_equal},
    **{ast.Lt: np.less, ast.LtE: np.less_equal, ast.Gt: np.greater, ast.GtE: np.greater_equal},
}
_NEED_ALL_ROWS = {"mean", "std", "var", "sum", "min", "max", "median"}
_NEED_ALL_ROWS |= {"lag", "rank", "cumsum", "diff", "shift"}
_ADVICE = {
    "C": "C() takes one argument and stands alone. Pin a level with reference={column: level}.",
    "factor": "write C(column) to treat a column as categories.",
    "offset": "pass the column to fit, as offset=.",
    "missing": "missing() takes the name of one column.",
    "standardize": "write scale(x).",
    **dict.fromkeys(["cr", "cs", "s"], "for a natural cubic spline, write ns(x, df=4)."),
}


def count_nodes(tree: ast.AST) -> int:
    """A list of constants counts as one."""
    nodes = [tree]
    for node in nodes:
        if not isinstance(node, ast.List | ast.Tuple):
            nodes.extend(ast.iter_child_nodes(node))
    return len(nodes)


def transform_of(call: ast.Call) -> Transform[Any]:
    """The transform that a call names, with its constants. A `ValueError` says what is wrong."""
    kind = TRANSFORMS[ast.unparse(call.func)]
    try:
        given = [ast.literal_eval(argument) for argument in call.args[1:]]
        named = {str(each.arg): ast.literal_eval(each.value) for each in call.keywords}
        signature(kind).bind(*given, **named)
        is_valid = bool(call.args)
    except (ValueError, TypeError, RecursionError):
        is_valid = False
    if not is_valid:
        raise ValueError(
            f"{kind.name}() takes a column and then {', '.join(signature(kind).parameters)}, "
            "written out as finite numbers or lists of them."
        )
    return kind(*given, **named)


def why_not(node: ast.expr) -> str:
    """Why an expression cannot hold a node, and what to write instead."""
    name = ast.unparse(node.func).rsplit(".", 1)[-1] if isinstance(node, ast.Call) else ""
    if name in _NEED_ALL_ROWS:
        return (
            f"{name}() depends on other rows, so its value would change with the chunking. Use "
            "center(x) or scale(x), compute the column beforehand, or write the constants out."
        )
    if name in _ADVICE:
        return _ADVICE[name]
    if name in FUNCTIONS:
        count = "1 argument" if FUNCTIONS[name].nin == 1 else "2 arguments"
        return f"{name}() or np.{name}() takes {count}, without keywords."
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitXor):
        return "inside a function, write a power with ** rather than ^."
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return 'text can only be compared with a column, by == or !=, as in I(state == "CA").'
    return (
        "use numbers, arithmetic, comparisons and the functions "
        f"{', '.join([*FUNCTIONS, *sorted(TRANSFORMS)])}. Put a column's name in back quotes if it "
        "holds dots, spaces or other signs."
    )
