"""A model's predictions as a query."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from math import prod

import numpy as np
import pandas as pd
from sqlglot import exp

from glr_dask.design.design import is_array
from glr_dask.errors import require_choice
from glr_dask.matrix.layout import Factor, Monomial
from glr_dask.matrix.levels import label
from glr_dask.models.model import Model
from glr_dask.models.prediction import UNSEEN
from glr_dask.models.sql.arithmetic import Arithmetic
from glr_dask.models.sql.inputs import FINITE, Inputs
from glr_dask.models.sql.levels import by_keys, of_effect, position
from glr_dask.models.sql.query import Query
from glr_dask.models.sql.syntax import Sql, constant, formula, number, product, total


def prediction_query(
    model: Model,
    names: Sequence[str],
    table: str | Sequence[str],
    dialect: str,
    unseen: str,
    probabilities: bool,
) -> str:
    """The table's columns, the predictions by their `names`, and perhaps each class's chance."""
    require_choice("unseen", unseen, UNSEEN)
    parts = table.split(".") if isinstance(table, str) else list(table)
    if not 1 <= len(parts) <= 3 or not all(isinstance(part, str) and part for part in parts):
        raise ValueError(f'table must be a name such as "sales" or "shop.sales", not {table!r}.')
    if is_array(model.design.roles.offset or ""):
        raise ValueError(
            "The model was fitted with an array of offsets, which a query cannot read. Fit it with "
            "offset= naming a column."
        )
    if probabilities and model.classes is None:
        raise ValueError("probabilities=True is for classifiers. This model predicts a mean.")
    query = Query(dialect)
    etas = _LinearPredictor(model, Inputs(model.design, query), unseen).etas()
    link = model.family.output_link
    if model.classes is None:
        means = [formula(link.sql("eta"), eta=eta) for eta in etas]
        return query.text(parts, dict(zip(names, means, strict=True)))
    etas = etas if len(etas) > 1 else [number(0), *etas]
    outputs = _classified(model, etas, query)
    return query.text(parts, outputs if probabilities else {names[0]: outputs["prediction"]})


def _classified(model: Model, etas: list[Sql], query: Query) -> dict[str, Sql]:
    """The first of the likeliest classes, and each one's probability."""
    assert model.classes is not None
    top = query.named(exp.Greatest(this=etas[0].copy(), expressions=[e.copy() for e in etas[1:]]))
    top = query.named(formula("CASE WHEN x IS NOT NULL THEN top END", x=etas[-1], top=top))
    typed = model.design.typed(model.design.roles.label or "", model.classes)
    choices = [
        exp.If(this=eta.copy(), true=constant(value))
        for eta, value in zip(etas, pd.Index(typed).tolist(), strict=True)
    ]
    odds = "CASE WHEN eta - top < -708 THEN 0 ELSE EXP(eta - top) END"
    shares = [query.named(formula(odds, eta=eta, top=top)) for eta in etas]
    whole = query.named(total([share.copy() for share in shares]))
    return {"prediction": exp.Case(this=top.copy(), ifs=choices)} | {
        f"probability_{label(name)}": formula("share / whole", share=share, whole=whole)
        for name, share in zip(model.classes.tolist(), shares, strict=True)
    }


