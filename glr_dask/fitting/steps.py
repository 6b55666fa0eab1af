"""Fits by steps: a survey pass, a start from its sample, then one pass for each step."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from glr_dask.design.coefficients import CoefficientIndex
from glr_dask.fitting import steps_path
from glr_dask.fitting.dataset import Dataset
from glr_dask.fitting.descent import descend_with_null, with_penalty
from glr_dask.fitting.method import FoldSummaries, Method, Path
from glr_dask.fitting.pilot import Pilot
from glr_dask.fitting.posing import XYMoments
from glr_dask.fitting.starting import NARROW, Setup
from glr_dask.fitting.warm_start import WarmStart
from glr_dask.inference.fit import Fit
from glr_dask.solvers.aliasing import aliased_terms
from glr_dask.summaries.by_key import SummariseByKey
from glr_dask.summaries.moments import MAX_WIDTH
from glr_dask.summaries.questions import Key, Solver, together
from glr_dask.summaries.survey import Survey, Surveyor


class Steps(Method[Survey]):
    recodes = True

    def summarise(self, dataset: Dataset, warm: bool) -> Mapping[Key, Survey]:
        shape, options = self.design.joint_shape, self.options
        is_grouped = self.design.roles.keys and options.search is None
        samples = dataset.takes_samples and options.solver == "newton" and not (warm or is_grouped)
        limit = MAX_WIDTH if options.solver == "newton" else NARROW
        surveyor = Surveyor(shape, options.family, options.frequency, limit, float(samples))
        return dataset.summary(SummariseByKey(surveyor), [options.frequency, limit]).summaries

    def moments(self, summary: Survey) -> XYMoments:
        return XYMoments(self.design, summary.moments)

    def solve(
        self, summary: Survey, terms: CoefficientIndex, start: WarmStart | None
    ) -> Solver[Fit]:
        targets = range(len(self.design.roles.targets) or 1)
        fits = yield from together([self._solve_target(summary, terms, start, t) for t in targets])
        return with_penalty(_joined(fits), self.options)

    def _solve_target(
        self, survey: Survey, terms: CoefficientIndex, start: WarmStart | None, target: int
    ) -> Solver[Fit]:
        setup = Setup.of(survey, self.design, self.options, terms, target)
        aliased = yield from aliased_terms(setup.problem)
        if aliased.any():
            setup = Setup.of(survey, self.design, self.options, terms, target, aliased=aliased)
        point = setup.warm(start)
        if point is None and Pilot.is_useful(setup, survey):
            pilot = Pilot(setup, survey, self.design)
            point = pilot.fit(setup.problem, setup.start)
            setup = pilot.tuned_setup()
        return (yield from descend_with_null(setup, setup.start if point is None else point))

    def largest_useful_l1(self, summary: Survey, terms: CoefficientIndex) -> Solver[float]:
        setup = Setup.of(summary, self.design, self.options, terms, strengths=(1.0, 0.0))
        held = replace(setup.problem, penalty=setup.problem.penalty.holding_l1_at_zero())
        solution = yield from setup.stepper.descend(held, held.feasible(setup.start))
        return setup.problem.limits.largest_useful_l1(held.slope(solution.probed, solution.last))

    def path(
        self,
        folds: FoldSummaries[Survey],
        terms: CoefficientIndex,
        alphas: np.ndarray,
        start: WarmStart | None,
    ) -> Solver[Path]:
        return steps_path.follow(self.design, self.options, folds, terms, alphas, start)


def _joined(fits: list[Fit]) -> Fit:
    """The fits of several targets as one."""
    return replace(
        fits[0],
        coefficients=np.concatenate([fit.coefficients for fit in fits]),
        working_coefficients=np.concatenate([fit.working_coefficients for fit in fits]),
        deviance=np.concatenate([fit.deviance for fit in fits]),
        null_deviance=np.concatenate([fit.null_deviance for fit in fits]),
        pearson=np.concatenate([fit.pearson for fit in fits]),
        separated=list(dict.fromkeys(name for fit in fits for name in fit.separated)),
        breads=fits[0].breads and [bread for fit in fits for bread in fit.breads or ()],
        n_iter=max(fit.n_iter for fit in fits),
        converged=all(fit.converged for fit in fits),
    )
