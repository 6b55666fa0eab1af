"""How the linear predictor changes with one feature, while the others stand still.

The other numbers stay near their means, and the other categoricals at their reference levels.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from glr_dask.design.checking import CheckedChunk
from glr_dask.design.design import Roles
from glr_dask.design.grouping import reference_levels
from glr_dask.design.values import RowValues
from glr_dask.errors import suggestion
from glr_dask.inference.counterfactual import variables_of
from glr_dask.matrix.block import DesignBlock
from glr_dask.matrix.layout import WorkingShape
from glr_dask.matrix.levels import Coded, label
from glr_dask.matrix.working import WorkingMatrix
from glr_dask.models.model import Model
from glr_dask.sources.source import Columns, RawChunk

_POINTS = 201
_MAX_LEVELS = 60


@dataclass(frozen=True, eq=False)
class Curve:
    """`changes` of η from the point `base`, and their `errors`, are (outputs, points).

    `points` are numbers, or the names of some of `n_levels` levels.
    """

    points: np.ndarray
    base: int
    changes: np.ndarray
    errors: np.ndarray
    n_levels: int | None = None


def curve(model: Model, feature: str, limits: tuple[float, float] | None) -> Curve:
    design, shape = model.design, model.layout.shape
    if shape.sparse:
        raise ValueError("A curve needs dense columns, not a sparse matrix.")
    if feature not in shape.categoricals and variables_of(design, feature):
        return _of_numbers(model, feature, limits)
    for names in ([(name,) for name in shape.categoricals], map(design.inputs, shape.categoricals)):
        for c in (c for c, own in enumerate(names) if feature in own):
            return _of_levels(model, c)
    raise ValueError(
        f"No term uses the feature {feature!r}. {suggestion(feature, design.features)}"
    )


def _references(model: Model) -> list[int]:
    """Under a penalty no level is the reference, so the first stands in."""
    known = reference_levels(model.design, model.layout, model.terms)
    pairs = zip(model.layout.shape.categoricals, model.layout.levels, strict=True)
    return [known.get(name, model.design.level_order(name, levels)[0]) for name, levels in pairs]


def _typical_rows(model: Model, count: int) -> tuple[np.ndarray, list[np.ndarray]]:
    """The variables as (variables, rows), and each categorical's codes."""
    numbers = np.repeat(model.layout.centre[:, None], count, axis=1)
    return numbers, [np.full(count, reference) for reference in _references(model)]


def _of_levels(model: Model, c: int) -> Curve:
    levels, reference = model.layout.levels[c], _references(model)[c]
    order = model.design.level_order(model.layout.shape.categoricals[c], levels)
    weights = np.zeros(len(order)) if model.level_weights is None else model.level_weights[c][order]
    heaviest = np.argsort(-np.where(order == reference, np.inf, weights), kind="stable")
    shown = order[np.sort(heaviest[:_MAX_LEVELS])]
    numbers, codes = _typical_rows(model, len(shown))
    codes[c] = shown
    names = np.array(list(map(label, levels[shown].tolist())), object)
    found = _against(model, names, numbers, codes, shown.tolist().index(reference))
    found.errors[found.errors == 0] = np.nan  # The reference, and levels aliased or absorbed.
    return replace(found, n_levels=len(levels))


def _of_numbers(model: Model, feature: str, limits: tuple[float, float] | None) -> Curve:
    shape = model.layout.shape
    low, high = limits or _usual_range(model, feature)
    if not -np.inf < low < high < np.inf:
        raise ValueError(f"The curve of {feature!r} needs limits=(low, high), with low < high.")
    x = np.linspace(low, high, _POINTS)
    values, (numbers, codes) = _values_at(model, feature, x), _typical_rows(model, len(x))
    numbers[variables_of(model.design, feature)] = np.concatenate(values.variables())
    known = np.isfinite(numbers).all(axis=0)
    for name in values.design.shape.categoricals:
        c = shape.categoricals.index(name)
        codes[c] = values.categorical(name).codes_in(model.layout.levels[c])
        known &= codes[c] >= 0
    if not known.any():
        raise ValueError(f"The terms of {feature!r} have no value between {low:g} and {high:g}.")
    x, numbers, codes = x[known], numbers[:, known], [each[known] for each in codes]
    if (knots := model.design.knots.get(feature)) is not None:
        distance = np.abs(x - np.median(knots))
    else:
        distance = np.abs(numbers - model.layout.centre[:, None]).sum(axis=0)
    return _against(model, x, numbers, codes, int(distance.argmin()))


