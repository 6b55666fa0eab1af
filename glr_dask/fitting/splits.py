"""How the rows are divided among fits: not at all, into folds, or into groups."""

from __future__ import annotations

from collections.abc import Mapping

from glr_dask.design.coefficients import CoefficientIndex
from glr_dask.fitting.combinations import Feature
from glr_dask.fitting.dataset import Dataset
from glr_dask.fitting.method import Method, Summary
from glr_dask.fitting.warm_start import WarmStart
from glr_dask.matrix.layout import WorkingLayout
from glr_dask.models.model import Model
from glr_dask.summaries.questions import Key, Solver


class Split:
    """One fit to all rows. The other splits override it."""

    features: frozenset[Feature] = frozenset()

    def summarise(
        self, method: Method[Summary], dataset: Dataset, warm: bool
    ) -> Mapping[Key, Summary]:
        return method.summarise(dataset, warm)

    def fit(
        self,
        method: Method[Summary],
        summaries: Mapping[Key, Summary],
        layout: WorkingLayout,
        terms: CoefficientIndex,
        start: WarmStart | None,
    ) -> Solver[Model]:
        """`layout` is that of [X, y] with the levels of all rows, which the `terms` are for."""
        return method.model(summaries[None], terms, start if start and not start.keys else None)


WHOLE = Split()
