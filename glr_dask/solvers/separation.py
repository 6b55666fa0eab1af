"""Recognising coefficients that run to infinity, because their terms separate the target."""

from __future__ import annotations

import numpy as np

from glr_dask.solvers.active_set import DenseCurvature
from glr_dask.solvers.problem import Problem
from glr_dask.summaries.derivatives import Derivatives


def _no_terms(problem: Problem) -> np.ndarray:
    return np.zeros(len(problem.reach), bool)


def running_terms(problem: Problem, direction: np.ndarray, share: float) -> np.ndarray:
    """The terms with at least a share in a direction of escape, if no penalty will stop them."""
    moves = np.abs(problem.basis.raw(problem.table(direction))).max(axis=0) * problem.term_reach
    running = moves > share * problem.size(direction)
    return running & problem.penalty.weightless[running].all()


def stranded_terms(
    problem: Problem, point: np.ndarray, curvature: np.ndarray, scale: float
) -> np.ndarray:
    """Terms that one long step took so far out that their rows have no curvature left."""
    loose = np.flatnonzero(np.tile(problem.penalty.weightless, problem.n_outputs) & ~problem.pinned)
    if problem.gram is None or problem.size(point) < 15 or not len(loose):
        return _no_terms(problem)
    faint = problem.even_curvature(1e-10 * min(scale, 1))
    # This keeps the part of the point whose curvature is fainter still, and removes the rest.
    flat = np.zeros_like(point)
    flat[loose] = DenseCurvature.of(curvature + faint).solve(loose, (faint @ point)[loose])
    return running_terms(problem, flat, 1e-3) & (problem.size(flat) > 5)


def lost_curvature(first: Derivatives, latest: Derivatives, share: float) -> bool:
    """Whether the rows of some column have become so sure as to keep only a share of theirs."""
    assert first.diagonal is not None and latest.diagonal is not None
    return bool((latest.diagonal[1] < share * first.diagonal[1]).any())


class StepWatch:
    """Recognises Newton steps that stay long while gaining next to nothing, and hurries them."""

    def __init__(self, problem: Problem, objective: float) -> None:
        self.problem, self.scale = problem, abs(objective)
        self.previous: np.ndarray | None = None
        self.repeats = 0
        self.stretch = 1.0

    def running(self, step: np.ndarray, decrease: float, sums: Derivatives) -> np.ndarray:
        """Note a step. Once it is clear that terms run to infinity, return which."""
        problem = self.problem
        moves = (problem.table(step) * problem.reach).ravel()
        previous, self.previous = self.previous, moves
        if previous is None:
            return _no_terms(problem)
        norm, norm_before = np.linalg.norm(moves), np.linalg.norm(previous)
        repeated = norm > 0.7 * norm_before and moves @ previous > 0.9 * norm * norm_before
        self.repeats = self.repeats + 1 if repeated and norm > 1e-4 else 0
        # A long step unsettles the other coefficients, so a plain one follows to mend them.
        self.stretch = 4.0 if self.repeats >= 2 and self.stretch == 1 else 1.0

        # A finite optimum, however far, rests on at least one row, which is worth far more.
        negligible = np.clip(1e-4 / problem.n_rows, 1e-13, 1e-9) * self.scale
        perfect = sums.loss * problem.n_rows < 1e-3 * problem.weight * self.scale
        flat = norm**2 * self.scale > 1e3 * decrease
        escaping = self.repeats and flat and (decrease < negligible or perfect)
        return running_terms(problem, step, 1e-3) if escaping else _no_terms(problem)
