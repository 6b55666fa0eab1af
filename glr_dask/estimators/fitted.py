"""What every fitted estimator can do with new rows, and saving it."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from inspect import signature
from typing import Any, Self

import numpy as np
import pyarrow as pa
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from glr_dask.design.building import as_names
from glr_dask.errors import listing
from glr_dask.estimators.arguments import open_data
from glr_dask.execution.passes import check_cluster, reduce
from glr_dask.execution.progress import Progress
from glr_dask.matrix.levels import label
from glr_dask.models.metrics import metric_sums, metrics
from glr_dask.models.model import Model, Report
from glr_dask.models.prediction import Predictor
from glr_dask.models.reading import design_for
from glr_dask.reporting.summary import Summary, summarise
from glr_dask.sources.files.filesystem import FileSystem
from glr_dask.sources.mapping import map_rows
from glr_dask.sources.source import Source
from glr_dask.storage.documents import write_model
from glr_dask.storage.output import write_predictions


class Fitted(BaseEstimator):
    """The fitted state is one frozen `Model`, in `model_`; the other attributes are views of it."""

    model_: Model
    _classifies = False

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.sparse = tags.input_tags.string = True
        tags.input_tags.allow_nan = self._settings.missing == "drop"
        return tags

    @property
    def _settings(self) -> Any:
        """The object that has the shared parameters."""
        return self

    @property
    def _model(self) -> Model:
        if "model_" not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self.model_

    @property
    def report_(self) -> Report:
        return self._model.report

    @property
    def terms_(self) -> list[str]:
        return self._model.terms[self._model.design.intercept :]

    @property
    def feature_names_in_(self) -> np.ndarray:
        return np.array(self._model.design.features, object)

    @property
    def n_features_in_(self) -> int:
        return self._model.design.array_width or len(self._model.design.features)

    @property
    def n_iter_(self) -> int:
        return self._model.n_iter

    @property
    def converged_(self) -> bool:
        return self._model.converged

    def _open(
        self, X: Any, scoring: bool = False, errors: bool = False, **roles: Any
    ) -> tuple[Source, Predictor]:
        model = self._model
        source, given = open_data(X, labels=model.classes is not None, **roles)
        design = design_for(model.design, source, given, scoring, type(self).__name__)
        return source, Predictor.of(model, design, self._settings.unseen, errors)

    def _map(
        self, X: Any, offset: Any, method: Callable, empty: np.ndarray, labels: Sequence[Any]
    ) -> Any:
        source, predictor = self._open(X, offset=offset)
        request = predictor.encoder.design.request()
        return map_rows(source, request, partial(method, predictor), empty, labels)

    def _prediction_names(self) -> list[str]:
        design = self._model.design
        if not design.several_targets:
            return ["prediction"]
        return [f"prediction_{name.removeprefix('<y>')}" for name in design.roles.targets]

    def predict(self, X: Any, *, offset: Any = None) -> Any:
        """The predicted mean, or a classifier's likeliest label, for each row.

        Columns are matched by name. The result is a NumPy array for data in memory, and otherwise
        a lazy Dask collection in the input's row order.
        """
        model, names = self._model, self._prediction_names()
        empty = np.empty((0, len(names)) if model.design.several_targets else 0)
        empty = empty if model.classes is None else model.classes[:0]
        return self._map(X, offset, Predictor.prediction, empty, names)

    def _probabilities(self, X: Any, offset: Any) -> Any:
        classes = self._model.classes
        assert classes is not None
        return self._map(
            X, offset, Predictor.probabilities, np.empty((0, len(classes))), classes.tolist()
        )

    def predict_parquet(
        self,
        X: Any,
        destination: str | os.PathLike[str],
        keep: Sequence[str] = (),
        overwrite: bool = False,
        *,
        offset: Any = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        """Write the `keep` columns and the predictions as a Parquet dataset, streaming.

        The output appears whole or not at all. `overwrite` replaces only earlier predictions; any
        other content, or a destination that overlaps the input, raises `FileExistsError`.
        """
        source, predictor = self._open(X, offset=offset)
        classes, kept = self._model.classes, list(dict.fromkeys(map(source.find, as_names(keep))))
        added = dict.fromkeys(self._prediction_names(), pa.float64())
        if classes is not None:
            added = {"prediction": pa.array(classes).type}
            added |= {f"probability_{label(name)}": pa.float64() for name in classes.tolist()}
        if clash := added.keys() & set(kept):
            raise ValueError(f"keep names {listing(sorted(clash))}, which the output has already.")
        request = predictor.encoder.design.request()
        # A Hive key such as 007 keeps its spelling, unless the model needs it as a number.
        spelt = request.categories | (set(kept) - set(request.columns))
        request = replace(
            request, columns=tuple(dict.fromkeys([*request.columns, *kept])), categories=spelt
        )
        schema = pa.schema(
            [*zip(kept, source.common_types(kept, spelt), strict=True), *added.items()]
        )
        files = FileSystem(destination, storage_options or source.options_for(destination))
        compute = partial(predictor.output_columns, kept)
        write_predictions(
            source, request, compute, schema, files, overwrite, self._settings.progress
        )

    def _reduce(self, name: str, summarise: Callable, X: Any, **roles: Any) -> Any:
        """One pass over rows with their targets."""
        source, predictor = self._open(X, scoring=True, **roles)
        design, family = predictor.encoder.design, self._model.family
        predictor = replace(predictor, encoder=replace(predictor.encoder, family=family))

        def read() -> Any:
            plan = source.plan(design.request())
            check_cluster(plan)
            with Progress(name, self._settings.progress) as progress:
                return reduce(plan, partial(summarise, predictor), name, progress)

        return source.aligned(read)

    def evaluate(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, offset: Any = None
    ) -> dict[str, float]:
        """Measure the predictions in one pass. The roles default to the fitted column names.

        Gives `n_rows`, `deviance`, and `rmse`, `mae` and `r2`, or `accuracy`, `log_loss` and `auc`.
        A binomial `GLM` gets all of them.
        """
        sums = partial(metric_sums, with_auc=True)
        return metrics(
            self._reduce("evaluate", sums, X, y=y, sample_weight=sample_weight, offset=offset)
        )

    def score(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, offset: Any = None
    ) -> float:
        """R², or a classifier's accuracy, in one pass."""
        sums = partial(metric_sums, with_auc=False)
        found = metrics(
            self._reduce("score", sums, X, y=y, sample_weight=sample_weight, offset=offset)
        )
        return found["r2" if self._model.classes is None else "accuracy"]

    def summary(self) -> Summary:
        """The coefficients and the fit's figures: text when printed, HTML in a notebook."""
        return summarise(self._model, type(self).__name__)

    def _description(self) -> dict[str, Any]:
        """Loading builds only our own classes, so a user's subclass is saved as its base."""
        ours = next(kind for kind in type(self).__mro__ if kind.__module__.startswith("glr_dask."))
        parameters = {name: getattr(self, name) for name in signature(ours).parameters}
        return {"estimator": ours.__name__, "parameters": parameters}

    def save(
        self, path: str | os.PathLike[str], storage_options: Mapping[str, Any] | None = None
    ) -> Self:
        """Write one JSON file, atomically, which `glr_dask.load` reads."""
        write_model(path, self._description() | {"model": self._model}, storage_options)
        return self
