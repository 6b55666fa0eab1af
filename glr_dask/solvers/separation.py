"""Recognising coefficients that run to infinity, because their terms separate the target.

Steps that do not shrink are only a hint: an outlier or a tiny exposure causes them too. The proof
is a direction that moves none but escaping rows, which the remaining rows' curvature shows.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from glr_dask.losses import links
from glr_dask.solvers.problem import Problem
from glr_dask.solvers.rank import UNCENTRED_TOLERANCE, Inverse
from glr_dask.summaries.derivatives import Detail
from glr_dask.summaries.escapes import FindEscapes, Remaining

_FAR = 8.0  # A standardised coefficient this large may have left its rows with no curvature.
_NEGLIGIBLE = 1e-9


@dataclass(frozen=True, eq=False)
class Escape:
    """`flat` is the part of a step that moves only escaping rows. `terms` are those that can."""

    flat: np.ndarray
    terms: np.ndarray


def may_escape(problem: Problem) -> bool:
    """Whether some term has no penalty to stop it."""
    assert problem.likelihood is not None
    family = problem.likelihood.family
    if family.least_squares or isinstance(family.link, links.Inverse):
        return False  # Every target that they allow is fitted by a finite η.
    return bool(problem.penalty.weightless[problem.intercept :].any())


def is_far(problem: Problem, point: np.ndarray) -> bool:
    loose = problem.penalty.weightless.copy()
    loose[: problem.intercept] = False
    return problem.size((problem.table(point) * loose).ravel()) > _FAR


def ask_for_escapes(
    problem: Problem, point: np.ndarray, step: np.ndarray, scale: float, detail: Detail
) -> FindEscapes:
    """`scale` is that of the objective."""
    moves = problem.basis.working(problem.table(step))
    return FindEscapes(problem.probe(point + step, detail), moves, _NEGLIGIBLE * scale)


def find_escape(
    problem: Problem, remaining: Remaining, asked: np.ndarray, step: np.ndarray
) -> Escape | None:
    """From the answer for the step `asked`, the escape within the next `step`, if there is one."""
    if not remaining.n_escaping:
        return None
    limits = problem.limits
    is_open = np.where(asked < 0, limits.low == -np.inf, (limits.high == np.inf) & (asked > 0))
    loose = limits.weightless & (is_open | ~limits.bounded)
    if remaining.curvature is None:
        escape = _without_square(problem, remaining, loose, asked, step)
    else:
        escape = _in_null_space(problem, problem.data_curvature(remaining.curvature), loose, step)
    return escape if escape.terms.any() else None


def _in_null_space(
    problem: Problem, curvature: np.ndarray, loose: np.ndarray, step: np.ndarray
) -> Escape:
    if problem.gram is not None and problem.penalty.bounded.any():
        # Bounded terms are never aliased, so some direction may move no row at all.
        terms = problem.in_any_output(loose)
        terms[terms.copy()] = Inverse.of(problem.gram[np.ix_(terms, terms)]).independent
        loose = loose & np.tile(terms, problem.n_outputs)
    gram = curvature[np.ix_(loose, loose)]
    inverse = Inverse.of(gram, UNCENTRED_TOLERANCE * np.diagonal(gram).clip(0))
    flat, example = np.zeros((2, len(step)))
    if not inverse.independent.all():
        reach = np.tile(problem.reach, problem.n_outputs)[loose]
        arbitrary = np.random.default_rng(0).uniform(1, 2, len(gram)) / reach.clip(1e-100)
        flat[loose] = step[loose] - inverse.solve(gram @ step[loose])
        example[loose] = arbitrary - inverse.solve(gram @ arbitrary)
    return Escape(flat, _terms_in(problem, example, 1e-6))


def _without_square(
    problem: Problem, remaining: Remaining, loose: np.ndarray, asked: np.ndarray, step: np.ndarray
) -> Escape:
    """Two kinds of direction can be tried: each term alone, and the step that was `asked`."""
    assert remaining.diagonal is not None
    squares = problem.basis.project_diagonal(remaining.diagonal).ravel()
    alone = loose & (squares == 0)
    flat, terms, joint = step * alone, problem.in_any_output(alone), asked * (loose & ~alone)
    if problem.n_outputs > 1:  # The first class is held at 0, so it escapes as the others all rise.
        rising = problem.table(loose & ~alone) & (problem.table(squares)[0] == 0)
        rise = (problem.table(step) * rising).sum(axis=0) / rising.sum(axis=0).clip(1)
        flat, terms = flat + (rising * rise).ravel(), terms | rising.any(axis=0)
        joint *= ~rising.ravel()
    if remaining.motion < 1e-9 * (squares @ joint**2):
        flat += (squares * joint) @ step / (squares @ joint**2) * joint
        terms |= _terms_in(problem, joint, 1e-2)
    return Escape(flat, terms)


def _terms_in(problem: Problem, direction: np.ndarray, share: float) -> np.ndarray:
    """The terms with at least a share in a direction."""
    moves = np.abs(problem.basis.raw(problem.table(direction))).max(axis=0) * problem.term_reach
    return (moves > share * problem.unit * problem.size(direction)) & problem.penalty.weightless
