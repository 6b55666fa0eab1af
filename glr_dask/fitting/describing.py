"""What a model keeps of its features for plots and tables: levels' weights, and deviations."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from glr_dask.execution.summing import total
from glr_dask.fitting.method import Method, Summary
from glr_dask.fitting.posing import XYMoments
from glr_dask.matrix.layout import WorkingLayout, WorkingShape
from glr_dask.matrix.levels import positions
from glr_dask.models.model import Model
from glr_dask.summaries.moments import Margins, Moments
from glr_dask.summaries.questions import Key


def described(
    model: Model, method: Method[Summary], summaries: Mapping[Key, Summary], layout: WorkingLayout
) -> Model:
    """With what its method has not filled in already. Groups keep neither."""
    if model.groups is not None:
        return model
    if model.layout.levels and model.level_weights is None:
        weights = level_weights(method, summaries, layout)[: len(model.layout.levels)]
        model = replace(model, level_weights=weights)
    if model.layout.shape.variables and model.deviations is None:
        model = replace(model, deviations=_deviations(method, summaries, model.layout))
    return model


def level_weights(
    method: Method[Summary], summaries: Mapping[Key, Summary], layout: WorkingLayout
) -> tuple[np.ndarray, ...]:
    parts = map(method.moments, summaries.values()) if layout.levels else ()
    return tuple(total(_level_weights(part, layout) for part in parts) or ())


def _deviations(
    method: Method[Summary], summaries: Mapping[Key, Summary], layout: WorkingLayout
) -> np.ndarray:
    """The standard deviation of each of the layout's variables."""
    shape = WorkingShape(layout.shape.variables)
    parts = (method.moments(summary).moments for summary in summaries.values())
    return total(_margins_of(shape, part) for part in parts).deviations[1:]


def _margins_of(shape: WorkingShape, part: Moments | Margins) -> Margins:
    """Of some variables alone, so that no table of levels is touched."""
    layout = part.layout.narrowed(shape)
    columns = layout.columns_in(part.layout)
    if isinstance(part, Margins):
        return Margins(layout, part.means[columns], part.squares[columns], part.weight, part.n_rows)
    sums, squares = part.gram.square[0, columns], part.gram.square[columns, columns]
    means = np.r_[0.0, layout.centre] + sums / part.weight
    return Margins(layout, means, squares - sums**2 / part.weight, part.weight, part.n_rows)


def _level_weights(joint: XYMoments, whole: WorkingLayout) -> list[np.ndarray]:
    """The total weight of each level of each categorical, in one fold or in all rows."""
    moments, own = joint.moments, joint.layout
    weights = [np.zeros(len(levels)) for levels in whole.levels]
    for f, (factor, span) in enumerate(zip(own.shape.factors, own.spans, strict=True)):
        if isinstance(moments, Moments):
            cells = moments.gram.cross[f][:, 0, 0]
        else:
            cells = moments.means[joint.x[span]][:: len(factor.monomials)] * moments.weight
        table = cells.reshape(own.grid(factor))
        for axis, c in enumerate(factor.categoricals):
            sums = np.moveaxis(table, axis, 0).reshape(table.shape[axis], -1).sum(axis=1)
            is_whole = len(sums) == len(weights[c])
            weights[c][slice(None) if is_whole else positions(own.levels[c], whole.levels[c])] = (
                sums
            )
    return weights
