"""What a model's summary says."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import chdtrc, fdtrc

from glr_dask.design.design import is_array
from glr_dask.errors import listing
from glr_dask.models.model import Model
from glr_dask.models.naming import Names, reference_names, selected, target_names
from glr_dask.reporting.table import coefficient_table, group_table
from glr_dask.reporting.text import Summary, cells_of, numbers, p_values

_MAX_ROWS = 200
_CLEAR_DISPERSION = 1.5  # Standard errors that ignore so much are 18% too small.


def summarise(model: Model, estimator: str, terms: Names = None) -> Summary:
    family = model.family
    targets = family.response_name(", ".join(target_names(model)))
    kind = "family" if family.is_family or family.has_likelihood or family.least_squares else "loss"
    title = f"{estimator} of {targets}: {family.name} {kind}, {family.link.name} link"
    if model.groups is not None:
        frame = group_table(model, model.coefficients).iloc[:, selected(model, terms)]
    elif model.covariance is None:
        frame = coefficient_table(model, terms=terms)[["coef"]]
    else:
        statistic = "z" if np.isinf(model.covariance.df) else "t"
        frame = coefficient_table(model, terms=terms).rename(columns={"statistic": statistic})
    lines = [f"... and {len(frame) - _MAX_ROWS:,} more rows."] if len(frame) > _MAX_ROWS else []
    lines += [*_scoring(model), *_reading(model), *_figures(model), *_cautions(model)]
    return Summary(title, cells_of(_foremost(frame)), lines)


def _foremost(frame: Any) -> Any:
    """If there are too many rows, those with standard errors go before absorbed levels."""
    if len(frame) <= _MAX_ROWS or "std_error" not in frame:
        return frame.head(_MAX_ROWS)
    lacks_error = frame["std_error"].isna().to_numpy()
    return frame.iloc[np.sort(np.argsort(lacks_error, kind="stable")[:_MAX_ROWS])]


def _scoring(model: Model) -> Iterator[str]:
    """What a reader needs, beside the coefficients, to work out a prediction."""
    roles = model.design.roles
    for name, value in model.family.parameters.items():
        if value is not None:
            yield f"{name.capitalize()}: {numbers(value)}"
    for role, column in (("Offset", roles.offset), ("Weights", roles.weight)):
        if column is not None:
            yield f"{role}: {'an array' if is_array(column) else column}"
    if roles.time is not None:
        yield f"Weights fall by a half-life in: {roles.time}"
    for effect in model.effects:
        yield f"Absorbed: {effect.name}, {effect.n_levels:,} levels"
    if references := reference_names(model):
        named = [f"{name}[{level}]" for name, level in references.items()]
        yield f"Reference levels: {', '.join(named)}"


def _reading(model: Model) -> Iterator[str]:
    report = model.report
    dropped = f", {report.n_dropped:,} dropped for missing values" if report.n_dropped else ""
    groups = "" if model.groups is None else f" in {len(model.groups.keys):,} groups"
    removed = f", {report.n_removed:,} removed with their levels" if report.n_removed else ""
    yield f"Rows: {report.n_rows:,}{groups}{dropped}{removed}"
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
    yield f"Deviance: {numbers(quality.deviance)} on {quality.df_residual:,.0f} degrees of freedom"
    if not np.isnan(quality.null_deviance).all():
        yield f"Null deviance: {numbers(quality.null_deviance)} on {quality.df_null:,.0f}"
    for name, values in (("Dispersion", quality.dispersion), ("AIC", quality.aic)):
        if not np.isnan(values).all():
            yield f"{name}: {numbers(values)}"
    if model.family.least_squares:
        with np.errstate(all="ignore"):
            left = quality.deviance / quality.null_deviance
            df_residual = np.float64(quality.df_residual)
            df_model = quality.df_null - df_residual
            adjusted = 1 - left * quality.df_null / df_residual
            statistic = (1 / left - 1) * df_residual / df_model
        yield f"R²: {numbers(1 - left)}, adjusted {numbers(adjusted)}"
        if (within := within_r2(model)) is not None:
            yield f"Within R²: {numbers(within)}"
        is_classical = covariance is not None and model.first_stage is None and not model.effects
        if is_classical and df_model > 0 and df_residual > 0:
            yield (
                f"F: {numbers(statistic)} on {df_model:,.0f} and {df_residual:,.0f} degrees of "
                f"freedom, p-value {p_values(fdtrc(df_model, df_residual, statistic))} (classical)"
            )
    if (stage := model.first_stage) is not None:
        yield f"Instruments: {listing(stage.instruments, 20)}"
        for term, statistic in zip(stage.terms, stage.f_statistic, strict=True):
            yield f"First stage of {term}: F {numbers(statistic)}{', weak' * (term in stage.weak)}"
    if covariance is not None:
        yield f"Standard errors: {covariance.kind.replace('nonrobust', 'classical')}"


@np.errstate(all="ignore")
def within_r2(model: Model) -> np.ndarray | None:
    quality = model.quality
    if quality is None or quality.effects_deviance is None:
        return None
    return 1 - quality.deviance / quality.effects_deviance


def _cautions(model: Model) -> Iterator[str]:
    report, validation = model.report, model.validation
    if validation is not None:
        count, folds = validation.deviances.shape
        yield f"Cross-validation: {count} alphas, {folds} folds"
        best = int(validation.deviances.mean(axis=1).argmin())
        if count > 1 and best in (0, count - 1):
            side = "largest" if best == 0 else "smallest"
            yield f"The best alpha is at the edge of the grid, the {side}: consider more alphas."
    yield from _overdispersion(model)
    named = {"Aliased": report.aliased, "Separated": report.separated, "Skipped": report.skipped}
    yield from (f"{name}: {listing(items, 20)}" for name, items in named.items() if items)
    if not model.converged:
        yield f"Not converged after {model.n_iter} iterations."


def _overdispersion(model: Model) -> Iterator[str]:
    quality, covariance = model.quality, model.covariance
    if not model.family.counts_events or quality is None or quality.pearson is None:
        return
    pearson, df = float(quality.pearson[0]), quality.df_residual
    if not (df > 0 and pearson > _CLEAR_DISPERSION * df and chdtrc(df, pearson) < 0.001):
        return
    yield f"The counts are overdispersed: Pearson's χ² is {pearson / df:.3g} times its df."
    if covariance is not None and covariance.kind == "nonrobust" and quality.dispersion[0] == 1:
        yield "These standard errors are too small. Use robust ones, or the negative binomial."
