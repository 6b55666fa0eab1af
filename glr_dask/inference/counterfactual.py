"""What a design's variables would be if one column had other values."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from glr_dask.design.design import Design
from glr_dask.design.values import RowValues
from glr_dask.matrix.levels import label

_STEP = 1e-5  # Near the cube root of the rounding error, which is best for central differences.


@dataclass(frozen=True, eq=False)
class Supposing:
    """Some rows, but with `value` in one column: a number, an array of them, or a level."""

    rows: RowValues
    column: str
    value: Any

    def number(self, name: str) -> np.ndarray:
        if name != self.column:
            return self.rows.number(name)
        return np.broadcast_to(np.asarray(self.value, float), self.rows.n_rows)

    def equals(self, name: str, text: str) -> np.ndarray:
        if name != self.column:
            return self.rows.equals(name, text)
        return np.full(self.rows.n_rows, float(label(self.value) == text))

    def is_missing(self, name: str) -> np.ndarray:
        return self.rows.is_missing(name)

    def variables(self) -> np.ndarray:
        """Those that `variables_of` names, as (variables, rows)."""
        design, computed = self.rows.design, {}
        found = np.empty((len(variables_of(design, self.column)), self.rows.n_rows))
        for v, out in zip(variables_of(design, self.column), found, strict=True):
            name = design.shape.variables[v]
            if name == self.column:
                out[:] = self.value
                continue
            key, index = design.computed[name]
            if key not in computed:
                computed[key] = np.empty((design.expressions[key].width, self.rows.n_rows))
                design.expressions[key].evaluate(self, computed[key])
            out[:] = computed[key][index]
        return found


def variables_of(design: Design, column: str) -> list[int]:
    """The positions of the variables that are, or are made from, a column."""
    names = enumerate(design.shape.variables)
    return [v for v, name in names if name == column or column in design.inputs(name)]


@np.errstate(all="ignore")
def derivatives(rows: RowValues, column: str) -> np.ndarray:
    """Of the column's variables, as (variables, rows), by differences. A jump counts as flat."""
    names = [rows.design.shape.variables[v] for v in variables_of(rows.design, column)]
    if names == [column]:
        return np.ones((1, rows.n_rows))
    x = rows.number(column)
    spread, values = x.std() or np.inf, Supposing(rows, column, x).variables()

    def slopes(step: np.ndarray | float) -> np.ndarray:
        above, below = x + step, x - step
        right = (Supposing(rows, column, above).variables() - values) / (above - x)
        left = (values - Supposing(rows, column, below).variables()) / (x - below)
        gentler = np.where(np.abs(left) < np.abs(right), left, right)
        return np.where(np.abs(right - left) < np.abs(gentler), (right + left) / 2, gentler)

    # log(x) needs a step that shrinks with x. Near 0, that drowns in the rounding of x + 1.
    step = _STEP * np.minimum(np.abs(x), spread) + 4 * np.spacing(np.abs(x))
    found, least = slopes(step), _STEP * min(spread, 1.0)
    noise = np.finfo(float).eps * np.maximum(np.abs(values), 1) / step
    drowned = (step < least) & ~(noise < 1e-8 * np.abs(found))
    if not drowned.any():
        return found
    coarse = slopes(np.maximum(step, least))
    return np.where(drowned & np.isfinite(coarse), coarse, found)
