"""An exact quantile regression in a few passes, with only a sample in memory at any time.

The pinball loss is straight in every row that stays on its side of a plane. So a pass sums the
gradient at the plane, and keeps the rows that may cross: all the nearest, and a weighted sample of
the others. That small problem gives a much better plane. Once only rows that were certain to be
kept cross, it is the whole problem, and a last pass proves that no other row has crossed.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from glr_dask.solvers.problem import Problem
from glr_dask.solvers.quantile_step import Outcome, SmallProblem
from glr_dask.summaries.neighbours import FindNeighbours, Judge, Verdict, crossing
from glr_dask.summaries.questions import Solver, ask
from glr_dask.summaries.sample import DrawSample, Sample

_USUAL_ROUNDS = 2  # A fit that takes more gets larger samples.


@dataclass(frozen=True, eq=False)
class QuantileSolution:
    point: np.ndarray
    verdict: Verdict
    n_iter: int
    converged: bool


@dataclass(frozen=True, eq=False)
class QuantileSolver:
    """With `frequency`, the weights count rows."""

    problem: Problem
    draw: DrawSample
    quantile: float
    frequency: bool
    max_iter: int

    def solve(self, sample: Sample) -> Solver[QuantileSolution]:
        """From the answer to `draw`."""
        small = SmallProblem.first(sample, self.problem, self.quantile)
        if self.draw.takes_all or not len(small.point):
            outcome = small.after(small.minimum())
            verdict = yield from ask(self._judge(small, outcome))
            return QuantileSolution(outcome.point, verdict, 1, True)

        draw = self.draw
        for iteration in range(1, self.max_iter + 1):
            asked, guess = small, small.minimum()
            outcome = small.after(guess)
            if not small.jitter and (jitter := outcome.jitter_for_ties()):
                small = small.jittered(jitter)
                guess = small.minimum()
                outcome = small.after(guess)
            if exact := small.exact(guess):
                end = small.after(exact)
                verdict = yield from ask(self._judge(asked, end))
                if self._is_proved(asked, end, verdict):
                    return QuantileSolution(end.point, verdict, iteration, True)
            if iteration < self.max_iter:
                draw = draw.grown() if iteration > _USUAL_ROUNDS else draw
                plane, band = small.plane(outcome.point), small.band(guess, outcome, draw)
                question = FindNeighbours(draw, self.quantile, plane, band, iteration)
                small = small.next(outcome.point, (yield from ask(question)), self.problem)
        verdict = yield from ask(self._judge(small, outcome))
        return QuantileSolution(outcome.point, verdict, self.max_iter, False)

    def _judge(self, small: SmallProblem, end: Outcome) -> Judge:
        problem = self.problem
        n = problem.weight if self.frequency else problem.n_rows
        return Judge(
            self.draw.leverage,
            self.quantile,
            small.plane(end.point),
            small.plane(small.point),
            end.rounding,
            _bandwidth(end.residuals, small.sample.weight, self.quantile, n, end.rounding),
            self.frequency,
        )

    def _is_proved(self, small: SmallProblem, end: Outcome, verdict: Verdict) -> bool:
        """Whether all the rows that have crossed the plane were in the small problem."""
        crossed = crossing(small.residuals + small.noise, end.residuals, end.rounding)
        unforeseen = verdict.crossing - small.sample.block.weighted(crossed).sum()
        return bool(unforeseen <= end.rounding * self.problem.weight)


def _bandwidth(
    residuals: np.ndarray, weight: np.ndarray, quantile: float, n: float, rounding: float
) -> float:
    """Hall and Sheather's, in the residuals' units, as in R's `summary.rq(se = "ker")`."""
    z = special.ndtri(quantile)
    shape = 1.5 * np.exp(-(z**2)) / (2 * np.pi * (2 * z**2 + 1))
    span = np.cbrt(special.ndtri(0.975) ** 2 * shape / n)
    while span >= min(quantile, 1 - quantile):
        span /= 2
    low, high = np.quantile(residuals, [0.25, 0.75], weights=weight, method="inverted_cdf")
    deviation = float(np.sqrt(np.cov(residuals, aweights=weight, ddof=0)))
    scale = min(deviation, (high - low) / 1.34) if high - low > 10 * rounding else deviation
    width = special.ndtri(quantile + span) - special.ndtri(quantile - span)
    return max(float(scale * width), rounding)
