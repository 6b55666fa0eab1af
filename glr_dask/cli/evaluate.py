"""`glr-dask evaluate`, and the gates that hold a poor model back."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import click

import glr_dask
from glr_dask.cli.options import (
    JSON,
    UNSEEN,
    Command,
    Data,
    column,
    columns,
    model_argument,
    option,
    reads_data,
    repeatable,
    section,
)
from glr_dask.cli.parsing import Requirement, parse_requirement
from glr_dask.cli.running import GateError, echo_figures, echo_table

_MORE_SKIPPED = 0.1  # The share of rows, beyond that dropped in the fit, that a gate allows.


@click.command(cls=Command)
@model_argument
@section(
    "Gates",
    repeatable(
        "--require requirements",
        parse_requirement,
        "TEST",
        "Exit with status 3 unless, say, 'r2>=0.8' or 'rmse<=1.02*baseline'.",
    ),
    option("--baseline", "Another model, to measure on the same rows.", metavar="MODEL"),
    option(
        "--max-skipped",
        "The share of rows that may have no prediction. With --require the default is the share "
        "dropped in the fit plus 0.1, unless a test is of n_skipped.",
        type=click.FloatRange(0, 1),
        metavar="SHARE",
    ),
)
@section(
    "Measuring",
    columns("--by", "Measure each segment of these columns. Each must pass every --require."),
    column("--target", "Default: as fitted."),
    UNSEEN,
    JSON,
)
@reads_data
def evaluate(
    model: str,
    data: Data,
    requirements: Sequence[Requirement],
    baseline: str | None,
    max_skipped: float | None,
    by: list[str] | None,
    target: str | None,
    unseen: str | None,
    as_json: bool | None,
) -> None:
    """Measure a saved model on data, in one pass.

    \b
    Examples:
      glr-dask evaluate model.json holdout/ --require 'r2>=0.8' --require 'mae<12' --json
      glr-dask evaluate new.json holdout/ --baseline old.json --require 'rmse<=1.02*baseline'
      glr-dask evaluate model.json holdout/ --by region
    """
    if baseline is None and any(test.of_baseline for test in requirements):
        raise click.UsageError("A --require that names the baseline needs --baseline MODEL.")
    with data.opened() as scan:
        estimator = data.prepared(glr_dask.load(model), unseen)
        rival = None if baseline is None else data.prepared(glr_dask.load(baseline), unseen)
        found = estimator.evaluate(scan, target, by=by, baseline=rival)
    for name in (name for test in requirements for name in test.figures if name not in found):
        raise click.UsageError(f"This evaluation has no {name}, only {', '.join(found)}.")

    if by:
        echo_table(found, as_json)
        segments = {f" for {key!r}": row for key, row in found.to_dict("index").items()}
    else:
        echo_figures(found, as_json)
        segments = {"": found}
    if max_skipped is None and requirements and "n_skipped" not in {t.metric for t in requirements}:
        report = estimator.report_
        n_read = report.n_rows + report.n_dropped + report.n_removed
        max_skipped = report.n_dropped / n_read + _MORE_SKIPPED
    failures = [*_too_many_skipped(segments, max_skipped), *_failed(segments, requirements)]
    if failures:
        raise GateError("\n".join(failures))


Segments = Mapping[str, Mapping[str, Any]]
"""Each segment's figures, under the words that name it in a message."""


def _too_many_skipped(segments: Segments, limit: float | None) -> Iterator[str]:
    """Rows that only the baseline lacks do not count, or a stale model could never be replaced."""

    def count(name: str) -> int:
        return sum(figures.get(name, 0) for figures in segments.values())

    n_all = count("n_rows") + count("n_skipped")
    n_skipped = count("n_skipped") - count("n_skipped_for_baseline")
    if limit is not None and not round(n_skipped / n_all - limit, 12) <= 0:
        yield (
            f"{n_skipped:,} of {n_all:,} rows ({n_skipped / n_all:.1%}) were skipped for a missing "
            f"value or an unseen level, and the limit is {limit:.1%}. Mend the data, or state "
            "another limit with --max-skipped."
        )


def _failed(segments: Segments, requirements: Sequence[Requirement]) -> Iterator[str]:
    for where, figures in segments.items():
        for test in requirements:
            if not test.is_met(*(figures[name] for name in test.figures)):
                values = " and ".join(f"{name} is {figures[name]:.6g}" for name in test.figures)
                yield f"{test.text} failed{where}: {values}"
