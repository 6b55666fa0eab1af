"""The local solve: minimise a quadratic plus an L1 penalty within bounds, by active sets.

Each round guesses which coefficients move and on which side of zero, solves the linear system of
that guess, and goes as far as pays. Zeros and bounds are therefore met exactly.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.linalg.lapack import dposv

from glr_dask.solvers.penalty import Penalty

NOISE = 1e-13  # A slope below this share of its own parts is rounding error.
_ENTRANTS = 50  # Admitting every candidate at once makes needlessly large, singular systems.


class Curvature(Protocol):
    """A positive semi-definite matrix H."""

    def times(self, vector: np.ndarray) -> np.ndarray: ...

    def solve(self, moving: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Solve with the rows and columns `moving` of H."""

    @property
    def scale(self) -> np.ndarray:
        """Roughly the square root of H's diagonal; positive."""


@dataclass(frozen=True, eq=False)
class DenseCurvature:
    matrix: np.ndarray
    scale: np.ndarray

    @staticmethod
    def of(matrix: np.ndarray) -> DenseCurvature:
        squares = np.diagonal(matrix)
        return DenseCurvature(matrix, np.sqrt(np.where(squares > 0, squares, 1.0)))

    def times(self, vector: np.ndarray) -> np.ndarray:
        return self.matrix @ vector

    def solve(self, moving: np.ndarray, right: np.ndarray) -> np.ndarray:
        # A trace of damping turns a singular direction into a long step to the nearest kink.
        everything = len(moving) == len(self.matrix)
        for damping in (1e-13, 1e-10, 1e-7, 1e-4, 1.0):
            system = self.matrix.copy() if everything else self.matrix[moving].take(moving, axis=1)
            system.flat[:: len(moving) + 1] += damping * self.scale[moving] ** 2
            _, solution, failed = dposv(system.T, right, overwrite_a=True)
            if not failed:
                break
        return solution


def minimise(
    curvature: Curvature,
    slope: np.ndarray,
    start: np.ndarray,
    penalty: Penalty,
    max_rounds: int | None = None,
) -> tuple[np.ndarray, bool]:
    """Minimise slope·d + d'Hd/2 + l1·|start + d| within the bounds. Every round descends.

    Returns `start + d`, and whether that is the optimum. The penalty's L2 part must be in H.
    """
    if len(start) and penalty.is_smooth:
        return start - curvature.solve(np.arange(len(start)), slope), True
    point, scale = start, curvature.scale
    noise = NOISE * (np.abs(slope) + penalty.l1 + scale * np.abs(slope / scale).max(initial=0))
    solved = False
    for _ in range(max_rounds or 100 + 20 * len(start)):
        steepest = penalty.steepest(point, slope)
        at_kink = (point == 0) & (penalty.l1 > 0)
        resting = at_kink | (point <= penalty.low) | (point >= penalty.high)
        urge = np.abs(steepest)
        if not (urge > noise)[resting if solved else slice(None)].any():
            return point, True
        moving = ~resting
        entrants = np.flatnonzero(resting & (urge > noise))
        room = max(_ENTRANTS, int(moving.sum()))
        if len(entrants) > room:
            entrants = entrants[np.argpartition(-(urge / scale)[entrants], room)[:room]]
        moving[entrants] = True

        step, all_entered = _newton_step(curvature, steepest, moving, resting)
        side = np.where(point == 0, np.sign(step), np.sign(point)) * (penalty.l1 > 0)
        low = np.where(side > 0, np.maximum(penalty.low, 0.0), penalty.low)
        high = np.where(side < 0, np.minimum(penalty.high, 0.0), penalty.high)
        reached, change, whole = _advance(curvature, point, step, steepest, low, high)
        if solved and not all_entered and not (reached != point)[resting].any():
            return point, True  # The candidates' slopes were rounding error.
        point, slope, solved = reached, slope + change, whole
    return point, False


def _newton_step(
    curvature: Curvature, steepest: np.ndarray, moving: np.ndarray, resting: np.ndarray
) -> tuple[np.ndarray, bool]:
    """The best step of the moving coefficients, less the entrants that would go the wrong way."""
    all_entered = True
    while True:
        step, chosen = np.zeros_like(steepest), np.flatnonzero(moving)
        if len(chosen):
            step[chosen] = curvature.solve(chosen, -steepest[chosen])
        wrong = moving & resting & (step * steepest >= 0)
        if not wrong.any():
            return step, all_entered
        moving, all_entered = moving & ~wrong, False


def _advance(
    curvature: Curvature,
    point: np.ndarray,
    step: np.ndarray,
    steepest: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, bool]:
    """Go along `step`, clipped to a box: the new point, the slope's change, and if all fitted."""
    end = point + step
    blocked = np.flatnonzero((end < low) | (end > high))
    if not len(blocked):
        return end, curvature.times(step), True
    walls = end.clip(low, high)[blocked]
    lengths = (walls - point[blocked]) / step[blocked]
    # The first wall is always a descent. Farther points may settle many coefficients at once.
    best = None
    for length in np.geomspace(max(lengths.min(), 1e-300), 1.0, 2 if len(blocked) == 1 else 5):
        trial = (point + length * step).clip(low, high)
        hit = lengths <= length * (1 + 1e-12)
        trial[blocked[hit]] = walls[hit]
        change = curvature.times(trial - point)
        gain = (trial - point) @ (steepest + change / 2)
        if best is None or gain < best[0]:
            best = gain, trial, change
    assert best is not None
    return best[1], best[2], False
