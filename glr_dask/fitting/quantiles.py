"""Quantile regression: a solver for each quantile, all answered by the same passes."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from glr_dask.design.coefficients import CoefficientIndex
from glr_dask.fitting.sampled import Sampled, fit_at, inverse_of, sandwich_of
from glr_dask.fitting.warm_start import WarmStart
from glr_dask.inference.fit import Fit
from glr_dask.losses.pinball import Pinball
from glr_dask.solvers.problem import Problem
from glr_dask.solvers.quantile import QuantileSolver
from glr_dask.solvers.rank import Inverse
from glr_dask.summaries.moments import Moments
from glr_dask.summaries.neighbours import Verdict
from glr_dask.summaries.questions import Solver, ask, together


class Quantiles(Sampled):
    errors = "kernel sandwich"

    def solve(
        self, summary: Moments, terms: CoefficientIndex, start: WarmStart | None
    ) -> Solver[Fit]:
        options, loss = self.options, self.options.family
        assert isinstance(loss, Pinball)
        problem = self.moments(summary).problem(terms, options)
        draw = self._draw(problem, len(loss.quantiles))
        sample = yield from ask(draw)
        draw = draw.after(sample)
        solvers = [
            QuantileSolver(problem, draw, quantile, options.frequency, options.max_iter or 30)
            for quantile in loss.quantiles
        ]
        found = yield from together([solver.solve(sample) for solver in solvers])
        pairs = zip(loss.quantiles, found, strict=True)
        breads = [self._bread(problem, quantile, each.verdict) for quantile, each in pairs]
        points, losses = np.array([each.point for each in found]), [f.verdict.loss for f in found]
        return replace(
            fit_at(points, terms, problem, loss, losses, breads),
            solver="interior point",
            n_iter=max(each.n_iter for each in found),
            converged=all(each.converged for each in found),
        )

    def _bread(self, problem: Problem, quantile: float, verdict: Verdict) -> Inverse:
        """Powell's sandwich, or only its outside if the scores are still to be summed."""
        layout, project = problem.layout, problem.basis.project
        bread = inverse_of(project(verdict.density.matrix(layout)))
        if self._scores_follow:
            return bread
        squares = project(verdict.squares.matrix(layout)) if verdict.squares else problem.gram
        assert squares is not None
        return sandwich_of(bread.matrix(), quantile * (1 - quantile) * squares)
