"""Newton steps for wide models, found by conjugate gradients. Memory is linear in the width."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from glr_dask.matrix.layout import dense
from glr_dask.solvers.conjugate import Box, ConjugateGradients, System
from glr_dask.solvers.linesearch import Position
from glr_dask.solvers.newton import Newton
from glr_dask.solvers.preconditioners import (
    Arrows,
    Preconditioner,
    across_classes,
    by_class,
    runs_of,
)
from glr_dask.solvers.problem import Problem, Solution
from glr_dask.solvers.quadratic import Proposal, Quadratic
from glr_dask.summaries.derivatives import Derivatives, Detail
from glr_dask.summaries.questions import Solver, ask
from glr_dask.summaries.sweeps import Sweep

_STEPS_BEFORE_SQUARE = 12


@dataclass(frozen=True, eq=False)
class Gradient(Newton):
    name: str = "gradient"

    curvature_detail = Detail.DIAGONAL

    def first_detail(self) -> Detail:
        return Detail.DIAGONAL

    def next_detail(self, last: Detail, iteration: int, size: float, stalling: bool) -> Detail:
        """The diagonal only preconditions, so an old one serves until the steps are long."""
        return Detail.DIAGONAL if size > 0.3 or stalling and size > 1e-3 else Detail.NONE

    def quadratic(self, problem: Problem, sums: Derivatives, scale: float) -> Quadratic:
        assert sums.diagonal is not None
        totals, squares = sums.diagonal / problem.weight
        diagonal = problem.basis.project_diagonal(squares) + problem.ridge_diagonal
        border = totals @ problem.basis.vectors * problem.intercept
        squares = None
        if sums.class_squares is not None and problem.penalty.is_smooth:
            vectors = dense(problem.basis.vectors)
            squares = vectors.T @ sums.class_squares @ vectors / problem.weight
            squares += problem.ridge_curvature()
        return _Implicit(problem, np.where(diagonal > 0, diagonal, 1.0), border, squares, self.tol)

    def is_last(self, problem: Problem, proposal: Proposal, last_size: float) -> bool:
        """The step leaves its own error too. Here passes are many, so `tol` has no margin."""
        size = problem.size(proposal.step)
        shrinkage = min(size / last_size, 1.0) if last_size else 1.0
        return proposal.error + size * shrinkage <= self.tol


@dataclass(frozen=True, eq=False)
class GradientThenNewton(Gradient):
    """Where the square matrix is costly, it is gathered only if the end needs it."""

    name: str = "newton"

    def solve(self, problem: Problem, point: np.ndarray, sums: Derivatives) -> Solver[Solution]:
        tol = self.tol / 30 if self.inference else self.tol  # So that one Newton pass is enough.
        steps = min(self.max_iter, _STEPS_BEFORE_SQUARE)
        first = yield from Gradient(tol, steps).solve(problem, point, sums)
        if first.converged and first.separated is None and not self.inference:
            return first
        newton = Newton(self.tol, max(self.max_iter - first.n_iter, 1), self.inference)
        second = yield from newton.descend(problem, first.point)
        return replace(second, n_iter=min(first.n_iter + second.n_iter, self.max_iter))


@dataclass(frozen=True, eq=False)
class _Implicit:
    """A quadratic model of which only the `diagonal` and the intercept's `border` are at hand."""

    problem: Problem
    diagonal: np.ndarray
    border: np.ndarray
    class_squares: np.ndarray | None
    tol: float

    @cached_property
    def scale(self) -> np.ndarray:
        return np.sqrt(self.diagonal).ravel()

    def propose(self, here: Position) -> Solver[Proposal]:
        face = _Face(self, here)
        solver = ConjugateGradients(face.system(), face.downhill, face.box)
        yield from solver.solve()
        step = np.zeros_like(self.diagonal)
        step[:, face.terms] = solver.step
        return Proposal(step.ravel(), error=solver.error)


