"""Finding the terms that earlier ones explain, in a model too wide for a square matrix.

Conjugate gradients remove from a random combination of the terms all that moves some row. What is
left moves none, and its last term is aliased.
"""

from __future__ import annotations

import numpy as np

from glr_dask.solvers.conjugate import ConjugateGradients, System
from glr_dask.solvers.preconditioners import Arrows, runs_of
from glr_dask.solvers.problem import Problem
from glr_dask.solvers.rank import UNCENTRED_TOLERANCE
from glr_dask.summaries.questions import Solver, ask
from glr_dask.summaries.sweeps import GramTimes, SumSquares

_MAX_ROUNDS = 10
_MAX_COMBINATIONS = 32  # A round finds as many aliased terms as it has combinations.
_MAX_CELLS = 4_000_000
_ZERO = 1e-5  # Less than this is left of a random combination of independent terms.


def aliased_terms(problem: Problem) -> Solver[np.ndarray]:
    """Which of the model's terms are aliased, beyond the constant ones that it has dropped."""
    aliased, loose = np.zeros(len(problem.kept), bool), problem.penalty.absent.copy()
    if problem.gram is not None or loose.sum() < 2:
        return aliased
    search, count = _Search(problem), 2
    loose &= ~(yield from search.copies(loose))
    for _ in range(_MAX_ROUNDS):
        found = _last_terms(problem, (yield from search.idle_combinations(loose, count)))
        loose[found] = False
        if len(found) < count:
            break
        count = int(np.clip(_MAX_CELLS // len(loose), 2, min(4 * count, _MAX_COMBINATIONS)))
    aliased[problem.kept] = problem.penalty.absent & ~loose
    return aliased


class _Search:
    def __init__(self, problem: Problem) -> None:
        self.problem, self.random = problem, np.random.default_rng(0)
        self.reach = (problem.reach * problem.unit).clip(1e-100)

    def times(self, directions: np.ndarray) -> Solver[np.ndarray]:
        problem = self.problem
        assert problem.likelihood is not None
        question = GramTimes(problem.likelihood.layout, problem.basis.working(directions))
        return (yield from ask(question)) @ problem.basis.vectors

    def combinations(self, loose: np.ndarray, count: int) -> np.ndarray:
        return self.random.normal(size=(count, len(loose))) * loose / self.reach

    def copies(self, loose: np.ndarray) -> Solver[np.ndarray]:
        """Multiples of an earlier term have proportional products with any vectors.

        Rare sparse columns hold them by the thousand.
        """
        products = yield from self.times(self.combinations(loose, 3))
        terms = np.flatnonzero(loose & (products[0] != 0))
        angles = np.arctan(products[1:, terms] / products[0, terms])
        order = np.argsort(angles[0])
        is_new = np.r_[True, (np.abs(np.diff(angles[:, order])) > 1e-11).any(axis=0)]
        copies = np.zeros_like(loose)
        copies[terms] = True
        if len(terms):
            copies[np.minimum.reduceat(terms[order], np.flatnonzero(is_new))] = False
        return copies

    def idle_combinations(self, loose: np.ndarray, count: int) -> Solver[np.ndarray]:
        """Random combinations of the loose terms that are 0 in every row. Most models have none."""
        problem, start = self.problem, self.combinations(loose, count)
        assert problem.likelihood is not None
        totals, squares = yield from ask(SumSquares(problem.likelihood.layout))
        diagonal = problem.basis.project_diagonal(squares).clip(1e-300)
        border = totals @ problem.basis.vectors * problem.intercept
        arrows = Arrows.of(diagonal, border, runs_of(problem), loose[None])
        system = System(
            self.times,
            diagonal,
            lambda _: arrows,
            size=lambda step: float(np.abs(step * self.reach).max()),
            goal=lambda _: _ZERO / 1e3,
        )
        solver = ConjugateGradients(system, -(yield from self.times(start)), None)
        yield from solver.solve()
        left = start + solver.step
        is_idle = np.vecdot(left, -solver.residual) <= UNCENTRED_TOLERANCE * (left**2 @ diagonal[0])
        return left[is_idle]


def _last_terms(problem: Problem, combinations: np.ndarray) -> list[int]:
    """The pivots of Gaussian elimination from the last term backwards."""
    rows, pivots = problem.basis.raw(combinations) * problem.term_reach, []
    while len(present := np.flatnonzero((np.abs(rows) > _ZERO).any(axis=0))):
        column = int(present[-1])
        row = np.abs(rows[:, column]).argmax()
        rows = np.delete(rows - np.outer(rows[:, column] / rows[row, column], rows[row]), row, 0)
        pivots.append(column)
    return pivots
