"""From a `Fit` to a `Model`, with R's figures and the covariance that was asked for."""

from __future__ import annotations

import numpy as np

from glr_dask.design.design import Design
from glr_dask.fitting.options import Options
from glr_dask.inference.covariance import Counts
from glr_dask.inference.fit import Fit
from glr_dask.models.model import Model, Quality, Report
from glr_dask.summaries.questions import Solver


def assemble(fit: Fit, design: Design, options: Options) -> Solver[Model]:
    counts, covariance = counts_of(fit, options), None
    if fit.breads is not None:
        covariance = yield from options.covariance_estimator(design.roles).estimate(fit, counts)
    has_constant = design.intercept or bool(fit.effects)
    aliased = [fit.terms.names[i] for i in np.flatnonzero(~fit.problem.kept)]
    return Model(
        design,
        fit.likelihood.family,
        fit.problem.layout,
        fit.terms.names,
        fit.coefficients,
        fit.working_coefficients,
        Report(solver=fit.solver, aliased=aliased, separated=fit.separated),
        quality_of(fit, counts, has_constant, options.penalised or fit.alpha > 0),
        fit.likelihood.classes,
        covariance,
        alpha=fit.alpha,
        l1_ratio=fit.l1_ratio,
        n_iter=fit.n_iter,
        converged=fit.converged,
        effects=fit.effects,
    )


def _per_term(fit: Fit) -> int:
    """How many free coefficients a term has: of several classes, one is the reference."""
    return max(fit.problem.n_outputs - 1, 1)


def counts_of(fit: Fit, options: Options, absorbed: int | None = None) -> Counts:
    """`absorbed` is the effects' rank: as in fixest, a constant and all but one level of each."""
    problem = fit.problem
    n = problem.weight if options.frequency else problem.n_rows
    used = fit.coefficients[:, problem.kept].any(axis=0) | (problem.penalty.l1 == 0)
    if absorbed is None:
        absorbed = bool(fit.effects) + sum(effect.n_levels - 1 for effect in fit.effects)
    df_residual = n - int(used.sum()) * _per_term(fit) - absorbed
    spare = df_residual if df_residual > 0 else np.nan
    if options.estimates_dispersion:
        return Counts(n, df_residual, options.frequency, fit.pearson / spare, True)
    dispersion = np.full(len(fit.deviance), options.dispersion or 1.0, float)
    correction = (n - 1) / spare if fit.effects and options.dispersion is None else 1.0
    return Counts(n, df_residual, options.frequency, dispersion, False, correction)


def quality_of(fit: Fit, counts: Counts, intercept: bool, penalised: bool) -> Quality:
    family, n, rank = fit.likelihood.family, counts.n, counts.n - counts.df_residual
    aic = [family.aic(d, fit.likelihood_term, n, fit.problem.weight) for d in fit.deviance]
    return Quality(
        fit.deviance,
        fit.null_deviance,
        counts.dispersion,
        np.array(aic) + (np.nan if penalised else 2 * rank),
        counts.df_residual,
        n - intercept * _per_term(fit),
        pearson=fit.pearson,
    )
