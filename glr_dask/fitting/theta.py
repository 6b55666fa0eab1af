"""A negative binomial fit with θ by maximum likelihood, as in R's `MASS::glm.nb`.

The coefficients and θ are nearly independent, so each pass serves a step in both.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from glr_dask.design.coefficients import CoefficientIndex
from glr_dask.fitting.descent import descend_with_null, with_penalty
from glr_dask.fitting.pilot import Pilot
from glr_dask.fitting.starting import Setup
from glr_dask.fitting.steps import Steps
from glr_dask.fitting.warm_start import WarmStart
from glr_dask.inference.fit import Fit
from glr_dask.losses.links import LOG
from glr_dask.losses.negative_binomial import NegativeBinomial
from glr_dask.matrix.block import DesignBlock
from glr_dask.models.model import Model
from glr_dask.solvers.newton import Newton
from glr_dask.solvers.theta import SumTheta, improve_theta
from glr_dask.summaries.questions import Solver, answer_questions, ask, run, together
from glr_dask.summaries.survey import Survey

_ROUGH = Newton(tol=0.1, max_iter=50)  # Near the optimum it takes one step, from one pass.
_MAX_ROUNDS = 50


class EstimatedTheta(Steps):
    """The theta of the options' family is only a start."""

    def solve(
        self, summary: Survey, terms: CoefficientIndex, start: WarmStart | None
    ) -> Solver[Fit]:
        setup = Setup.of(summary, self.design, self.options, terms)
        setup, point = yield from self._start(setup, summary, start)
        change, converged, tol = np.inf, False, max(self.options.tol, 1e-10)
        for _ in range(self.options.max_iter or _MAX_ROUNDS):
            asked = _question(setup, point)
            solvers: list[Solver[Any]] = [
                improve_theta(asked),
                _ROUGH.descend(setup.problem, point),
            ]
            if setup.problem.intercept:
                solvers.append(_ROUGH.descend(setup.null, setup.null_start))
            theta, solution, *null = yield from together(solvers)
            setup, point = _with_theta(setup, theta), solution.point
            setup = replace(setup, null_start=null[0].point) if null else setup
            # Theta has seen the coefficients of one round before, so two rounds must be quiet.
            earlier, change = change, abs(np.log(theta / asked.theta))
            if converged := bool(change <= tol and earlier <= 100 * tol):
                break
        solvers = [descend_with_null(setup, point), ask(_question(setup, point))]
        fit, sums = yield from together(solvers)
        fit = replace(fit, likelihood_term=sums.term, converged=fit.converged and converged)
        return with_penalty(fit, self.options)

    def _start(
        self, setup: Setup, survey: Survey, start: WarmStart | None
    ) -> Solver[tuple[Setup, np.ndarray]]:
        point = setup.warm(start)
        if point is not None:
            return setup, point
        if not Pilot.is_useful(setup, survey):
            return setup, (yield from _ROUGH.descend(setup.problem, setup.start)).point
        point = Pilot(setup, survey, self.design).fit(setup.problem, setup.start)
        in_memory = partial(answer_questions, block=DesignBlock.concatenate(survey.sample))
        return _with_theta(setup, run(improve_theta(_question(setup, point)), in_memory)), point

    def model(
        self, summary: Survey, terms: CoefficientIndex, start: WarmStart | None
    ) -> Solver[Model]:
        """Theta counts in the AIC."""
        model = yield from super().model(summary, terms, start)
        assert model.quality is not None
        return replace(model, quality=replace(model.quality, aic=model.quality.aic + 2))


def _question(setup: Setup, point: np.ndarray) -> SumTheta:
    problem, theta = setup.problem, setup.likelihood.family.parameters["theta"]
    return SumTheta(problem.layout, problem.basis.working(point[None]), theta)


def _with_theta(setup: Setup, theta: float) -> Setup:
    likelihood = replace(setup.likelihood, family=NegativeBinomial(LOG, theta))
    return replace(
        setup,
        likelihood=likelihood,
        problem=replace(setup.problem, likelihood=likelihood),
        null=replace(setup.null, likelihood=replace(likelihood, layout=setup.null.layout)),
    )
