"""Huber regression: the median fit to a sample, Newton steps on the sample, then on all rows."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from glr_dask.design.coefficients import CoefficientIndex
from glr_dask.fitting.quantiles import Quantiles
from glr_dask.fitting.sampled import Sampled, fit_at, inverse_of, sandwich_of
from glr_dask.fitting.warm_start import WarmStart
from glr_dask.inference.fit import Fit
from glr_dask.losses.huber import Huber
from glr_dask.losses.pinball import Pinball
from glr_dask.solvers.huber import HuberSolution, HuberSolver
from glr_dask.solvers.problem import Problem
from glr_dask.solvers.quantile_step import SmallProblem
from glr_dask.solvers.rank import Inverse
from glr_dask.summaries.moments import Moments
from glr_dask.summaries.questions import Solver, answer_questions, ask, run

_VANISHED = 1e-7  # A scale of this share of a typical residual is on its way to 0.


class HuberSteps(Sampled):
    errors = "sandwich"

    def solve(
        self, summary: Moments, terms: CoefficientIndex, start: WarmStart | None
    ) -> Solver[Fit]:
        options, loss = self.options, self.options.family
        assert isinstance(loss, Huber)
        problem = self.moments(summary).problem(terms, options)
        draw = self._draw(problem)
        sample = yield from ask(draw)
        small = SmallProblem.first(sample, problem, 0.5)
        minimum = small.minimum()
        median = small.after(minimum)

        # The loss rises as the scale leaves 0 if the median's slopes have a mean square below 1.
        slopes = loss.epsilon * (2 * minimum.share_above - 1)
        doubt = 0.0 if draw.takes_all else 0.03
        is_median = np.average(slopes**2, weights=sample.weight) <= 1 - doubt
        if is_median or loss.epsilon == 1 or not median.scale:
            return (yield from self._median(summary, terms, loss))

        least = _VANISHED * median.scale
        solver = HuberSolver(problem, loss, options.frequency, 1e-8, 500, least)
        rows = sample.block if draw.takes_all else replace(sample.block, weight=sample.weight)
        in_memory = partial(answer_questions, block=rows)
        found = run(solver.solve(np.append(median.point, median.scale / 2)), in_memory)
        if not draw.takes_all:
            solver = replace(solver, tol=options.tol, max_iter=options.max_iter or 100)
            found = yield from solver.solve(
                np.append(found.point[:-1], max(found.scale, 1e3 * least))
            )
        if found.scale < least:
            return (yield from self._median(summary, terms, loss))
        fitted, breads = replace(loss, scale=found.scale), [self._bread(problem, solver, found)]
        fit = fit_at(found.point[None, :-1], terms, problem, fitted, [found.sums.loss], breads)
        return replace(fit, solver="newton", n_iter=found.n_iter, converged=found.converged)

    def _median(self, summary: Moments, terms: CoefficientIndex, loss: Huber) -> Solver[Fit]:
        """With about half of the rows on one plane the scale is 0, and the fit is the median's."""
        method = Quantiles(self.design, replace(self.options, family=Pinball(loss.link, 0.5)))
        fit = yield from method.solve(summary, terms, None)
        factor, breads = 2 * loss.epsilon, fit.breads or []  # The ratio of the two losses.
        if self._scores_follow:
            breads = [replace(bread, root=bread.root / np.sqrt(factor)) for bread in breads]
        likelihood = replace(fit.likelihood, family=replace(loss, scale=0.0))
        return replace(fit, likelihood=likelihood, deviance=factor * fit.deviance, breads=breads)

    def _bread(self, problem: Problem, solver: HuberSolver, found: HuberSolution) -> Inverse:
        """By default the whole sandwich, in which the scale's own error counts."""
        curvature = solver.matrix(found.sums.curvature)
        if self._scores_follow:
            return inverse_of(curvature[:-1, :-1])
        n = problem.weight if self.options.frequency else problem.n_rows
        meat = solver.matrix(found.sums.scores) * n / max(n - len(problem.reach), 1)
        return sandwich_of(inverse_of(curvature).matrix()[:-1], meat)