def _values_at(model: Model, feature: str, x: np.ndarray) -> RowValues:
    """Of just the variables and categoricals that are made from the feature."""
    design, shape = model.design, model.layout.shape
    own = WorkingShape(
        variables=tuple(shape.variables[v] for v in variables_of(design, feature)),
        categoricals=tuple(name for name in shape.categoricals if feature in design.inputs(name)),
    )
    narrow = replace(design, shape=own, roles=Roles(), absorbed=(), kinds={})
    means = dict(zip(shape.variables, model.layout.centre, strict=True))
    others = [name for name in narrow.uses.columns if name != feature]
    if narrow.uses.categories or not means.keys() >= set(others):
        raise ValueError(
            f"There is no one curve of {feature!r}: an expression mixes it with text or with "
            "columns that are no terms themselves. Use marginal_effects."
        )
    columns = {name: np.full(len(x), means[name]) for name in others} | {feature: x}
    return RowValues(CheckedChunk(RawChunk(len(x), Columns(columns)), narrow), None, strict=False)


def _usual_range(model: Model, feature: str) -> tuple[float, float]:
    """A spline's boundary, or else where the variables are within two deviations of their means."""
    if (knots := model.design.knots.get(feature)) is not None:
        return knots[0], knots[-1]
    if model.deviations is None:
        return np.nan, np.nan
    own = variables_of(model.design, feature)
    centre, reach = model.layout.centre[own, None], 2 * model.deviations[own, None]
    names = [model.layout.shape.variables[v] for v in own]
    if feature in names:
        (mean,), (margin,) = centre[names.index(feature)], reach[names.index(feature)]
        is_flag = np.isclose((margin / 2) ** 2, mean * (1 - mean), rtol=0.2, atol=0)
        return (0.0, 1.0) if is_flag else (mean - margin, mean + margin)
    sizes = np.geomspace(1e-12, 1e18, 20_000)
    x = np.r_[-sizes[::-1], 0, sizes]
    for _ in range(2):  # The second search is between the ends that the first one found.
        with np.errstate(invalid="ignore"):
            distance = np.abs(np.concatenate(_values_at(model, feature, x).variables()) - centre)
        usual = np.flatnonzero((distance <= reach).all(axis=0))
        if not len(usual) or max(-x[usual[0]], x[usual[-1]]) >= sizes[-1]:
            return np.nan, np.nan
        ends = x[usual[0]], x[usual[-1]]
        x = np.linspace(x[max(usual[0] - 1, 0)], x[min(usual[-1] + 1, len(x) - 1)], 2_000)
    return ends


def _against(
    model: Model, points: np.ndarray, numbers: np.ndarray, codes: list[np.ndarray], base: int
) -> Curve:
    categories = tuple(map(Coded, model.layout.levels, codes))
    block = DesignBlock(len(points), (numbers,), categories=categories)
    matrix, covariance = WorkingMatrix.of(block, model.layout), model.covariance
    eta = matrix.times(model.working_coefficients)
    errors = np.full_like(eta, np.nan)
    if covariance is not None and covariance.kept.any():
        contrasts = np.eye(len(points))
        contrasts[:, base] -= 1
        rows = matrix.transposed_times(contrasts) @ covariance.basis.vectors
        for output, found in enumerate(errors):
            found[:] = np.sqrt(((rows @ covariance.of_output(output)) * rows).sum(axis=1).clip(0))
    return Curve(points, base, eta - eta[:, [base]], errors)
