"""The likelihood ratio test of a model against a larger one."""

from __future__ import annotations

from typing import NoReturn

import numpy as np
from scipy import special

from glr_dask.errors import listing
from glr_dask.inference.wald import Significance
from glr_dask.models.model import Model, Quality
from glr_dask.models.naming import target_names


def likelihood_ratio(small: Model, large: Model, shapes_estimated: bool) -> Significance:
    """Two negative binomial fits that each estimated their own theta are of one family."""
    less, more = _quality(small), _quality(large)
    _require_comparable(small, large, shapes_estimated)
    df = round(less.df_residual - more.df_residual)
    if df <= 0:
        _refuse("the second model must have more coefficients than the first")
    if _has_own_likelihood(large) and np.isfinite([less.aic, more.aic]).all():
        statistic = float(less.aic[0] - more.aic[0]) + 2 * df
    else:  # The change in the scaled deviance, as in R's `anova`.
        statistic = float((less.deviance[0] - more.deviance[0]) / more.dispersion[0])
    if statistic < -1e-6 * (1 + less.df_residual):
        _refuse("the second model fits worse than the first, so it cannot contain it")
    statistic = float(np.maximum(statistic, 0))
    return Significance(statistic, df, float(special.chdtrc(df, statistic)))


def _refuse(reason: str) -> NoReturn:
    raise ValueError(f"There is no likelihood ratio test: {reason}.")


def _quality(model: Model) -> Quality:
    if model.quality is None or len(model.quality.deviance) > 1:
        _refuse("each model must have one target, and be fitted to all rows together")
    if model.alpha or model.design.endogenous or not model.converged:
        _refuse("a fit with a penalty or instruments, or that did not converge, is at no maximum")
    if not (model.family.is_family or model.family.has_likelihood):
        _refuse(f"the {model.family.name} loss has no likelihood. Use wald_test")
    return model.quality


def _has_own_likelihood(model: Model) -> bool:
    """Not so for a quasi-likelihood, or where the user has set the dispersion."""
    if not model.family.estimates_dispersion:
        return bool(_quality(model).dispersion[0] == 1)
    return model.covariance is None or bool(np.isfinite(model.covariance.df))


def _require_comparable(small: Model, large: Model, shapes_estimated: bool) -> None:
    ours, theirs = (f"{m.family.name} with the {m.family.link.name} link" for m in (small, large))
    if ours != theirs:
        _refuse(f"the models are of different families, {ours} and {theirs}")
    if small.family != large.family and not shapes_estimated:
        shapes = f"{small.family.parameters} and {large.family.parameters}"
        _refuse(f"the models are of different families, with {shapes}")
    if target_names(small) != target_names(large):
        _refuse(f"the targets differ: {listing(target_names(small) + target_names(large))}")
    if small.report.n_rows != large.report.n_rows:
        _refuse(
            f"the models used different rows, {small.report.n_rows:,} and {large.report.n_rows:,}. "
            "Filter out the rows that either one drops"
        )
    if small.design.roles.weight != large.design.roles.weight or _null_models_differ(small, large):
        _refuse("the models used different rows or weights")
    if extra := _columns(small) - _columns(large):
        _refuse(f"the second model must contain the first, but it lacks {listing(sorted(extra))}")


def _null_models_differ(small: Model, large: Model) -> bool:
    """Where two models have the same null model, the same rows give it the same deviance."""

    def null_model(model: Model) -> object:
        design = model.design
        return model.family, design.intercept, design.roles.offset, design.absorbed

    deviances = _quality(small).null_deviance, _quality(large).null_deviance
    return null_model(small) == null_model(large) and not np.allclose(*deviances, 1e-7, 0, True)


def _columns(model: Model) -> set[str]:
    return {*model.design.features, *model.design.absorbed_columns}
