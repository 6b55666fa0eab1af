"""What every fitted estimator can do with a pass over new rows."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypedDict

import numpy as np
import pandas as pd
import pyarrow as pa

from glr_dask.design.building import as_names
from glr_dask.design.design import Roles, is_array
from glr_dask.errors import DataError, listing
from glr_dask.estimators.predicting import Predicting
from glr_dask.matrix.levels import label
from glr_dask.models.metrics import Evaluation, Totals, figures, require_rows
from glr_dask.models.passing import joint_request, one_pass, with_columns
from glr_dask.models.prediction import Predictor
from glr_dask.models.reading import design_for
from glr_dask.models.segments import segment_index
from glr_dask.reporting.summary import summarise
from glr_dask.reporting.table import coefficient_table
from glr_dask.reporting.text import Summary
from glr_dask.sources.columns import Kind
from glr_dask.sources.files.filesystem import FileSystem
from glr_dask.sources.source import Source
from glr_dask.storage.destination import Destination
from glr_dask.storage.output import MODEL_KEY, Scores, write_predictions


class RowCounts(TypedDict):
    """The rows that got a prediction, and those that got none."""

    n_rows: int
    n_skipped: int


class Fitted(Predicting):
    def predict_parquet(
        self,
        X: Any,
        destination: str | os.PathLike[str],
        keep: Sequence[str] = (),
        overwrite: bool = False,
        *,
        partition_by: str | Sequence[str] = (),
        offset: Any = None,
        exposure: Any = None,
        metadata: Mapping[str, str] | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> RowCounts:
        """Write the predictions as a Parquet dataset, which appears whole or not at all.

        Parameters
        ----------
        X, offset, exposure
            As for `predict`.
        destination
            A folder outside the input, which holds nothing but earlier predictions.
        keep
            Input columns to copy beside the predictions.
        overwrite
            Replace earlier predictions; with `partition_by`, only in the partitions written.
        partition_by
            Input columns whose values name Hive folders, such as `date=2026-01-02/`.
        metadata
            For each file's footer, beside the model's checksum under "glr_dask.model".
        storage_options
            For fsspec. By default the input's, if it is on the same kind of store.

        Returns
        -------
        `n_rows`, the rows with a prediction, and `n_skipped`, those written with none.

        Examples
        --------
        >>> model.predict_parquet("sales/", "scored/", keep=["id"], partition_by="date")
        {'n_rows': 2400, 'n_skipped': 0}
        """
        source, predictor = self._open(X, offset=offset, exposure=exposure)
        keys = key_columns(source, partition_by)
        kept, added = _columns(source, [*as_names(keep), *keys]), self._score_types()
        if clash := added.keys() & set(kept):
            raise ValueError(f"keep names {listing(sorted(clash))}, which the output has already.")
        request = with_columns(predictor.encoder.design.request(), kept)
        fields = zip(kept, source.common_types(kept, request.categories), strict=True)
        footer = dict(metadata or {})
        footer[MODEL_KEY] = footer.get(MODEL_KEY) or self._checksum()
        schema = pa.schema([*fields, *added.items()], footer)
        files = FileSystem(destination, storage_options or source.options_for(destination))
        written = write_predictions(
            Scores(source, request, partial(predictor.output_columns, kept), schema),
            Destination(files, overwrite, keys),
            self._settings.progress,
        )
        return RowCounts(n_rows=written.n_rows, n_skipped=written.n_skipped)

    def _score_types(self) -> dict[str, pa.DataType]:
        classes = self._classes
        if classes is None:
            return dict.fromkeys(self._prediction_names(), pa.float64())
        chances = {f"probability_{label(name)}": pa.float64() for name in classes.tolist()}
        return {"prediction": pa.array(classes).type} | chances

    def _open_to_score(self, X: Any, **roles: Any) -> tuple[Source, Predictor]:
        """With a predictor that reads the targets too, and checks that the family allows them."""
        source, predictor = self._open(X, scoring=True, **roles)
        encoder = replace(predictor.encoder, family=self._model.family)
        return source, replace(predictor, encoder=encoder)

    def evaluate(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        exposure: Any = None,
        by: str | Sequence[str] | None = None,
        baseline: Fitted | None = None,
    ) -> Any:
        """Measure the predictions in one pass.

        Parameters
        ----------
        X, y, sample_weight, offset, exposure
            As for `fit`. The roles default to the fitted columns.
        by
            Columns whose values divide the rows into segments.
        baseline
            Another model of the same target. Both are measured on the rows that both predict, and
            its figures are named `baseline_rmse` and so on. `n_skipped_for_baseline` counts the
            skipped rows that only it cannot predict.

        Returns
        -------
        A dict, or with `by` a DataFrame with a row for each segment. It has `n_rows`, `n_skipped`
        (rows with no prediction or no target), `deviance`, `gini`, `mean_observed` and
        `mean_predicted`; then `rmse`, `mae` and `r2`, or `accuracy`, `log_loss` and `auc`.

        Examples
        --------
        >>> model.evaluate("holdout/")["rmse"]
        >>> model.evaluate("holdout/", by="region")[["mean_observed", "mean_predicted"]]
        """
        source, predictor = self._open_to_score(
            X, y=y, sample_weight=sample_weight, offset=offset, exposure=exposure
        )
        predictors, by = [predictor], key_columns(source, by or ())
        if baseline is not None:
            has_offset = offset is not None or exposure is not None
            predictors.append(self._rival(baseline, source, predictor, has_offset))
        totals = self._totals(source, Evaluation(predictors, by))
        columns = figures(totals.observed, totals.errors[0])
        if baseline is not None:
            theirs = figures(totals.observed, totals.errors[1])
            shared = {"n_rows", "n_skipped", "mean_observed"}
            if baseline._model.family != self._model.family:
                shared.add("deviance")  # Those of two families cannot be compared.
            columns |= {f"baseline_{name}": theirs[name] for name in theirs if name not in shared}
            columns["n_skipped_for_baseline"] = totals.observed.n_skipped_for_others[:, 0]
        if not by:
            return {name: values.item() for name, values in columns.items()}

        return pd.DataFrame(columns, segment_index(totals.keys, by)).sort_index()

    def _totals(self, source: Source, evaluation: Evaluation) -> Totals:
        request = with_columns(joint_request(evaluation.predictors), evaluation.by)
        found = one_pass(source, request, evaluation, "evaluate", self._settings.progress)
        return require_rows(found)

    def _rival(self, other: Fitted, source: Source, ours: Predictor, has_offset: bool) -> Predictor:
        """Another model's predictor for the rows that ours reads."""
        if not isinstance(other, Fitted):
            raise ValueError("baseline must be a fitted glr_dask model, such as load() gives.")
        targets = [_targets(each._model.design.roles) for each in (self, other)]
        named = not any(map(is_array, [*targets[0], *targets[1]]))
        same_targets = targets[0] == targets[1] if named else len(targets[0]) == len(targets[1])
        if not same_targets:
            raise ValueError(
                f"baseline must predict what the model does, {listing(targets[0])}. Its target is "
                f"{listing(targets[1])}."
            )
        if (self._model.classes is None) != (other._model.classes is None):
            raise ValueError(
                f"baseline is a {type(other).__name__} and the model a {type(self).__name__}, so "
                "one predicts labels and the other numbers. Fit both alike, or evaluate each alone."
            )
        given = Roles(offset=ours.encoder.design.roles.offset if has_offset else None)
        design = design_for(other._model.design, source, given, False, type(other).__name__)
        return Predictor.of(other._model, design, other._settings.unseen)

    def score(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        exposure: Any = None,
    ) -> float:
        """R², or a classifier's accuracy, in one pass.

        Parameters
        ----------
        X, y, sample_weight, offset, exposure
            As for `evaluate`.

        Examples
        --------
        >>> model.score("holdout/")
        """
        source, predictor = self._open_to_score(
            X, y=y, sample_weight=sample_weight, offset=offset, exposure=exposure
        )
        totals = self._totals(source, Evaluation([predictor], ranked=False))
        columns = figures(totals.observed, totals.errors[0])
        return float(np.squeeze(columns["r2" if self._model.classes is None else "accuracy"]))

    def coef_table(self, level: float = 0.95, *, terms: str | Sequence[str] | None = None) -> Any:
        """A DataFrame of the coefficients, with their errors, tests and confidence intervals.

        Several targets, classes or groups put a level of their names above the terms.

        Parameters
        ----------
        level
            The intervals' coverage.
        terms
            The features or terms to show. By default, all.

        Examples
        --------
        >>> model.coef_table(level=0.9).loc["price", ["ci_low", "ci_high"]]
        """
        return coefficient_table(self._model, level, terms)

    def to_sql(
        self, table: str | Sequence[str], dialect: str = "duckdb", *, probabilities: bool = False
    ) -> str:
        """A query of a table's columns and `prediction`: `predict`'s value, or else NULL.

        Parameters
        ----------
        table
            Its name, such as "sales" or "shop.sales", or the parts of a name that holds dots.
        dialect
            One of SQLGlot's, such as "sqlite", "postgres", "bigquery" or "snowflake".
        probabilities
            Add a classifier's column `probability_<class>` for each class.

        Examples
        --------
        >>> duckdb.sql(model.to_sql("sales")).df()
        """
        from glr_dask.models.sql.prediction import prediction_query

        model, names, unseen = self._model, self._prediction_names(), self._settings.unseen
        return prediction_query(model, names, table, dialect, unseen, probabilities)

    def summary(self, terms: str | Sequence[str] | None = None) -> Summary:
        """The coefficients and the fit's figures: text when printed, HTML in a notebook.

        Parameters
        ----------
        terms
            The features or terms to show. By default, all.

        Examples
        --------
        >>> print(model.summary(terms=["price", "region"]))
        """
        return summarise(self._model, type(self).__name__, terms)


def _targets(roles: Roles) -> tuple[str, ...]:
    return roles.targets if roles.label is None else (roles.label,)


def _columns(source: Source, names: str | Sequence[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(source.find, as_names(names))))


def key_columns(source: Source, names: str | Sequence[str]) -> tuple[str, ...]:
    """Columns whose values divide the rows."""
    keys = _columns(source, names)
    if nested := [name for name in keys if source.kind(name, as_category=True) is Kind.NESTED]:
        raise DataError(
            f"Column {nested[0]!r} is nested, so it cannot divide the rows. Flatten it."
        )
    return keys
