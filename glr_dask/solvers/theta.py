"""The negative binomial's θ at given means, by Newton's method in log θ."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from glr_dask.execution.summing import add, total
from glr_dask.losses.links import LOG
from glr_dask.losses.negative_binomial import NegativeBinomial
from glr_dask.matrix.block import DesignBlock
from glr_dask.matrix.layout import WorkingLayout
from glr_dask.matrix.working import WorkingMatrix, dense_tiles
from glr_dask.summaries.questions import Question, Solver, ask

LARGEST_THETA = 1e10
"""Where θ stops if the likelihood rises without end, toward the Poisson model's."""

_SMALLEST_THETA = 1e-10
_NEAR = 0.1  # After a step this small in log θ, the coefficients' own step matters more.
_MAX_STEPS = 25
_SERIES = 30.0  # From here, the digamma function's series is the more exact.


@dataclass(frozen=True, eq=False)
class ThetaSums:
    """The log-likelihood's first two derivatives in θ, and its `term` that is free of the means.

    `excess / squares` estimates 1 / θ by moments. `reach` is the sum of w μ / θ.
    """

    slope: float
    curvature: float
    term: float
    excess: float
    squares: float
    reach: float
    weight: float

    def __add__(self, other: ThetaSums) -> ThetaSums:
        return ThetaSums(*map(add, vars(self).values(), vars(other).values()))


@dataclass(frozen=True, eq=False)
class SumTheta(Question[ThetaSums]):
    """At the means of some working coefficients."""

    layout: WorkingLayout
    weights: np.ndarray
    theta: float

    name = "theta"
    reason = "Theta and the coefficients are improved in turn."

    def answer(self, block: DesignBlock) -> ThetaSums:
        return total(map(self._of_tile, dense_tiles(block, self.layout)))

    def _of_tile(self, block: DesignBlock) -> ThetaSums:
        """Written so that no digits cancel when θ is huge."""
        theta, y = self.theta, block.targets[0].astype(float, copy=False)
        weight = block.weighted(np.ones(block.n_rows))
        eta = WorkingMatrix.of(block, self.layout).times(self.weights)[0]
        mean = np.exp((eta if block.offset is None else eta + block.offset).clip(max=200))
        error = (y - mean) / (theta + mean)
        logs = np.where(
            error > -0.5, np.log1p(error.clip(-0.5)), np.log((theta + y) / (theta + mean))
        )

        counts, places = np.unique(y, return_inverse=True)  # The special functions are slow.
        totals = np.bincount(places, weight)
        first, second = _digamma_less_log(theta + counts) - _digamma_less_log(np.array([theta]))
        return ThetaSums(
            slope=weight @ (logs - error) + totals @ first,
            curvature=weight @ (error**2 / (theta + y)) + totals @ second,
            term=NegativeBinomial(LOG, theta).likelihood_term(counts, totals).sum(),
            excess=weight @ (error**2 - y / (theta + mean) ** 2),
            squares=weight @ (mean / (theta + mean)) ** 2,
            reach=weight @ mean / theta,
            weight=weight.sum(),
        )


def _digamma_less_log(x: np.ndarray) -> np.ndarray:
    """ψ(x) - log x, and its derivative."""
    v = 1 / x
    series = (
        -v / 2 - v**2 / 12 + v**4 / 120 - v**6 / 252,
        v**2 / 2 + v**3 / 6 - v**5 / 30 + v**7 / 42,
    )
    return np.where(
        x < _SERIES, (special.digamma(x) - np.log(x), special.polygamma(1, x) - v), series
    )


def improve_theta(question: SumTheta) -> Solver[float]:
    """Steps from the question's θ, until one is small."""
    for _ in range(_MAX_STEPS):
        before = question.theta
        theta = _next_theta(before, (yield from ask(question)))
        question = replace(question, theta=float(np.clip(theta, _SMALLEST_THETA, LARGEST_THETA)))
        if abs(np.log(question.theta / before)) < _NEAR:
            break
    return question.theta


def _next_theta(theta: float, sums: ThetaSums) -> float:
    slope = theta * sums.slope
    curvature = slope + theta**2 * sums.curvature
    step = -slope / curvature if curvature < 0 else np.sign(slope) * np.inf
    if abs(step) < 0.5:
        return theta * np.exp(step)
    # Far out the likelihood is flat in log θ and Newton's steps creep, so moments lead the way.
    by_moments = sums.squares / sums.excess if sums.excess > 0 else np.inf
    is_poisson = sums.reach < 0.01 * sums.weight
    if step > 0:
        return max(
            theta * np.exp(min(step, 1)), min(by_moments, np.inf if is_poisson else 30 * theta)
        )
    return min(
        theta * np.exp(max(step, -1)), by_moments if is_poisson else max(by_moments, theta / 30)
    )
