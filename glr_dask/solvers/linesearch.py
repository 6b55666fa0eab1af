"""Step control: going as far along a step as pays."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from glr_dask.losses import links
from glr_dask.solvers.problem import Problem
from glr_dask.summaries.derivatives import Derivatives, Detail
from glr_dask.summaries.questions import Solver, ask

_MAX_TRIALS = 25
_SUFFICIENT = 1e-4  # The share of the promised decrease that a step must deliver.
_ROUNDING = 1e-12  # Near the optimum, changes of the objective drown in its rounding error.


@dataclass(frozen=True, eq=False)
class Position:
    """A point, its sums, and the objective's value and slope (without the L1 part) there."""

    point: np.ndarray
    sums: Derivatives
    objective: float
    slope: np.ndarray

    @staticmethod
    @np.errstate(all="ignore")
    def of(problem: Problem, point: np.ndarray, sums: Derivatives) -> Position:
        return Position(point, sums, problem.objective(point, sums), problem.slope(point, sums))


def visit(problem: Problem, point: np.ndarray, detail: Detail) -> Solver[Position]:
    point = problem.feasible(point)
    return Position.of(problem, point, (yield from ask(problem.probe(point, detail))))


def promised_decrease(
    problem: Problem, point: np.ndarray, step: np.ndarray, slope: np.ndarray
) -> float:
    """How fast the objective falls along a whole step, to first order."""
    kinks = problem.limits.l1
    change = kinks @ (np.abs(point + step) - np.abs(point)) if kinks.any() else 0.0
    return -float(slope @ step + change)


@dataclass(frozen=True, eq=False)
class Line:
    """The steps from one position. `scale` is what the objective's rounding is relative to."""

    problem: Problem
    start: Position
    scale: float

    def search(self, step: np.ndarray, detail: Detail) -> Solver[Position | None]:
        """Shorten a step until the objective falls enough. Each trial is a pass."""
        problem, start, length = self.problem, self.start, 1.0
        decrease = promised_decrease(problem, start.point, step, start.slope)
        for _ in range(_MAX_TRIALS):
            found = yield from visit(problem, start.point + length * step, detail)
            rise = found.objective - start.objective
            if rise <= _ROUNDING * self.scale - _SUFFICIENT * length * decrease:
                return found
            # By convexity, a slope that still points forward proves a descent that rounding hid.
            if rise < 1e-6 * self.scale and self._ahead(start, found) > -length * decrease / 2:
                return found
            parabola = length * decrease / (2 * (rise + length * decrease))
            # A step past a link's pole says nothing of how far off that is: halve it at first.
            least = 0.5 if _has_pole(problem) and length > 0.1 else 0.1
            length *= float(np.clip(np.nan_to_num(parabola), least, 0.5))
            if rise > 1e6 * self.scale:  # Such a step can be astronomically long: come right back.
                length = min(length, 4 / problem.size(step))
            elif length < 1e-3 and length * decrease < _ROUNDING * self.scale:
                break  # No shorter step could show a gain.
        return None

    def is_better(self, found: Position, other: Position) -> bool:
        gain = other.objective - found.objective
        is_hidden = abs(gain) <= _ROUNDING * self.scale
        return self._ahead(other, found) > 0 if is_hidden else gain > 0

    def _ahead(self, start: Position, end: Position) -> float:
        """How fast the objective still falls at the end of a move."""
        return promised_decrease(self.problem, start.point, end.point - start.point, end.slope)


def _has_pole(problem: Problem) -> bool:
    assert problem.likelihood is not None
    return isinstance(problem.likelihood.family.link, links.Inverse)
