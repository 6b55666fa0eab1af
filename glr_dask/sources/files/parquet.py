"""The former names of `FileSource`, `scan_parquet` and the size of a task."""

import sys
from types import ModuleType

from glr_dask.sources.files import tasks
from glr_dask.sources.files.scan import scan_parquet
from glr_dask.sources.files.source import FileSource as ParquetSource

__all__ = ["ParquetSource", "scan_parquet"]


class _Forwarding(ModuleType):
    _TASK_BYTES = property(
        lambda _: tasks._TASK_BYTES, lambda _, value: setattr(tasks, "_TASK_BYTES", value)
    )


sys.modules[__name__].__class__ = _Forwarding
