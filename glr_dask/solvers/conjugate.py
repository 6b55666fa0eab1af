"""Minimising a quadratic within a box by conjugate gradients. Each product is a pass.

A round ignores the walls until it has gone well past them. The step is then cut back into the box,
and the next round leaves out the coordinates that press against a wall (Moré and Toraldo, 1991).
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from glr_dask.solvers.preconditioners import Preconditioner
from glr_dask.summaries.questions import Solver

_MAX_PRODUCTS = 150
_OUTSIDE = 0.1  # The share of a round's squared length that may lie past the walls.


@dataclass(frozen=True, eq=False)
class Box:
    low: np.ndarray
    high: np.ndarray


@dataclass(frozen=True, eq=False)
class System:
    """The curvature as an operator. `precondition` is given the coordinates that may move.

    `size` measures a step, and `goal` gives the error that one of that size may have.
    """

    times: Callable[[np.ndarray], Solver[np.ndarray]]
    diagonal: np.ndarray
    precondition: Callable[[np.ndarray], Preconditioner]
    size: Callable[[np.ndarray], float]
    goal: Callable[[float], float]


class ConjugateGradients:
    """`step` comes ever nearer to the minimum. `residual` is the way downhill from it.

    `error` estimates the size of what is left. `flatness` is the most by which the preconditioner
    has been seen to understate a step.
    """

    def __init__(self, system: System, downhill: np.ndarray, box: Box | None) -> None:
        self.system, self.box = system, box
        self.step, self.residual = np.zeros_like(downhill), downhill
        self.error, self.flatness, self.n_products = np.inf, 1.0, 0

    def solve(self) -> Solver[None]:
        while self.n_products < _MAX_PRODUCTS:
            start, residual = self.step, self.residual
            yield from self._round()
            box = self.box
            if box is None or ((box.low <= self.step) & (self.step <= box.high)).all():
                return
            yield from self._cut_back(box, start, residual)

    def _times(self, direction: np.ndarray) -> Solver[np.ndarray]:
        self.n_products += 1
        return self.system.times(direction)

    def _preconditioner(self) -> Preconditioner:
        """Without the coordinates at a wall that the slope or the first guess pushes past it."""
        if self.box is None:
            return self.system.precondition(np.ones(self.step.shape, bool))
        at_low, at_high = self.step <= self.box.low, self.step >= self.box.high
        moving = ~(at_low & (self.residual <= 0) | at_high & (self.residual >= 0))
        while True:
            precondition = self.system.precondition(moving)
            guess = precondition(self.residual)
            wrong = at_low & (guess < 0) | at_high & (guess > 0)
            if not wrong.any():
                return precondition
            moving &= ~wrong

    def _round(self) -> Solver[None]:
        system, start, precondition = self.system, self.step, self._preconditioner()
        direction, last_product = None, 0.0
        while True:
            guess = precondition(self.residual)
            product = float(np.vdot(guess, self.residual))
            self.error = self.flatness * system.size(guess)
            is_done = self.error <= system.goal(system.size(self.step)) or not product > 0
            if is_done or self.n_products >= _MAX_PRODUCTS or self._is_outside(start):
                return
            if direction is not None:
                guess += product / last_product * direction
            direction, last_product = guess, product
            change = yield from self._times(direction)
            length = product / np.vdot(direction, change)
            if not 0 < length < np.inf:  # Only rounding error is left of the curvature.
                return
            self.flatness = max(self.flatness, float(length))
            self.step, self.residual = (
                self.step + length * direction,
                self.residual - length * change,
            )

    def _is_outside(self, start: np.ndarray) -> bool:
        if self.box is None:
            return False
        excess = self.step - self.step.clip(self.box.low, self.box.high)
        squares = (np.vdot(self.system.diagonal, move**2) for move in (excess, self.step - start))
        return bool(next(squares) > _OUTSIDE * next(squares))

    def _cut_back(self, box: Box, start: np.ndarray, residual: np.ndarray) -> Solver[None]:
        """Clip ever shorter parts of a round's move into the box, until one descends."""
        move, length = self.step - start, 1.0
        walls = np.where(move > 0, box.high, box.low)
        with np.errstate(all="ignore"):
            rooms = np.where(move == 0, np.inf, (walls - start) / move)
        first_wall = float(rooms.min(where=rooms > 0, initial=1.0))
        while True:
            end, best = np.where(rooms <= length, walls, start + length * move), 0.0
            change, promise = 0 * move, np.vdot(end - start, residual)
            if promise > 0:
                change = yield from self._times(end - start)
                best = promise / max(np.vdot(end - start, change), 1e-300)
            if best > 0.55 or length <= first_wall:
                break
            length = max(length * float(np.clip(np.sqrt(best), 0.01, 0.4)), first_wall)
        if best <= 0.55:  # Even what is clipped at once spoils the move, so go the best part of it.
            end, change = start + best * (end - start), best * change
        self.step, self.residual, self.flatness = end, residual - change, 1.0
