"""Several models side by side."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from glr_dask.models.model import Model
from glr_dask.models.naming import Names, TermIndex, selected, target_names
from glr_dask.reporting.table import coefficient_table
from glr_dask.reporting.text import Summary, numbers

_MAX_TERMS = 100
_STARS = (0.05, 0.01, 0.001)
_FIGURES = {"n_rows": "Rows", "r2": "R²", "deviance": "Deviance", "aic": "AIC"}


@dataclass(frozen=True, repr=False, eq=False)
class Comparison:
    """Models in columns: text when printed, HTML in a notebook, and numbers from `to_frame`."""

    models: Mapping[str, Model]
    terms: Names = None

    def __post_init__(self) -> None:
        if not self.models or any(len(model.coefficients) > 1 for model in self.models.values()):
            raise ValueError("compare needs models that each have one target, or two classes.")
        if any(model.groups is not None for model in self.models.values()):
            raise ValueError("compare cannot show a model for each group. Use its coef_table().")
        for name in self._wanted() or ():
            if not any(name in _known(model) for model in self.models.values()):
                selected(list(self.models.values())[-1], name)  # This suggests another.

    def _wanted(self) -> list[str] | None:
        return None if self.terms is None else np.ravel(self.terms).tolist()

    def _estimates(self) -> pd.DataFrame:
        """Terms down, in order of first appearance; each model's coefficient table across."""
        tables, wanted = {}, self._wanted()
        for name, model in self.models.items():
            own = wanted and [term for term in wanted if term in _known(model)]
            tables[name] = coefficient_table(model, terms=own)[["coef", "std_error", "p_value"]]
        return pd.concat(tables, axis=1, sort=False)

    def to_frame(self) -> pd.DataFrame:
        """A column for each model, and rows by term and statistic.

        Each term has `coef`, `std_error` and `p_value`. The last rows, under "(model)", are
        `n_rows`, `r2`, `deviance` and `aic`.
        """
        estimates = self._estimates().stack(future_stack=True)
        figures = pd.DataFrame({name: _figures(model) for name, model in self.models.items()})
        frame = pd.concat([estimates, pd.concat({"(model)": figures})])
        return frame.rename_axis(["term", "statistic"])

    def _summary(self) -> Summary:
        estimates, models = self._estimates(), self.models.values()
        table = [["term", *map(str, self.models)]]
        for term, row in estimates.head(_MAX_TERMS).iterrows():
            cells = [row[name] for name in self.models]
            table.append([str(term), *(_starred(cell["coef"], cell["p_value"]) for cell in cells)])
            errors = [_unless_nan(cell["std_error"], "({})") for cell in cells]
            table += [["", *errors]] if any(errors) else []
        footer = [_footer(model) for model in models]
        for title in dict.fromkeys(title for each in footer for title in each):
            if any(each.get(title) for each in footer):
                table.append([title, *(each.get(title, "") for each in footer)])
        hidden = len(estimates) - _MAX_TERMS
        lines = [f"... and {hidden:,} more terms."] if hidden > 0 else []
        lines.append("Standard errors in brackets. * p < 0.05, ** p < 0.01, *** p < 0.001")
        return Summary("Models compared", table, lines)

    def __repr__(self) -> str:
        return repr(self._summary())

    def _repr_html_(self) -> str:
        return self._summary()._repr_html_()


def _known(model: Model) -> set[str]:
    index = TermIndex(model)
    return {*index.by_term, *index.by_feature}


def _unless_nan(value: float, form: str = "{}") -> str:
    return "" if np.isnan(value) else form.format(numbers(value))


def _starred(coefficient: float, p_value: float) -> str:
    return _unless_nan(coefficient) + "*" * sum(p_value < limit for limit in _STARS)


def _figures(model: Model) -> dict[str, float]:
    quality = model.quality
    assert quality is not None
    with np.errstate(all="ignore"):
        r2 = 1 - quality.deviance[0] / quality.null_deviance[0]
    return {
        "n_rows": model.report.n_rows,
        "r2": r2 if model.family.least_squares else np.nan,
        "deviance": quality.deviance[0],
        "aic": quality.aic[0],
    }


def _footer(model: Model) -> dict[str, str]:
    figures = {_FIGURES[name]: _unless_nan(value) for name, value in _figures(model).items()}
    errors = "" if model.covariance is None else model.covariance.kind
    return {
        "Target": ", ".join(target_names(model)),
        "Family": model.family.name,
        "Effects": ", ".join(map(":".join, model.design.absorbed)),
        "Errors": errors.replace("nonrobust", "classical"),
        **figures,
        "Rows": f"{model.report.n_rows:,}",
    }
