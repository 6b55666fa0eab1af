"""Exact regression on data that does not fit in memory, on Dask and Parquet."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from glr_dask.errors import (
    ClusterError,
    CollinearityWarning,
    DataError,
    DroppedRowsWarning,
    PrecisionWarning,
    SeparationWarning,
    SkippedGroupsWarning,
    WeakInstrumentsWarning,
)
from glr_dask.version import __version__

if TYPE_CHECKING:
    from glr_dask.estimators import *  # noqa: F403
    from glr_dask.estimators.questions import compare, describe, likelihood_ratio_test
    from glr_dask.sources.files.scan import scan_csv

# ruff: noqa: F405
__all__ = [
    "GLM",
    "GLMCV",
    "ClusterError",
    "CollinearityWarning",
    "ConstrainedRegression",
    "DataError",
    "DroppedRowsWarning",
    "ElasticNet",
    "ElasticNetCV",
    "HuberRegression",
    "Lasso",
    "LassoCV",
    "LinearRegression",
    "LogisticRegression",
    "LogisticRegressionCV",
    "LogitLinearRegression",
    "PerGroup",
    "PrecisionWarning",
    "QuantileRegression",
    "Ridge",
    "SeparationWarning",
    "SkippedGroupsWarning",
    "Statistics",
    "WeakInstrumentsWarning",
    "__version__",
    "compare",
    "describe",
    "likelihood_ratio_test",
    "load",
    "scan_csv",
    "scan_parquet",
    "statistics",
]
_HOMES = dict.fromkeys(["compare", "describe", "likelihood_ratio_test"], "estimators.questions")
_HOMES["scan_csv"] = "sources.files.scan"


def __getattr__(name: str) -> Any:
    """Import the estimators on first use: workers and `--help` should not wait for scikit-learn."""
    if name in __all__:
        return getattr(import_module(f"glr_dask.{_HOMES.get(name, 'estimators')}"), name)
    raise AttributeError(f"module 'glr_dask' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
