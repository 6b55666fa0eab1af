"""A single model's plots."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from glr_dask.errors import DataError
from glr_dask.estimators.fitted import Fitted
from glr_dask.fitting.options import require_number
from glr_dask.inference.curves import curve
from glr_dask.models.diagnostics import Bins, binned
from glr_dask.models.model import checked_level
from glr_dask.models.passing import one_pass
from glr_dask.reporting import plots


class Plotting(Fitted):
    def plot_coefficients(
        self, level: float = 0.95, ax: Any = None, *, terms: str | Sequence[str] | None = None
    ) -> Any:
        """Draw the coefficients with their confidence intervals. Returns the matplotlib axes.

        Parameters
        ----------
        level
            The intervals' coverage.
        ax
            The axes to draw on. By default, a new figure's.
        terms
            The features or terms to show. By default, the 40 largest coefficients.

        Examples
        --------
        >>> model.plot_coefficients(terms="event_time")
        """
        return plots.coefficients(self._model, level, ax, terms)

    def plot_term(
        self,
        feature: str,
        level: float = 0.95,
        ax: Any = None,
        *,
        limits: tuple[float, float] | None = None,
    ) -> Any:
        """Draw a feature's curve, or its levels, with intervals. Returns the matplotlib axes.

        The other numbers stay near their means, and the other categoricals at their references.

        Parameters
        ----------
        feature
            A column that some terms use.
        level, ax
            As for `plot_coefficients`.
        limits
            The ends of the curve. By default a spline's boundary, or two deviations from the mean.

        Examples
        --------
        >>> model.plot_term("age")
        """
        found = curve(self._model, feature, limits)
        return plots.term(self._model, feature, found, checked_level(level), ax)

    def plot_residuals(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        exposure: Any = None,
        bins: int = 30,
        ax: Any = None,
    ) -> Any:
        """Draw the mean residual in bins of the prediction, from one pass over the data.

        With a log link and an offset, both are rates for each unit of exposure.

        Parameters
        ----------
        X, y, sample_weight, offset, exposure
            As for `evaluate`.
        bins
            How many, of about equal weight.
        ax
            The axes to draw on, which are returned. By default, a new figure's.

        Examples
        --------
        >>> model.plot_residuals("holdout/")
        """
        found = self._bins(
            X, bins, y=y, sample_weight=sample_weight, offset=offset, exposure=exposure
        )
        return plots.residuals(self._model, found, ax)

    def plot_calibration(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        exposure: Any = None,
        bins: int = 20,
        ax: Any = None,
    ) -> Any:
        """Draw the observed mean against the predicted, from one pass over the data.

        With a log link and an offset, both are rates for each unit of exposure.

        Parameters
        ----------
        X, y, sample_weight, offset, exposure
            As for `evaluate`.
        bins
            How many, of about equal weight.
        ax
            The axes to draw on, which are returned. By default, a new figure's.

        Examples
        --------
        >>> model.plot_calibration("holdout/")
        """
        found = self._bins(
            X, bins, y=y, sample_weight=sample_weight, offset=offset, exposure=exposure
        )
        return plots.calibration(self._model, found, ax)

    def _bins(self, X: Any, count: int, **roles: Any) -> list[Bins]:
        require_number("bins", count, 1, whole=True)
        source, predictor = self._open_to_score(X, **roles)
        request, shown = predictor.encoder.design.request(), self._settings.progress
        found = one_pass(source, request, partial(binned, predictor), "bins", shown)
        if found is None:
            raise DataError("There are no rows to plot. Check the path and the filter.")
        return [each.coarsened(count) for each in found]
