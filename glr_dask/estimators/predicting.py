"""A fitted estimator's state, its predictions, and saving it."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from inspect import signature
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from glr_dask.estimators.arguments import open_data
from glr_dask.kernels.compiling import interpreted
from glr_dask.models.model import Model, Report
from glr_dask.models.naming import output_names
from glr_dask.models.prediction import Predictor, typed_classes
from glr_dask.models.reading import design_for
from glr_dask.models.serving import predict_row, single_row
from glr_dask.sources.mapping import map_rows
from glr_dask.sources.source import Source
from glr_dask.storage.documents import model_checksum, write_model


class Predicting(BaseEstimator):
    """The fitted state is one frozen `Model`, in `model_`; the other attributes are views of it."""

    model_: Model
    _classifies = False

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.sparse = tags.input_tags.string = True
        tags.input_tags.allow_nan = self._settings.missing != "error"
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
    def knots_(self) -> dict[str, np.ndarray]:
        """All the knots of each spline, in order, by its column."""
        return self._model.design.knots

    @property
    def _classes(self) -> np.ndarray | None:
        return typed_classes(self._model)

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
        self,
        X: Any,
        offset: Any,
        method: Callable,
        empty: np.ndarray,
        labels: Sequence[Any],
        exposure: Any = None,
    ) -> Any:
        row = single_row(X)
        with nullcontext() if row is None else interpreted():
            if (
                row
                and offset is exposure is None
                and (found := predict_row(self._model, row, method)) is not None
            ):
                return found
            source, predictor = self._open(X, offset=offset, exposure=exposure)
            request = predictor.encoder.design.request()
            return map_rows(source, request, partial(method, predictor), empty, labels)

    def _prediction_names(self) -> list[str]:
        design, outputs = self._model.design, output_names(self._model)
        if outputs is None or not design.several_targets:
            return ["prediction"]
        names = outputs[1] if outputs[0] == "quantile" else design.roles.targets
        return [f"prediction_{str(name).removeprefix('<y>')}" for name in names]

    def predict(self, X: Any, *, offset: Any = None, exposure: Any = None) -> Any:
        """The predicted mean, or a classifier's likeliest label, for each row.

        Columns are matched by name. The result is a NumPy array for data in memory, and otherwise
        a lazy Dask collection in the input's row order.

        Parameters
        ----------
        X
            The rows, in any form that `fit` takes. A dict of single values is one row, and a
            list of dicts is several.
        offset, exposure
            A column, an expression, a number or an array, in place of the fit's. With
            `exposure=1`, the predictions are rates.

        Examples
        --------
        >>> frame["expected"] = model.predict(frame)
        """
        model, names = self._model, self._prediction_names()
        empty = np.empty((0, len(names)) if model.design.several_targets else 0)
        empty = empty if (classes := self._classes) is None else classes[:0]
        return self._map(X, offset, Predictor.prediction, empty, names, exposure)

    def _probabilities(self, X: Any, offset: Any) -> Any:
        classes = self._classes
        assert classes is not None
        return self._map(
            X, offset, Predictor.probabilities, np.empty((0, len(classes))), classes.tolist()
        )

    def _description(self) -> dict[str, Any]:
        """Loading builds only our own classes, so a user's subclass is saved as its base."""
        ours = next(kind for kind in type(self).__mro__ if kind.__module__.startswith("glr_dask."))
        parameters = {name: getattr(self, name) for name in signature(ours).parameters}
        return {"estimator": ours.__name__, "parameters": parameters}

    def _checksum(self) -> str:
        """The one in the model's file. Parameters that no file could hold are left out."""
        content = self._description() | {"model": self._model}
        try:
            return model_checksum(content)
        except (TypeError, ValueError):
            return model_checksum(content | {"parameters": {}})

    def save(
        self, path: str | os.PathLike[str], storage_options: Mapping[str, Any] | None = None
    ) -> Self:
        """Write one JSON file, atomically, which `glr_dask.load` reads.

        Parameters
        ----------
        path
            A path or URL. Only an empty file or another model is replaced.
        storage_options
            For fsspec, such as credentials.

        Examples
        --------
        >>> model.save("model.json")
        """
        write_model(path, self._description() | {"model": self._model}, storage_options)
        return self
