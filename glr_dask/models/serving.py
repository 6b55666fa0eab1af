"""A prediction for one row, straight from its Python values.

Only an ordinary row takes this way: one whose numbers are finite and whose levels are known. Any
other goes the way of a chunk, so the rules for gaps, new levels and errors are written once.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Mapping
from dataclasses import replace
from math import isfinite, prod
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from glr_dask.design.design import Roles
from glr_dask.design.expressions import Expression
from glr_dask.matrix.levels import EXACT_INTEGERS, Levels, labels
from glr_dask.models.model import Model
from glr_dask.models.prediction import Predictor, ScoredRow
from glr_dask.sources.columns import Kind

_NUMPY = {np.float64, np.float32, np.int64, np.int32, np.bool_}
_NUMBERS = {float, int, bool, *_NUMPY}

Row = Mapping[Any, Any]
Finder = Callable[[Any], int]


class _UnusualError(LookupError):
    """The row is not an ordinary one."""


def single_row(X: Any) -> Row | None:
    """The values of a dict, of a list of one dict, or of a pandas frame of one row."""
    if isinstance(X, pd.DataFrame):
        if len(X) != 1:
            return None
        row = dict(zip(X.columns.tolist(), X.to_numpy(object)[0].tolist(), strict=True))
        return row if len(row) == X.shape[1] else {}
    row = X[0] if type(X) is list and len(X) == 1 else X
    return row if type(row) is dict else None


def predict_row(
    model: Model, row: Row, method: Callable[[Predictor, ScoredRow], np.ndarray]
) -> np.ndarray | None:
    """What a method of `Predictor` gives for an ordinary row. None for any other."""
    if model.groups is not None or model.design.shape.sparse:
        return None
    scorer = _SCORERS.get(model) or _SCORERS.setdefault(model, _RowScorer(model))
    try:
        return method(scorer.predictor, ScoredRow(scorer.eta(row)))
    except (LookupError, OverflowError):
        return None


class _RowScorer:
    """It holds no reference to the model itself, so that it dies with it."""

    def __init__(self, model: Model) -> None:
        self.design = design = replace(model.design, roles=Roles(offset=model.design.roles.offset))
        self.predictor = Predictor.of(model, design, "error")
        light = self.predictor.model
        self.finders = list(map(_finder, light.layout.levels))
        self.effects = [(each, list(map(_finder, each.levels.levels))) for each in light.effects]
        self.times = {name for name in design.uses.numbers if design.kinds.get(name) == Kind.TIME}
        layout = self.predictor.layout
        self.factors = [
            (factor.categoricals, layout.grid(factor), span.start, layout.shape.columns_of(factor))
            for factor, span in zip(layout.shape.factors, layout.spans, strict=True)
        ]

    def eta(self, row: Row) -> np.ndarray:
        """Of shape (outputs, 1)."""
        values, shape = _RowInputs(row, self), self.design.shape
        variables = np.array([values.value(name) for name in shape.variables], float)
        dense = shape.expand(variables - self.predictor.layout.centre).tolist()
        codes = [
            find(values.level(name))
            for name, find in zip(shape.categoricals, self.finders, strict=True)
        ]
        columns, entries = list(range(len(dense))), list(dense)
        for members, grid, start, own in self.factors:
            first = start + len(own) * _cell([codes[c] for c in members], grid)
            columns += range(first, first + len(own))
            entries += [dense[column] for column in own]
        eta = self.predictor.weights.take(columns, axis=1) @ entries
        for effect, finders in self.effects:
            codes = [find(row[name]) for name, find in zip(effect.columns, finders, strict=True)]
            cell, cells = _cell(codes, tuple(map(len, effect.levels.levels))), effect.levels.cells
            eta += effect.deviations[:, cell if cells is None else _finder(cells)(cell)]
        if self.design.roles.offset is not None:
            eta += values.value(self.design.roles.offset)
        return eta[:, None]


_SCORERS: WeakKeyDictionary[Model, _RowScorer] = WeakKeyDictionary()


class _RowInputs:
    """One row's values, as expressions ask for them."""

    def __init__(self, row: Row, scorer: _RowScorer) -> None:
        self.row, self.design, self.times = row, scorer.design, scorer.times
        self.results: dict[str, list[float]] = {}

    def value(self, name: str) -> float:
        """A column, a variable or a role."""
        if name in self.design.computed:
            key, index = self.design.computed[name]
            if key not in self.results:
                self.results[key] = self._evaluate(self.design.expressions[key])
            value = self.results[key][index]
        else:
            value = self.row[name]
        if type(value) not in _NUMBERS or not isfinite(value) or name in self.times:
            raise _UnusualError
        return value

    def _evaluate(self, expression: Expression) -> list[float]:
        out = np.empty((expression.width, 1))
        expression.evaluate(self, out)
        return out[:, 0].tolist()

    def level(self, name: str) -> Any:
        expression = self.design.expression(name)
        if expression is None:
            return self.row[name]
        if expression.bands is not None:
            return expression.bands[int(self.value(name))]
        if any(abs(self.value(column)) >= EXACT_INTEGERS for column in expression.numbers):
            raise _UnusualError
        return self.value(name)

    def number(self, name: str) -> np.ndarray:
        return np.array([self.value(name)], float)

    def equals(self, name: str, text: str) -> np.ndarray:
        if type(self.row[name]) is not str:
            raise _UnusualError
        return np.array([self.row[name] == text], float)

    def is_missing(self, name: str) -> np.ndarray:
        return 0 * self.number(name)


def _cell(codes: list[int], grid: tuple[int, ...]) -> int:
    if len(codes) == 1:
        return codes[0]
    return sum(code * prod(grid[axis + 1 :]) for axis, code in enumerate(codes))


def _finder(levels: Levels) -> Finder:
    """A search that needs no table, so that it takes no time to set up."""
    search: Finder
    kinds: set[type]
    if levels.dtype == object:
        search, kinds = labels(levels).finder(), {str}
    else:
        # A memoryview gives Python's own numbers, but not for a type with a stated byte order.
        native = levels.dtype.char
        numbers, kinds = np.ascontiguousarray(levels, native).view(native).data, {int, bool, float}

        def search(value: Any) -> int:
            place = bisect_left(numbers, value)
            is_exact = type(value) is not float or abs(value) < EXACT_INTEGERS
            return place if is_exact and numbers[place] == value else -1

    def find(value: Any) -> int:
        value = value.item() if type(value) in _NUMPY else value
        if type(value) not in kinds or (place := search(value)) < 0:
            raise _UnusualError
        return place

    return find
