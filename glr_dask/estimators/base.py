"""Fitting, and the parameters that the estimators share."""

from __future__ import annotations

import os
import time
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
from sklearn.exceptions import DataConversionWarning

from glr_dask.design.building import Specification, build_design
from glr_dask.design.decay import HalfLife
from glr_dask.design.design import Roles
from glr_dask.design.encoding import Encoder
from glr_dask.design.hashing import RandomFolds
from glr_dask.errors import (
    DataError,
    require_choice,
)
from glr_dask.estimators.arguments import open_data
from glr_dask.estimators.cautions import cautions
from glr_dask.estimators.fitted import Fitted
from glr_dask.estimators.results import Results
from glr_dask.fitting.dataset import Dataset
from glr_dask.fitting.incremental import StoredDataset
from glr_dask.fitting.options import Options
from glr_dask.fitting.pipeline import fit_model, fit_statistics, gather_statistics
from glr_dask.fitting.splits import WHOLE
from glr_dask.fitting.statistics import Statistics
from glr_dask.fitting.warm_start import WarmStart
from glr_dask.matrix.levels import class_key
from glr_dask.models.model import Model
from glr_dask.models.prediction import UNSEEN
from glr_dask.sources.files.source import FileSource
from glr_dask.sources.source import Source
from glr_dask.storage.store import Store

StorePath = str | os.PathLike[str] | None


