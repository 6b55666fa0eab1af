"""A single model's coefficients and figures, as attributes."""

from __future__ import annotations

from typing import Any

import numpy as np

from glr_dask.estimators.fitted import Fitted
from glr_dask.models.model import Quality
from glr_dask.reporting.summary import within_r2


class Attributes(Fitted):
    def _by_output(self, values: np.ndarray) -> Any:
        """scikit-learn's shapes: no axis for a single target, but always one for classes."""
        model = self._model
        return values if model.design.several_targets or model.classes is not None else values[0]

    def _by_target(self, values: np.ndarray) -> Any:
        return values if self._model.design.several_targets else float(values[0])

    @property
    def _quality(self) -> Quality:
        assert self._model.quality is not None
        return self._model.quality

    @property
    def coef_(self) -> np.ndarray:
        return self._by_output(self._model.coefficients[:, int(self._model.design.intercept) :])

    @property
    def intercept_(self) -> Any:
        model = self._model
        return self._by_output(model.coefficients[:, : int(model.design.intercept)].sum(axis=1))

    @property
    def deviance_(self) -> Any:
        return self._by_target(self._quality.deviance)

    @property
    def null_deviance_(self) -> Any:
        return self._by_target(self._quality.null_deviance)

    @property
    def dispersion_(self) -> Any:
        return self._by_target(self._quality.dispersion)

    @property
    def aic_(self) -> Any:
        return self._by_target(self._quality.aic)

    @property
    def df_residual_(self) -> float:
        return self._quality.df_residual

    @property
    def covariance_(self) -> np.ndarray:
        """Of the rows of `coef_table()`, with a leading axis for several targets; NaN if none."""
        model = self._model
        if model.covariance is not None:
            matrices = model.covariance.of_coefficients()
        else:
            count = len(self._quality.deviance)
            size = model.coefficients.size // count
            matrices = np.broadcast_to(np.nan, (count, size, size))
        return matrices if model.design.several_targets else matrices[0]

    @property
    def effects_(self) -> dict[str, Any]:
        """For each absorbed effect, a Series of its levels' intercepts."""
        return {effect.name: effect.table(self._model.design) for effect in self._model.effects}

    @property
    def within_r2_(self) -> Any:
        """R² after the absorbed effects."""
        if (r2 := within_r2(self._model)) is None:
            raise AttributeError("Only least squares with absorbed effects has within_r2_.")
        return self._by_target(r2)

    @property
    def first_stage_(self) -> Any:
        """For each endogenous term, the strength of the instruments."""
        if self._model.first_stage is None:
            raise AttributeError("Only a model with instruments has first_stage_.")
        return self._model.first_stage.table()
