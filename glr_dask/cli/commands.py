"""The commands and their options."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click
from click import option

import glr_dask
from glr_dask.cli import parsing
from glr_dask.cli.parsing import parse_list
from glr_dask.cli.running import GateError, echo_json, running

_FAMILIES = "gaussian, binomial, poisson, gamma, inverse_gaussian, tweedie or negative_binomial"
_NAMES: dict[str, Any] = {"type": parse_list, "metavar": "A,B"}
_COLUMN: dict[str, Any] = {"metavar": "COLUMN"}

_json = option("--json", "as_json", is_flag=True, help="Print one JSON object.")
_model = click.argument("model", metavar="MODEL")


def _reads_data(command: Callable[..., None]) -> Callable[..., None]:
    decorators = [
        click.argument("data", nargs=-1, required=True),
        option(
            "--filter",
            "filters",
            multiple=True,
            type=parsing.parse_filter,
            metavar="CONDITION",
            help="Keep the rows that meet 'date>=2026-01-01' or 'region in N,S'. Repeatable.",
        ),
        option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster."),
        option("--quiet", "-q", is_flag=True, help="Show no progress."),
    ]
    for decorator in reversed(decorators):
        command = decorator(command)
    return command


def _choice(*values: str) -> click.Choice:
    return click.Choice(values)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(glr_dask.__version__, prog_name="glr-dask")
def main() -> None:
    """Exact regression on Parquet data of any size.

    \b
    Examples:
      glr-dask fit sales/ --target revenue --features price,region --output model.json
      glr-dask predict model.json tomorrow/ --output scored/ --keep id
      glr-dask evaluate model.json holdout/ --require 'r2>=0.8'
      glr-dask show model.json

    Exit status: 0 done; 1 bad data or I/O; 2 bad usage; 3 not converged, or a --require failed.
    Unless it is 0, the previous output is left as it was.
    """


@main.command()
@option("--target", **_COLUMN, help="The column to predict.")
@option("--output", "-o", required=True, metavar="FILE", help="Where to save the model.")
@option("--features", **_NAMES, help="Columns to use. Default: all that have no other role.")
@option("--categorical", **_NAMES, help="Further columns to treat as categories.")
@option("--formula", help="Instead of the target and features: 'y ~ a * b + log(c) + C(zip)'.")
@option("--degree", type=int, help="All products of the numeric features up to this degree.")
@option("--no-intercept", is_flag=True, help="Fit no intercept.")
@option(
    "--reference",
    multiple=True,
    type=parsing.parse_setting,
    metavar="COLUMN=LEVEL",
    help="Pin a reference level. Repeatable.",
)
@option("--family", metavar="NAME", help=f"{_FAMILIES}. Default: gaussian.")
@option("--link", metavar="NAME", help="Default: the family's usual.")
@option("--power", type=float, help="The Tweedie family's variance power.")
@option("--theta", type=float, help="The negative binomial family's shape.")
@option("--alpha", type=float, help="The penalty's strength. Default: none.")
@option(
    "--l1-ratio",
    type=parsing.parse_numbers,
    metavar="R",
    help="The penalty's L1 share; with --cv, a list.",
)
@option("--standardize", is_flag=True, default=None, help="Penalise coefficient x sd(feature).")
@option(
    "--penalty-weight",
    "penalty_weights",
    multiple=True,
    type=parsing.parse_weight,
    metavar="TERM=FACTOR",
    help="Scale a term's penalty. Repeatable.",
)
@option(
    "--bound",
    "bounds",
    multiple=True,
    type=parsing.parse_bound,
    metavar="TERM=LOW:HIGH",
    help="Bound a coefficient; either end may be empty. Repeatable.",
)
@option("--cv", type=int, metavar="K", help="Choose alpha by K-fold cross-validation.")
@option("--alphas", type=parsing.parse_numbers, metavar="A,B", help="The alphas that --cv tries.")
@option("--rule", type=_choice("min", "1se"), help="How --cv picks alpha.")
@option("--seed", "random_state", type=int, help="Seeds the folds of --cv.")
@option("--folds", **_COLUMN, help="Cross-validate on these fold labels.")
@option("--groups", **_COLUMN, help="Keep each group's rows in one fold of --cv.")
@option("--weights", **_COLUMN, help="Row weights.")
@option("--weight-type", type=_choice("precision", "frequency"), help="What the weights mean.")
@option("--offset", **_COLUMN, help="Added to the linear predictor, such as log exposure.")
@option("--by", **_NAMES, help="Fit a model for each value of these columns.")
@option("--missing", type=_choice("error", "drop"), help="What to do with null and NaN.")
@option("--unseen", type=_choice("error", "nan", "zero"), help="What a new level predicts.")
@option("--cov-type", type=_choice("nonrobust", "HC0", "HC1"), help="The standard errors.")
@option("--cluster", **_COLUMN, help="Cluster the standard errors on this column.")
@option("--dispersion", type=_choice("pearson"), help="Estimate the dispersion (quasi-Poisson).")
@option("--solver", type=_choice("auto", "normal", "newton", "gradient"), help="Default: auto.")
@option("--tol", type=float, help="The accuracy of standardised coefficients. Default: 1e-6.")
@option("--max-iter", type=int, metavar="N", help="The most steps to take.")
@option("--refine/--no-refine", default=None, help="Always, or never, remove rounding error.")
@option("--persist", is_flag=True, default=None, help="Keep the rows in memory between passes.")
@option("--store", metavar="DIR", help="Keep each file's statistics here, and read only new files.")
@_reads_data
@_json
def fit(data: tuple[str, ...], output: str, as_json: bool, **options: Any) -> None:
    """Fit a model to Parquet files, folders, globs or URLs, and save it.

    \b
    Examples:
      glr-dask fit flights/ --target arr_delay --features distance,carrier -o delay.json
      glr-dask fit claims/ --formula 'n ~ age + region' --family poisson --offset log_t -o m.json
      glr-dask fit sales/ --target revenue --filter 'date>=2026-01-01' --store state/ -o m.json
    """
    take = options.pop
    if (options["target"] is None) == (options["formula"] is None):
        raise click.UsageError("Give either --target or --formula.")
    if options["by"] == []:
        raise click.UsageError("--by is empty. Name a column, or leave the option out.")
    roles = {"y": take("target"), "sample_weight": take("weights")}
    roles |= {name: take(name) for name in ("offset", "cluster", "store")}
    folds = {name: column for name in ("folds", "groups") if (column := take(name))}
    filters, scheduler, quiet, by = take("filters"), take("scheduler"), take("quiet"), take("by")
    options["fit_intercept"] = not take("no_intercept")
    options |= {
        name: dict(options[name]) or None for name in ("reference", "penalty_weights", "bounds")
    }
    settings = {name: value for name, value in options.items() if value is not None}
    with running(scheduler, quiet):
        from glr_dask.cli.models import make_estimator

        _refuse_to_replace_data(output)
        estimator = make_estimator(settings, by, bool(folds))
        with _silenced(estimator, quiet):
            estimator.fit(glr_dask.scan_parquet(data, list(filters)), **roles, **folds)
        _show(estimator, as_json)
        if estimator.converged_:  # Last, so that any failure leaves the previous model.
            estimator.save(output)
    if not estimator.converged_:
        raise GateError("The fit did not converge, so the model was not saved.")


def _refuse_to_replace_data(output: str) -> None:
    """Fail before a long fit rather than after it, and never write over a Parquet file."""
    from glr_dask.sources.files.filesystem import FileSystem

    files = FileSystem(output)
    url = files.url(files.root)
    if files.call("isdir", files.root):
        raise IsADirectoryError(f"--output {url} is a folder. Name a file, such as model.json.")
    if files.call("isfile", files.root) and files.call("cat_file", files.root, end=4) == b"PAR1":
        raise FileExistsError(f"--output {url} is a Parquet file. Choose another name.")


def _show(estimator: Any, as_json: bool) -> None:
    from glr_dask.cli.models import describe

    if as_json:
        echo_json(describe(estimator.model_))
    else:
        click.echo(estimator.summary())


def _settings(estimator: Any) -> Any:
    return getattr(estimator, "estimator", estimator)


@contextmanager
def _silenced(estimator: Any, quiet: bool) -> Iterator[None]:
    """--quiet is for this run, so the saved model must not keep it."""
    _settings(estimator).progress = False if quiet else "auto"
    yield
    _settings(estimator).progress = "auto"


@main.command()
@_model
@option("--output", "-o", required=True, metavar="DIR", help="The Parquet dataset to write.")
@option("--keep", **_NAMES, help="Input columns to copy beside the predictions.")
@option("--overwrite", is_flag=True, help="Replace earlier predictions in the output.")
@option("--unseen", type=_choice("error", "nan", "zero"), help="Default: as fitted.")
@_reads_data
def predict(model: str, data: tuple[str, ...], output: str, **options: Any) -> None:
    """Write a saved model's predictions as Parquet.

    \b
    Example:
      glr-dask predict model.json tomorrow/ --output scored/ --keep id --overwrite
    """
    with running(options["scheduler"], options["quiet"]):
        scan = glr_dask.scan_parquet(data, list(options["filters"]))
        estimator = glr_dask.load(model)
        if options["unseen"] is not None:
            _settings(estimator).unseen = options["unseen"]
        with _silenced(estimator, options["quiet"]):
            estimator.predict_parquet(scan, output, options["keep"] or (), options["overwrite"])


@main.command()
@_model
@option(
    "--require",
    "requirements",
    multiple=True,
    type=parsing.parse_requirement,
    metavar="TEST",
    help="Exit with status 3 unless, say, 'r2>=0.8'. Repeatable.",
)
@option("--target", **_COLUMN, help="Default: as fitted.")
@_reads_data
@_json
def evaluate(model: str, data: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Measure a saved model on data, in one pass.

    \b
    Example:
      glr-dask evaluate model.json holdout/ --require 'r2>=0.8' --require 'mae<12' --json
    """
    with running(options["scheduler"], options["quiet"]):
        scan = glr_dask.scan_parquet(data, list(options["filters"]))
        estimator = glr_dask.load(model)
        with _silenced(estimator, options["quiet"]):
            found = estimator.evaluate(scan, options["target"])
    for test in options["requirements"]:
        if test.metric not in found:
            raise click.UsageError(f"This model has no {test.metric}, only {', '.join(found)}.")
    if as_json:
        echo_json(found)
    else:
        click.echo("\n".join(f"{name:9} {value:.10g}" for name, value in found.items()))
    failed = [test for test in options["requirements"] if not test.is_met(found[test.metric])]
    if failed:
        raise GateError(
            "; ".join(f"{t.text} failed: {t.metric} is {found[t.metric]:.6g}" for t in failed)
        )


@main.command()
@_model
@option("--plot", metavar="FILE", help="Also draw the model, as .png, .svg or .pdf.")
@_json
def show(model: str, plot: str | None, as_json: bool) -> None:
    """Print a saved model's coefficients and figures.

    \b
    Example:
      glr-dask show model.json --plot coefficients.png
    """
    with running():
        from glr_dask.reporting.plots import overview
        from glr_dask.sources.files.filesystem import FileSystem
        from glr_dask.storage.atomic import write_atomically

        estimator = glr_dask.load(model)
        if plot is not None:
            picture, files = io.BytesIO(), FileSystem(plot)
            overview(estimator.model_).savefig(
                picture, format=os.path.splitext(plot)[1][1:] or "png", dpi=150
            )
            write_atomically(files, files.root, picture.getvalue())
        _show(estimator, as_json)
