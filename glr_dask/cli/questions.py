"""`glr-dask test`, `effects` and `compare`."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

import click

import glr_dask
from glr_dask.cli.options import (
    JSON,
    TERMS,
    UNSEEN,
    Command,
    Data,
    columns,
    model_argument,
    option,
    reads_data,
    role,
    section,
)
from glr_dask.cli.running import echo_figures, echo_json, echo_table, running


@click.command(cls=Command)
@model_argument
@click.argument("hypotheses", nargs=-1, metavar="[HYPOTHESIS]...")
@section(
    "Options",
    option("--against", "A smaller model, for a likelihood ratio test.", metavar="MODEL"),
    option("--of output", "The class, target or quantile to test.", metavar="NAME"),
    JSON,
)
def test(
    model: str,
    hypotheses: tuple[str, ...],
    against: str | None,
    output: str | None,
    as_json: bool | None,
) -> None:
    """Test some hypotheses together; with none, test each term of the model.

    \b
    Examples:
      glr-dask test model.json
      glr-dask test model.json 'region[north] = region[south]' 'price = -3'
      glr-dask test large.json --against small.json
    """
    if hypotheses and against:
        raise click.UsageError("Give either a hypothesis or --against.")
    if output and not hypotheses:
        raise click.UsageError("--of needs a hypothesis.")
    with running():
        estimator = glr_dask.load(model)
        if against is not None:
            found = glr_dask.likelihood_ratio_test(glr_dask.load(against), estimator)
            echo_figures(asdict(found), as_json)
        elif hypotheses:
            echo_figures(asdict(single(estimator).wald_test(hypotheses, output)), as_json)
        else:
            echo_table(single(estimator).anova(), as_json)


@click.command(cls=Command)
@model_argument
@section(
    "Options",
    columns("--features", "Default: all."),
    columns("--by", "Average within each segment of these columns."),
    role("--exposure", "A column, an expression or a number. 1 gives the effects on rates."),
    UNSEEN,
    JSON,
)
@reads_data
def effects(
    model: str,
    data: Data,
    features: list[str] | None,
    by: list[str] | None,
    exposure: str | float | None,
    unseen: str | None,
    as_json: bool | None,
) -> None:
    """Print how much the prediction changes with each feature, on average over some rows.

    \b
    Example:
      glr-dask effects model.json sales/ --features price --by region
    """
    with data.opened() as scan:
        estimator = single(data.prepared(glr_dask.load(model), unseen))
        echo_table(estimator.marginal_effects(scan, features, by, exposure=exposure), as_json)


@click.command(cls=Command)
@click.argument("models", nargs=-1, required=True, metavar="MODEL...")
@section("Options", TERMS, JSON)
def compare(models: tuple[str, ...], terms: list[str] | None, as_json: bool | None) -> None:
    """Print saved models side by side.

    \b
    Example:
      glr-dask compare plain.json with_effects.json --terms price
    """
    with running():
        table = glr_dask.compare({shown(path): glr_dask.load(path) for path in models}, terms)
        if as_json:
            echo_json({name: _by_term(values) for name, values in table.to_frame().items()})
        else:
            click.echo(table)


def _by_term(values: Any) -> dict[str, dict[str, float]]:
    found: dict[str, dict[str, float]] = {}
    for (term, statistic), value in values.dropna().items():
        found.setdefault(term, {})[statistic] = value
    return found


def single(estimator: Any) -> Any:
    if estimator.model_.groups is not None:
        raise ValueError("This needs one model for all rows, and not one fitted with --by.")
    return estimator


def shown(path: str) -> str:
    """A path as it was typed, but for any credentials."""
    from glr_dask.sources.files.filesystem import FileSystem

    return FileSystem(path).scrub(path)
