"""A way to find coefficients. The pipeline runs any method on any split."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

import numpy as np

from glr_dask.design.coefficients import CoefficientIndex
from glr_dask.design.design import Design
from glr_dask.fitting.assembling import assemble
from glr_dask.fitting.dataset import Dataset
from glr_dask.fitting.options import Options
from glr_dask.fitting.posing import XYMoments
from glr_dask.fitting.warm_start import WarmStart
from glr_dask.inference.fit import Fit
from glr_dask.models.model import Model, Validation
from glr_dask.summaries.questions import Key, Solver, at_once

Summary = TypeVar("Summary")


class UnsuitableError(Exception):
    """The rows turned out not to suit a method, and the next one should be tried."""


@dataclass(frozen=True, eq=False)
class FoldSummaries(Generic[Summary]):
    """The summary of all rows, of each fold, and of all rows but each fold."""

    whole: Summary
    held_out: Mapping[Key, Summary]
    training: Mapping[Key, Summary]


@dataclass(frozen=True, eq=False)
class Path:
    """Cross-validation at one `l1_ratio`, and whether all of its fits converged."""

    validation: Validation
    converged: bool = True


@dataclass(frozen=True, eq=False)
class BulkFits:
    """The fits of some groups, a row for each. `groups` are their positions among all."""

    groups: np.ndarray
    coefficients: np.ndarray
    std_errors: np.ndarray
    working_coefficients: np.ndarray
    centres: np.ndarray
    n_rows: np.ndarray
    df: np.ndarray | float
    n_iter: int = 1


@dataclass(frozen=True, eq=False)
class Method(Generic[Summary]):
    """Only `summarise` reads rows. The solvers ask the pipeline for whatever else they need."""

    design: Design
    options: Options

    takes_steps: ClassVar[bool] = True  # If so, it can use a warm start, and rows are kept for it.
    recodes: ClassVar[bool] = False  # Whether its further passes need only the levels' codes.

    def summarise(self, dataset: Dataset, warm: bool) -> Mapping[Key, Summary]:
        """The first pass: a summary for each fold or group, or for all rows under the key None.

        A fit that is `warm` has a start, and needs no sample.
        """
        raise NotImplementedError

    def moments(self, summary: Summary) -> XYMoments:
        """The part of a summary that has the levels, the classes and the number of rows."""
        raise NotImplementedError

    def solve(
        self, summary: Summary, terms: CoefficientIndex, start: WarmStart | None
    ) -> Solver[Fit]:
        raise NotImplementedError

    def model(
        self, summary: Summary, terms: CoefficientIndex, start: WarmStart | None
    ) -> Solver[Model]:
        """Solve, and take the covariance."""
        fit = yield from self.solve(summary, terms, start)
        return (yield from assemble(fit, self.design, self.options))

    # For groups.

    def solve_in_bulk(
        self, summaries: Mapping[Key, Summary], terms: CoefficientIndex, start: WarmStart | None
    ) -> Solver[list[BulkFits]]:
        """The groups that are easy enough to fit with no Python for each. `model` fits the rest."""
        return at_once([])

    # For folds.

    def largest_useful_l1(self, summary: Summary, terms: CoefficientIndex) -> Solver[float]:
        """The L1 strength from which every penalised coefficient is zero."""
        raise NotImplementedError

    def path(
        self,
        folds: FoldSummaries[Summary],
        terms: CoefficientIndex,
        alphas: np.ndarray,
        start: WarmStart | None,
    ) -> Solver[Path]:
        """At each alpha and the options' `l1_ratio`: the fit to all rows, and held-out losses."""
        raise NotImplementedError
