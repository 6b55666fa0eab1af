"""A single model's coefficients, inference and plots."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from glr_dask.errors import DataError, require_choice
from glr_dask.estimators.fitted import Fitted
from glr_dask.fitting.options import require_number
from glr_dask.inference import wald
from glr_dask.inference.wald import Significance
from glr_dask.models.diagnostics import Bins, binned
from glr_dask.models.model import Quality
from glr_dask.models.passing import one_pass
from glr_dask.reporting import plots
from glr_dask.sources.mapping import map_rows


class Results(Fitted):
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

    def wald_test(self, hypothesis: str | Sequence[str], output: Any = None) -> Significance:
        """Test linear restrictions on the coefficients, under the fit's covariance.

        Parameters
        ----------
        hypothesis
            Equations such as `"a = b"` or `"a + 2*b = 1, c = 0"`, or the name of a categorical or
            a spline, to test that all its terms are 0. A name may stand in back quotes.
        output
            The target, if there are several; or one class of a multinomial, in place of all.

        Returns
        -------
        `statistic` (χ²), `df` and `p_value`.

        Examples
        --------
        >>> model.wald_test("region[north] = region[south]").p_value
        """
        return wald.wald_test(self._model, hypothesis, output)

    def anova(self) -> Any:
        """A DataFrame of each term's Wald test, given all the others: `df`, `statistic`, `p_value`.

        Examples
        --------
        >>> model.anova().loc["region", "p_value"]
        """
        return wald.anova(self._model)

    def predict_interval(
        self, X: Any, level: float = 0.95, kind: str = "mean", *, offset: Any = None
    ) -> Any:
        """A DataFrame of `prediction`, `low` and `high`; a lazy one for Parquet or Dask input.

        `kind="observation"` bounds a new observation of weight 1, for least squares. For a binary
        classifier, the prediction is the probability of the second class.
        """
        model = self._model
        require_choice("kind", kind, ("mean", "observation"))
        covariance = wald.require_covariance(model, "Intervals")
        if len(model.coefficients) > 1:
            raise ValueError("Intervals need a model of one target or two classes.")
        if kind == "observation" and not model.family.least_squares:
            raise ValueError('kind="observation" is for least squares only.')
        source, predictor = self._open(X, errors=True, offset=offset)
        noise = self._quality.dispersion[0] if kind == "observation" else 0.0
        function = partial(predictor.interval, covariance.critical_value(level), noise)
        request, labels = predictor.encoder.design.request(), ["prediction", "low", "high"]
        return map_rows(source, request, function, np.empty((0, 3)), labels, as_frame=True)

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

    def plot_residuals(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        bins: int = 30,
        ax: Any = None,
    ) -> Any:
        """Draw the mean residual in bins of the prediction, from one pass over the data."""
        return plots.residuals(self._model, self._bins(X, y, sample_weight, offset, bins), ax)

    def plot_calibration(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        bins: int = 20,
        ax: Any = None,
    ) -> Any:
        """Draw the observed mean against the predicted, from one pass over the data."""
        return plots.calibration(self._model, self._bins(X, y, sample_weight, offset, bins), ax)

    def _bins(self, X: Any, y: Any, sample_weight: Any, offset: Any, count: int) -> list[Bins]:
        require_number("bins", count, 1, whole=True)
        source, predictor = self._open_to_score(X, y=y, sample_weight=sample_weight, offset=offset)
        request, shown = predictor.encoder.design.request(), self._settings.progress
        found = one_pass(source, request, partial(binned, predictor), "bins", shown)
        if found is None:
            raise DataError("There are no rows to plot. Check the path and the filter.")
        return [each.coarsened(count) for each in found]
