"""Each row's position among a categorical's levels, in SQL."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from glr_dask.design.design import MISSING, OTHER
from glr_dask.models.effects import Effect
from glr_dask.models.sql.arithmetic import Arithmetic
from glr_dask.models.sql.inputs import Inputs, as_number
from glr_dask.models.sql.syntax import Sql, any_of, constant, formula


def position(name: str, levels: Sequence[object], inputs: Inputs, unseen: int | None) -> Sql:
    """NULL where there is no prediction. A level that is not known has the position `unseen`."""
    design, query = inputs.design, inputs.query
    if name in design.pooled and OTHER in levels:
        unseen = levels.index(OTHER)
    expression = design.expression(name)
    if expression is None:
        key, known = inputs.comparable(name, levels)
        is_void, gaps = inputs.is_missing(name), [name] * (name in design.imputed)
    else:
        (key,) = Arithmetic(expression, inputs, design.fills).columns()
        bands = {band: place for place, band in enumerate(expression.bands or ())}
        known = list(map(bands.get if bands else as_number, levels))  # type: ignore[arg-type]
        is_void = formula("x IS NULL", x=key)
        gaps = [c for c in expression.numbers if c in design.imputed and c not in design.fills]
    (place,) = look_up(inputs, [key], [known], np.arange(len(levels))[None])
    if unseen is not None:
        place = formula(f"CASE WHEN NOT void THEN COALESCE(x, {unseen}) END", void=is_void, x=place)
    if gaps:
        filler = levels.index(MISSING) if MISSING in levels else unseen
        place = formula(
            "CASE WHEN gap THEN filler ELSE x END",
            gap=any_of(list(map(inputs.is_missing, gaps))),
            filler=constant(filler),
            x=place,
        )
    return query.named(place)


def of_effect(effect: Effect, inputs: Inputs, unseen_is_zero: bool) -> list[Sql]:
    """Each output's absorbed effect, at the row's level or combination of levels."""
    columns = zip(effect.columns, effect.levels.levels, strict=True)
    places = [
        position(name, levels.tolist(), inputs, len(levels) if unseen_is_zero else None)
        for name, levels in columns
    ]
    known = [codes.tolist() for codes in effect.levels.codes()]
    found = inputs.query.look_up(places, known, effect.deviations)
    if not unseen_is_zero:
        return found
    is_void = any_of([formula("x IS NULL", x=place) for place in places])
    return [
        formula("CASE WHEN NOT void THEN COALESCE(x, 0.0) END", void=is_void, x=x) for x in found
    ]


def look_up(
    inputs: Inputs, keys: Sequence[Sql], known: Sequence[Sequence[object]], values: np.ndarray
) -> list[Sql]:
    """`Query.look_up`, without the places that no value can match."""
    possible = [i for i, place in enumerate(zip(*known, strict=True)) if None not in place]
    known = [[column[i] for i in possible] for column in known]
    return inputs.query.look_up(keys, known, values[:, possible])


def by_keys(
    names: Sequence[str], keys: np.ndarray, values: np.ndarray, inputs: Inputs
) -> list[Sql]:
    """Each row of `values` at a key, which for several columns is a tuple. NULL for any other."""
    columns = zip(*keys.tolist(), strict=True) if len(names) > 1 else [keys.tolist()]
    pieces, known = zip(*map(inputs.comparable, names, columns), strict=True)
    return look_up(inputs, pieces, known, values)
