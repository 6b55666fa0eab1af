"""The questions that a single model answers."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from glr_dask.design.building import as_names
from glr_dask.design.design import is_array
from glr_dask.errors import require_choice
from glr_dask.estimators.attributes import Attributes
from glr_dask.estimators.fitted import key_columns
from glr_dask.estimators.plotting import Plotting
from glr_dask.inference import wald
from glr_dask.inference.wald import Significance
from glr_dask.models.model import checked_level
from glr_dask.reporting.marginal import marginal_table, questions
from glr_dask.reporting.relativities import relativities
from glr_dask.sources.mapping import map_rows


class Results(Attributes, Plotting):
    def relativities(self, level: float = 0.95) -> Any:
        """Each level's factor under the log link, or its odds ratio under the logit link.

        Parameters
        ----------
        level
            The intervals' coverage.

        Returns
        -------
        A DataFrame by feature and level, reference levels included, of `relativity`, `ci_low`,
        `ci_high` and the level's total `weight` in the fit.

        Examples
        --------
        >>> model.relativities().loc["region"]
        """
        return relativities(self._model, level)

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

    def marginal_effects(
        self,
        X: Any,
        features: str | Sequence[str] | None = None,
        by: str | Sequence[str] | None = None,
        *,
        sample_weight: Any = None,
        offset: Any = None,
        exposure: Any = None,
        level: float = 0.95,
    ) -> Any:
        """How much the prediction changes with each feature, on average over some rows. One pass.

        A number has its slope, through every term that uses it. A level has its difference from
        the reference level, and a column of 0 and 1 the difference between those.

        Parameters
        ----------
        X
            The rows to average over. They need no target.
        features
            By default, all.
        by
            Columns whose values divide the rows into segments, each with its own averages.
        sample_weight, offset, exposure
            By default, the fitted columns. With `exposure=1`, the effects are on rates.
        level
            The intervals' coverage.

        Returns
        -------
        A DataFrame of `effect`, `std_error`, `statistic`, `p_value`, `ci_low` and `ci_high`.

        Examples
        --------
        >>> model.marginal_effects("sales/", ["price"], by="region")
        """
        model, fitted = self._model, self._model.design.roles.weight
        if sample_weight is None and fitted is not None and not is_array(fitted):
            sample_weight = fitted
        source, predictor = self._open(
            X, sample_weight=sample_weight, offset=offset, exposure=exposure
        )
        chosen = None if features is None else as_names(features)
        asked = questions(model, predictor, chosen, key_columns(source, by or ()))
        return marginal_table(model, source, asked, checked_level(level), self._settings.progress)

    def predict_interval(
        self,
        X: Any,
        level: float = 0.95,
        kind: str = "mean",
        *,
        offset: Any = None,
        exposure: Any = None,
    ) -> Any:
        """A DataFrame of `prediction`, `low` and `high`; a lazy one for Parquet or Dask input.

        For a classifier of two classes, the prediction is the probability of the second.

        Parameters
        ----------
        X, offset, exposure
            As for `predict`.
        level
            The intervals' coverage.
        kind
            "mean", or for least squares "observation", which bounds a new row of weight 1.

        Examples
        --------
        >>> model.predict_interval(frame, level=0.8, kind="observation")
        """
        model = self._model
        require_choice("kind", kind, ("mean", "observation"))
        covariance = wald.require_covariance(model, "Intervals")
        if covariance.partial:
            raise ValueError(
                "Intervals would leave out the uncertainty of the absorbed levels. Fit those "
                "columns as categorical features, if they have few enough levels."
            )
        if len(model.coefficients) > 1:
            raise ValueError("Intervals need a model of one target or two classes.")
        if kind == "observation" and not model.family.least_squares:
            raise ValueError('kind="observation" is for least squares only.')
        source, predictor = self._open(X, errors=True, offset=offset, exposure=exposure)
        noise = self._quality.dispersion[0] if kind == "observation" else 0.0
        function = partial(predictor.interval, covariance.critical_value(level), noise)
        request, labels = predictor.encoder.design.request(), ["prediction", "low", "high"]
        return map_rows(source, request, function, np.empty((0, 3)), labels, as_frame=True)
