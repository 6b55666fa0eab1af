"""The table of marginal effects."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from glr_dask.design.design import Design
from glr_dask.design.grouping import reference_levels
from glr_dask.errors import DataError, suggestion
from glr_dask.execution.summing import total
from glr_dask.inference.margins import Contrast, Margins
from glr_dask.matrix.levels import label
from glr_dask.models.model import Model
from glr_dask.models.naming import output_names
from glr_dask.models.passing import one_pass, with_columns
from glr_dask.models.prediction import Predictor
from glr_dask.models.segments import segment_index
from glr_dask.reporting.table import crossed, degrees_of_freedom, tested
from glr_dask.sources.source import Source

_MAX_LEVELS = 2_000  # Each costs a prediction of every row.


def questions(
    model: Model, predictor: Predictor, features: Sequence[str] | None, by: Sequence[str]
) -> Margins:
    design, shape = predictor.encoder.design, model.design.shape
    if shape.sparse:
        raise ValueError("Marginal effects need dense columns, not a sparse matrix.")
    # An array's columns have other names in the design that reads it.
    ours = dict(zip(_numbers(model.design), _numbers(design), strict=False))
    known = {name: {name, *model.design.inputs(name)} for name in [*ours, *shape.categoricals]}
    every = dict.fromkeys(name for names in known.values() for name in sorted(names))
    for name in (name for name in features or () if name not in every):
        raise ValueError(f"features names {name!r}, which no term uses. {suggestion(name, every)}")
    wanted = [name for name, names in known.items() if features is None or names & set(features)]

    references, contrasts = reference_levels(model.design, model.layout, model.terms), []
    for c, name in enumerate(design.shape.categoricals):
        if (own := shape.categoricals[c]) in wanted:
            order = design.level_order(name, model.layout.levels[c]).tolist()
            reference = references.get(own, order[0])
            contrasts.append(Contrast(c, reference, [i for i in order if i != reference]))
    if (count := sum(len(contrast.levels) for contrast in contrasts)) > _MAX_LEVELS:
        raise ValueError(
            f"The features have {count:,} levels, past the limit of {_MAX_LEVELS:,} for marginal "
            "effects. Name fewer in features=[...]."
        )
    numbers = [theirs for name, theirs in ours.items() if name in wanted]
    has_errors = model.covariance is not None
    is_partial = model.covariance is not None and model.covariance.partial
    return Margins(predictor, numbers, contrasts, by, has_errors, is_partial)


def _numbers(design: Design) -> list[str]:
    """The columns with a slope. A comparison such as `I(state == "CA")` is a 0/1 column itself."""
    found: list[str] = []
    for name in design.shape.variables:
        expression = design.expression(name)
        found += [name] if expression is None else expression.numbers or [name]
    return [name for name in dict.fromkeys(found) if name not in design.shape.categoricals]


def marginal_table(
    model: Model, source: Source, asked: Margins, level: float, progress: bool | str
) -> pd.DataFrame:
    request = with_columns(asked.predictor.encoder.design.request(), asked.by)
    found = one_pass(source, request, asked, "effects", progress)
    if found is None:
        raise DataError("There are no rows with a prediction. Check the path and the filter.")
    segments = list(found.sums.values())
    is_flag = [
        all(each.difference for each in column) and set().union(*(e.seen for e in column)) == {0, 1}
        for column in zip(*(sums.numbers for sums in segments), strict=True)
    ]
    information = total(sums.information for sums in segments)
    if information is not None:  # These rows stand in for those of the fit.
        information = information * model.report.n_rows / sum(sums.n_rows for sums in segments)
    effects, errors = [], []
    for sums in segments:
        pairs = zip(sums.numbers, is_flag, strict=True)
        amounts = [
            each.difference if flag and each.difference else each.slope for each, flag in pairs
        ]
        amounts += sums.levels
        for output in range(len(model.coefficients)):
            effects += [amount.value[output] / sums.weight for amount in amounts]
            gradients = np.array([amount.gradient[output] for amount in amounts]) / sums.weight
            errors += _errors(model, asked, gradients, information, output).tolist()

    index = pd.Index(_names(model, asked), name="feature")
    if outputs := output_names(model):
        index = crossed(pd.Index(outputs[1], name=outputs[0]), index)
    columns = tested(np.array(effects), np.array(errors), degrees_of_freedom(model), level)
    if not asked.by:
        return pd.DataFrame({"effect": effects} | columns, index)
    keys = segment_index(np.fromiter(found.sums, object), asked.by)
    table = pd.DataFrame({"effect": effects} | columns, crossed(keys, index))
    order = pd.Series(range(len(keys)), keys).sort_index().to_numpy()
    return table.iloc[(order[:, None] * len(index) + np.arange(len(index))).ravel()]


def _names(model: Model, asked: Margins) -> list[str]:
    fitted = dict(
        zip(_numbers(asked.predictor.encoder.design), _numbers(model.design), strict=False)
    )
    names = [fitted[name] for name in asked.numbers]
    for contrast in asked.contrasts:
        name = model.design.shape.categoricals[contrast.categorical].strip()
        levels = model.layout.levels[contrast.categorical].tolist()
        names += [f"{name}[{label(levels[i])}]" for i in contrast.levels]
    return names


def _errors(
    model: Model, asked: Margins, gradients: np.ndarray, information: np.ndarray | None, output: int
) -> np.ndarray:
    """By the delta method. An effect that no coefficient carries, being aliased, has none."""
    covariance = model.covariance
    if covariance is None or not len(gradients) or not covariance.kept.any():
        return np.full(len(gradients), np.nan)
    variances = np.zeros(len(gradients))
    if information is not None and model.quality is not None:
        # Absorbed effects have no covariance. Their common level acts as an intercept would: it
        # moves to keep the fitted mean where it is, and has an independent error of its own.
        common, weight = gradients[:, 0, 0], information[output, 0]
        variances += common**2 * model.quality.dispersion[output] / weight
        gradients = gradients - gradients[..., :1] * information[output] / weight
    working = gradients[..., asked.predictor.columns].reshape(-1, len(asked.predictor.columns))
    rows = (working @ covariance.basis.vectors).reshape(len(gradients), -1)
    coupled = model.family.couples_outputs
    matrix = covariance.matrices[0] if coupled else covariance.of_output(output)
    variances += ((rows @ matrix) * rows).sum(axis=1)
    return np.sqrt(np.where(variances > 0, variances, np.nan))
