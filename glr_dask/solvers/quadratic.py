"""The quadratic model of the objective at one point, and the step to its minimum."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from glr_dask.solvers.active_set import DenseCurvature, minimise
from glr_dask.solvers.linesearch import Position
from glr_dask.solvers.problem import Problem
from glr_dask.summaries.derivatives import Derivatives, Detail, Probe
from glr_dask.summaries.questions import Solver, at_once

_DAMPINGS = np.logspace(-18, -2, 9)


@dataclass(frozen=True, eq=False)
class Proposal:
    """A `step`, and perhaps a `bold` one to try beside it.

    `error` is the size by which the step may miss the model's minimum.
    """

    step: np.ndarray
    bold: np.ndarray | None = None
    error: float = 0.0


class Quadratic(Protocol):
    @property
    def scale(self) -> np.ndarray:
        """The square root of the curvature's diagonal."""

    def propose(self, here: Position) -> Solver[Proposal]: ...


def _is_trusted(problem: Problem, point: np.ndarray, step: np.ndarray) -> bool:
    """Far from the optimum some losses are nearly straight, and steps along them have no bound."""
    return problem.size(step) <= 10 + problem.size(point)


@dataclass(frozen=True, eq=False)
class SquareQuadratic:
    """With the whole curvature at hand. `typical` is the size of the objective."""

    problem: Problem
    curvature: DenseCurvature
    typical: float

    @property
    def scale(self) -> np.ndarray:
        return self.curvature.scale

    @np.errstate(over="ignore", invalid="ignore")
    def propose(self, here: Position) -> Solver[Proposal]:
        """A huge step is damped: shortening all of it would stall every other direction.

        It may yet be right, if it is an outlier that makes it look huge.
        """
        problem, point = self.problem, here.point
        step = whole = minimise(self.curvature, here.slope, point, problem.limits)[0] - point
        for damping in _DAMPINGS:
            if _is_trusted(problem, point, step) or problem.gram is None:
                break
            extra = problem.even_curvature(damping * self.typical / problem.unit**2)
            damped = DenseCurvature.of(self.curvature.matrix + extra)
            step = minimise(damped, here.slope, point, problem.limits)[0] - point
        is_other = step is not whole and np.isfinite(whole).all()
        return at_once(Proposal(step, whole if is_other else None))


@np.errstate(over="ignore", invalid="ignore")
def corrected_step(
    problem: Problem,
    point: np.ndarray,
    sums: Derivatives,
    ask_sample: Callable[[list[Probe]], list[Derivatives]],
) -> np.ndarray | None:
    """The Newton step, plus the effect of the higher derivatives, which a sample estimates."""
    (sample,) = ask_sample([problem.probe(point, Detail.ROUGH)])
    assert sums.curvature is not None and sample.curvature is not None
    curvature = DenseCurvature.of(problem.curvature(sums.curvature))
    slope_gap = problem.slope(point, sums) - problem.slope(point, sample)
    curvature_gap = curvature.matrix - problem.curvature(sample.curvature)
    end = minimise(curvature, problem.slope(point, sums), point, problem.limits)[0]
    for _ in range(2):
        (sample,) = ask_sample([problem.probe(end, Detail.NONE)])
        slope = problem.slope(end, sample) + slope_gap + curvature_gap @ (end - point)
        if not np.isfinite(slope).all():
            return None
        end = minimise(curvature, slope, end, problem.limits)[0]
    return end - point
