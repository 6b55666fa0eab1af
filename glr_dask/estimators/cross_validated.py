"""The estimators that choose their penalty by cross-validation."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags, check_random_state

from glr_dask.design.hashing import RandomFolds
from glr_dask.estimators.base import Penalised, StorePath
from glr_dask.estimators.documenting import with_shared_parameters
from glr_dask.estimators.gaussian import Regressor
from glr_dask.estimators.generalised import Classifier, WithFamily
from glr_dask.fitting.folds import MAX_FOLDS, Folds
from glr_dask.fitting.options import Search, require_number
from glr_dask.fitting.pipeline import fit_model
from glr_dask.fitting.statistics import Statistics
from glr_dask.losses.families import make_family
from glr_dask.models.model import Validation
from glr_dask.reporting import plots


@dataclass(eq=False, repr=False, kw_only=True)
class CrossValidated(Penalised):
    """The search for a penalty, and what it leaves behind."""

    alphas: int | Sequence[float] = 100
    cv: int | list[tuple[np.ndarray, np.ndarray]] = 5
    rule: str = "min"
    random_state: int | np.random.RandomState | None = 0

    _several_targets = False

    def _is_one_pass(self) -> bool:
        return False

    def _own_options(self) -> dict[str, Any]:
        l1_ratios = tuple(np.ravel(getattr(self, "l1_ratio", 1.0)).tolist())
        if np.ndim(self.alphas) > 1:
            raise ValueError("alphas must be a count or a flat list, which every l1_ratio shares.")
        search = Search(self.alphas, l1_ratios, self.rule)
        return super()._own_options() | {"search": search, "l1_ratio": l1_ratios[0]}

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
        folds: Any = None,
        groups: Any = None,
    ) -> Self:
        """Choose the penalty by mean held-out deviance, and fit all rows with it.

        Parameters
        ----------
        X, y, sample_weight, offset, exposure, cluster, store, half_life
            As for every estimator's `fit`.
        folds
            Each row's fold, as a column's name or an array. `cv` then plays no part.
        groups
            Likewise each row's group, whose rows stay together in one fold.
        """
        started, options = time.perf_counter(), self._options()
        if isinstance(X, Statistics):
            return super().fit(X, half_life=half_life)
        if folds is not None and groups is not None:
            raise ValueError("Give folds or groups, not both.")
        random = None
        if isinstance(self.cv, list) and folds is None and groups is None:
            folds = _fold_of_each_row(self.cv)
        else:
            what = "cv, the number of folds (for your own, pass folds= to fit),"
            require_number(what, self.cv, 2, MAX_FOLDS, whole=True)
            random = None if folds is not None else RandomFolds(int(self.cv), self._seed())  # type: ignore[arg-type]
        source, roles = self._open_data(
            X, y, sample_weight, offset, exposure, cluster, folds=folds, groups=groups
        )
        with self._dataset(source, roles, options, store, random, half_life) as dataset:
            outcome = fit_model(dataset, options, Folds(), self._warm_start(self))
        return self._finish(outcome.model, None, started)

    def _seed(self) -> int:
        if self.random_state is None or isinstance(self.random_state, np.random.RandomState):
            return int(check_random_state(self.random_state).randint(2**31 - 1))
        require_number("random_state", self.random_state, 0, whole=True)
        return int(self.random_state)

    @property
    def _validation(self) -> Validation:
        assert self._model.validation is not None
        return self._model.validation

    @property
    def alpha_(self) -> float:
        return self._model.alpha

    @property
    def l1_ratio_(self) -> float:
        return self._model.l1_ratio

    @property
    def alphas_(self) -> np.ndarray:
        return self._validation.alphas

    @property
    def coef_path_(self) -> np.ndarray:
        return self._validation.path[:, int(self._model.design.intercept) :]

    @property
    def cv_deviance_(self) -> np.ndarray:
        return self._validation.deviances

    def plot_path(self, ax: Any = None) -> Any:
        """Draw each coefficient against alpha. Returns the matplotlib axes.

        Parameters
        ----------
        ax
            The matplotlib axes to draw on. By default, a new figure's.
        """
        return plots.path(self._model, ax)

    def plot_cv(self, ax: Any = None) -> Any:
        """Draw the mean held-out deviance against alpha. Returns the matplotlib axes.

        Parameters
        ----------
        ax
            The matplotlib axes to draw on. By default, a new figure's.
        """
        return plots.validation_curve(self._model, ax)


def _fold_of_each_row(splits: list[Any]) -> np.ndarray:
    """From scikit-learn's (train, test) pairs of row numbers."""
    if splits and all(isinstance(split, tuple | list) and len(split) == 2 for split in splits):
        tested = np.concatenate([test for _, test in splits])
        rows = np.arange(len(tested))
        parts = [tested, *(np.concatenate(split) for split in splits)]
        if all(np.array_equal(np.sort(part), rows) for part in parts):
            folds = np.repeat(np.arange(len(splits)), [len(test) for _, test in splits])
            return folds[np.argsort(tested)]
    raise ValueError(
        "cv, as a list of (train, test) pairs, must test each row once and train on all the others."
    )


