"""A model's summary, as text and as HTML."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np
from scipy.special import fdtrc

from glr_dask.errors import listing
from glr_dask.models.model import Model
from glr_dask.reporting.table import coefficient_table, group_table

_MAX_ROWS = 200


@dataclass(frozen=True, repr=False)
class Summary:
    """A title, a table whose first row is its header, and lines of figures below it."""

    title: str
    table: list[list[str]]
    lines: list[str]

    def __repr__(self) -> str:
        table = [list(map(_printable, row)) for row in self.table]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        rows = [
            "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
            for row in table
        ]
        return "\n".join([_printable(self.title), "", *rows, "", *map(_printable, self.lines)])

    def _repr_html_(self) -> str:
        def row(cells: list[str], tag: str) -> str:
            rest = "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells[1:])
            return f'<tr><th style="text-align: left">{escape(cells[0])}</th>{rest}</tr>'

        body = "".join(row(cells, "td") for cells in self.table[1:])
        # The class keeps MathJax from reading names with dollar signs as mathematics.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{escape(self.title)}</b></p>'
            f"<table><thead>{row(self.table[0], 'th')}</thead><tbody>{body}</tbody></table>"
            f"<p>{'<br>'.join(map(escape, self.lines))}</p></div>"
        )


def _printable(text: str) -> str:
    """Control characters in a name must not reach the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _numbers(values: Any) -> str:
    return ", ".join(f"{value:.6g}" for value in np.ravel(values))


def _p_values(values: Any) -> str:
    return ", ".join("<1e-300" if p < 1e-300 else f"{p:.3g}" for p in np.ravel(values))


def summarise(model: Model, estimator: str) -> Summary:
    roles, family = model.design.roles, model.family
    targets = ", ".join(roles.targets or [roles.label or ""]).replace("<y>", "y")
    targets = family.response_name(targets)
    title = f"{estimator} of {targets}: {family.name} family, {family.link.name} link"
    if model.groups is None:
        frame = coefficient_table(model)
        frame = frame[["coef"]] if model.covariance is None else frame
        if model.covariance is not None:
            frame = frame.rename(
                columns={"statistic": "z" if np.isinf(model.covariance.df) else "t"}
            )
    else:
        frame = group_table(model, model.coefficients)
    table = [[", ".join(frame.index.names), *frame.columns]]
    writers = [_p_values if column == "p_value" else _numbers for column in frame.columns]
    for name, *values in frame.head(_MAX_ROWS).itertuples(name=None):
        title_cell = ", ".join(map(str, name)) if isinstance(name, tuple) else str(name)
        table.append([title_cell, *(write(v) for write, v in zip(writers, values, strict=True))])
    lines = [f"... and {len(frame) - _MAX_ROWS:,} more rows."] if len(frame) > _MAX_ROWS else []
    return Summary(title, table, [*lines, *_reading(model), *_figures(model), *_cautions(model)])


def _reading(model: Model) -> Iterator[str]:
    report = model.report
    dropped = f", {report.n_dropped:,} dropped for missing values" if report.n_dropped else ""
    groups = "" if model.groups is None else f" in {len(model.groups.keys):,} groups"
    yield f"Rows: {report.n_rows:,}{groups}{dropped}"
    reused = f", {report.files_reused:,} reused from the store" if report.files_reused else ""
    if report.files_read or reused:
        yield f"Files: {report.files_read:,} read{reused}"
    passes = "1 pass" if report.n_passes == 1 else f"{report.n_passes} passes"
    yield f"Solver: {report.solver}, {passes}, {report.seconds:.2f} s"


def _figures(model: Model) -> Iterator[str]:
    quality, covariance = model.quality, model.covariance
    if quality is None:
        return
    if model.alpha:
        yield f"Penalty: alpha {model.alpha:.6g}, l1_ratio {model.l1_ratio:.6g}"
    yield f"Deviance: {_numbers(quality.deviance)} on {quality.df_residual:,.0f} degrees of freedom"
    yield f"Null deviance: {_numbers(quality.null_deviance)} on {quality.df_null:,.0f}"
    for name, values in (("Dispersion", quality.dispersion), ("AIC", quality.aic)):
        if not np.isnan(values).all():
            yield f"{name}: {_numbers(values)}"
    if model.family.least_squares:
        with np.errstate(all="ignore"):
            left = quality.deviance / quality.null_deviance
            df_residual = np.float64(quality.df_residual)
            df_model = quality.df_null - df_residual
            adjusted = 1 - left * quality.df_null / df_residual
            statistic = (1 / left - 1) * df_residual / df_model
        yield f"R²: {_numbers(1 - left)}, adjusted {_numbers(adjusted)}"
        if covariance is not None and df_model > 0 and df_residual > 0:
            yield (
                f"F: {_numbers(statistic)} on {df_model:,.0f} and {df_residual:,.0f} degrees of "
                f"freedom, p-value {_p_values(fdtrc(df_model, df_residual, statistic))} (classical)"
            )
    if covariance is not None:
        yield f"Standard errors: {covariance.kind.replace('nonrobust', 'classical')}"


def _cautions(model: Model) -> Iterator[str]:
    report, validation = model.report, model.validation
    if validation is not None:
        count, folds = validation.deviances.shape
        yield f"Cross-validation: {count} alphas, {folds} folds"
        best = int(validation.deviances.mean(axis=1).argmin())
        if count > 1 and best in (0, count - 1):
            side = "largest" if best == 0 else "smallest"
            yield f"The best alpha is at the edge of the grid, the {side}: consider more alphas."
    named = {"Aliased": report.aliased, "Separated": report.separated, "Skipped": report.skipped}
    yield from (f"{name}: {listing(items, 20)}" for name, items in named.items() if items)
    if not model.converged:
        yield f"Not converged after {model.n_iter} iterations."
