"""From whatever the user passed to a `Source`."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from typing import Any

import dask

from glr_dask.errors import DataError
from glr_dask.sources.dask_collections import DaskSource
from glr_dask.sources.files.parquet import ParquetScan, ParquetSource, scan_parquet
from glr_dask.sources.memory import MemorySource
from glr_dask.sources.source import Source


def open_source(data: Any, companions: Mapping[str, Any]) -> Source:
    """`companions` are arrays aligned with the data, which become columns under their keys."""
    paths = data if isinstance(data, list | tuple) else [data]
    if paths and all(isinstance(path, str | os.PathLike) for path in paths):
        data = scan_parquet(paths)
    datasets = sys.modules.get("pyarrow.dataset")
    is_dataset = datasets is not None and isinstance(data, datasets.Dataset)
    if companions and (is_dataset or isinstance(data, ParquetScan)):
        raise DataError(
            f"With Parquet files or an Arrow Dataset, {next(iter(companions)).strip('<>')} must be "
            "the name of a column, because an array cannot be lined up with the files' rows."
        )
    if isinstance(data, ParquetScan):
        return ParquetSource.of(data)
    if is_dataset:
        from glr_dask.sources.tables.arrow_dataset import open_dataset

        return open_dataset(data)
    if dask.is_dask_collection(data):
        return DaskSource(data, companions)
    return MemorySource(data, companions)
