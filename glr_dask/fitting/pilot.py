"""Fits to the survey's sample, which start the full fits near their optima."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from glr_dask.design.design import Design
from glr_dask.fitting.posing import XYMoments
from glr_dask.fitting.starting import Setup
from glr_dask.matrix.block import DesignBlock
from glr_dask.matrix.working import WorkingMatrix
from glr_dask.solvers.gradient import Gradient
from glr_dask.solvers.newton import Newton
from glr_dask.solvers.problem import Problem
from glr_dask.solvers.rank import Inverse
from glr_dask.summaries.derivatives import Derivatives, Probe
from glr_dask.summaries.moments import Moments
from glr_dask.summaries.questions import Questions, run
from glr_dask.summaries.survey import Survey

_SAMPLE_PRIOR = 0.05  # A ridge worth this many rows keeps a sample's rare levels finite.
_FAR = 10.0  # A standardised coefficient this large would take many passes to bring back.
_MAX_CELLS = 4_000_000  # Of the sample's rows times the classes.


class Pilot:
    def __init__(self, setup: Setup, survey: Survey, design: Design) -> None:
        self.setup, problem = setup, setup.problem
        block = DesignBlock.concatenate(survey.sample)
        self.rows = setup.likelihood.rows(block, WorkingMatrix.of(block, problem.layout))
        inverse = problem.gram_inverse()
        self.rough = _is_well_conditioned(problem, inverse)
        self.tilt = self._calibration(XYMoments(design, survey.moments), inverse)

    @staticmethod
    def is_useful(setup: Setup, survey: Survey) -> bool:
        n_rows, size = sum(block.n_rows for block in survey.sample), len(setup.start)
        is_square = isinstance(survey.moments, Moments) and not isinstance(setup.stepper, Gradient)
        fits = n_rows * setup.problem.n_outputs <= _MAX_CELLS
        return is_square and fits and size > 1 and n_rows >= max(2_000, 10 * size)

    def tuned_setup(self) -> Setup:
        """It takes float32 curvature if that has proved safe."""
        return replace(self.setup, stepper=replace(self.setup.stepper, rough=self.rough))

    def _calibration(self, joint: XYMoments, inverse: Inverse) -> np.ndarray | None:
        """Replace the sample's y by the least-squares fit to *all* rows, which the survey holds.

        Under a canonical link the full fit depends on y only through that fit. So the targets'
        noise leaves the sample, and the start comes about ten times closer.
        """
        likelihood, problem, products = self.setup.likelihood, self.setup.problem, joint.products
        if not likelihood.family.canonical or likelihood.family.least_squares:
            return None
        right = (products.yu + np.outer(products.centre, products.uu[0]))[-problem.n_outputs :]
        weights = problem.basis.working(inverse.solve(right @ problem.basis.vectors))
        residuals = self.rows.y - self.rows.matrix.times(weights)
        return self.rows.matrix.transposed_times(self.rows.block.weighted(residuals))

    def fit(self, problem: Problem, start: np.ndarray) -> np.ndarray:
        """A start for the problem; `start` itself if the sample gives none."""
        family = self.setup.likelihood.family
        typical = 0.2 if problem.n_outputs > 1 else family.information(self.setup.null_start)[0]
        reach = problem.reach / self.setup.null.reach
        prior = _SAMPLE_PRIOR / self.rows.block.n_rows * typical * reach**2
        prior[: problem.intercept] = 0.0
        guarded = replace(problem, penalty=replace(problem.penalty, l2=problem.penalty.l2 + prior))
        solution = run(Newton(1e-2, 15, rough=self.rough).descend(guarded, start), self._answer)
        # The least-squares fit can give a level a mean that the family cannot reach.
        astray = self.tilt is not None and problem.size(solution.point - start) > _FAR
        if solution.converged and not astray:
            found = problem.coefficients(solution.point) if problem.n_outputs > 1 else None
            return solution.point if found is None else problem.point(found)
        if self.tilt is None:
            return start
        self.tilt = None
        return self.fit(problem, start)

    def _answer(self, questions: Questions) -> list[Derivatives | None]:
        """The prior keeps every term finite, so nothing but probes needs an answer."""
        return [self._tilted(each) if isinstance(each, Probe) else None for each in questions]

    def _tilted(self, probe: Probe) -> Derivatives:
        (sums,) = self.rows.answer([probe])
        if self.tilt is None:
            return sums
        loss = sums.loss + float(np.vdot(self.tilt, probe.weights))
        return replace(sums, loss=loss, gradient=sums.gradient + self.tilt)


def _is_well_conditioned(problem: Problem, inverse: Inverse) -> bool:
    """Whether float32 sums give a curvature that is good enough to step by."""
    assert problem.gram is not None
    squares = np.diagonal(problem.gram)
    in_range = (np.abs(np.log10(squares.clip(1e-300) / problem.weight)) < 16).all()
    inflation = np.vecdot(inverse.root, inverse.root) * squares
    return bool(inverse.independent.all() and in_range and inflation.max() < 1e3)
