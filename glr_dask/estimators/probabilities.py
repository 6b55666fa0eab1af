"""Probabilities and log-odds, for classifiers and for the binomial family."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.utils.metaestimators import available_if

from glr_dask.estimators.predicting import Predicting
from glr_dask.models.prediction import Predictor, ScoredRow
from glr_dask.sources.source import RawChunk


def _is_binomial(estimator: Predicting) -> bool:
    settings = estimator._settings
    return getattr(settings, "_classifies", False) or getattr(settings, "family", "") == "binomial"


def _both_chances(predictor: Predictor, chunk: RawChunk | ScoredRow) -> np.ndarray:
    chance = predictor.prediction(chunk)
    return np.column_stack([1 - chance, chance])


class Probabilities(Predicting):
    """A binomial `GLM` predicts a mean, but scikit-learn's scorers look for these methods."""

    @property
    def classes_(self) -> np.ndarray:
        """The labels, in order. Those of the binomial family are 0 and 1."""
        if not _is_binomial(self):
            raise AttributeError("Only classifiers and binomial models have classes_.")
        classes = self._classes
        return np.array([0, 1]) if classes is None else classes

    @available_if(_is_binomial)
    def predict_proba(self, X: Any, *, offset: Any = None) -> Any:
        """Each row's probability of each of `classes_`.

        Parameters
        ----------
        X, offset
            As for `predict`.

        Examples
        --------
        >>> chance = model.predict_proba(frame)[:, 1]
        """
        if self._model.classes is None:
            return self._map(X, offset, _both_chances, np.empty((0, 2)), [0, 1])
        return self._probabilities(X, offset)

    @available_if(_is_binomial)
    def decision_function(self, X: Any, *, offset: Any = None) -> Any:
        """The linear predictor of the second class, or one for each of three or more classes.

        Under the logit link it is the log-odds.

        Parameters
        ----------
        X, offset
            As for `predict`.

        Examples
        --------
        >>> log_odds = model.decision_function(frame)
        """
        classes = self.classes_.tolist()
        shape, labels = (0, ["decision"]) if len(classes) == 2 else ((0, len(classes)), classes)
        return self._map(X, offset, Predictor.decision, np.empty(shape), labels)
