"""The public classes and functions: thin scikit-learn adapters over `fitting` and `models`."""

from glr_dask.estimators.cross_validated import GLMCV, ElasticNetCV, LassoCV, LogisticRegressionCV
from glr_dask.estimators.functions import load, statistics
from glr_dask.estimators.gaussian import (
    ConstrainedRegression,
    ElasticNet,
    Lasso,
    LinearRegression,
    LogitLinearRegression,
    Ridge,
)
from glr_dask.estimators.generalised import GLM, LogisticRegression
from glr_dask.estimators.per_group import PerGroup
from glr_dask.estimators.robust import HuberRegression, QuantileRegression
from glr_dask.fitting.statistics import Statistics
from glr_dask.sources.files.scan import scan_parquet

__all__ = [
    "GLM",
    "GLMCV",
    "ConstrainedRegression",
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
    "QuantileRegression",
    "Ridge",
    "Statistics",
    "load",
    "scan_parquet",
    "statistics",
]