@dataclass(eq=False, repr=False, kw_only=True)
class Estimator(Results):
    """The parameters of every estimator. The reference manual explains each."""

    features: Sequence[str] | None = None
    categorical: Sequence[str] | None = None
    reference: Mapping[str, Any] | str | None = None
    degree: int = 1
    formula: str | None = None
    absorb: Sequence[str] | None = None
    min_count: int | None = None
    fit_intercept: bool = True
    missing: str = "error"
    unseen: str = "error"
    bounds: Mapping[str, tuple[float | None, float | None]] | None = None
    solver: str = "auto"
    tol: float = 1e-6
    max_iter: int | None = None
    warm_start: bool = False
    refine: bool | str = "auto"
    cov_type: str = "nonrobust"
    dispersion: float | str | None = None
    weight_type: str = "precision"
    half_life: tuple[str, str | float] | None = None
    persist: bool = False
    progress: bool | str = "auto"

    def _own_options(self) -> dict[str, Any]:
        """The options that are not simply parameters of the same name."""
        return {}

    def _parameters_of(self, kind: type) -> dict[str, Any]:
        return {f.name: getattr(self, f.name) for f in fields(kind) if f.name in vars(self)}

    def _options(self) -> Options:
        require_choice("unseen", self.unseen, UNSEEN)
        require_choice("progress", self.progress, ("auto", True, False))
        return Options(**self._parameters_of(Options) | self._own_options())

    def _specification(self) -> Specification:
        return Specification(**self._parameters_of(Specification))

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        exposure: Any = None,
        cluster: Any = None,
        store: StorePath = None,
        half_life: tuple[str, str | float] | None = None,
    ) -> Self:
        """Fit the model.

        Parameters
        ----------
        X
            Paths of files or a scan of them, a Delta or Iceberg table, a Dask collection, a table
            or array in memory, or `Statistics`.
        y, sample_weight, offset, cluster
            Each a column's name or, except with files, an array aligned with `X`. A weight or an
            offset may also be a number or an expression, such as "log(years)".
        exposure
            For a log link: its logarithm is added to the offset.
        store
            A folder that keeps what was learnt from each file, so that the next fit reads
            only the new and changed ones.
        half_life
            For this fit, in place of the estimator's own.
        """
        started, options = time.perf_counter(), self._options()
        if isinstance(X, Statistics):
            self._require_no_half_life(half_life)
            if any(role is not None for role in (sample_weight, offset, exposure, cluster, store)):
                raise ValueError("Statistics hold no rows, so fit takes no other data with them.")
            targets = () if y is None else (y,) if isinstance(y, str) else tuple(y)
            statistics = self._narrowed(X, targets)
            return self._finish(fit_statistics(statistics, options), statistics, started)
        source, roles = self._open_data(X, y, sample_weight, offset, exposure, cluster)
        with self._dataset(source, roles, options, store, half_life=half_life) as dataset:
            outcome = fit_model(dataset, options, WHOLE, self._warm_start(self))
        return self._finish(outcome.model, outcome.statistics, started)

    def _open_data(
        self, X: Any, y: Any, weight: Any, offset: Any, exposure: Any, cluster: Any, **keys: Any
    ) -> tuple[Source, Roles]:
        if exposure is not None and (link := self._options().family.link.name) != "log":
            raise ValueError(
                f"exposure is for a log link, as in GLM('poisson'), but this model has the {link} "
                "link. Pass offset= or sample_weight= instead."
            )
        return open_data(X, y, weight, offset, cluster, self._classifies, exposure, **keys)

    def _warm_start(self, fitted: Fitted) -> WarmStart | None:
        """`fitted` holds the previous model: this estimator, or the `PerGroup` around it."""
        previous = vars(fitted).get("model_") if self.warm_start else None
        return previous and WarmStart.of(previous)

    def _require_no_half_life(self, given: object = None) -> None:
        if given is not None or self.half_life is not None:
            raise ValueError(
                "A fit cannot combine half_life with statistics or partial_fit, which keep no "
                "times. Call fit on the data, with store= to read only the new files."
            )

    def _narrowed(self, statistics: Statistics, targets: tuple[str, ...] = ()) -> Statistics:
        self._require_no_half_life()
        if statistics.family != self._options().family and self._options().family.least_squares:
            raise ValueError(
                f"{type(self).__name__} cannot be fitted on statistics of this target."
            )
        specification = self._specification()
        if specification.missing == "impute" and not statistics.design.imputed:
            raise ValueError(
                'missing="impute" needs the rows, which statistics lack. Call fit on the data.'
            )
        return statistics.narrowed(specification, targets)

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, offset: Any) -> Self:
        started, options = time.perf_counter(), self._options()
        self._require_no_half_life()
        earlier = vars(self).get("_statistics")
        if earlier is None and "model_" in vars(self):
            raise ValueError(
                "This model was loaded or fitted by steps, so it holds no statistics to extend. "
                "Keep glr_dask.Statistics instead: add each batch's, and fit their sum."
            )
        source, roles = open_data(X, y, sample_weight, offset)
        if earlier is not None and source.array_width is not None:
            self._open(X, offset=offset)  # Checks the array's width.
        with self._dataset(source, roles, options) as dataset:
            statistics = gather_statistics(dataset)
        statistics = statistics if earlier is None else earlier + statistics
        model = fit_statistics(self._narrowed(statistics), replace(options, provisional=True))
        return self._finish(
            replace(model, report=replace(model.report, n_passes=1)), statistics, started
        )

    def _dataset(
        self,
        source: Source,
        roles: Roles,
        options: Options,
        store: StorePath = None,
        folds: RandomFolds | None = None,
        half_life: object = None,
    ) -> Dataset:
        if not roles.targets and self.formula is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None. Pass a "
                "column's name or an array, or set formula."
            )
        setting = self.half_life if half_life is None else half_life
        halving = None if setting is None else HalfLife.of(setting)
        roles = replace(roles, time=halving.column if halving else None)
        design = build_design(source, self._specification(), roles, self._classifies)
        if roles.targets == ("<y>0",) and not self.__sklearn_tags__().target_tags.multi_output:
            message = "A column-vector y was passed when a 1d array was expected."
            warnings.warn(message, DataConversionWarning, stacklevel=3)
            design = replace(design, several_targets=False)
        factors = None
        if isinstance(options.class_weight, Mapping):
            factors = {
                class_key(name): float(factor) for name, factor in options.class_weight.items()
            }
        encoder = Encoder(
            design,
            options.family,
            folds,
            factors,
            decay=halving.decay(design) if halving else None,
        )
        if store is None:
            return Dataset(source, encoder, self.progress, self.persist)
        if not isinstance(source, FileSource) or source.volatile:
            raise DataError(
                "A store keeps statistics file by file, so X must be paths of Parquet, CSV or JSON "
                "Lines files, or a Delta or Iceberg table."
            )
        opened = Store(store, source.options_for(store))
        return StoredDataset(source, encoder, self.progress, self.persist, opened)

    def _finish(self, model: Model, statistics: Statistics | None, started: float) -> Self:
        self.model_ = concluded(model, started)
        self._statistics = statistics
        return self


def concluded(model: Model, started: float) -> Model:
    """Warn of all that the user should know, and note the time taken."""
    for warning in cautions(model):
        warnings.warn(warning, stacklevel=4)
    report = replace(model.report, seconds=time.perf_counter() - started)
    if report.skipped and model.design.types:
        keys = model.design.typed_keys(np.fromiter(report.skipped, object))
        report = replace(report, skipped=dict(zip(keys, report.skipped.values(), strict=True)))
    return replace(model, report=report)


@dataclass(eq=False, repr=False, kw_only=True)
class Penalised(Estimator):
    """The parameters that shape a penalty."""

    standardize: bool = False
    penalty_weights: Mapping[str, float] | None = None
