"""`glr-dask fit`."""

from __future__ import annotations

from typing import Any

import click

from glr_dask.cli import parsing
from glr_dask.cli.options import (
    JSON,
    Command,
    Data,
    choice,
    column,
    columns,
    flag,
    option,
    reads_data,
    repeatable,
    section,
)
from glr_dask.cli.running import GateError
from glr_dask.cli.show import echo_model

_FAMILIES = "gaussian, binomial, poisson, gamma, inverse_gaussian, tweedie or negative_binomial"


@click.command(cls=Command)
@section(
    "Target and output",
    column("--target y", "The column to predict."),
    option("--formula", "Instead of the target and features: 'y ~ a * b + log(c) + C(zip)'."),
    option("--output -o", "Where to save the model.", required=True, metavar="FILE"),
    JSON,
)
@section(
    "Terms",
    columns("--features", "Columns to use. Default: all that have no other role."),
    columns("--categorical", "Further columns to treat as categories."),
    option("--degree", "All products of the numeric features up to this degree.", type=int),
    flag("--no-intercept", "Fit no intercept."),
    repeatable("--reference", parsing.parse_setting, "COLUMN=LEVEL", "Pin a reference level."),
    choice("--missing", "error drop", "What to do with null and NaN."),
    choice("--unseen", "error nan zero", "What a new level predicts."),
    columns("--by", "Fit a model for each value of these columns."),
)
@section(
    "Family",
    option("--family", f"{_FAMILIES}. Default: gaussian.", metavar="NAME"),
    option("--link", "Default: the family's usual.", metavar="NAME"),
    option("--power", "The Tweedie family's variance power.", type=float),
    option("--theta", "The negative binomial family's shape.", type=float),
)
@section(
    "Weights and offsets",
    column("--weights sample_weight", "Row weights."),
    choice("--weight-type", "precision frequency", "What the weights mean."),
    column("--offset", "Added to the linear predictor."),
)
@section(
    "Penalties and bounds",
    option("--alpha", "The penalty's strength. Default: none.", type=float),
    option(
        "--l1-ratio",
        "The penalty's L1 share; with --cv, a list.",
        type=parsing.parse_numbers,
        metavar="R",
    ),
    flag("--standardize", "Penalise coefficient x sd(feature)."),
    repeatable(
        "--penalty-weight penalty_weights",
        parsing.parse_weight,
        "TERM=FACTOR",
        "Scale a term's penalty.",
    ),
    repeatable(
        "--bound bounds",
        parsing.parse_bound,
        "TERM=LOW:HIGH",
        "Bound a coefficient; either end may be empty.",
    ),
)
@section(
    "Cross-validation",
    option("--cv", "Choose alpha by K-fold cross-validation.", type=int, metavar="K"),
    option("--alphas", "The alphas that --cv tries.", type=parsing.parse_numbers, metavar="A,B"),
    choice("--rule", "min 1se", "How --cv picks alpha."),
    option("--seed random_state", "Seeds the folds of --cv.", type=int),
    column("--folds", "Cross-validate on these fold labels."),
    column("--groups", "Keep each group's rows in one fold of --cv."),
)
@section(
    "Standard errors",
    choice("--cov-type", "nonrobust HC0 HC1", "Classical, or robust to unequal variances."),
    column("--cluster", "Cluster the standard errors on this column."),
    choice("--dispersion", "pearson", "Estimate the dispersion (quasi-Poisson)."),
)
@section(
    "Solving",
    option("--store", "Keep each file's statistics here, and read only new files.", metavar="DIR"),
    choice("--solver", "auto normal newton gradient", "Default: auto."),
    option("--tol", "The accuracy of standardised coefficients. Default: 1e-6.", type=float),
    option("--max-iter", "The most steps to take.", type=int, metavar="N"),
    flag("--refine/--no-refine", "Always, or never, remove rounding error."),
    flag("--persist", "Keep the rows in memory between passes."),
)
@reads_data
def fit(data: Data, output: str, as_json: bool, **options: Any) -> None:
    """Fit a model to files, folders, globs or URLs, and save it.

    \b
    Examples:
      glr-dask fit flights/ --target arr_delay --features distance,carrier -o delay.json
      glr-dask fit claims/ --formula 'n ~ age + region' --family poisson --offset log_t -o m.json
      glr-dask fit sales/ --target revenue --filter 'date>=2026-01-01' --store state/ -o m.json
    """
    if (options["y"] is None) == (options["formula"] is None):
        raise click.UsageError("Give either --target or --formula.")
    if options["by"] == []:
        raise click.UsageError("--by is empty. Name a column, or leave the option out.")
    given = {name: value for name, value in options.items() if value not in (None, ())}
    with data.opened() as scan:
        from glr_dask.cli.models import Job
        from glr_dask.sources.files.filesystem import FileSystem
        from glr_dask.storage.atomic import require_replaceable
        from glr_dask.storage.documents import MODEL_FILE

        files = FileSystem(output)
        require_replaceable(files, files.root, MODEL_FILE)  # Before a long fit, not only after it.
        job = Job.of(given)
        estimator = data.prepared(job.estimator).fit(scan, **job.roles)
        estimator._settings.progress = "auto"  # --quiet is for this run, not for the saved model.
        echo_model(estimator, as_json)
        if estimator.converged_:  # Last, so that any failure leaves the previous model.
            estimator.save(output)
    if not estimator.converged_:
        raise GateError("The fit did not converge, so the model was not saved.")
