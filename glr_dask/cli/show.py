"""`glr-dask show`."""

from __future__ import annotations

from typing import Any

import click

import glr_dask
from glr_dask.cli.options import JSON, TERMS, Command, flag, model_argument, option, section
from glr_dask.cli.questions import single
from glr_dask.cli.running import echo_json, echo_table, running


@click.command(cls=Command)
@model_argument
@section(
    "Options",
    TERMS,
    flag("--relativities", "Print instead each level's factor, under a log or logit link."),
    option("--plot", "Also draw the model, as .png, .svg or .pdf.", metavar="FILE"),
    option("--sql", "Print instead a query that scores this table.", metavar="TABLE"),
    option("--dialect", "The SQL dialect, by SQLGlot's name. By default duckdb.", metavar="NAME"),
    JSON,
)
def show(
    model: str,
    terms: list[str] | None,
    relativities: bool | None,
    plot: str | None,
    sql: str | None,
    dialect: str | None,
    as_json: bool | None,
) -> None:
    """Print a saved model's coefficients and figures.

    \b
    Example:
      glr-dask show model.json --plot coefficients.png
    """
    if sql is None and dialect is not None:
        raise click.UsageError("--dialect is for the query of --sql TABLE. Give that too.")
    if sql is not None and (terms or as_json):
        raise click.UsageError("--sql prints only the query, so leave out --terms and --json.")
    if relativities and (terms or sql is not None):
        raise click.UsageError("--relativities prints every level, so leave out --terms and --sql.")
    with running():
        estimator = glr_dask.load(model)
        if plot is not None:
            from glr_dask.reporting.overview import save_overview

            save_overview(estimator.model_, plot, terms)
        if relativities:
            echo_table(single(estimator).relativities(), as_json)
        elif sql is None:
            echo_model(estimator, as_json, terms)
        else:  # With `color`, an escape character within a level is not taken out.
            click.echo(estimator.to_sql(sql, dialect or "duckdb"), color=True)


def echo_model(estimator: Any, as_json: bool | None, terms: list[str] | None = None) -> None:
    from glr_dask.reporting.record import as_record

    if as_json:
        echo_json(as_record(estimator.model_, terms))
    else:
        click.echo(estimator.summary(terms))
