"""The former names of `FileSource` and `scan_parquet`."""

from glr_dask.sources.files.scan import scan_parquet
from glr_dask.sources.files.source import FileSource as ParquetSource

__all__ = ["ParquetSource", "scan_parquet"]
