"""Bolder steps than Newton's, where the loss is far from a quadratic."""

from __future__ import annotations

from collections import deque
from dataclasses import replace

import numpy as np

from glr_dask.solvers.problem import Problem
from glr_dask.summaries.derivatives import Likelihood

PATIENCE = 8
"""After so many steps, a loss that steps by its expected curvature changes to the observed one."""

_STRETCH = 4.0
_MEMORY = 6
_LOCAL = 0.1  # Steps this short are nearly linear in the distance to the optimum.


def for_slow_steps(likelihood: Likelihood) -> Likelihood:
    family = likelihood.family.for_slow_steps()
    return likelihood if family is likelihood.family else replace(likelihood, family=family)


class Hurry:
    """From the last few points and their plain steps, a bold one to try beside the next."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.reach = problem, np.tile(problem.reach, problem.n_outputs)
        self.points: deque[np.ndarray] = deque(maxlen=_MEMORY)
        self.steps: deque[np.ndarray] = deque(maxlen=_MEMORY)

    def bold_step(self, point: np.ndarray, step: np.ndarray) -> np.ndarray | None:
        self.points.append(point)
        self.steps.append(step)
        if len(self.steps) < 2:
            return None
        size, last_size = self.problem.size(step), self.problem.size(self.steps[-2])
        if size < 0.2 * last_size:
            return None
        if last_size < _LOCAL and size < 0.9 * last_size and self.problem.limits.is_smooth:
            return self._extrapolated(step)
        return self._stretched(step, self.steps[-2]) if size > 0.5 * last_size else None

    def _stretched(self, step: np.ndarray, last: np.ndarray) -> np.ndarray | None:
        """Down an exponential tail, a coordinate's every step is as long as the last."""
        repeats = (step * last > 0) & (np.abs(step) > 0.7 * np.abs(last))
        repeats &= np.abs(step) * self.reach > 1e-3 * self.problem.size(step)
        return np.where(repeats, _STRETCH * step, step) if repeats.any() else None

    def _extrapolated(self, step: np.ndarray) -> np.ndarray:
        """Under a curvature that is only expected, steps shrink steadily: go to their limit.

        This is Anderson's acceleration.
        """
        moves, changes = np.diff(self.points, axis=0), np.diff(self.steps, axis=0)
        shares = np.linalg.lstsq((changes * self.reach).T, step * self.reach, rcond=1e-10)[0]
        return step - shares @ (moves + changes)