@with_shared_parameters
@dataclass(eq=False, repr=False)
class GLMCV(CrossValidated, WithFamily):
    """A `GLM` whose alpha, and `l1_ratio` if that is a list, are chosen by cross-validation.

    Parameters
    ----------
    family, link, power, theta
        As in `GLM`, except that the negative binomial's `theta` must be given.
    l1_ratio
        The L1 share of the penalty, or a list of shares to try.

    Examples
    --------
    >>> x = np.arange(70.0)[:, None] % 7
    >>> GLMCV("poisson").fit(x, 2 ** x[:, 0]).coef_.round(1)
    array([0.7])
    """

    family: str = "gaussian"
    link: str | None = None
    l1_ratio: float | Sequence[float] = 1.0
    power: float | None = None
    theta: float | None = None


@with_shared_parameters
@dataclass(eq=False, repr=False)
class LassoCV(CrossValidated, Regressor):
    """A `Lasso` cross-validated on scikit-learn's grid of alphas, all in one pass.

    Examples
    --------
    >>> x = np.arange(70.0)[:, None] % 7
    >>> LassoCV().fit(x, 2 * x[:, 0]).coef_.round(1)
    array([2.])
    """


@with_shared_parameters
@dataclass(eq=False, repr=False)
class ElasticNetCV(CrossValidated, Regressor):
    """An `ElasticNet` cross-validated on scikit-learn's grid of alphas, all in one pass.

    Parameters
    ----------
    l1_ratio
        The L1 share of the penalty, or a list of shares to try.

    Examples
    --------
    >>> x = np.arange(70.0)[:, None] % 7
    >>> ElasticNetCV([0.5, 1]).fit(x, 2 * x[:, 0]).coef_.round(1)
    array([2.])
    """

    l1_ratio: float | Sequence[float] = 0.5


@with_shared_parameters
@dataclass(eq=False, repr=False)
class LogisticRegressionCV(CrossValidated, Classifier):
    """`GLMCV("binomial")` as a classifier, for any two labels.

    Parameters
    ----------
    l1_ratio
        The L1 share of the penalty, or a list of shares to try.
    class_weight
        A factor for each label's rows, or "balanced".

    Examples
    --------
    >>> x = np.arange(70.0)[:, None] % 7
    >>> model = LogisticRegressionCV(alphas=5).fit(x, np.where(x[:, 0] > 3, "high", "low"))
    >>> model.predict([[0], [6]]).tolist()
    ['low', 'high']
    """

    l1_ratio: float | Sequence[float] = 1.0
    class_weight: Mapping[Any, float] | str | None = None

    def _own_options(self) -> dict[str, Any]:
        return super()._own_options() | {"family": make_family("binomial")}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags
