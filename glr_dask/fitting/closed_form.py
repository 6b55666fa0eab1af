"""Least squares: one pass for the moments, and then every solve is local."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from glr_dask.design.coefficients import CoefficientIndex
from glr_dask.fitting.dataset import Dataset
from glr_dask.fitting.method import FoldSummaries, Method, Path
from glr_dask.fitting.norm_limits import constrained
from glr_dask.fitting.posing import XYMoments
from glr_dask.fitting.refining import Refinable
from glr_dask.fitting.warm_start import WarmStart
from glr_dask.inference.fit import Fit
from glr_dask.models.model import Model, Validation
from glr_dask.solvers.least_squares import LeastSquares
from glr_dask.summaries.by_key import SummariseByKey
from glr_dask.summaries.moments import Moments, SumMoments
from glr_dask.summaries.questions import Key, Solver, at_once


@dataclass(frozen=True, eq=False)
class ClosedForm(Method[Moments]):
    has_rows: bool = True

    takes_steps = False

    def summarise(self, dataset: Dataset, warm: bool) -> Mapping[Key, Moments]:
        return dataset.summary(SummariseByKey(SumMoments(self.design.joint_shape)), None).summaries

    def moments(self, summary: Moments) -> XYMoments:
        return XYMoments(self.design, summary)

    def solve(
        self, summary: Moments, terms: CoefficientIndex, start: WarmStart | None
    ) -> Solver[Fit]:
        solution = Refinable(self.moments(summary), terms, self.options)
        if self.has_rows:
            yield from solution.refine()
        else:
            solution.warn_of_error()
        return solution.fit()

    def model(
        self, summary: Moments, terms: CoefficientIndex, start: WarmStart | None
    ) -> Solver[Model]:
        if self.options.norm_limits is None:
            return super().model(summary, terms, start)
        joint = self.moments(summary)
        options = replace(constrained(joint, terms, self.options), norm_limits=None)
        terms = CoefficientIndex.of(self.design, joint.layout, options.coding)
        return replace(self, options=options).model(summary, terms, start)

    def _system(self, summary: Moments, terms: CoefficientIndex, l1_ratio: float) -> LeastSquares:
        joint = self.moments(summary)
        problem = joint.problem(terms, self.options, (l1_ratio, 1 - l1_ratio))
        return LeastSquares(problem, joint.products)

    def largest_useful_l1(self, summary: Moments, terms: CoefficientIndex) -> Solver[float]:
        return at_once(self._system(summary, terms, 1.0).largest_useful_l1())

    def path(
        self,
        folds: FoldSummaries[Moments],
        terms: CoefficientIndex,
        alphas: np.ndarray,
        start: WarmStart | None,
    ) -> Solver[Path]:
        """Every fold's whole path, and its held-out error, follow from the folds' moments."""
        layout, l1_ratio, deviances = folds.whole.layout, self.options.l1_ratio, []
        for fold, training in folds.training.items():
            trained = self._system(training.moved(layout), terms, l1_ratio)
            weights = trained.problem.basis.working(trained.path(alphas))
            test = self.moments(folds.held_out[fold].moved(layout)).products
            deviances.append(test.residual_squares(weights) / test.weight)
        whole = self._system(folds.whole, terms, l1_ratio)
        path = np.concatenate([whole.problem.coefficients(point) for point in whole.path(alphas)])
        return at_once(Path(Validation(alphas, path, np.array(deviances).T)))
