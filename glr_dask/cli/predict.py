"""`glr-dask predict`."""

from __future__ import annotations

import click

import glr_dask
from glr_dask.cli.options import (
    JSON,
    UNSEEN,
    Command,
    Data,
    columns,
    flag,
    model_argument,
    option,
    reads_data,
    role,
    section,
)
from glr_dask.cli.running import echo_figures


@click.command(cls=Command)
@model_argument
@section(
    "Output",
    option("--output -o", "The Parquet dataset to write.", required=True, metavar="DIR"),
    columns("--keep", "Input columns to copy beside the predictions."),
    columns("--partition-by", "Write a Hive folder for each value of these columns."),
    flag("--overwrite", "Replace earlier predictions; with --partition-by, in those folders only."),
    JSON,
)
@section(
    "Predicting",
    UNSEEN,
    role("--offset", "A column, an expression or a number. Default: as fitted."),
    role("--exposure", "The same, for a log link. 1 gives rates."),
)
@reads_data
def predict(
    model: str,
    data: Data,
    output: str,
    keep: list[str] | None,
    partition_by: list[str] | None,
    overwrite: bool | None,
    as_json: bool | None,
    unseen: str | None,
    offset: str | float | None,
    exposure: str | float | None,
) -> None:
    """Write a saved model's predictions as Parquet, and say how many rows got none.

    \b
    Examples:
      glr-dask predict model.json tomorrow/ --output scored/ --keep id --overwrite
      glr-dask predict model.json sales/ --output scored/ --partition-by date --overwrite
    """
    with data.opened() as scan:
        from glr_dask.sources.files.filesystem import FileSystem
        from glr_dask.storage.output import MODEL_KEY

        estimator, files = glr_dask.load(model), FileSystem(model)
        # The checksum is taken before this run's settings change it.
        names = {MODEL_KEY: estimator._checksum(), f"{MODEL_KEY}_file": files.url(files.root)}
        counts = data.prepared(estimator, unseen).predict_parquet(
            scan,
            output,
            keep or (),
            bool(overwrite),
            partition_by=partition_by or (),
            offset=offset,
            exposure=exposure,
            metadata=names,
        )
    echo_figures(counts, as_json)