class _Face:
    """The `terms` that can move, each on its side of zero. Under a lasso they are few."""

    def __init__(self, model: _Implicit, here: Position) -> None:
        problem = model.problem
        self.model, self.problem = model, problem
        self.probe = problem.probe(here.point, Detail.NONE)
        self.terms: slice | np.ndarray = slice(None)
        self.box: Box | None = None
        if problem.penalty.is_smooth:
            self.downhill = steepest = problem.table(-here.slope * ~problem.pinned)
        else:
            steepest = self._choose_terms(here)
        self.reach, diagonal = problem.reach[self.terms], model.diagonal[:, self.terms]

        # A term whose rows have lost their curvature would leap, so it is given more.
        longest = 4 + problem.size(here.point)
        self.damping = (np.abs(steepest) * self.reach / longest - diagonal).clip(0)
        # Under a lasso the model can be flat up to a kink. This damping fades as the slope does.
        unrest = 0.0 if self.box is None else self._size(steepest / (diagonal + self.damping))
        self.damping += (1e-13 + 0.01 * min(unrest, 1.0)) * diagonal
        self.diagonal = diagonal + self.damping

    def _choose_terms(self, here: Position) -> np.ndarray:
        """Sets the terms, their box and the way downhill. Returns their steepest slopes."""
        problem, limits = self.problem, self.problem.limits
        may_move = (np.abs(here.slope) >= limits.l1) | (here.point != 0)
        self.terms = np.flatnonzero(np.r_[True, problem.in_any_output(may_move)[1:]])
        places = problem.table(np.arange(len(here.point)))[:, self.terms]
        point, slope, own = here.point[places], here.slope[places], limits[places]
        steepest = own.steepest(point, slope)
        side = np.sign(np.where(point == 0, -steepest, point))
        low = np.where((own.l1 > 0) & (side >= 0), np.maximum(own.low, 0.0), own.low)
        high = np.where((own.l1 > 0) & (side <= 0), np.minimum(own.high, 0.0), own.high)
        self.box, self.downhill = Box(low - point, high - point), -slope - own.l1 * side
        return steepest

    def system(self) -> System:
        return System(self._times, self.diagonal, self._preconditioner, self._size, self._goal)

    def _size(self, step: np.ndarray) -> float:
        moves = step * self.reach
        return float(max(moves.max(), -moves.min()))

    def _goal(self, size: float) -> float:
        """A step need be no more exact than the quadratic model is."""
        assert self.problem.likelihood is not None
        bending = 1e-3 if self.problem.likelihood.family.least_squares else min(size, 0.2)
        return max(size * bending, self.model.tol / 3, 1e-15)

    def _times(self, direction: np.ndarray) -> Solver[np.ndarray]:
        problem, whole = self.problem, direction
        if self.box is not None:
            whole = np.zeros_like(self.model.diagonal)
            whole[:, self.terms] = direction
        vectors = np.concatenate([self.probe.weights, problem.basis.working(whole)])
        sums = yield from ask(Sweep(self.probe.likelihood, vectors, self.probe.without))
        product = (sums @ problem.basis.vectors)[:, self.terms] / problem.weight
        if problem.has_ridge:
            product += problem.ridge_slope(whole)[:, self.terms]
        product += self.damping * direction
        return product

    def _preconditioner(self, moving: np.ndarray) -> Preconditioner:
        problem, terms = self.problem, self.terms
        if problem.n_outputs == 1:
            border = self.model.border[:, terms]
            return Arrows.of(self.diagonal, border, runs_of(problem)[terms], moving)

        penalty, free = problem.penalty[terms], moving.copy()
        free[0] = np.where(penalty.weightless, moving[1:].all(axis=0), moving[0])
        inner: Preconditioner
        if self.model.class_squares is not None:
            inner = by_class(self.model.class_squares, self.diagonal)
        else:
            border = self.model.border[:, terms]
            inner = Arrows.of(self.diagonal, border, runs_of(problem)[terms], free)
        pinned = penalty.weightless & free[0]
        across = across_classes(inner, pinned, problem.ridge_diagonal[terms] * penalty.smooth)
        moving = moving & ~problem.table(problem.pinned)[:, terms]
        return lambda right: across(right * moving) * moving
