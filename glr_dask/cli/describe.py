"""`glr-dask describe`."""

from __future__ import annotations

import click

import glr_dask
from glr_dask.cli.options import JSON, Command, Data, columns, reads_data, section
from glr_dask.cli.running import echo_table


@click.command(cls=Command)
@section("Options", columns("--columns names", "Default: all."), JSON)
@reads_data
def describe(data: Data, names: list[str] | None, as_json: bool | None) -> None:
    """Print each column's type, gaps, mean, range and number of levels, from one pass.

    \b
    Example:
      glr-dask describe sales/ --filter 'date>=2026-01-01'
    """
    with data.opened() as scan:
        echo_table(glr_dask.describe(scan, names, progress=data.progress), as_json)
