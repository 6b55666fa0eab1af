"""A multiplicative model as a tariff: the factor of each level."""

from __future__ import annotations

import numpy as np
import pandas as pd

from glr_dask.design.coefficients import cells
from glr_dask.design.design import Term
from glr_dask.losses.links import LOG, LOGIT
from glr_dask.models.model import Model
from glr_dask.models.naming import output_names
from glr_dask.reporting.table import coefficient_table


def relativities(model: Model, level: float) -> pd.DataFrame:
    if model.family.output_link not in (LOG, LOGIT) or output_names(model):
        raise ValueError(
            "Relativities need a model of one target with the log link, or with the logit link, "
            "where they are odds ratios. Use coef_table()."
        )
    terms = [term for term in model.design.terms if term.categoricals and not term.monomial]
    if not terms:
        raise ValueError("Relativities are of levels, but the model has no categorical or bands.")
    table = coefficient_table(model, level)[["coef", "ci_low", "ci_high"]]
    parts = {model.design.title(term): _of_term(model, term, table) for term in terms}
    return pd.concat(parts, names=["feature", "level"])


def _of_term(model: Model, term: Term, table: pd.DataFrame) -> pd.DataFrame:
    """A level with no coefficient is a reference. The cells of an interaction have no weight."""
    design, layout = model.design, model.layout
    with np.errstate(over="ignore"):
        factors = np.exp(table.reindex(cells(design, term, layout)[0], fill_value=0.0).to_numpy())
    levels, weights = [], np.full(len(factors), np.nan)
    for c in term.categoricals:
        name = design.shape.categoricals[c]
        order = design.level_order(name, layout.levels[c])
        levels.append(pd.Index(design.typed(name, layout.levels[c]))[order])
        if len(term.categoricals) == 1 and model.level_weights is not None:
            weights = model.level_weights[c][order]
    index = levels[0]
    if len(levels) > 1:
        index = pd.Index([":".join(map(str, cell)) for cell in pd.MultiIndex.from_product(levels)])
    frame = pd.DataFrame(factors, index.astype(object), ["relativity", "ci_low", "ci_high"])
    return frame.assign(weight=weights)
