"""From a solved problem to a `Model`, with R's figures and the covariance that was asked for."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from glr_dask.design.coefficients import CoefficientIndex
from glr_dask.design.design import Design
from glr_dask.errors import DataError
from glr_dask.fitting.dataset import Dataset
from glr_dask.fitting.options import Options
from glr_dask.matrix.block import DesignBlock
from glr_dask.models.model import Covariance, Model, Quality, Report
from glr_dask.solvers.problem import Problem
from glr_dask.solvers.rank import Inverse
from glr_dask.summaries.cluster_scores import ClusterScores
from glr_dask.summaries.derivatives import Derivatives, Detail, Likelihood, Probe
from glr_dask.summaries.scores import row_products


@dataclass(frozen=True, eq=False)
class Fit:
    """A solver's result. The arrays of deviances have an entry for each target.

    `breads` invert the information, one for each target, where there can be standard errors.
    """

    terms: CoefficientIndex
    problem: Problem
    likelihood: Likelihood
    coefficients: np.ndarray
    weights: np.ndarray
    deviance: np.ndarray
    null_deviance: np.ndarray
    pearson: np.ndarray
    likelihood_term: float
    breads: list[Inverse] | None
    solver: str = "normal"
    n_iter: int = 1
    converged: bool = True
    separated: list[str] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Meat:
    """Σ ss' over rows or clusters, and the number of clusters, or 0.

    Unless the fit is least squares, `exact` holds the sums at the final coefficients. A solver's
    last pass is one step short of them.
    """

    products: np.ndarray
    n_clusters: int
    exact: list[Derivatives]


def bread(problem: Problem, sums: Derivatives) -> Inverse:
    """The inverse of the expected information."""
    grams = sums.information or sums.curvature
    assert grams is not None
    information, free = problem.curvature(grams) * problem.weight, ~problem.pinned
    information *= np.outer(free, free) if problem.n_outputs > 1 else 1
    return Inverse.of(information, 1e-16 * np.diagonal(information))


def wants_sandwich(design: Design, options: Options) -> bool:
    return options.cov_type != "nonrobust" or design.roles.cluster is not None


def gather_meats(dataset: Dataset, fits: Mapping[Any, Fit], options: Options) -> dict[Any, Meat]:
    """The one further pass that robust and clustered errors need, shared by all groups."""
    points = {key: (fit.likelihood, fit.weights) for key, fit in fits.items() if fit.breads}
    if not points or not wants_sandwich(dataset.design, options):
        return {}
    dataset.notes.append("Robust standard errors need every row again: one more pass.")
    return dataset.reduce("scores", partial(_scores, points, options.frequency), _products)


def _scores(points: Mapping[Any, Any], frequency: bool, block: DesignBlock) -> dict[Any, Any]:
    def of(rows: DesignBlock, likelihood: Likelihood, weights: np.ndarray) -> list[Any]:
        # The information of least squares is the same at all coefficients.
        probes = [] if likelihood.family.least_squares else [Probe(weights, Detail.FINAL)]
        exact = likelihood.answer(probes, rows)
        if rows.cluster is not None:
            return [ClusterScores.of(rows, likelihood, weights), exact]
        coupled = likelihood.family.couples_outputs
        return [row_products(rows, likelihood, weights, frequency, coupled), exact]

    return {key: of(rows, *points[key]) for key, rows in block.by_key() if key in points}


def _products(scores: dict[Any, Any]) -> dict[Any, Meat]:
    return {
        key: Meat(*sums.products(), exact)
        if isinstance(sums, ClusterScores)
        else Meat(sums, 0, exact)
        for key, (sums, exact) in scores.items()
    }


def make_model(fit: Fit, design: Design, options: Options, meat: Meat | None = None) -> Model:
    problem, family = fit.problem, fit.likelihood.family
    n = problem.weight if options.frequency else problem.n_rows
    per_term = max(problem.n_outputs - 1, 1)
    used = fit.coefficients[:, problem.kept].any(axis=0) | (problem.penalty.l1 == 0)
    rank = int(used.sum()) * per_term
    df_residual = n - rank

    estimated = options.dispersion == "pearson" or (
        options.dispersion is None and family.estimates_dispersion
    )
    if estimated and family.couples_outputs:
        raise ValueError(
            'dispersion="pearson" is not for three or more classes. Use cov_type="HC1" instead.'
        )
    if estimated:
        dispersion = fit.pearson / (df_residual if df_residual > 0 else np.nan)
    else:
        dispersion = np.full(len(fit.deviance), options.dispersion or 1.0, float)
    aic = [family.aic(d, fit.likelihood_term, n, problem.weight) + 2 * rank for d in fit.deviance]
    quality = Quality(
        fit.deviance,
        fit.null_deviance,
        dispersion,
        np.array(aic) * (np.nan if options.penalised else 1),
        df_residual,
        n - design.intercept * per_term,
    )

    covariance = None
    if fit.breads is not None:
        if meat is None:
            matrices = [b.matrix() * d for b, d in zip(fit.breads, dispersion, strict=True)]
            kind = "nonrobust"
        else:
            matrices, kind = _sandwiches(fit, design, options, meat, n, df_residual)
        df = float(df_residual) if estimated else np.inf
        covariance = Covariance(np.array(matrices), problem.basis, problem.kept, kind, df)

    aliased = [fit.terms.names[i] for i in np.flatnonzero(~problem.kept)]
    return Model(
        design,
        family,
        problem.layout,
        fit.terms.names,
        fit.coefficients,
        fit.weights,
        Report(solver=fit.solver, aliased=aliased, separated=fit.separated),
        quality,
        fit.likelihood.classes,
        covariance,
        alpha=float(sum(options.strengths(problem.weight))),
        l1_ratio=float(options.l1_ratio),
        n_iter=fit.n_iter,
        converged=fit.converged,
    )


def _sandwiches(
    fit: Fit, design: Design, options: Options, meat: Meat, n: float, df_residual: float
) -> tuple[list[np.ndarray], str]:
    assert fit.breads is not None
    products, n_clusters, project = meat.products, meat.n_clusters, fit.problem.basis.project
    spare = df_residual if df_residual > 0 else np.nan
    factor, kind = n / spare if options.cov_type == "HC1" else 1.0, options.cov_type
    if design.roles.cluster is not None:
        if n_clusters < 2 and not design.roles.keys:
            raise DataError(
                f"Column {design.roles.cluster!r} holds one cluster, but clustered errors need "
                "at least two. Cluster on another column."
            )
        factor = n_clusters / (n_clusters - 1 or np.nan) * (n - 1) / spare
        kind = f"clustered, {n_clusters:,} clusters"
    outputs = range(len(products))
    if fit.problem.n_outputs > 1:
        middles = [np.block([[project(products[i, :, j]) for j in outputs] for i in outputs])]
    else:
        middles = [project(products[i, :, i]) for i in outputs]
    breads = [bread(fit.problem, sums) for sums in meat.exact] or fit.breads
    pairs = zip(breads, middles, strict=True)
    return [factor * outer.solve(outer.solve(middle).T) for outer, middle in pairs], kind