class _LinearPredictor:
    """η for each output, from the coefficients of the centred variables, as `predict` finds it."""

    def __init__(self, model: Model, inputs: Inputs, unseen: str) -> None:
        self.model, self.inputs, self.query = model, inputs, inputs.query
        self.unseen = unseen
        self._columns = cache(self._columns)  # type: ignore[method-assign]
        layout, groups = model.layout, model.groups
        self.group: Sql | None = None
        centres = list(map(number, layout.centre.tolist()))
        if groups is not None:
            places = np.arange(len(groups.keys))[None]
            (self.group,) = by_keys(model.design.roles.keys, groups.keys, places, inputs)
            centres = self._by_group(groups.centres)
        self.variables = [
            formula("x - centre", x=self._number(name, is_feature=True), centre=centre)
            for name, centre in zip(layout.shape.variables, centres, strict=True)
        ]
        self.positions = [
            position(name, levels.tolist(), inputs, len(levels) if unseen == "zero" else None)
            for name, levels in zip(layout.shape.categoricals, layout.levels, strict=True)
        ]

    def _by_group(self, values: np.ndarray) -> list[Sql]:
        """Each column of a table with a row for each group."""
        assert self.group is not None
        return self.query.look_up([self.group], [range(len(values))], values.T)

    def _columns(self, key: str, is_feature: bool) -> list[Sql]:
        design = self.model.design
        fills = design.fills if is_feature else {}
        return Arithmetic(design.expressions[key], self.inputs, fills).columns()

    def _number(self, name: str, is_feature: bool) -> Sql:
        design = self.model.design
        if name not in design.computed:
            return self.inputs.number(name, design.fills.get(name) if is_feature else None)
        key, index = design.computed[name]
        return self._columns(key, is_feature)[index]

    def etas(self) -> list[Sql]:
        model, shape = self.model, self.model.layout.shape
        sums: list[list[Sql]] = [[] for _ in range(1 if model.groups else len(model.coefficients))]
        factors = [[self.variables[v] for v in monomial] for monomial in shape.index]
        factors += [[self._number(name, is_feature=True)] for name in shape.sparse]
        weights = model.working_coefficients[:, : shape.n_numeric]
        by_output = [self._by_group(weights)] if model.groups else [map(number, w) for w in weights]
        for terms, coefficients in zip(sums, by_output, strict=True):
            terms += [product([c, *own]) for c, own in zip(coefficients, factors, strict=True)]
        for factor, span in zip(shape.factors, model.layout.spans, strict=True):
            coefficients = iter(self._of_cell(factor, model.working_coefficients[:, span]))
            for terms in sums:
                terms += [self._term(next(coefficients), each) for each in factor.monomials]
        for effect in model.effects:
            deviations = of_effect(effect, self.inputs, self.unseen == "zero")
            for terms, deviation in zip(sums, deviations, strict=True):
                terms.append(deviation.copy())
        if (offset := model.design.roles.offset) is not None:
            for terms in sums:
                terms.append(self._number(offset, is_feature=False).copy())
        return [self.query.named(formula(FINITE, x=self.query.named(total(t)))) for t in sums]

    def _term(self, coefficient: Sql, monomial: Monomial) -> Sql:
        return product([coefficient, *(self.variables[v] for v in monomial)])

    def _of_cell(self, factor: Factor, weights: np.ndarray) -> list[Sql]:
        """The coefficients of the row's levels: for each output, one for each monomial.

        Cells are numbered with room for an unseen level, and those of all zeros are not written.
        """
        grid, positions = self.model.layout.grid(factor), self.positions
        table: np.ndarray = weights.reshape(len(weights), prod(grid), -1)
        places = [positions[c] for c in factor.categoricals]
        if self.group is None:
            table = table.transpose(0, 2, 1).reshape(-1, prod(grid))
        else:
            table = table.reshape(-1, len(factor.monomials)).T
            grid, places = (len(weights), *grid), [self.group, *places]
        cells = np.flatnonzero(np.nan_to_num(table).any(axis=0))
        roomy = [size + 1 for size in grid]
        numbers = np.ravel_multi_index(np.unravel_index(cells, grid), roomy)
        cell = places[0]
        for place, size in zip(places[1:], roomy[1:], strict=True):
            cell = formula(f"CAST(cell AS BIGINT) * {size} + place", cell=cell, place=place)
        cell = self.query.named(cell)
        found = self.query.look_up([cell], [numbers.tolist()], table[:, cells])
        or_zero = "CASE WHEN cell IS NOT NULL THEN COALESCE(x, 0.0) END"
        return [formula(or_zero, cell=cell, x=each) for each in found]
