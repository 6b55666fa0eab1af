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
    role,
    section,
)
from glr_dask.cli.running import GateError
from glr_dask.cli.show import echo_model

_FAMILIES = (
    "gaussian (the default), poisson, gamma, inverse_gaussian, tweedie, negative_binomial, "
    "binomial (0 to 1, or labels in text) or multinomial (any labels)."
)


@click.command(cls=Command)
@section(
    "Target and output",
    column("--target y", "The column to predict."),
    option(
        "--formula",
        "Instead of the target and features: 'y ~ a * b + bs(c, df=5) + C(zip)'. Effects and "
        "instruments follow: 'y ~ a | firm + year | school ~ near'.",
    ),
    option("--output -o", "Where to save the model.", required=True, metavar="FILE"),
    JSON,
)
@section(
    "Terms",
    columns("--features", "Columns to use. Default: all that have no other role."),
    columns("--categorical", "Further columns to treat as categories."),
    option("--degree", "All products of the numeric features up to this degree.", type=int),
    flag("--no-intercept", "Fit no intercept."),
    repeatable("--absorb", parsing.parse_list, "A,B:C", "Fixed effects; B:C is a combination."),
    repeatable(
        "--reference",
        parsing.parse_reference,
        "COLUMN=LEVEL",
        "Pin a reference level; or 'largest', for each categorical's heaviest.",
    ),
    option("--min-count", "Pool the levels with fewer rows as (other).", type=int, metavar="N"),
    choice("--missing", "error drop impute", "What to do with null and NaN."),
    choice("--unseen", "error nan zero", "What a new level predicts."),
    columns("--by", "Fit a model for each value of these columns."),
)
@section(
    "Family or loss",
    option("--family", _FAMILIES, metavar="NAME"),
    option("--link", "Default: the family's usual.", metavar="NAME"),
    option("--power", "The Tweedie family's variance power.", type=float),
    option("--theta", "The negative binomial family's shape. Default: estimated.", type=float),
    repeatable("--quantile", parsing.parse_numbers, "Q", "Fit this quantile, such as 0.5."),
    flag("--huber", "Fit by Huber's loss, which outliers sway less."),
    option("--epsilon", "Where Huber's loss turns linear. Default: 1.35.", type=float),
)
@section(
    "Weights and offsets",
    role("--weights sample_weight", "Row weights: a column, or an expression such as '1 / var'."),
    choice("--weight-type", "precision frequency", "What the weights mean."),
    role("--offset", "Added to the linear predictor: a column, or such as 'log(years)'."),
    role("--exposure", "Multiplies the mean, under a log link."),
    option(
        "--half-life",
        "Halve a row's weight for each such time before the newest row: date=14d.",
        type=parsing.parse_half_life,
        metavar="COLUMN=TIME",
    ),
    choice("--class-weight", "balanced", "Give each class of labels the same weight."),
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
    option(
        "--cov-type",
        "nonrobust (the default), or HC0 to HC3 for unequal variances.",
        metavar="NAME",
    ),
    repeatable(
        "--cluster", parsing.parse_list, "A,B", "Cluster the errors, in one way or several."
    ),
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
      glr-dask fit claims/ --formula 'n ~ age + region' --family poisson --exposure t -o m.json
      glr-dask fit wages.csv --formula 'wage ~ tenure | worker + firm' --cluster firm -o m.json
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
        job = Job.of(given, scan)
        estimator = data.prepared(job.estimator).fit(scan, **job.roles)
        estimator._settings.progress = "auto"  # --quiet is for this run, not for the saved model.
        echo_model(estimator, as_json)
        if estimator.converged_:  # Last, so that any failure leaves the previous model.
            estimator.save(output)
    if not estimator.converged_:
        raise GateError("The fit did not converge, so the model was not saved.")
